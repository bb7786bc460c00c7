"""From the cells of a value column, and of its spread, to a case's result."""

import math
import re
import statistics
from dataclasses import replace

from kernelwatch.formats import common
from kernelwatch.formats.reading import UnreadableFile
from kernelwatch.formats.tables.columns import FAILED, Column, kind_of
from kernelwatch.formats.tables.grid import Grid
from kernelwatch.formats.tables.headings import CENTRES, Heading
from kernelwatch.formats.tables.layout import Layout
from kernelwatch.formats.tables.numbers import (
    NO_FIGURE,
    BadNumber,
    parse_column,
    readings,
    split_figure,
)
from kernelwatch.records import units
from kernelwatch.records.result import NOISE_OF_AN_ERROR, Result
from kernelwatch_reports.comparison import Failure
from kernelwatch_reports.render.formatting import clip

_DEVIATION_SIGN = re.compile(r"^(±|\+/?-|std\w*:?)\s*", re.IGNORECASE)
_NO_ERROR = ("", "no", "none", "false", "0", "ok", "pass", "passed", "null", "-", "n/a")


def named_figure(
    name: str, params: dict[str, str], heading: Heading, samples: list[float], unit: str | None
) -> Result:
    """Where there is no unit, a heading such as "time" or "max_error" gives the direction."""
    unit = unit or heading.unit or None
    result = common.measured(name, params, samples, unit or heading.quality)
    if heading.quality and not units.is_timing(unit or ""):
        result.higher_is_better = heading.quality in ("accuracy", "dB")
        result.threshold = NOISE_OF_AN_ERROR if result.unit == "error" else None
        if heading.quality == "accuracy" and result.value == 0:
            return common.wrong(result, f"Its {heading.text} is 0.")
    elif not unit and (kind := kind_of(heading, "")):
        result.higher_is_better = kind != "time"
        if min(samples) <= 0:
            return common.no_measurement(result, min(samples))
    return result


