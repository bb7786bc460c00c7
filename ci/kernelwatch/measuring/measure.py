"""Measuring one workload in this process. Importing this module imports torch."""

import statistics
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from kernelwatch.checks import Checking
from kernelwatch.checks.after_timing import check_timed_outputs
from kernelwatch.checks.before_timing import Around, Check, check_output, checking_first_call
from kernelwatch.fingerprints.taking import take_fingerprint
from kernelwatch.measuring.probing import offer
from kernelwatch.measuring.reading import Reading, finite_samples
from kernelwatch.metrics import SAMPLED
from kernelwatch.metrics.kinds import SampledMetric
from kernelwatch.tensors.contents import size_of
from kernelwatch.tensors.walking import layouts_of, named_tensors
from kernelwatch.timing import hardware
from kernelwatch.timing.errors import NotCapturable
from kernelwatch.timing.stalls import mean_of_calls
from kernelwatch.timing.timers import build_timer
from kernelwatch.timing.workload import Workload, collector_paused
from kernelwatch.tracing.tracer import TRACER

Warn = Callable[[NotCapturable], object]

# A probe's figure depends on how long it runs, which must not depend on the side's own speed. So
# where no controller gives all sides one rough time, they take this, and tries by their samples.
_ASSUMED_TIME, _SAMPLES_A_TRY = 400e-6, 5


def measure(
    workload: Workload,
    *,
    samples: int = 9,
    check: Checking | bool = True,
    fall_back: Warn | None = None,
) -> Reading:
    """Checks the output, times the call, and checks the timed outputs."""
    measurer = Measurer(workload, check=check, fall_back=fall_back)
    for _ in range(samples):
        measurer.sample()
    return measurer.finish()


class Measurer:
    """`measure` step by step, for those who take their samples in turn."""

    def __init__(
        self,
        workload: Workload,
        *,
        check: Checking | bool = True,
        brief: bool = False,
        fall_back: Warn | None = None,
        around_reference: Around = nullcontext,
    ) -> None:
        """Makes the first checks and warms up. If `brief`, a fingerprint stands for most checks.

        A call that no graph can hold raises NotCapturable, since all sides must change timers
        together. `fall_back`, if given, is told instead, and the call is timed with events.
        """
        offer(workload)
        self._is_brief, self._check = brief, Check()
        self._samples: list[float] = []
        self._means: list[float] = []
        self._tries: dict[str, list[float]] = {}
        hardware.most_gpu_memory()  # forgets the earlier case's
        if brief:
            around = around_reference if check else None
            workload = checking_first_call(workload, around, self._check)
        elif check:
            traced = replace(workload, call=TRACER.first_call_of(workload.call))
            is_thorough = check is Checking.THOROUGH
            self._check = check_output(traced, around_reference, thorough=is_thorough)
        if check:
            # The reference's temporaries are not part of what each worker must hold.
            hardware.forget_gpu_memory()
        timer = None
        try:
            timer = build_timer(workload, capture=workload.capture)
        except NotCapturable as problem:
            if fall_back is None:
                raise
            fall_back(problem)
        self._timer = timer or build_timer(workload, capture=False)
        self._rotation, self._timer_name = self._timer.rotation, self._timer.name
        self.footprint = hardware.share_of_gpu_memory()
        self.fingerprint = take_fingerprint(self._timer)

    def sample(self) -> float:
        with collector_paused():
            self._samples.append(self._timer.sample())
        self._means.append(self._timer.mean)
        return self._samples[-1]

    def probe(self, metric: SampledMetric, rough_time: float) -> float | None:
        """Makes one more try, and returns the figure that all so far give."""
        tries = self._tries.setdefault(metric.name, [])
        with collector_paused():
            value = metric.probe(self._rotation, rough_time)
        tries += [] if value is None else [value]
        return usual(tries) if tries else None

    def end_sampling(self) -> None:
        """Checks the timed outputs. It times nothing, so other processes may be at work."""
        if not hasattr(self, "_timer"):
            return
        timed = self._timer.timed_outputs() if self._check.seen else []
        # Eager calls cannot borrow a graph's memory, and the footprint has no room for both.
        del self._timer
        hardware.forget_gpu_memory()
        if timed:
            check_timed_outputs(self._rotation, timed, self._check)
            del timed
            hardware.forget_gpu_memory()

    def finish(self, rough_time: float | None = None) -> Reading:
        """Ends the sampling, and probes the metrics that have not been."""
        samples, check, rotation = finite_samples(self._samples), self._check, self._rotation
        self.end_sampling()
        tries = max(len(samples) // _SAMPLES_A_TRY, 1) if rough_time is None else 1
        for metric in [each for each in SAMPLED if each.name not in self._tries] * tries:
            self.probe(metric, rough_time or _ASSUMED_TIME)
        # A fingerprint shows the host's rarer paths, and other lanes may be at work by now.
        mean = statistics.fmean(self._means)
        if not self._is_brief:
            with collector_paused():
                mean = mean_of_calls(self._means, self._timer_name, rotation)
        return Reading(
            samples,
            self._timer_name,
            hardware.describe_device(hardware.gpu_available()),
            mean_of_calls=mean,
            metrics={name: usual(values) for name, values in self._tries.items() if values},
            wrong=check.wrong,
            coarser_than_reference=check.coarser,
            default_tolerances=check.default_tolerances,
            inputs=layouts_of(rotation.workload.named(rotation.sets[0])),
            input_bytes=sum(map(size_of, named_tensors({"": rotation.sets[0]}).values())),
            seen=check.seen,
            notes=check.notes,
            fingerprint=self.fingerprint,
            most_memory=hardware.most_gpu_memory(),
        )


def usual(tries: list[float]) -> float:
    """A low one, as a disturbance only adds. Not the lowest of many, which no twin could match."""
    return sorted(tries)[(len(tries) - 1) // 3]
