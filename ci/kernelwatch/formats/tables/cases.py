"""From a table's rows to cases. Rows that agree in their keys are the samples of one case."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec

from kernelwatch.formats import google_benchmark
from kernelwatch.formats.common import UNKNOWN_MACHINE, ResultFile
from kernelwatch.formats.reading import UnreadableFile, check_count, laid_out_by
from kernelwatch.formats.tables.columns import Column, Hints, ask, quoted
from kernelwatch.formats.tables.figures import ValueColumn, read_numbers
from kernelwatch.formats.tables.grid import Grid
from kernelwatch.formats.tables.headings import parse_heading
from kernelwatch.formats.tables.layout import Layout, find_layout
from kernelwatch.formats.tables.numbers import BadNumber, parse_column, readings, split_figure
from kernelwatch.records import units
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Notice
from kernelwatch_reports.render.formatting import clip

_FOOTER = re.compile("(grand )?total:?|sum:?|average:?", re.IGNORECASE)  # a spreadsheet's own row
_GOOGLE_HEADINGS = {"name", "iterations", "real_time", "time_unit"}
_COMPLETE_THE_ROW = "Complete the row, or delete it."
_SUSPECT_RANGE = 3  # between the samples of one case


def read_table(grid: Grid, hints: Hints) -> ResultFile:
    if not grid.rows:
        return ResultFile([])
    grid = _without_footer(grid)
    words = [parse_heading(text).word for text in grid.headings]
    if set(words) >= _GOOGLE_HEADINGS and not (hints.keys or hints.values):
        record = _record(grid, UNKNOWN_MACHINE, _google_results(grid, words))
        return ResultFile([record], is_table=True)
    layout = find_layout(grid, hints)
    _check_rows(grid, layout)
    keys = {key.heading.text or "key": _spelt_alike(key, grid.usual_mark) for key in layout.keys}
    if len(keys) < len(layout.keys):
        raise ask(grid, "two of its key columns have the same heading")
    cases = _rows_by_case(layout, keys)
    check_count(grid.path, len(cases) * len(layout.values))
    columns = [ValueColumn(grid, layout, value) for value in layout.values]
    notices = [*_check_samples(grid, layout, cases, columns[0], hints), *_left_out(grid, layout)]
    by_hardware: dict[str, list[Result]] = {}
    for (hardware, name, *params), rows in cases.items():
        for column in columns:
            result = column.result(rows, name, dict(zip(keys, params, strict=True)))
            by_hardware.setdefault(hardware or UNKNOWN_MACHINE, []).append(result)
    records = [_record(grid, hardware, results) for hardware, results in by_hardware.items()]
    results = [result for record in records for result in record.results]
    if layout.is_list and len({result.name for result in results}) == len(results):
        plain = [msgspec.structs.replace(result, params={}) for result in results]
        return ResultFile([_record(grid, UNKNOWN_MACHINE, plain)], notices, records, is_table=True)
    return ResultFile(records, notices, None if hints.keys else records, is_table=True)


def _record(grid: Grid, hardware: str, results: list[Result]) -> Record:
    if len({result.label for result in results}) < len(results):
        raise ask(grid, "two of its cases would get the same name")
    return Record(format=1, source=grid.source, hardware=hardware, results=results)


def _google_results(grid: Grid, headings: list[str]) -> list[Result]:
    rows = [dict(zip(headings, row.cells, strict=True)) for row in grid.rows]
    times = read_numbers(grid, [row["real_time"] for row in rows])
    for row, time, (place, _, written) in zip(rows, times, grid.rows, strict=True):
        is_untimed = time.number is None and not row.get("error_occurred")
        if is_untimed or written < len(_GOOGLE_HEADINGS):
            raise UnreadableFile(grid.path, f"{place} has no time", _COMPLETE_THE_ROW)
        row["real_time"] = "" if time.number is None else repr(time.number)
    with laid_out_by("Google Benchmark", grid.path):
        return google_benchmark.read_rows(rows, is_one_run=not grid.is_joined)


def _without_footer(grid: Grid) -> Grid:
    """A case may be called "total" too, so a footer must lack something that other rows have."""
    *body, last = grid.rows
    words = [cell for cell in last.cells if cell and not split_figure(cell)]
    if body and len(words) == 1 and _FOOTER.fullmatch(words[0]):
        for above, cell in zip(body[-1].cells, last.cells, strict=True):
            if (above and not cell) or (cell == words[0] and split_figure(above)):
                return replace(grid, rows=body)
    return grid


def _check_rows(grid: Grid, layout: Layout) -> None:
    needed = [layout.unit, *(value.column for value in layout.values)]
    last = max(column.index for column in needed if column)
    for place, cells, written in grid.rows:
        if written <= last:
            problem = f"{place} has {written} of the {len(cells)} fields"
            raise UnreadableFile(grid.path, problem, _COMPLETE_THE_ROW)
        if layout.name and not cells[layout.name.index]:
            raise UnreadableFile(grid.path, f"{place} has no name", "Name it, or delete the row.")
        if layout.unit and readings(unit := cells[layout.unit.index]):
            problem = f"{place} has the number {clip(unit, 40)} where its unit should be"
            raise UnreadableFile(
                grid.path, problem, "Put quotes around a value with a decimal comma."
            )


def _spelt_alike(key: Column, mark: str) -> list[str]:
    """perf_report writes 512 as 512.000000, and a spreadsheet saves that as 512 again."""
    written = list(dict.fromkeys(key.cells))
    spelling = {
        cell: cell.capitalize() if cell.lower() in ("true", "false") else " ".join(cell.split())
        for cell in written
    }
    # "64,64" and "64 128" are shapes.
    is_shape = re.compile(rf"[0-9]+([{', '.replace(mark, '')}][0-9]+)+").fullmatch
    numbers = [cell for cell in written if readings(cell) and not is_shape(cell)]
    with suppress(BadNumber):
        found = dict(zip(numbers, parse_column(numbers, mark), strict=True))
        fractions = [number for number in found.values() if number % 1]
        if len(set(fractions)) == len(fractions):  # as versions, 3.1 and 3.10 differ
            spelling |= {cell: f"{n:.15g}" for cell, n in found.items() if abs(n) < 1e15}
    return [spelling[cell] for cell in key.cells]


def _rows_by_case(layout: Layout, keys: dict[str, list[str]]) -> dict[tuple[str, ...], list[int]]:
    """By hardware, name and keys."""
    blank = [""] * len(layout.values[0].column.cells)
    firsts = (column.cells if column else blank for column in (layout.hardware, layout.name))
    cases: dict[tuple[str, ...], list[int]] = {}
    for row, case in enumerate(zip(*firsts, *keys.values(), strict=True)):
        cases.setdefault(case, []).append(row)
    return cases


def _check_samples(
    grid: Grid,
    layout: Layout,
    cases: dict[tuple[str, ...], list[int]],
    values: ValueColumn,
    hints: Hints,
) -> Iterator[Notice]:
    """The median of a kernel's times at several shapes would hide a change in most of them."""
    is_counted = layout.name or layout.counters or grid.is_joined or hints.keys
    doubt = None
    for (_, *words), rows in cases.items():
        if len(rows) == 1:
            continue
        label = repr(clip(", ".join(filter(None, words)), 80)) if any(words) else "the one case"
        for column in layout.others:
            if other := next((r for r in rows if column.cells[r] != column.cells[rows[0]]), None):
                heading = clip(column.heading.text, 80)
                problem = f"{grid.rows[other].place} repeats {label} with another {heading!r}"
                if not hints.keys:
                    raise ask(grid, problem)
                doubt = doubt or problem
        if not is_counted:
            raise ask(
                grid, f"no key tells {grid.rows[rows[1]].place} from {grid.rows[rows[0]].place}"
            )
        figures = (values.figures[row] for row in rows)
        numbers = [n * units.canonical(unit)[1] for n, unit in figures if n and n > 0]
        if numbers and (factor := max(numbers) / min(numbers)) > _SUSPECT_RANGE:
            doubt = doubt or f"the rows of {label} are up to {factor:.3g} times apart"
    if doubt:
        yield Notice(
            message=f"In {grid.path.name}, {doubt}. They were read as samples of one case.",
            remedy="If they are different cases, name what tells them apart with --key.",
        )


def _left_out(grid: Grid, layout: Layout) -> Iterator[Notice]:
    if layout.left_out:
        read, unread = quoted([value.column for value in layout.values]), quoted(layout.left_out)
        yield Notice(
            message=f"The table's figures were taken from {read}, and not from {unread}.",
            remedy="Name the columns to read with --value.",
        )
