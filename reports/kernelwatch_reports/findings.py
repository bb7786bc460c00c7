"""What a comparison found, as one list that the reports, the bot and the exit status all read.

Findings are derived from the stored fields, and are never stored themselves. A new kind of
finding is one line of `Kind`, and one rule in `of_case` or `of_run`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum

from kernelwatch_reports.comparison import (
    WORSE,
    Case,
    Comparison,
    InspectedKernel,
    Inspection,
    Metric,
    Unmeasured,
    is_ratio,
)

TIMED = ("slower", "faster", "unchanged", "inconclusive")
# A change of this factor is named even where no verdict confirms it.
_LARGE = 1.25
_LARGE_METRIC = 2.0  # a metric may be far noisier than a case's own figure


class Harm(IntEnum):
    """Any harm keeps a report from saying that nothing got worse."""

    NONE = 0
    DOUBT = 1  # something is not known
    WARNING = 2  # something is or looks worse
    REGRESSION = 3  # a case is slower, or the finding blocks
    FAILURE = 4  # a case is wrong or broken


class Kind(Enum):
    """Worst first. Each has its harm, its section of a report, and its words for one case and for
    several. A kind with no section is about the whole run.
    """

    WRONG = Harm.FAILURE, "worse", "is wrong", "are wrong"
    BROKEN = Harm.FAILURE, "worse", "is broken", "are broken"
    CODE_BROKEN = (
        Harm.FAILURE,
        "",
        "1 kernel does not compile or fit",
        "{count:,} kernels do not compile or fit",
    )
    SLOWER = Harm.REGRESSION, "worse", "got slower"
    OUTPUT = Harm.WARNING, "output", "gives a different output", "give different outputs"
    METRIC_WORSE = Harm.WARNING, "metric", "got worse in {metrics}"
    TRADE = Harm.WARNING, "metric", "got faster but worse in {metrics}"
    LOST = Harm.WARNING, "lost", "is no longer measured", "are no longer measured"
    MAYBE_SLOWER = Harm.WARNING, "doubtful", "may be slower"
    METRIC_MAYBE_WORSE = Harm.WARNING, "metric", "may be worse in {metrics}"
    CODE_WORSE = (
        Harm.WARNING,
        "",
        "1 kernel's code looks worse",
        "{count:,} kernels' code looks worse",
    )
    CODE_GONE = (
        Harm.DOUBT,
        "",
        "1 kernel is launched no more",
        "{count:,} kernels are launched no more",
    )
    CODE_UNCOMPILED = (
        Harm.DOUBT,
        "",
        "1 kernel was compared only in part",
        "{count:,} kernels were compared only in part",
    )
    ASTRAY = (
        Harm.DOUBT,
        "",
        "1 case went astray with no GPU",
        "{count:,} cases went astray with no GPU",
    )
    TESTS_LEFT = Harm.DOUBT, "", "some tests were not run"
    SAME_CODE = Harm.DOUBT, "", "both sides are the same code"
    UNMEASURED = Harm.DOUBT, "", "1 change was not measured", "{count:,} changes were not measured"
    LOOSENED = Harm.DOUBT, "", "the gate was loosened"
    ONLY_PEERS = Harm.DOUBT, "", "none of the project's own code was compared"
    STOPPED = Harm.DOUBT, "preexisting", "is an unfinished script", "are unfinished scripts"
    INPUTS = Harm.DOUBT, "inconclusive", "has different inputs", "have different inputs"
    UNCHECKED = Harm.DOUBT, "doubtful", "has an unchecked output", "have unchecked outputs"
    UNPROBED = Harm.DOUBT, "doubtful", "lacks some metrics", "lack some metrics"
    EDIT = (
        Harm.DOUBT,
        "doubtful",
        "may be slower, under an edit of its task",
        "may be slower, under edits of their tasks",
    )
    DROPPED = Harm.DOUBT, "doubtful", "lost its benchmark", "lost their benchmarks"
    FLAKY = Harm.DOUBT, "doubtful", "is flaky", "are flaky"
    INCONCLUSIVE = Harm.DOUBT, "inconclusive", "is inconclusive", "are inconclusive"
    FASTER = Harm.NONE, "better", "got faster"
    METRIC_BETTER = Harm.NONE, "better", "got better in {metrics}"
    FIXED = Harm.NONE, "better", "is fixed", "are fixed"
    PREEXISTING = Harm.NONE, "preexisting", "was already failing", "were already failing"
    ADDED = Harm.NONE, "added", "is new", "are new"
    REMOVED = Harm.NONE, "removed", "was removed", "were removed"
    SKIPPED = Harm.NONE, "skipped", "was skipped", "were skipped"
    METRIC_MINOR = Harm.NONE, "unchanged", "has a minor cost in {metrics}", "have minor costs"
    UNCHANGED = Harm.NONE, "unchanged", "is unchanged", "are unchanged"
    CODE_CHANGED = Harm.NONE, "", "1 kernel has other code", "{count:,} kernels have other code"
    CODE_NEW = Harm.NONE, "", "1 kernel is new", "{count:,} kernels are new"
    CODE_SAME = Harm.NONE, "", "1 kernel has the same code", "{count:,} kernels have the same code"

    def __init__(self, harm: Harm, section: str, of_one: str, of_several: str = "") -> None:
        self.harm, self.section = harm, section
        self.of_one, self.of_several = of_one, of_several or of_one


_RANKS = {kind: rank for rank, kind in enumerate(Kind)}


@dataclass(frozen=True)
class Finding:
    kind: Kind
    case: Case | None = None
    metric: Metric | None = None
    factor: float = 1.0  # the size of the change, either way; infinite if it is from or to zero
    gated: bool = False  # the settings ask it to block, which an exempt case still does not
    change: Unmeasured | None = None
    kernel: InspectedKernel | None = None

    @property
    def blocks(self) -> bool:
        return self.gated and not (self.case and (self.case.advisory or self.case.preexisting))

    @property
    def is_acceptable(self) -> bool:
        """Whether a maintainer's label may accept it, if it blocks."""
        case = self.case
        is_refusal = case and case.resized and self.kind is Kind.BROKEN
        return self.kind.harm < Harm.FAILURE or bool(is_refusal or (case and case.excused))

    @property
    def harm(self) -> Harm:
        return max(self.kind.harm, Harm.REGRESSION) if self.blocks else self.kind.harm

    @property
    def order(self) -> tuple[bool, int, float]:
        """A key that sorts the worst first."""
        return not self.blocks, _RANKS[self.kind], -self.factor


