"""What can be done for a case, what comes of it, and who does it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from kernelwatch.checks import Checking
from kernelwatch.metrics.kinds import Figure, ProbedMetric
from kernelwatch.runner.cases import CaseList, CasePlan, Variant
from kernelwatch.suites.source import Source
from kernelwatch.verdicts.plan import Plan
from kernelwatch.worker.protocol import Failed, Reading, Skipped
from kernelwatch_reports.comparison import LaunchedKernel

Result = Reading | Failed | Skipped  # of one process

# The kinds of failure that may be accidents. A slow one counts for more, so it gets fewer tries.
FAILURE_WEIGHTS = {"error": 1, "wrong": 1, "memory": 2, "crash": 2, "killed": 2, "timeout": 3}


@dataclass(frozen=True, kw_only=True)
class Step:
    variants: tuple[Variant, ...]
    capture: bool = True  # False: time with events, without trying a CUDA graph
    is_urgent: bool = True  # whether it runs even when the budget is spent
    priority: tuple[float, ...] = ()  # among the cases that take it together, lowest first

    def stage(self) -> tuple[int, int]:
        """Cases whose steps have the same stage take them together, and the earliest goes first."""
        raise NotImplementedError

    def title(self, cases: str) -> str:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Sampling(Step):
    """Fresh processes for each variant set the case up and time it."""

    takes_fingerprints: ClassVar[bool] = False
    checking: ClassVar[Checking] = Checking.USUAL  # in the processes that check

    processes: int  # for each variant
    margin: float = 0.0  # the case's threshold, which sets how exact its times must be
    checked: tuple[Variant, ...] = ()  # those whose first process checks the output
    # The weight of failures at which a variant that has given no reading is spared the rest.
    patience: Mapping[Variant, int] = field(default_factory=dict)
    is_peer: bool | None = None  # of a script's call; None has it found out
    spares_peer: bool = False  # whether a peer gets only one process for each variant
    checks_peer: bool = False
    traces: bool = False  # whether the cases that kernelwatch times are traced on the way

    def checks(self, variant: Variant, *, is_first: bool) -> bool:
        return is_first and variant in self.checked

    def gives_up(self, variant: Variant, results: Sequence[Result]) -> bool:
        """Whether the variant's remaining processes are not started, after these."""
        failures = [result for result in results if isinstance(result, Failed)]
        weights = [FAILURE_WEIGHTS.get(failure.kind) for failure in failures]
        if None in weights or any(failure.kind == "wrong" for failure in failures):
            return True
        if not results or any(isinstance(result, Reading) for result in results):
            return False
        is_skipped = len(failures) < len(results)
        return is_skipped or sum(filter(None, weights)) >= self.patience.get(variant, 1)


@dataclass(frozen=True, kw_only=True)
class Fingerprint(Sampling):
    """One process a side describes the GPU's work, and times it only until the sides agree.

    Its readings choose which cases are measured, so they never enter a test of significance.
    """

    takes_fingerprints = True

    def stage(self) -> tuple[int, int]:
        return 0, len(self.checked)

    def title(self, cases: str) -> str:
        if len(self.checked) > 1:
            return f"Checking base's {cases} against its own reference"
        return f"Comparing the GPU work of {cases}"


@dataclass(frozen=True, kw_only=True)
class FingerprintedWave(Sampling):
    """A lone revision's wave, which gives the history its fingerprints as well."""

    takes_fingerprints = True

    def stage(self) -> tuple[int, int]:
        return 0, 0

    def title(self, cases: str) -> str:
        return f"Measuring {cases} on the GPU"


@dataclass(frozen=True, kw_only=True)
class Retry(Sampling):
    """A wave for the variants that have only failed so far, to show whether that lasts."""

    def stage(self) -> tuple[int, int]:
        return 1, 0

    def title(self, cases: str) -> str:
        return f"Trying {cases} again after a failure"


@dataclass(frozen=True, kw_only=True)
class Wave(Sampling):
    number: int  # from 0
    is_ahead: bool = False  # of all other cases' waves, which it may shorten

    def stage(self) -> tuple[int, int]:
        return (1, 1 + self.number) if self.is_ahead else (2, self.number)

    def title(self, cases: str) -> str:
        each = " a side" if len(self.variants) > 1 else ""
        if self.number:
            return f"Measuring {cases} again, in {self.processes} more processes{each}"
        return f"Measuring {cases} in {self.processes} process{'es' * (self.processes > 1)}{each}"


