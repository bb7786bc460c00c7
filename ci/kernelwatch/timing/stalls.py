"""Calls that are slow only now and then, which a short graph cannot show.

A graph replays the calls that it captured, so one of a single call never takes a path that the
host chooses only at times. A few eager calls do.
"""

import statistics
from collections.abc import Sequence
from functools import partial

from kernelwatch.timing.gpu_clock import time_on_device
from kernelwatch.timing.workload import Rotation

_FEWEST_CALLS, _MOST_CALLS, _SECONDS = 3, 9, 5e-3
_HOLD = 500e-6
_STALL = 1.5  # times the usual call


def mean_of_calls(means: Sequence[float], timer: str, rotation: Rotation) -> float:
    """Seconds for the average call, from the `mean` that the timer gave with each sample."""
    mean = statistics.fmean(means)
    is_short = timer == "graph" and rotation.calls < _FEWEST_CALLS
    return mean + _time_in_stalls(rotation, mean) if is_short else mean


def _time_in_stalls(rotation: Rotation, device_seconds: float) -> float:
    workload, inputs = rotation.workload, rotation.sets[0]
    times = []
    for _ in range(max(_FEWEST_CALLS, min(_MOST_CALLS, int(_SECONDS / (device_seconds + _HOLD))))):
        workload.restore(inputs)
        times.append(time_on_device(partial(workload.call, *inputs), _HOLD))
    usual = statistics.median(times)
    return statistics.fmean(time - usual if time > _STALL * usual else 0.0 for time in times)
