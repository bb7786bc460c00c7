"""Host clocks: a call's time where there is no GPU, its launch time, and its time in a loop."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from kernelwatch.timing.hardware import gpu_available, synchronise
from kernelwatch.timing.workload import Inputs, Rotation, Workload

# Short, so that most samples escape the scheduler and their median is clean.
_SAMPLE_SECONDS = 2e-3
_LAUNCH_CALLS = 15
_LAUNCH_SECONDS = 2e-3
LOOP_CALLS = 100  # so that work which comes once in a hundred is in every loop
LONGEST_LOOP = 2.0

_asked_for: ContextVar[int | None] = ContextVar("threads", default=None)


class HostTimer:
    name = "host"

    def __init__(self, workload: Workload) -> None:
        self.rotation = Rotation.on_cpu(workload)
        self.sample()

    def sample(self) -> float:
        with as_timed():
            deadline = time.perf_counter() + _SAMPLE_SECONDS
            times = [_time_call(self.rotation)]
            while time.perf_counter() < deadline:
                times.append(_time_call(self.rotation))
        self.mean = statistics.fmean(times)
        return statistics.median(times)

    def timed_outputs(self) -> list[tuple[Inputs, Any]]:
        with as_timed():
            return self.rotation.call_again()


@contextmanager
def as_timed() -> Iterator[None]:
    """Without a GPU, calls run on one thread, unless the benchmark asks for more.

    A pool of threads waits for its slowest, so on a busy host it times the scheduler.
    """
    with on_threads(_asked_for.get() or (None if gpu_available() else 1)):
        yield


@contextmanager
def on_threads(count: int | None) -> Iterator[None]:
    """For a benchmark that says how many threads it wants. None changes nothing."""
    before, token = torch.get_num_threads(), _asked_for.set(count)
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        _asked_for.reset(token)
        torch.set_num_threads(before)


def launch_time(rotation: Rotation, device_seconds: float) -> float | None:
    """Seconds that the host spends in one call, without waiting for the GPU, if there is one."""
    if not gpu_available():
        return None
    calls = max(3, min(_LAUNCH_CALLS, int(_LAUNCH_SECONDS / max(device_seconds, 1e-9))))
    times = [_time_call(rotation) for _ in range(calls)]
    torch.cuda.synchronize()
    return statistics.median(times)


def loop_sampler(call: Callable[[], object], seconds: float) -> Callable[[], float]:
    """Gives a call's time in an ordinary loop that takes at most about this long."""
    # The host's clock cannot end a loop in time, since it may queue minutes of the GPU's work.
    most = min(LOOP_CALLS, seconds / min(_loop(call, 1), _loop(call, 1)))
    return lambda: _loop(call, most)


def _loop(call: Callable[[], object], most: float) -> float:
    synchronise()
    started, calls = time.perf_counter(), 0
    while calls < most and time.perf_counter() - started < LONGEST_LOOP:
        call()
        calls += 1
    synchronise()
    return (time.perf_counter() - started) / calls


def _time_call(rotation: Rotation) -> float:
    workload, inputs = rotation.workload, rotation.sets[0]
    workload.restore(inputs)
    started = time.perf_counter()
    workload.call(*inputs)
    return time.perf_counter() - started