def of(comparison: Comparison) -> list[Finding]:
    """All of them, worst first."""
    found = [each for case in comparison.cases for each in of_case(case, strict=comparison.strict)]
    return sorted([*found, *of_run(comparison)], key=lambda finding: finding.order)


def of_run(comparison: Comparison) -> Iterator[Finding]:
    if comparison.same_code:
        yield Finding(Kind.SAME_CODE)
    # What one shard missed, another may have reached.
    gated = comparison.unmeasured_required and not (comparison.shard and comparison.shard.count > 1)
    for change in comparison.unmeasured:
        yield Finding(Kind.UNMEASURED, gated=gated, change=change)
    if any(warning.loosened for warning in comparison.warnings):
        yield Finding(Kind.LOOSENED)
    timed = [case for case in comparison.cases if case.verdict in TIMED]
    if timed and all(case.peer for case in timed):
        yield Finding(Kind.ONLY_PEERS)
    if comparison.inspection:
        found = _of_inspection(comparison.inspection)
        yield from (each for each in found if each.harm or comparison.is_untimed)


def _of_inspection(inspection: Inspection) -> Iterator[Finding]:
    """A kernel counts once, on its worst architecture."""
    worst: dict[tuple[str, str], InspectedKernel] = {}
    for kernel in sorted(inspection.kernels, key=lambda each: _RANKS[kind_of_code(each)]):
        worst.setdefault((kernel.file, kernel.name), kernel)
    for kernel in worst.values():
        gated = kernel.verdict == "broken" and not inspection.advisory
        yield Finding(kind_of_code(kernel), gated=gated, kernel=kernel)
    cases = {case for each in inspection.astray for case in each.cases}
    yield from [Finding(Kind.ASTRAY)] * (len(cases) or bool(inspection.astray))
    if inspection.tests_left or (inspection.files_left and not inspection.covered):
        yield Finding(Kind.TESTS_LEFT)


def kind_of_code(kernel: InspectedKernel) -> Kind:
    if kernel.verdict == "broken":
        return Kind.CODE_BROKEN
    if kernel.harms:
        return Kind.CODE_WORSE
    kinds = {"same": Kind.CODE_SAME, "changed": Kind.CODE_CHANGED, "added": Kind.CODE_NEW}
    if kernel.uncompiled or kernel.verdict == "unknown":
        return Kind.CODE_UNCOMPILED
    return kinds.get(kernel.verdict, Kind.CODE_GONE)


