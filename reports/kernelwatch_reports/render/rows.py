"""One case in words and figures. All of it is plain text, which each renderer escapes its way."""

from dataclasses import dataclass

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Device, Failure, Side, is_ratio
from kernelwatch_reports.findings import Finding, Kind, lower_is_worse
from kernelwatch_reports.render.case_names import case_title
from kernelwatch_reports.render.causes import likely_cause
from kernelwatch_reports.render.formatting import (
    format_change,
    format_factor,
    format_interval,
    format_margin,
    format_percent_change,
    format_value,
    worded,
)
from kernelwatch_reports.render.kernel_changes import KernelChanges, kernel_changes
from kernelwatch_reports.render.metric_words import metric_change, metric_sentence, metric_sentences
from kernelwatch_reports.render.rates import format_rate, format_share
from kernelwatch_reports.render.summary import Tone, leading_metric, metric_name, tone_of

MARK_MEANINGS = {
    "edited": "the benchmark or its reference differs between the revisions",
    "preexisting": "fails on base too, in the same way, so it does not block",
    "advisory": "reported, but set not to block",
    "not blocking": "this metric is reported, and the settings do not let it block",
    "base's rules": "head's own rules and benchmarks would pass it, so the label can accept it",
    "other inputs": "its inputs differ in shape or dtype, so the sides are not compared",
    "other output": "head's output differs from base's",
    "unchecked": "head's output could not be compared with base's",
    "flaky": "it failed in some of a side's processes and ran in others",
    "peer": "it runs none of the project's code",
}
_IDENTICAL = "identical: both sides give the GPU the same code, launches and data."


@dataclass(frozen=True)
class Row:
    case: Case
    title: str
    marks: list[str]
    worst: Finding
    # The metric that the next four are of, or "" for the case's own figure.
    metric: str  # this, the amount and the interval hold no text from the document
    base: str
    head: str
    amount: str
    interval: str
    rate: str
    share: str
    speedups: list[str]
    reason: str  # why it failed, was skipped or is undecided
    cause: str  # what its kernels suggest, with names between backticks
    figures: dict[str, Tone]  # a sentence on each of its other figures that is news
    failures: list[tuple[str, Failure]]  # by side
    kernels: KernelChanges

    @property
    def change(self) -> str:
        return f"{self.metric} {self.amount}".lstrip()

    @property
    def is_decided(self) -> bool:
        """Whether `change` is a finding, rather than noise or a mere fact."""
        verdicts = ("slower", "faster", "wrong", "broken", "fixed")
        return (leading_metric(self.case) or self.case).verdict in verdicts

    @property
    def remarks(self) -> list[str]:
        """All that is said of it, but for the cause."""
        return [*filter(None, [self.reason]), *self.figures, *self.case.notes]


def case_row(case: Case, device: Device | None) -> Row:
    base = case.base.value if case.base else None
    head = case.head.value if case.head else None
    # A wrong kernel's speed is no achievement.
    seconds = head if case.unit in (None, "seconds") and case.verdict != "wrong" else None
    failures = [
        (name, side.failure)
        for name, side in (("head", case.head), ("base", case.base))
        if side and side.failure
    ]
    kernels = kernel_changes(case)
    cause = likely_cause(case, kernels)
    amount, interval = _change(case)
    found, unit, metric = findings.of_case(case), case.unit, leading_metric(case)
    tones = {metric_sentence(each): tone_of(each) for each in found if each.metric}
    figures = {sentence: tones.get(sentence, "good") for sentence in metric_sentences(case)}
    if share := share_of_step(case):
        figures[share] = "plain"
    if metric:
        own = f"{figure_name(case)} {format_value(base, unit)} → {format_value(head, unit)}"
        said = next(each for each in found if each.metric is metric)
        if said.kind is not Kind.TRADE:  # the columns say it
            del figures[metric_sentence(said)]
            if metric.cause:
                figures = {f"{metric_name(metric)}: {metric.cause}": "plain", **figures}
        figures[f"{own} ({amount})"] = "plain"
        base, head, unit = metric.base, metric.head, metric.unit
        amount, interval = metric_change(metric), format_interval(metric.ratio, metric.interval)
    return Row(
        case=case,
        title=case_title(case.name, case.params),
        marks=case_marks(case),
        worst=found[0],
        metric=metric_name(metric) if metric else "",
        base=format_value(base, unit),
        head=format_value(head, unit),
        amount=amount,
        interval=interval,
        rate=format_rate(case.work, seconds),
        share=format_share(case.work, seconds, device),
        speedups=_speedups(case.head) if case.head and case.verdict != "wrong" else [],
        reason=case.reason or _failure_reason(failures),
        cause=cause.sentence if cause else "",
        figures=figures,
        failures=failures,
        kernels=kernels,
    )


def share_of_step(case: Case) -> str:
    """For a call that a script's model makes many times."""
    base, head = (side and side.value for side in (case.base, case.head))
    if not (case.calls_a_step and base and head and case.verdict in ("slower", "faster")):
        return ""
    amount = format_value(abs(head - base) * case.calls_a_step, "seconds", digits=2)
    effect = f"adds {amount} to" if head > base else f"takes {amount} off"
    return f"With {case.calls_a_step:,} calls, it {effect} a step."


def figure_name(case: Case) -> str:
    """What the case's own figure is, to tell it from its metrics."""
    if case.unit != "seconds":
        return "value"
    return "GPU time" if case.timer in ("graph", "events") else "time"


def _speedups(side: Side) -> list[str]:
    return [
        f"{format_factor(x)}{format_margin(x, side.speedup_intervals.get(name))} vs {name}"
        for name, x in side.speedups.items()
        if is_ratio(x)
    ]


def case_marks(case: Case) -> list[str]:
    metric = leading_metric(case)
    flags = {
        "edited": case.edited,
        "preexisting": case.preexisting,
        "advisory": case.advisory,
        "not blocking": metric and metric.verdict == "slower" and not metric.blocking,
        "base's rules": case.excused,
        "other inputs": case.inputs_differ,
        "other output": case.output_differs,
        "unchecked": case.output_unchecked,
        "flaky": case.flaky,
        "peer": case.peer,
    }
    return [mark for mark, is_set in flags.items() if is_set]


def mark_legend(cases: list[Case]) -> list[str]:
    used = {mark for case in cases for mark in case_marks(case)}
    legend = [f"{mark}: {meaning}." for mark, meaning in MARK_MEANINGS.items() if mark in used]
    return legend + [_IDENTICAL] * any(case.identical for case in cases)


def _change(case: Case) -> tuple[str, str]:
    if case.identical or case.unreached:
        return "identical" if case.identical else "not reached", ""
    if case.ratio is None or not is_ratio(case.ratio):
        return worded(case.verdict, case.is_speed), ""
    if case.verdict in ("slower", "faster"):
        change = format_change(case.ratio, lower_is_worse(case), case.unit)
        return worded(change, case.is_speed), format_interval(case.ratio, case.interval)
    if case.verdict in ("unchanged", "inconclusive"):
        # No "slower" or "faster" here: those words are verdicts.
        bounds = ", ".join(map(format_percent_change, case.interval or ()))
        return format_percent_change(case.ratio), f"[{bounds}]" if bounds else ""
    return case.verdict, ""


def _failure_reason(failures: list[tuple[str, Failure]]) -> str:
    if not failures:
        return ""
    side, failure = failures[0]
    return failure.message if side == "head" else f"on base: {failure.message}"
