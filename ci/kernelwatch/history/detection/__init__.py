"""Steps and creep in one series. Pure functions over arrays."""

from kernelwatch.history.detection.changes import Analysis, Creep, Step, analyse

__all__ = ["Analysis", "Creep", "Step", "analyse"]
