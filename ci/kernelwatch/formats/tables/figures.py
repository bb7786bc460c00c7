"""From the cells of a value column, and of its spread, to a case's result."""

from __future__ import annotations

import math
import re
import statistics
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from kernelwatch.formats.common import (
    measured,
    no_measurement,
    quartile_from_percentile,
    quartiles_from_deviation,
)
from kernelwatch.formats.reading import UnreadableFile
from kernelwatch.formats.tables.columns import Column
from kernelwatch.formats.tables.grid import Grid
from kernelwatch.formats.tables.layout import Layout
from kernelwatch.formats.tables.numbers import (
    NO_FIGURE,
    BadNumber,
    parse_column,
    split_figure,
)
from kernelwatch.formats.tables.values import Value
from kernelwatch.records import units
from kernelwatch.records.result import Result
from kernelwatch_reports.comparison import Failure, case_label
from kernelwatch_reports.render.formatting import clip

_DEVIATION_SIGN = re.compile(r"^(±|\+/?-|std\w*:?)\s*", re.IGNORECASE)
_FAILED = re.compile("fail(ed|ure)?|error|oom|time ?out|crash(ed)?", re.IGNORECASE)


class Figure(NamedTuple):
    number: float | None  # None where the table has no figure
    unit: str


@dataclass(frozen=True)
class Reading:
    """One value column, in our own units."""

    value: Value
    figures: list[Figure]
    spread: dict[str | int, list[float | None]]  # by statistic


def read_numbers(grid: Grid, cells: list[str]) -> list[Figure]:
    """As they are written, each with the unit that its own cell gives."""
    written = {
        at: split_figure(cell) or (cell, "")
        for at, cell in enumerate(cells)
        if not NO_FIGURE.fullmatch(cell)
    }
    try:
        numbers = parse_column([number for number, _ in written.values()], grid.usual_mark)
    except BadNumber as error:
        at = list(written)[error.index]
        problem = f"the value on {grid.rows[at].place}, {clip(cells[at], 40)!r}, {error.problem}"
        raise UnreadableFile(grid.path, problem, error.remedy) from None
    found = {
        at: Figure(n, unit) for n, (at, (_, unit)) in zip(numbers, written.items(), strict=True)
    }
    return [found.get(at, Figure(None, "")) for at in range(len(cells))]


def read_value(grid: Grid, layout: Layout, value: Value) -> Reading:
    # Among several figures, a heading's own unit is more to the point than the row's.
    has_own = value.unit and (len(layout.values) > 1 or value.title)
    of_rows = layout.unit.cells if layout.unit and not has_own else [""] * len(grid.rows)
    figures = [
        Figure(number, unit or of_row or value.unit)
        for (number, unit), of_row in zip(
            read_numbers(grid, value.column.cells), of_rows, strict=True
        )
    ]
    spread = {
        statistic: _spread(grid, statistic, column, figures)
        for statistic, column in value.spread.items()
        if statistic not in ("median", "mean", "min", "max")
    }
    return Reading(value, figures, spread)


def _spread(
    grid: Grid, statistic: str | int, column: Column, figures: list[Figure]
) -> list[float | None]:
    """In the unit that each figure is converted to. A cell that is no figure gives no spread."""
    cells = [_DEVIATION_SIGN.sub("", cell) for cell in column.cells]
    spreads = read_numbers(grid, [cell if split_figure(cell) else "" for cell in cells])
    found: list[float | None] = []
    for (amount, unit), figure in zip(spreads, figures, strict=True):
        kind, size = units.canonical(figure.unit)
        unit = unit or column.heading.unit or ("%" if column.heading.label == "%" else "")
        if amount is None or figure.number is None:
            found.append(None)
        elif unit == "%" or statistic == "noise":
            found.append(abs(figure.number) * size * amount / (100 if unit == "%" else 1))
        else:
            own_kind, own_size = units.canonical(unit or figure.unit)
            found.append(amount * own_size if own_kind == kind else None)
    return found


def result_of(
    grid: Grid,
    layout: Layout,
    reading: Reading,
    rows: list[int],
    name: str,
    params: dict[str, str],
) -> Result:
    value = reading.value
    if not name:
        name = value.title or value.column.heading.title or value.column.heading.text
    elif value.title:
        params = {**params, "figure": value.title}
    figures = [reading.figures[row] for row in rows]
    kinds = [units.canonical(unit) for _, unit in figures]
    unit = kinds[0][0] or None
    for row, (number, _), (kind, _) in zip(rows, figures, kinds, strict=True):
        if (outcome := _without_figure(layout, row, value.column, number)) is not None:
            return msgspec.structs.replace(outcome, name=name, params=params, unit=unit)
        if kind != kinds[0][0]:
            label = clip(case_label(name, params), 80)
            problem = f"{grid.rows[row].place} repeats {label!r} in another kind of unit"
            raise UnreadableFile(grid.path, problem, "Give each figure a name of its own.")
    samples = [(n or 0.0) * size for (n, _), (_, size) in zip(figures, kinds, strict=True)]
    result = measured(name, params, samples, unit)
    if unit is None and value.column.kind:  # a heading such as "time" or "throughput"
        result.higher_is_better = value.column.kind in ("rate", "ratio")
        if value.column.kind in ("time", "rate") and min(samples) <= 0:
            result = no_measurement(result, min(samples))
    if result.value is not None:
        result.quartiles = _quartiles(result, reading, rows, samples)
    return result


def _without_figure(
    layout: Layout, row: int, column: Column, number: float | None
) -> Result | None:
    """What became of a row that says it failed or was skipped, or that has no figure."""
    status, skipped = (c.cells[row].lower() if c else "" for c in (layout.status, layout.skipped))
    written = column.cells[row]
    if skipped in ("yes", "true") or any(
        text.lower().startswith("skip") for text in (status, written)
    ):
        return Result(name="", skipped="The table says that it was skipped.")
    if _FAILED.fullmatch(status):
        return Result(name="", failure=Failure(message=f"Its status is {status!r}."))
    if number is None:
        found = f"{written!r} in place of a figure" if written else "no figure for it"
        return Result(name="", failure=Failure(message=f"The table has {found}."))
    return None


def _quartiles(
    result: Result, reading: Reading, rows: list[int], samples: list[float]
) -> tuple[float, float] | None:
    """From the stored spread, widened to that of the rows themselves if there are several."""
    assert result.value is not None
    stored = {}
    for statistic, column in reading.spread.items():
        if found := [x for row in rows if (x := column[row]) is not None and math.isfinite(x)]:
            stored[statistic] = statistics.median(found)
    lows = [p for p in stored if isinstance(p, int) and p < 50 and 100 - p in stored]
    if lows:
        percent = min(lows, key=lambda p: abs(p - 25))
        ends = [
            quartile_from_percentile(result.value, stored[p], p) for p in (percent, 100 - percent)
        ]
    else:
        deviation = stored.get("deviation", stored.get("noise", math.nan))
        ends = [*(quartiles_from_deviation(result.value, deviation) or ())]
    if ends and len(samples) > 1:
        ends += statistics.quantiles(samples, method="inclusive")
    return (min(ends), max(ends)) if ends and all(map(math.isfinite, ends)) else None
