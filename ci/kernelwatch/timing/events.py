"""The fallback GPU timer: a pair of events around each call.

It adds about 3 µs to a call, and a call that waits for the GPU has its host time counted.
Side streams are joined to the timed one; work on a stream that cannot be seen is refused.
"""

import statistics
import time
from typing import Any

import torch

from kernelwatch.timing.gpu_clock import time_on_device, watching_streams
from kernelwatch.timing.workload import Inputs, Rotation, Workload

_CALLS_PER_SAMPLE = 3
_SHORTEST_HOLD = 300e-6
# Synchronising an idle device takes a few microseconds.
_STRAY_WORK_SECONDS = 50e-6
# The first wait after a long call takes longer, the more there was to that call.
_STRAY_WORK_SHARE = 0.01


class EventTimer:
    name = "events"

    def __init__(self, workload: Workload) -> None:
        # L2 is emptied before every call, so one input set is enough.
        self.rotation = Rotation.on_gpu(workload, max_sets=1)
        self.rotation.restore()
        self._side_streams: set[torch.cuda.Stream] = set()
        with watching_streams() as streams:
            self._call()
        self._hold = _SHORTEST_HOLD
        self._side_streams = streams.used - {torch.cuda.current_stream()}
        self._is_unchecked = True
        self._time_one_call()

    def sample(self) -> float:
        # Until now other workers may have used the GPU, and then even an idle wait is slow.
        if self._is_unchecked:
            self._refuse_stray_work()
            self._hold += 2 * max(self._time_on_host(), self._time_on_host())
            self._is_unchecked = False
        times = [self._time_one_call() for _ in range(_CALLS_PER_SAMPLE)]
        self.mean = statistics.fmean(times)
        return statistics.median(times)

    def timed_outputs(self) -> list[tuple[Inputs, Any]]:
        return self.rotation.call_again()

    def _time_one_call(self) -> float:
        self.rotation.restore()
        return time_on_device(self._call, self._hold)

    def _time_on_host(self) -> float:
        self.rotation.restore()
        torch.cuda.synchronize()
        started = time.perf_counter()
        self._call()
        return time.perf_counter() - started

    def _call(self) -> None:
        timed = torch.cuda.current_stream()
        for stream in self._side_streams:
            stream.wait_stream(timed)
        self.rotation.workload.call(*self.rotation.sets[0])
        for stream in self._side_streams:
            timed.wait_stream(stream)

    def _refuse_stray_work(self) -> None:
        for _ in range(5):
            self.rotation.restore()
            torch.cuda.synchronize()
            started = time.perf_counter()
            self._call()
            torch.cuda.current_stream().synchronize()
            ended = time.perf_counter()
            torch.cuda.synchronize()
            allowed = _STRAY_WORK_SECONDS + _STRAY_WORK_SHARE * (ended - started)
            if time.perf_counter() - ended < allowed:
                return
        raise RuntimeError(
            "The call leaves work running on another stream, which cannot be timed. "
            "Make the current stream wait for that stream before the call returns."
        )
