"""A worker's steps for one case that kernelwatch times. Importing this module imports torch."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernelwatch.fingerprints.taking import take_fingerprint
from kernelwatch.metrics import LAUNCH_TIME, METRICS, MetricKind
from kernelwatch.source_hashes import CodeTrace
from kernelwatch.timing.baselines import BaselineTimers
from kernelwatch.timing.checking import Check, check_output, checking_first_call
from kernelwatch.timing.hardware import (
    describe_device,
    forget_gpu_memory,
    gpu_available,
    most_gpu_memory,
    share_of_gpu_memory,
)
from kernelwatch.timing.host import usual_launch_time
from kernelwatch.timing.launches import launched_kernels
from kernelwatch.timing.profiler_range import profiler_range
from kernelwatch.timing.stalls import mean_of_calls
from kernelwatch.timing.tensors import layouts_of, variables_of
from kernelwatch.timing.timed_outputs import check_timed_outputs
from kernelwatch.timing.timers import build_timer
from kernelwatch.timing.workload import Workload
from kernelwatch.worker.protocol import Prepare, Reading, Sampled, finite_samples

_Others = Callable[[], dict[str, Workload]]  # other ways to do the work, by name


class TimedCase:
    def __init__(
        self,
        workload: Workload,
        *,
        work: Callable[[], dict[str, Any]] = dict,
        baselines: _Others | None = None,
        peers: _Others | None = None,
    ) -> None:
        self._workload, self._work = workload, work
        self._baselines, self._peers = baselines, peers
        self._samples: list[float] = []
        self._means: list[float] = []
        self._check = Check()
        self._tries: dict[str, list[float]] = {}
        self._reference_hash: str | None = None
        self._reference_files: list[str] = []

    def prepare(self, request: Prepare, own_code: list[str]) -> float:
        """Returns the share of the GPU's memory that the case takes."""
        workload, trace, self._is_brief = self._workload, CodeTrace(own_code), request.is_brief
        self._held = layouts_of(variables_of(workload.call))
        most_gpu_memory()  # forgets the earlier case's
        if request.is_brief:
            around = trace.recording if request.check else None
            workload = checking_first_call(workload, around, self._check)
        elif request.check:
            self._check = check_output(workload, trace.recording)
        if request.check:
            # The reference's temporaries are not part of what each worker must hold.
            forget_gpu_memory()
        self._timer = build_timer(workload, capture=request.capture and workload.capture)
        self._rotation, footprint = self._timer.rotation, share_of_gpu_memory()
        if request.check:
            self._reference_hash, self._reference_files = trace.hash(), trace.files()
        self.fingerprint = take_fingerprint(self._timer)
        return footprint

    def sample(self) -> Sampled:
        started = time.perf_counter()
        with _collector_paused():
            self._samples.append(self._timer.sample())
        self._means.append(self._timer.mean)
        return Sampled(self._samples[-1], time.perf_counter() - started)

    def reading(self, tuned: dict[str, str], rough_time: float) -> Reading:
        samples = finite_samples(self._samples)
        timer_name, rotation = self._timer.name, self._rotation
        timed = self._timer.timed_outputs() if self._check.seen else []
        # Eager calls cannot borrow a graph's memory, and the footprint has no room for both.
        del self._timer
        forget_gpu_memory()
        if timed:
            check_timed_outputs(rotation, timed, self._check)
            del timed
            forget_gpu_memory()
        for metric in METRICS:
            if metric.name not in self._tries:
                self._probe(metric, rough_time)
        with _collector_paused():
            # A fingerprint shows the host's rarer paths, and other lanes may be at work by now.
            mean = (
                statistics.fmean(self._means)
                if self._is_brief
                else mean_of_calls(self._means, timer_name, rotation)
            )
        return Reading(
            samples,
            timer_name,
            describe_device(gpu_available()),
            mean_of_calls=mean,
            work=self._work(),
            metrics={name: usual_launch_time(tries) for name, tries in self._tries.items()},
            wrong=self._check.wrong,
            coarser_than_reference=self._check.coarser,
            inputs=self._held | layouts_of(self._workload.named(rotation.sets[0])),
            seen=self._check.seen,
            notes=self._check.notes,
            reference_hash=self._reference_hash,
            reference_files=self._reference_files,
            tuned=tuned,
            has_baselines=self._baselines is not None,
            has_peers=self._peers is not None,
            fingerprint=self.fingerprint,
            most_memory=most_gpu_memory(),
        )

    def time_launches(self, rough_time: float) -> float:
        """Makes one more try, and returns the figure that all so far give."""
        self._probe(LAUNCH_TIME, rough_time)
        return usual_launch_time(self._tries.get(LAUNCH_TIME.name, [0.0]))

    def _probe(self, metric: MetricKind, rough_time: float) -> None:
        with _collector_paused():
            value = metric.probe(self._rotation, rough_time)
        if value is not None:
            self._tries.setdefault(metric.name, []).append(value)

    def prepare_baselines(self, *, capture: bool, peers: bool) -> None:
        kinds = [self._baselines, self._peers if peers else None]
        others = {name: other for kind in kinds if kind for name, other in kind().items()}
        self._baseline_timers = BaselineTimers(self._workload, others, capture=capture)

    def time_baselines(self, seconds: float) -> tuple[dict[str, tuple[float, ...]], list[str]]:
        with _collector_paused():
            speedups = self._baseline_timers.speedups(seconds)
        # Plain tuples, since the controller may not import `timing`.
        return {name: tuple(x) for name, x in speedups.items()}, self._baseline_timers.problems

    def launches(self, own_code: list[str]) -> list[dict[str, Any]]:
        return launched_kernels(self._workload, own_code)

    def profile(self, calls: int, through: Callable[..., Any]) -> None:
        """A first call, which compiles and tunes, stays outside the profiler's range."""
        inputs = self._workload.first_inputs()
        self._workload.call(*inputs)
        self._workload.restore(inputs)
        with profiler_range():
            for number in range(calls):
                if number:
                    self._workload.restore(inputs)
                through(self._workload.call, *inputs)


@contextmanager
def _collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
