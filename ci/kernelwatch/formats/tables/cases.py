"""From a table's rows to cases. Rows that agree in their keys are the samples of one case."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kernelwatch.formats.common import UNKNOWN_MACHINE, ResultFile
from kernelwatch.formats.reading import UnreadableFile, check_count
from kernelwatch.formats.tables.columns import Hints, ask, named, quoted
from kernelwatch.formats.tables.figures import ValueColumn
from kernelwatch.formats.tables.grid import Grid
from kernelwatch.formats.tables.keys import FIGURE, with_only
from kernelwatch.formats.tables.layout import Layout, find_layout
from kernelwatch.formats.tables.numbers import readings, spelt_alike, split_figure
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Notice
from kernelwatch_reports.render.formatting import clip

_FOOTER = re.compile("(grand )?total:?|sum:?|average:?", re.IGNORECASE)  # a spreadsheet's own row
_SUSPECT_RANGE = 3  # between the samples of one case

_Cases = dict[tuple[str, ...], list[int]]  # the rows of each, by hardware, name and keys


def read_table(grid: Grid, hints: Hints) -> ResultFile:
    if not grid.rows:
        return ResultFile([])
    grid = _without_footer(grid)
    layout = find_layout(grid, hints)
    _check_rows(grid, layout)
    keys = {c.heading.text or "key": spelt_alike(c.cells, grid.usual_mark) for c in layout.keys}
    if len(keys) < len(layout.keys):
        raise ask(grid, "two of its key columns have the same heading")
    firsts = (c.cells if c else [""] * len(grid.rows) for c in (layout.hardware, layout.name))
    cases: _Cases = {}
    for row, case in enumerate(zip(*firsts, *keys.values(), strict=True)):
        cases.setdefault(case, []).append(row)
    check_count(grid.path, len(cases) * len(layout.values))
    columns = {column: ValueColumn(grid, layout, column) for column in layout.values}
    notices = [*_check_samples(grid, layout, cases, next(iter(columns.values())).numbers, hints)]
    if layout.left_out:
        read, unread = quoted([*columns]), quoted(layout.left_out)
        message = f"The table's figures were taken from {read}, and not from {unread}."
        notices.append(Notice(message=message, remedy="Name the columns to read with --value."))
    # Accuracy is shown even where --value leaves it out, but it then does not block.
    chosen = named(grid, [*columns], hints.values) or columns
    by_hardware: dict[str, list[Result]] = {}
    for (hardware, name, *cells), rows in cases.items():
        for column, title in layout.values.items():
            if column.role == "quality" and not any(column.cells[row] for row in rows):
                continue  # the reference has none
            params = dict(zip(keys, cells, strict=True))
            params |= {FIGURE: title} if name and title else {}
            called = name or title or column.heading.title or column.heading.text
            result = columns[column].result(rows, called, params)
            result.advisory = column not in chosen or None
            by_hardware.setdefault(hardware or UNKNOWN_MACHINE, []).append(result)
    records = [_record(grid, hardware, results) for hardware, results in by_hardware.items()]
    if layout.is_list and len({name for _, name, *_ in cases}) == len(cases):
        plain = [with_only(r, [FIGURE]) for record in records for r in record.results]
        return ResultFile([_record(grid, UNKNOWN_MACHINE, plain)], notices, records, is_table=True)
    return ResultFile(records, notices, None if hints.keys else records, is_table=True)


def _record(grid: Grid, hardware: str, results: list[Result]) -> Record:
    if len({result.label for result in results}) < len(results):
        raise ask(grid, "two of its cases would get the same name")
    return Record(format=1, source=grid.source, hardware=hardware, results=results)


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
    needed = [layout.unit, *(column for column in layout.values if column.role != "quality")]
    last = max((column.index for column in needed if column), default=0)
    for place, cells, written in grid.rows:
        if written <= last:
            problem = f"{place} has {written} of the {len(cells)} fields"
            raise UnreadableFile(grid.path, problem, "Complete the row, or delete it.")
        if layout.name and not cells[layout.name.index]:
            raise UnreadableFile(grid.path, f"{place} has no name", "Name it, or delete the row.")
        if layout.unit and readings(unit := cells[layout.unit.index]):
            problem = f"{place} has the number {clip(unit, 40)} where its unit should be"
            raise UnreadableFile(grid.path, problem, "Put quotes around a decimal comma's value.")


def _check_samples(
    grid: Grid, layout: Layout, cases: _Cases, numbers: list[float | None], hints: Hints
) -> Iterator[Notice]:
    """The median of a kernel's times at several shapes would hide a change in most of them."""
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
        if not layout.is_counted:
            first, second = (grid.rows[row].place for row in rows[:2])
            raise ask(grid, f"no key tells {second} from {first}")
        found = [n for row in rows if (n := numbers[row]) and n > 0]
        if found and (factor := max(found) / min(found)) > _SUSPECT_RANGE:
            doubt = doubt or f"the rows of {label} are up to {factor:.3g} times apart"
    if doubt:
        yield Notice(
            message=f"In {grid.path.name}, {doubt}. They were read as samples of one case.",
            remedy="If they are different cases, name what tells them apart with --key.",
        )
