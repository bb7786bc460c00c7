"""The geometry of report.html's two plots: a change with its interval, and a case's samples."""

import json
import math
from dataclasses import dataclass

from kernelwatch_reports.comparison import Case, is_ratio
from kernelwatch_reports.findings import TIMED, lower_is_worse
from kernelwatch_reports.render.formatting import unit_scale
from kernelwatch_reports.render.summary import leading_metric

# The axis is linear near no change and logarithmic beyond this, so that 2% and 2x both show.
_LINEAR_RANGE = 0.02
_REACHES = ((1.05, "5%"), (1.25, "25%"), (2.0, "2x"), (10.0, "10x"))


@dataclass(frozen=True)
class Mark:
    """Positions in percent of the axis. Right is worse, in any unit."""

    point: float
    low: float
    high: float
    threshold: float  # half the width of the band of changes too small to matter


class ChangeAxis:
    """One axis for all the rows of a report."""

    def __init__(self, cases: list[Case]) -> None:
        ratios = [figure[0] for case in cases if (figure := _plotted(case))]
        largest = max((max(ratio, 1 / ratio) for ratio in ratios), default=1.0)
        self.reach, self.label = next((r for r in _REACHES if largest <= r[0]), _REACHES[-1])

    def position(self, slowdown: float) -> float:
        stretched, end = (math.asinh(math.log(x) / _LINEAR_RANGE) for x in (slowdown, self.reach))
        return round(50 + 50 * max(-1.0, min(1.0, stretched / end)), 1)

    def mark(self, case: Case) -> Mark | None:
        if not (figure := _plotted(case)):
            return None
        point, *ends = map(self.position, figure)
        threshold = 0 if leading_metric(case) else abs(case.threshold or 0)
        return Mark(point, min(ends), max(ends), round(self.position(1 + threshold) - 50, 1))


def _plotted(case: Case) -> list[float]:
    """The ratio that the row gives and the ends of its interval, so that above 1 is worse."""
    metric = leading_metric(case)
    ratio, interval = (metric or case).ratio, (metric or case).interval
    if case.verdict not in TIMED or not is_ratio(ratio) or (case.identical and not metric):
        return []
    bounds = interval if interval and all(map(is_ratio, interval)) else (ratio, ratio)
    is_turned = (ratio > 1) == (metric.verdict == "faster") if metric else lower_is_worse(case)
    return [1 / each if is_turned else each for each in (ratio, *bounds)]


def samples_json(case: Case) -> str:
    """Each process's samples in a handy unit, for the page to draw when the case is opened."""
    sides = {
        name: [kept for process in side.samples if (kept := list(filter(math.isfinite, process)))]
        for name, side in (("base", case.base), ("head", case.head))
        if side
    }
    first = next((processes[0][0] for processes in sides.values() if processes), None)
    if first is None:
        return ""
    size, symbol = unit_scale(first, case.unit)
    scaled = {
        name: [[_short(sample, size) for sample in process] for process in processes]
        for name, processes in sides.items()
    }
    return json.dumps({"unit": symbol, **scaled}, separators=(",", ":"))


def _short(sample: float, size: float) -> float:
    """Five digits keep a page of thousands of cases small. A count stays exact."""
    if size == 1 and sample == int(sample):
        return sample
    return max(-1e300, min(1e300, float(f"{sample / size:.5g}")))