@dataclass(frozen=True, kw_only=True)
class Confirm(Sampling):
    """Every process checks the output, since those of one process a side seemed to differ."""

    checking = Checking.THOROUGH

    def checks(self, variant: Variant, *, is_first: bool) -> bool:
        return True

    def stage(self) -> tuple[int, int]:
        return 3, 0

    def title(self, cases: str) -> str:
        return f"Checking the outputs of {cases} again"


@dataclass(frozen=True, kw_only=True)
class Tracing(Sampling):
    """Runs a case once for its trace, in a process whose timings are thrown away."""

    traces: bool = True

    def stage(self) -> tuple[int, int]:
        return 3, 1

    def title(self, cases: str) -> str:
        return f"Tracing {cases}"


@dataclass(frozen=True, kw_only=True)
class Explain(Step):
    """Lists the kernels that each variant launches. It cannot change a verdict."""

    def stage(self) -> tuple[int, int]:
        return 4, 0

    def title(self, cases: str) -> str:
        return f"Listing the kernels of {cases} that changed"


@dataclass(frozen=True, kw_only=True)
class Baselines(Step):
    """Times head beside the benchmark's other ways to do the work. It cannot change a verdict."""

    with_peers: bool

    def stage(self) -> tuple[int, int]:
        return 5, 0

    def title(self, cases: str) -> str:
        return f"Timing the baselines of {cases}"


@dataclass(frozen=True, kw_only=True)
class Probe(Step):
    """Takes costly metrics, once the case has its verdict."""

    kinds: tuple[ProbedMetric, ...]
    processes: int = 1  # for each variant
    is_brief: bool = False  # a quicker case with the same code stands for it in the long loop
    proof: Plan | None = None  # with one, its figures enter the rank test, and choose nothing

    def title(self, cases: str) -> str:
        if self.proof:
            return f"Testing the metrics that look worse in {cases}"
        return f"Probing {cases}" + " again" * (self.processes > 1)


@dataclass(frozen=True)
class Samples:
    """What came of a `Sampling` step. A checking process's reading comes before the others."""

    step: Sampling
    results: Mapping[Variant, Sequence[Result]]
    is_whole: bool = True  # False if the budget cut it short
    is_peer: bool | None = None
    seconds: float = 0.0
    # Whether a file whose code head's reference ran is another on base.
    has_other_reference: bool = False

    def readings(self, variant: Variant) -> list[Reading]:
        return [r for r in self.results.get(variant, ()) if isinstance(r, Reading)]


@dataclass(frozen=True)
class Extras:
    """What came of a step that cannot change a verdict. Its faults are only notes."""

    step: Step
    notes: Sequence[str] = ()
    kernels: Mapping[Variant, list[LaunchedKernel]] = field(default_factory=dict)
    speedups: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)  # and bounds


@dataclass(frozen=True)
class ProbeResults:
    """One process's, by metric. A probe that failed may have given a figure before."""

    figures: dict[str, Figure]
    failures: dict[str, Failed]


@dataclass(frozen=True)
class Probed:
    step: Probe
    results: Mapping[Variant, Sequence[ProbeResults]]
    is_whole: bool = True  # False if the budget cut it short


Found = Samples | Extras | Probed
Evidence = Sequence[Found]  # a case's, in order; it is only ever added to
Deliver = Callable[[CasePlan, Found], None]


class Executor(Protocol):
    """Owns whatever runs the project's code."""

    def expect(self, source: Source) -> None:
        """May start on what this source's workers will need, while the caller goes on."""

    def list_cases(self, *sources: Source) -> Sequence[CaseList]: ...

    def run(self, steps: Mapping[CasePlan, Step], title: str, deliver: Deliver) -> None:
        """Takes steps of one stage, and delivers each case's evidence as soon as it has it.

        It may pass over a step that is not urgent, but only once the budget is spent.
        """

    def ceilings(self) -> tuple[float | None, dict[str, float]]:
        """The GPU's bytes/s, and FLOP/s by kind of arithmetic, as far as the cases needed them."""
