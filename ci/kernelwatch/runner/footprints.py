"""How much of the GPU's memory each case took when it last ran here with a fingerprint."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from kernelwatch.caches import cache_folder
from kernelwatch.files import write_atomically
from kernelwatch.runner.context import Run
from kernelwatch.runner.measurement import Measurement

Footprints = dict[str, float]  # by label, the largest share that a process held, on average


@contextmanager
def remembered_footprints(run: Run, measurements: list[Measurement]) -> Iterator[Footprints]:
    """Afterwards it keeps what these measurements showed. A wrong figure only costs a retry."""
    key = hashlib.sha256(ascii([run.config.asv.project, run.device.model]).encode()).hexdigest()
    file, footprints = cache_folder("footprints") / f"{key}.json", {}
    with suppress(OSError, msgspec.DecodeError):
        footprints = msgspec.json.decode(file.read_bytes(), type=Footprints)
    try:
        yield footprints
    finally:
        for measurement in measurements:
            if shares := [side.first.most_memory for side in measurement.sides if side.first]:
                footprints[measurement.label] = sum(shares) / len(shares)
        with suppress(OSError, UnicodeError):
            write_atomically(file, msgspec.json.encode(footprints))
