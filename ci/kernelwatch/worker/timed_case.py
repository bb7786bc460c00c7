"""What a worker adds to measuring a workload. Importing this module imports torch."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kernelwatch.checks import Checking
from kernelwatch.checks.before_timing import Check, checking_first_call
from kernelwatch.measuring.calls import at_size
from kernelwatch.measuring.measure import Measurer
from kernelwatch.profiling.launches import launched_kernels
from kernelwatch.source_hashes import CodeTrace
from kernelwatch.tensors.walking import held_by, layouts_of
from kernelwatch.timing import hardware
from kernelwatch.timing.baselines import BaselineTimers
from kernelwatch.timing.workload import Workload, collector_paused
from kernelwatch.tracing.tracer import TRACER
from kernelwatch.worker.protocol import Prepare, Reading, Sampled

_Others = Callable[[], dict[str, Workload]]  # other ways to do the work, by name


@dataclass
class TimedCase:
    workload: Workload
    work: Callable[[], dict[str, Any]] = dict
    baselines: _Others | None = None
    peers: _Others | None = None

    def at(self, size: tuple[int, int] | None) -> "TimedCase":
        """Its work and its baselines hold only for its own size."""
        return TimedCase(at_size(self.workload, size)) if size else self

    def prepare(self, request: Prepare, own_code: list[str]) -> float:
        """Returns the share of the GPU's memory that the case takes."""
        self._held, self._trace = layouts_of(held_by(self.workload.call)), CodeTrace(own_code)
        capture, usual = request.capture and self.workload.capture, self.workload.most_calls
        most_calls = min(request.most_calls or usual, usual)
        self.measurer = Measurer(
            replace(self.workload, capture=capture, most_calls=most_calls),
            check=request.check,
            brief=request.is_brief,
            around_reference=self._trace.recording,
        )
        self._reference_hash = self._trace.hash() if request.check else None
        return self.measurer.footprint

    def only_trace(self, checking: Checking, own_code: list[str]) -> Reading:
        """All that a trace would see of `prepare`, and its first check. No timer is made."""
        check, reference, started = Check(), CodeTrace(own_code), time.perf_counter()
        hardware.most_gpu_memory()  # forgets the earlier case's
        around = reference.recording if checking else None
        workload = checking_first_call(self.workload, around, check)
        workload.warm_up(inputs := workload.first_inputs())
        workload.call_later(inputs)
        self._work()
        hardware.synchronise()
        return Reading(
            [time.perf_counter() - started],
            "host",
            hardware.describe_device(hardware.gpu_available()),
            wrong=check.wrong,
            reference_files=reference.files(),
            most_memory=hardware.most_gpu_memory(),
        )

    def sample(self) -> Sampled:
        started = time.perf_counter()
        return Sampled(self.measurer.sample(), time.perf_counter() - started)

    def reading(self, tuned: dict[str, str], rough_time: float) -> Reading:
        reading = self.measurer.finish(rough_time)
        return replace(
            reading,
            work=self._work(),
            inputs=self._held | (reading.inputs or {}),
            reference_hash=self._reference_hash,
            reference_files=self._trace.files(),
            tuned=tuned,
            has_baselines=self.baselines is not None,
            has_peers=self.peers is not None,
        )

    def _work(self) -> dict[str, Any]:
        with TRACER.set_up_apart():
            return self.work()

    def prepare_baselines(self, *, capture: bool, peers: bool) -> None:
        kinds = [self.baselines, self.peers if peers else None]
        others = {name: other for kind in kinds if kind for name, other in kind().items()}
        self._baseline_timers = BaselineTimers(self.workload, others, capture=capture)

    def time_baselines(self, seconds: float) -> tuple[dict[str, tuple[float, ...]], list[str]]:
        with collector_paused():
            speedups = self._baseline_timers.speedups(seconds)
        # Plain tuples, since the controller may not import `timing`.
        return {name: tuple(x) for name, x in speedups.items()}, self._baseline_timers.problems

    def launches(self, own_code: list[str]) -> list[dict[str, Any]]:
        return launched_kernels(self.workload, own_code)
