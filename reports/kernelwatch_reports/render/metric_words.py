"""A case's metrics in words. What is particular to one of them comes with it, in the document."""

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Metric, is_ratio
from kernelwatch_reports.findings import Finding, Kind, lower_is_worse
from kernelwatch_reports.render.formatting import NO_VALUE, format_change, format_value, worded
from kernelwatch_reports.render.summary import metric_name


def metric_sentences(case: Case) -> list[str]:
    """One for each metric that moved, worst first. Names stand between backticks."""
    found = [finding for finding in findings.of_case(case) if finding.metric]
    named = {id(finding.metric) for finding in found}
    gains = [m for m in case.metrics if m.verdict == "faster" and id(m) not in named]
    return [*map(metric_sentence, found), *map(_figures, gains)]


def metric_change(metric: Metric) -> str:
    """A count that rose from nothing has no factor."""
    higher_is_better = (metric.head > metric.base) == (metric.verdict == "faster")
    change = format_change(metric.ratio, higher_is_better, metric.unit)
    if change == NO_VALUE:
        change = "faster" if metric.verdict == "faster" else "slower"
    change = worded(change, is_speed=metric.unit == "seconds")
    return f"maybe {change}" if metric.verdict == "inconclusive" else change


def metric_sentence(finding: Finding) -> str:
    case, metric = finding.case, finding.metric
    assert case and metric
    said = _figures(metric)
    if finding.kind is Kind.TRADE:
        gain = worded(format_change(case.ratio, lower_is_worse(case), case.unit), case.is_speed)
        said = f"{gain}, but {metric.loss or 'at a cost'}: {said}"
    return f"{said}. {metric.cause}" if metric.cause else said


def _figures(metric: Metric) -> str:
    values = f"{format_value(metric.base, metric.unit)} → {format_value(metric.head, metric.unit)}"
    extras = [metric_change(metric)] * is_ratio(metric.ratio)
    if metric.verdict == "inconclusive" and not extras:
        extras.append("unconfirmed")
    if metric.verdict == "slower":
        spared = "too little to block" if metric.minor else "does not block"
        extras.append("set to block" if metric.blocking else spared)
    return f"{metric_name(metric)} {values}" + (f" ({', '.join(extras)})" if extras else "")