def of_case(case: Case, *, strict: bool = False) -> list[Finding]:
    """At least one, worst first. With `strict`, an inconclusive case blocks."""
    found = [*_of_verdict(case, strict), *_of_metrics(case)]
    if any(finding.kind is Kind.TRADE for finding in found):
        found = [finding for finding in found if finding.kind is not Kind.FASTER]
    if case.unprobed:
        found.append(Finding(Kind.UNPROBED, case))
    if case.output_differs:
        found.append(Finding(Kind.OUTPUT, case, gated=case.output_required))
    if case.output_unchecked:
        found.append(Finding(Kind.UNCHECKED, case))
    if case.dropped and case.verdict != "removed":
        found.append(Finding(Kind.DROPPED, case))
    if case.slower_by_edit:
        found.append(Finding(Kind.EDIT, case))
    if case.flaky:
        found.append(Finding(Kind.FLAKY, case))
    return sorted(found, key=lambda finding: finding.order) or [Finding(Kind.UNCHANGED, case)]


def _of_verdict(case: Case, strict: bool) -> Iterator[Finding]:
    was_failing = case.preexisting and case.verdict in WORSE
    excuse = Kind.STOPPED if case.stopped else Kind.PREEXISTING
    kind = excuse if was_failing else Kind[case.verdict.upper()]
    gated = kind.harm >= Harm.REGRESSION or (strict and kind is Kind.INCONCLUSIVE)
    ratio = slowdown(case)
    if case.is_lost or (case.inputs_differ and case.verdict not in WORSE):
        kind = Kind.LOST if case.is_lost else Kind.INPUTS
        yield Finding(kind, case, gated=gated or case.required)
    elif kind in (Kind.SLOWER, Kind.FASTER):
        yield Finding(kind, case, factor=_factor(ratio), gated=gated)
    elif kind in (Kind.INCONCLUSIVE, Kind.FIXED, Kind.PREEXISTING) and ratio and ratio >= _LARGE:
        yield Finding(Kind.MAYBE_SLOWER, case, factor=ratio, gated=gated)
        if kind is not Kind.INCONCLUSIVE:
            yield Finding(kind, case)
    elif kind is not Kind.UNCHANGED:
        yield Finding(kind, case, gated=gated)


def _of_metrics(case: Case) -> Iterator[Finding]:
    """A metric that got worse is a finding whether or not it is set to block."""
    for metric in case.metrics:
        factor = _factor(metric.ratio)
        if metric.minor and not metric.blocking:
            if metric.verdict == "slower" and case.verdict != "slower":
                yield Finding(Kind.METRIC_MINOR, case, metric, factor)
        elif metric.verdict == "slower":
            kind = Kind.TRADE if case.verdict == "faster" else Kind.METRIC_WORSE
            yield Finding(kind, case, metric, factor, gated=metric.blocking)
        elif metric.verdict == "faster" and case.verdict == "unchanged":
            yield Finding(Kind.METRIC_BETTER, case, metric, factor)
        elif (
            metric.verdict == "inconclusive"
            and metric.head > metric.base
            and factor >= (_LARGE if metric.blocking else _LARGE_METRIC)
        ):
            yield Finding(Kind.METRIC_MAYBE_WORSE, case, metric, factor)


def _factor(ratio: float | None) -> float:
    return max(ratio, 1 / ratio) if is_ratio(ratio) else math.inf


def blocking(comparison: Comparison) -> list[Finding]:
    return [finding for finding in of(comparison) if finding.blocks]


def exit_status(comparison: Comparison) -> int:
    """0: nothing blocks. 1: something does. 2: the job could not be done."""
    return 2 if comparison.error is not None else int(bool(blocking(comparison)))


def blocks(case: Case) -> bool:
    return of_case(case)[0].blocks


def is_acceptable(case: Case) -> bool:
    """Whether a maintainer's label may accept all that blocks in it."""
    return all(finding.is_acceptable for finding in of_case(case) if finding.blocks)


def harm(case: Case) -> Harm:
    return max(finding.harm for finding in of_case(case))


def lower_is_worse(case: Case) -> bool:
    """A verdict with a direction settles it: a minimal file does not say that higher is better."""
    if case.verdict in ("slower", "faster") and case.ratio is not None:
        return (case.ratio > 1) == (case.verdict == "faster")
    return case.higher_is_better


def slowdown(case: Case) -> float | None:
    """The ratio, turned so that above 1 is worse in any unit."""
    if not is_ratio(case.ratio):
        return None
    if case.identical:  # the ratio of its two figures is only noise
        return 1.0
    return 1 / case.ratio if lower_is_worse(case) else case.ratio
