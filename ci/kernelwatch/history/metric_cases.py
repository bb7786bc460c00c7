"""A case's metric as a case of its own, so that one search finds the commit behind either."""

from collections.abc import Iterator, Sequence

from kernelwatch.history.bisection import COMPARED
from kernelwatch.metrics import METRICS
from kernelwatch_reports.comparison import Case, Side


def label_of(case: str, metric: str | None) -> str:
    return f"{metric} of {case}" if metric else case


def parts_of(label: str) -> tuple[str, str | None]:
    """The case's label, and the metric's name if there is one."""
    metric, _, case = label.partition(" of ")
    return (case, metric) if case and any(k.name == metric for k in METRICS) else (label, None)


def with_metrics(cases: Sequence[Case], labels: Sequence[str] | None) -> Iterator[Case]:
    """Those with these labels, or else all the cases and each metric that blocks."""
    for case in cases:
        worse = [each.name for each in case.metrics if each.verdict == "slower" and each.blocking]
        for name in (None, *(kind.name for kind in METRICS)):
            if name in (None, *worse) if labels is None else label_of(case.label, name) in labels:
                yield _as_case(case, name) if name else case


def _as_case(case: Case, name: str) -> Case:
    label = label_of(case.label, name)
    if (metric := next((each for each in case.metrics if each.name == name), None)) is None:
        # Unless something failed, it was not taken because the change does not reach the case.
        is_known = case.verdict in COMPARED and not case.unprobed
        return Case(name=label, verdict="unchanged" if is_known else "skipped")
    return Case(
        name=label,
        verdict="unchanged" if metric.minor else metric.verdict,
        ratio=metric.ratio,
        interval=metric.interval,
        unit=metric.unit,
        is_speed=metric.unit == "seconds",
        threshold=next(kind.threshold for kind in METRICS if kind.name == name),
        reason=metric.cause,
        base=Side(value=metric.base),
        head=Side(value=metric.head),
    )
