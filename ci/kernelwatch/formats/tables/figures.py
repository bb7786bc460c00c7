"""From the cells of a value column, and of its spread, to a case's result."""

import math
import re
import statistics
from dataclasses import replace
from typing import NamedTuple

import msgspec

from kernelwatch.formats.common import (
    measured,
    no_measurement,
    quartile_from_percentile,
    quartiles_from_deviation,
    wrong,
)
from kernelwatch.formats.reading import UnreadableFile
from kernelwatch.formats.tables.columns import Column, kind_of
from kernelwatch.formats.tables.grid import Grid
from kernelwatch.formats.tables.headings import CENTRES, Heading
from kernelwatch.formats.tables.keys import FIGURE
from kernelwatch.formats.tables.layout import Layout, Value
from kernelwatch.formats.tables.numbers import NO_FIGURE, BadNumber, parse_column, split_figure
from kernelwatch.records import units
from kernelwatch.records.result import Result
from kernelwatch_reports.comparison import Failure, case_label
from kernelwatch_reports.render.formatting import clip

_DEVIATION_SIGN = re.compile(r"^(±|\+/?-|std\w*:?)\s*", re.IGNORECASE)
_FAILED = re.compile("fail(ed|ure)?|error|oom|time ?out|crash(ed)?", re.IGNORECASE)
_FINE = re.compile("|no(ne)?|false|0|ok|pass(ed)?|null|-|n/a", re.IGNORECASE)
_TRUE, _FALSE = ("yes", "true"), ("no", "false")


class Figure(NamedTuple):
    number: float | None  # None where the table has no figure
    unit: str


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


def named_figure(
    name: str, params: dict[str, str], heading: Heading, samples: list[float], unit: str | None
) -> Result:
    """Where there is no unit, a heading such as "time" or "max_error" gives the direction."""
    unit = unit or heading.unit or None
    result = measured(name, params, samples, unit or heading.quality)
    if heading.quality and not units.is_timing(unit or ""):
        result.higher_is_better = heading.quality == "accuracy"
        if result.higher_is_better and result.value == 0:
            return wrong(result, f"Its {heading.text} is 0.")
    elif not unit and (kind := kind_of(heading, "")):
        result.higher_is_better = kind != "time"
        if min(samples) <= 0:
            return no_measurement(result, min(samples))
    return result


class ValueColumn:
    """A column's figures, each with its unit, and their spreads."""

    def __init__(self, grid: Grid, layout: Layout, value: Value, *, is_chosen: bool) -> None:
        self._grid, self._layout, self._value = grid, layout, value
        # Accuracy is shown even where --value leaves it out, but it then does not block.
        self._is_quality = value.column.role == "quality"
        self._is_advisory = is_chosen and self._is_quality and value is not layout.values[0]
        # Among several figures, a heading's own unit is more to the point than the row's.
        has_own = self._is_quality or (value.unit and value.title)
        of_rows = layout.unit.cells if layout.unit and not has_own else [""] * len(grid.rows)
        written = zip(read_numbers(grid, value.column.cells), of_rows, strict=True)
        self.figures = [Figure(n, unit or of_row or value.unit) for (n, unit), of_row in written]
        self._spreads = {
            statistic: self._spread(statistic, column) for statistic, column in value.spread.items()
        }

    def result(self, rows: list[int], name: str, params: dict[str, str]) -> Result | None:
        title, column = self._value.title, self._value.column
        if self._is_quality and not any(column.cells[row] for row in rows):
            return None  # the reference has none
        if not name:
            name = title or column.heading.title or column.heading.text
        elif title:
            params = {**params, FIGURE: title}
        unit, samples = units.canonical(self.figures[rows[0]].unit)[0], []
        for row in rows:
            if lost := self._without_figure(row):
                return msgspec.structs.replace(lost, name=name, params=params, unit=unit or None)
            kind, size = units.canonical(self.figures[row].unit)
            if kind != unit:
                label = clip(case_label(name, params), 80)
                problem = f"{self._grid.rows[row].place} repeats {label!r} in another kind of unit"
                raise UnreadableFile(
                    self._grid.path, problem, "Give each figure a name of its own."
                )
            samples.append((self.figures[row].number or 0.0) * size)
        result = named_figure(name, params, replace(column.heading, unit=""), samples, unit)
        result.advisory = self._is_advisory or None
        if result.value is not None:
            stored = {
                statistic: statistics.median(found)
                for statistic, spread in self._spreads.items()
                if (found := [spread[row] for row in rows if math.isfinite(spread[row])])
            }
            result.quartiles = _quartiles(result.value, stored, samples)
            if (own := column.heading.statistic) in CENTRES:
                stored[str(own)] = result.value
                result.centres = {name: stored[name] for name in CENTRES if name in stored}
        return result

    def _spread(self, statistic: str | int, column: Column) -> list[float]:
        """In the unit that each figure is converted to. A cell that is no figure gives NaN."""
        cells = [_DEVIATION_SIGN.sub("", cell) for cell in column.cells]
        spreads = read_numbers(self._grid, [cell if split_figure(cell) else "" for cell in cells])
        found = []
        for (amount, unit), figure in zip(spreads, self.figures, strict=True):
            kind, size = units.canonical(figure.unit)
            unit = unit or column.heading.unit or ("%" if column.heading.label == "%" else "")
            if amount is None or figure.number is None:
                found.append(math.nan)
            elif unit == "%" or statistic == "noise":
                found.append(abs(figure.number) * size * amount / (100 if unit == "%" else 1))
            else:
                own_kind, own_size = units.canonical(unit or figure.unit)
                found.append(amount * own_size if own_kind == kind else math.nan)
        return found

    def _without_figure(self, row: int) -> Result | None:
        """What became of a row that says it failed or was skipped, or that has no figure."""
        written = self._value.column.cells[row]
        said = [(column.heading, column.cells[row]) for column in self._layout.outcomes]
        if "skip" in (cell[:4].lower() for _, cell in [*said, (None, written)]) or any(
            heading.word == "skipped" and cell.lower() in _TRUE for heading, cell in said
        ):
            return Result(name="", skipped="The table says that it was skipped.")
        for heading, cell in said:
            message = f"Its {heading.text} is {clip(cell, 200)!r}."
            if heading.quality == "accuracy" and cell.lower() in (*_FALSE, "fail", "failed"):
                return wrong(Result(name=""), message)
            if _FAILED.fullmatch(cell) or (
                heading.quality == "error" and not _FINE.fullmatch(cell)
            ):
                return Result(name="", failure=Failure(message=message))
        if self.figures[row].number is None:
            found = f"{written!r} in place of a figure" if written else "no figure for it"
            return Result(name="", failure=Failure(message=f"The table has {found}."))
        return None


def _quartiles(
    value: float, stored: dict[str | int, float], samples: list[float]
) -> tuple[float, float] | None:
    """From the stored spread, widened to that of the rows themselves if there are several."""
    if lows := [p for p in stored if isinstance(p, int) and p < 50 and 100 - p in stored]:
        percent = min(lows, key=lambda p: abs(p - 25))
        ends = [quartile_from_percentile(value, stored[p], p) for p in (percent, 100 - percent)]
    else:
        deviation = stored.get("deviation", stored.get("noise", math.nan))
        ends = [*(quartiles_from_deviation(value, deviation) or ())]
    if ends and len(samples) > 1:
        ends += statistics.quantiles(samples, method="inclusive")
    return (min(ends), max(ends)) if ends and all(map(math.isfinite, ends)) else None