class ValueColumn:
    """A column's figures and their spreads, in our own units. A cell without one gives None."""

    def __init__(self, grid: Grid, layout: Layout, column: Column) -> None:
        self._grid, self._outcomes, self._column = grid, layout.outcomes, column
        # Among several figures, a heading's own unit is more to the point than the row's.
        has_own = column.role == "quality" or (column.heading.unit and layout.values[column])
        of_rows = layout.unit.cells if layout.unit and not has_own else [""] * len(grid.rows)
        written = self._read(column.cells)
        given = (own or row for (_, own), row in zip(written, of_rows, strict=True))
        self._units = [units.canonical(unit or column.heading.unit) for unit in given]
        self.numbers = [n and n * self._units[at][1] for at, (n, _) in enumerate(written)]
        self._beside = [c for c in layout.left_out if c.kind not in ("rate", "speedup")]
        self._spreads = {name: self._spread(other) for name, other in column.spread.items()}

    def result(self, rows: list[int], name: str, params: dict[str, str]) -> Result:
        unit, heading = self._units[rows[0]][0], self._column.heading
        for row in rows:
            if lost := self._without_figure(row):
                lost.name, lost.params, lost.unit = name, params, unit or None
                return lost
            if self._units[row][0] != unit:
                place = self._grid.rows[row].place
                problem = f"{place} repeats {clip(name, 80)!r} in another kind of unit"
                raise UnreadableFile(self._grid.path, problem, "Give each figure its own name.")
        samples = [self.numbers[row] or 0.0 for row in rows]
        result = named_figure(name, params, replace(heading, unit=""), samples, unit)
        if result.value is not None:
            stored = {
                statistic: statistics.median(found)
                for statistic, spread in self._spreads.items()
                if (found := [spread[row] for row in rows if math.isfinite(spread[row])])
            }
            result.quartiles = _quartiles(result.value, stored, samples)
            for column in () if self._column.role == "quality" else self._beside:
                if found := [n for row in rows for n in self._loosely(column.cells[row])]:
                    result.beside[column.heading.text] = statistics.median(found)
            if own := heading.statistic:  # which is compared only with its like
                result.centres = {f"p{own}" if isinstance(own, int) else own: result.value}
                result.centres |= {name: stored[name] for name in CENTRES if name in stored}
        return result

    def _read(self, cells: list[str]) -> list[tuple[float | None, str]]:
        """As they are written, each with the unit that its own cell gives."""
        parts = [("", "") if NO_FIGURE.fullmatch(c) else split_figure(c) or (c, "") for c in cells]
        try:
            numbers = parse_column([number for number, _ in parts], self._grid.usual_mark)
        except BadNumber as error:
            cell, place = clip(cells[error.index], 40), self._grid.rows[error.index].place
            problem = f"the value on {place}, {cell!r}, {error.problem}"
            raise UnreadableFile(self._grid.path, problem, error.remedy) from None
        return [(number, unit) for number, (_, unit) in zip(numbers, parts, strict=True)]

    def _loosely(self, cell: str) -> list[float]:
        """A column that is not compared is no reason to refuse the file."""
        number, unit = split_figure(cell) or ("", "")
        options = readings(number)
        meant = [options[mark] for mark in (self._grid.usual_mark, *options) if mark in options]
        return [each * units.canonical(unit)[1] for each in meant[:1]]

    def _spread(self, column: Column) -> list[float]:
        cells, heading = [_DEVIATION_SIGN.sub("", cell) for cell in column.cells], column.heading
        found = []
        for at, (amount, unit) in enumerate(self._read([c * bool(split_figure(c)) for c in cells])):
            unit = unit or heading.unit or "%" * (heading.label == "%")
            kind, size = units.canonical(unit) if unit else self._units[at]
            if unit == "%" or heading.statistic == "noise":
                kind, size = self._units[at][0], abs(self.numbers[at] or 0) / (100 if unit else 1)
            is_alike = amount is not None and kind == self._units[at][0]
            found.append((amount or 0) * size if is_alike else math.nan)
        return found

    def _without_figure(self, row: int) -> Result | None:
        """What became of a row that says it failed or was skipped, or that has no figure."""
        written = self._column.cells[row]
        for column in [*self._outcomes, self._column]:
            said, heading = column.cells[row].lower(), column.heading
            if said.startswith("skip") or (heading.word == "skipped" and said in ("yes", "true")):
                return Result(name="", skipped="The table says that it was skipped.")
        for column in self._outcomes:
            said, quality = column.cells[row].lower(), column.heading.quality
            is_wrong = quality == "accuracy" and (said in ("no", "false") or "fail" in said)
            if is_wrong or FAILED.search(said) or (quality == "error" and said not in _NO_ERROR):
                message = f"Its {column.heading.text} is {clip(said, 200)!r}."
                return Result(name="", failure=Failure(message=message), wrong=is_wrong)
        if self.numbers[row] is None:
            found = f"{written!r} in place of a figure" if written else "no figure for it"
            return Result(name="", failure=Failure(message=f"The table has {found}."))
        return None


def _quartiles(
    value: float, stored: dict[str | int, float], samples: list[float]
) -> tuple[float, float] | None:
    """From the stored spread, widened to that of the rows themselves if there are several."""
    if lows := [p for p in stored if isinstance(p, int) and p < 50 and 100 - p in stored]:
        low = min(lows, key=lambda p: abs(p - 25))
        ends = [common.quartile_from_percentile(value, stored[p], p) for p in (low, 100 - low)]
    else:
        deviation = stored.get("deviation", stored.get("noise", math.nan))
        ends = [*(common.quartiles_from_deviation(value, deviation) or ())]
    if ends and len(samples) > 1:
        ends += statistics.quantiles(samples, method="inclusive")
    return (min(ends), max(ends)) if ends and all(map(math.isfinite, ends)) else None
