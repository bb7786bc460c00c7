"""How much of the GPU's memory each case took when it last ran here with a fingerprint."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from kernelwatch.caches import Memo
from kernelwatch.runner.context import Run
from kernelwatch.runner.measurement import Measurement

Footprints = dict[str, float]  # by label, the largest share that a process held, on average


@contextmanager
def remembered_footprints(run: Run, measurements: list[Measurement]) -> Iterator[Footprints]:
    """Afterwards it keeps what these measurements showed. A wrong figure only costs a retry."""
    memo = Memo("footprints", Footprints, run.config.asv.project, run.device.model)
    footprints = memo.read() or {}
    try:
        yield footprints
    finally:
        for measurement in measurements:
            if shares := [side.first.most_memory for side in measurement.sides if side.first]:
                footprints[measurement.label] = sum(shares) / len(shares)
        memo.update(footprints)
