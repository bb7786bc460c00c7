"""The figures that are measured beside a case's time. To add one, add it to `METRICS`.

The controller imports this package, so a probe imports torch only when a worker calls it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelwatch.timing.workload import Rotation


@dataclass(frozen=True)
class MetricKind:
    """More of it is worse."""

    name: str  # in `Reading.metrics`, `block_on` and comparison.json
    unit: str
    threshold: float  # the smallest relative change that counts
    # Whether one brief reading of base's and one of head's are close enough to measure no more.
    alike: Callable[[float, float], bool]
    # Takes the warmed-up inputs and a call's rough time, which must be the same on every side.
    # Returns None where the figure does not apply.
    probe: Callable[[Rotation, float], float | None]


def _probe_launch_time(rotation: Rotation, rough_time: float) -> float | None:
    from kernelwatch.timing.host import launch_time

    return launch_time(rotation, rough_time)


def _launch_times_alike(base: float, head: float) -> bool:
    """No fingerprint vouches for the host's time, so head gets less room to be slower."""
    threshold = LAUNCH_TIME.threshold
    return base / (1 + 2 * threshold) <= head <= base * (1 + threshold)


# A few microseconds of Python, which are noisier than any case.
LAUNCH_TIME = MetricKind("launch_time", "seconds", 0.10, _launch_times_alike, _probe_launch_time)
PEAK_MEMORY = MetricKind(
    "peak_memory", "bytes", 0.0, operator.eq, lambda rotation, _: rotation.peak_memory
)

METRICS = (LAUNCH_TIME, PEAK_MEMORY)
