"""The geometry of a sweep's picture in report.html: curves over a size, or a heat map."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case
from kernelwatch_reports.findings import TIMED, slowdown
from kernelwatch_reports.render.case_names import natural_ranks
from kernelwatch_reports.render.summary import worst_first
from kernelwatch_reports.render.sweeps import Axis, Sweep, is_plainly_timed

_MAX_CURVES = 6
_MAX_CELLS = 4000
_MAX_SIZE_TICKS = 7
_LEAST_FILLED = 0.6  # an emptier grid reads better as curves
_TICK_FACTORS = (1.01, 1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 30, 100)


@dataclass(frozen=True)
class Point:
    case: Case
    x: float  # in percent of the plot, from its top left
    y: float


@dataclass(frozen=True)
class Curves:
    """Speedup over size. Up is faster, and both axes are logarithmic where that helps."""

    size_name: str
    series: dict[str, list[Point]]
    size_ticks: list[tuple[float, str]]
    speedup_ticks: list[tuple[float, str]]  # the first is no change


@dataclass(frozen=True)
class Cell:
    case: Case
    strength: int  # in percent of the full colour


@dataclass(frozen=True)
class HeatMap:
    column_name: str
    row_name: str
    columns: list[str]
    rows: dict[str, list[Cell | None]]


def picture_of(sweep: Sweep) -> Curves | HeatMap | None:
    """None for a sweep so scattered that no grid of a sensible size holds it."""
    main = max(sweep.axes, key=lambda axis: (axis.is_numeric, len(axis.values)))
    others = [axis for axis in sweep.axes if axis is not main]
    groups = [
        ", ".join(axis.of_case[index] for axis in others) for index in range(len(sweep.cases))
    ]
    names, name = list(natural_ranks(groups)), ", ".join(axis.name for axis in others)
    cells = len(names) * len(main.values)
    is_grid = any(a.is_numeric for a in others) and len(sweep.cases) >= _LEAST_FILLED * cells
    # A curve of times cannot show a wrong case, or one whose news is a metric.
    is_line = main.is_numeric and len(main.values) > 2 and all(map(is_plainly_timed, sweep.cases))
    if is_line and len(names) <= _MAX_CURVES and not is_grid:
        return _curves(sweep.cases, main, [f"{name} = {g}" if name else "" for g in groups])
    if cells > _MAX_CELLS:
        return None
    sizes = {id(case): _size(case) for case in sweep.cases}
    reach = max([*filter(math.isfinite, sizes.values()), math.log(1.05)])
    found = {
        place: Cell(case, round(20 + 45 * min(1, sizes[id(case)] / reach)))
        for place, case in zip(zip(groups, main.of_case, strict=True), sweep.cases, strict=True)
    }
    columns = main.values
    if not (others or main.is_numeric):  # mere words have no order of their own
        value_of = dict(zip(map(id, sweep.cases), main.of_case, strict=True))
        columns = list(dict.fromkeys(value_of[id(case)] for case in worst_first(sweep.cases)))
    rows = {group: [found.get((group, value)) for value in columns] for group in names}
    return HeatMap(main.name, name, columns, rows)


def _log_speedup(case: Case) -> float:
    return -math.log(slowdown(case) or 1.0)


def _size(case: Case) -> float:
    """Of its worst finding, as a logarithm. A failure is off the scale."""
    return math.log(findings.of_case(case)[0].factor) if case.verdict in TIMED else math.inf


def _curves(cases: Sequence[Case], size: Axis, groups: list[str]) -> Curves:
    sizes = {value: float(value) for value in size.values}
    if min(sizes.values()) > 0 and max(sizes.values()) >= 16 * min(sizes.values()):
        sizes = {value: math.log(number) for value, number in sizes.items()}
    left, right = min(sizes.values()), max(sizes.values())
    xs = {value: round(3 + 94 * (x - left) / (right - left or 1), 2) for value, x in sizes.items()}
    logs = [_log_speedup(case) for case in cases]
    low, high = min(*logs, -0.02), max(*logs, 0.02)

    def y(log: float) -> float:
        return round(94 - 88 * (log - low) / (high - low), 2)

    series: dict[str, list[Point]] = defaultdict(list)
    for case, value, group, log in zip(cases, size.of_case, groups, logs, strict=True):
        series[group].append(Point(case, xs[value], y(log)))
    ticks = [(y(0), "same")]
    for factor in reversed(_TICK_FACTORS):
        ticks += [
            (y(log), f"{factor:g}x {word}")
            for log, word in ((math.log(factor), "faster"), (-math.log(factor), "slower"))
            if 0 <= y(log) <= 100
        ]
    return Curves(
        size.name,
        {group: sorted(points, key=lambda point: point.x) for group, points in series.items()},
        _spaced([(x, value) for value, x in xs.items()], 100 / _MAX_SIZE_TICKS),
        _spaced(ticks, 13),
    )


def _spaced(ticks: list[tuple[float, str]], gap: float) -> list[tuple[float, str]]:
    kept: list[tuple[float, str]] = []
    for tick in ticks:
        if all(abs(tick[0] - place) >= gap for place, _ in kept):
            kept.append(tick)
    return kept
