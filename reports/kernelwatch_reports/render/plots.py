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
        ratios = [c.ratio for c in cases if c.verdict in TIMED and c.ratio and is_ratio(c.ratio)]
        largest = max((max(ratio, 1 / ratio) for ratio in ratios), default=1.0)
        self.reach, self.label = next((r for r in _REACHES if largest <= r[0]), _REACHES[-1])

    def position(self, slowdown: float) -> float:
        stretched, end = (math.asinh(math.log(x) / _LINEAR_RANGE) for x in (slowdown, self.reach))
        return round(50 + 50 * max(-1.0, min(1.0, stretched / end)), 1)

    def mark(self, case: Case) -> Mark | None:
        if case.verdict not in TIMED or case.ratio is None or not is_ratio(case.ratio):
            return None
        if case.identical or (case.verdict == "unchanged" and leading_metric(case)):
            return None  # the row does not give the case's own ratio
        bounds = case.interval if case.interval and all(map(is_ratio, case.interval)) else None
        point, *ends = (
            self.position(1 / ratio if lower_is_worse(case) else ratio)
            for ratio in (case.ratio, *(bounds or (case.ratio, case.ratio)))
        )
        threshold = self.position(1 + abs(case.threshold or 0)) - 50
        return Mark(point, min(ends), max(ends), round(threshold, 1))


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
