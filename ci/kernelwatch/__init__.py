"""Continuous performance CI for GPU kernels. Importing this package never imports torch."""

from kernelwatch.benchmark import Baseline, KernelBenchmark
from kernelwatch.ranking import rank
from kernelwatch.timing.hardware import gpu_available

__all__ = ["Baseline", "KernelBenchmark", "gpu_available", "rank"]
