"""A case's metrics in words. What is particular to one of them comes with it, in the document."""

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Metric
from kernelwatch_reports.findings import Kind, lower_is_worse
from kernelwatch_reports.render.formatting import NO_VALUE, format_change, format_value, worded
from kernelwatch_reports.render.summary import metric_name


def metric_sentences(case: Case) -> list[str]:
    """One for each metric that moved, worst first. Names stand between backticks."""
    found = [(f.metric, f.kind) for f in findings.of_case(case) if f.metric]
    named = {id(metric) for metric, _ in found}
    gains = [m for m in case.metrics if m.verdict == "faster" and id(m) not in named]
    return [*(_sentence(case, *pair) for pair in found), *map(_figures, gains)]


def metric_change(metric: Metric, interval: tuple[float, float] | None = None) -> str:
    higher_is_better = (metric.head > metric.base) == (metric.verdict == "faster")
    change = format_change(metric.ratio, higher_is_better, metric.unit, interval)
    change = worded(change, is_speed=metric.unit == "seconds")
    return f"maybe {change}" if metric.verdict == "inconclusive" else change


def _sentence(case: Case, metric: Metric, kind: Kind) -> str:
    said = _figures(metric)
    if kind is Kind.TRADE:
        gain = worded(format_change(case.ratio, lower_is_worse(case), case.unit), case.is_speed)
        said = f"{gain}, but {metric.loss or 'at a cost'}: {said}"
    return f"{said}. {metric.cause}" if metric.cause else said


def _figures(metric: Metric) -> str:
    values = f"{format_value(metric.base, metric.unit)} → {format_value(metric.head, metric.unit)}"
    change = metric_change(metric)
    extras = [] if change == NO_VALUE else [change]
    if metric.verdict == "slower" and (metric.blocking or metric.minor):
        extras.append("set to block" if metric.blocking else "too little to block")
    return f"{metric_name(metric)} {values}" + (f" ({', '.join(extras)})" if extras else "")
