"""The role of each of a table's columns: a key, a figure to compare, its spread, or none."""

import re
from dataclasses import dataclass, field, replace

from kernelwatch.formats.tables.columns import (
    MEMORY,
    Column,
    Hints,
    ask,
    matching,
    named,
    quoted,
    titled,
)
from kernelwatch.formats.tables.grid import Grid
from kernelwatch.formats.tables.headings import CENTRES, Heading, parse_headings

# Each in order of preference.
_VALUES = ("value", "result", "time", "real_time")
_NAMES = ("name", "benchmark", "case", "kernel", "test")
_OTHER_NAMES = (*(f"{word}_name" for word in (*_NAMES[1:], "op")), "op", "operator", "operation")
_UNITS = ("unit", "units", "time_unit", "metric_unit", "value_unit")
_SHAPE = re.compile(
    r"[a-z]|x_value|rows|cols|(\w*_)?(shape|size|batch|len|length|dim|heads)|seqlen"
)
_COUNT = re.compile(r"(n|num|no)_\w+|(\w+_)?(count|calls|instances|launches|loops)")
# Titles that add nothing to a case's name.
_PLAIN_TITLES = frozenset({*_VALUES, "", "y_value", "latency", "duration", "runtime", "elapsed"})


@dataclass
class Value:
    """A column of figures, and those that hold its other statistics."""

    column: Column
    title: str  # empty if it says nothing that the case's name needs
    unit: str
    is_advisory: bool = False
    spread: dict[str | int, Column] = field(default_factory=dict)  # by statistic


@dataclass
class Layout:
    values: list[Value]
    name: Column | None
    keys: list[Column]  # besides the name
    unit: Column | None
    hardware: Column | None
    outcomes: list[Column]  # these say whether a row failed
    is_counted: bool  # a column numbers or dates the samples
    others: list[Column]  # where these differ, two rows may be different cases
    left_out: list[Column]  # figures that are not read
    # A list of names and values needs its keys only if a name is repeated.
    is_list: bool


def is_header(cells: list[str], hints: Hints) -> bool:
    headings = parse_headings(cells)
    if names := [*hints.keys, *hints.values]:
        return all(matching(headings, name) for name in names)
    words = {heading.bare_word for heading in headings}
    return bool(words & set(_NAMES)) and bool(words & set(_VALUES))


def find_layout(grid: Grid, hints: Hints) -> Layout:
    columns = [Column(at, h, grid.column(at)) for at, h in enumerate(parse_headings(grid.headings))]
    columns = [column for column in columns if column.heading.text or any(column.cells)]
    keys, chosen = (named(grid, columns, names) for names in (hints.keys, hints.values))
    if both := [column for column in keys if column in chosen]:
        raise ask(grid, f"{quoted(both)} is named by both --key and --value")
    free = [column for column in columns if column not in keys + chosen]
    name = titled(grid, keys or free, _NAMES) or titled(grid, keys or free, _OTHER_NAMES)
    if not (name or keys) and free and not free[0].heading.text and free[0].is_text:
        name = free[0]  # pandas' index
    unit = titled(grid, [c for c in columns if c not in chosen], _UNITS)
    free = [column for column in free if column not in (name, unit)]
    qualities = [column for column in free if column.role == "quality"]
    numbers = [column for column in free if column.role == "unknown"]
    figures = chosen or _choose_figures(grid, numbers, name, unit, has_keys=bool(keys)) or qualities
    if not figures and unit and (words := titled(grid, numbers, _VALUES)):
        figures = [words]  # whose first word is then refused by its line
    if not figures:
        raise ask(grid, "no heading has a unit, so it is unclear which columns are the figures")
    values = _values_of(grid, figures, numbers)
    # Accuracy is shown even where --value leaves it out, but it then does not block.
    values += [Value(c, c.heading.text, "", bool(chosen)) for c in qualities if c not in figures]
    used = [c for value in values for c in (value.column, *value.spread.values())]
    first = min(column.index for column in figures)
    unread = [c for c in numbers if c not in used and c.kind]
    late = [c for c in numbers if c.heading.statistic and c.index > first]
    unknown = [column for column in numbers if column not in used + unread + late]
    # A table gives what was set before what was measured, so few later numbers are keys.
    keys = keys or [
        c for c in unknown if c.index < first or c.is_text or _SHAPE.fullmatch(c.heading.word)
    ]
    # A size, a share or a bound on the error may as well have been set as measured.
    doubtful = [c for c in free if c.role == "remark"]
    if not (is_counted := grid.is_joined or any(c.role == "counter" for c in free)):
        doubtful += [c for c in qualities if c not in figures] + [
            c for c in unread if c.index < first
        ]
    if any(column.kind != "memory" for column in figures):
        doubtful += [c for c in free if c.kind == "memory" and not MEMORY.search(c.heading.word)]
    return Layout(
        values=values,
        name=name,
        keys=[column for column in keys if column is not name],
        unit=unit,
        hardware=next((column for column in free if column.role == "hardware"), None),
        outcomes=[column for column in free if column.role == "outcome"],
        is_counted=is_counted,
        others=[column for column in unknown + doubtful if column not in keys],
        left_out=[] if chosen else [c for c in unread if c.figures and not c.heading.statistic],
        is_list=bool(name and name.heading.bare_word in _NAMES and not hints.keys)
        and [column.heading.bare_word in _VALUES for column in figures] == [True],
    )


def _choose_figures(
    grid: Grid, free: list[Column], name: Column | None, unit: Column | None, *, has_keys: bool
) -> list[Column]:
    """The columns to compare, where --value names none."""
    free = [column for column in free if not column.is_text]
    if (name or unit) and (best := titled(grid, free, _VALUES)):
        # A unit's own column belongs to the value, whatever else was timed.
        is_doubtful = not (unit or best.kind or best.heading.label)
        timed = [c for c in free if (c.kind, best.heading.word) == ("time", "result")]
        rivals = [c for c in free if c.heading.bare_word in _VALUES or c in timed]
        if is_doubtful and (rivals := [c for c in rivals if c is not best and c.figures]):
            raise ask(grid, f"any of {quoted([best, *rivals])} may be the figure to compare")
        return [best]
    # Rates and speedups are worked out from the times beside them.
    for kinds in (("time", "memory"), ("rate", "memory"), ("memory",), ("speedup",)):
        if any(column.kind == kinds[0] for column in free):
            found = [c for c in free if c.kind in kinds]
            stems = {column.heading.stem for column in found}
            further = [c for c in free if c.heading.statistic and c.heading.stem in stems]
            return _centres([c for c in free if c in found + further]) or found
    free = [c for c in free if c.figures and not _COUNT.fullmatch(c.heading.word)]
    if centres := _centres([c for c in free if c.heading.statistic in ("median", "mean")]):
        return centres
    # perf_report gives sizes, and then a column for each line, with its axis' label or with none.
    lines = [column for column in free if column.heading.label is not None]
    if len({c.heading.label for c in lines}) == 1 and free[-len(lines) :] == lines:
        for column in lines:
            title, label = column.heading.unlabelled, column.heading.label or ""
            column.heading = replace(column.heading, title=title, stem=title, unit=label)
    elif has_keys:
        lines = free
    else:
        lines = free[next((at for at, c in enumerate(free) if c.has_fractions), len(free)) :]
        has_sizes = lines and (lines[0].index or grid.source == "json")
        lines = lines if has_sizes and all(column.has_fractions for column in lines) else []
    return _centres(lines) or lines


def _centres(columns: list[Column]) -> list[Column]:
    """Of the columns that are statistics of one figure, the one that stands for it."""
    best: dict[tuple[str, str | None], Column] = {}
    for statistic in (None, *CENTRES):
        for column in columns:
            heading = column.heading
            if heading.statistic == statistic:
                known = best.setdefault((heading.stem.lower(), column.kind), column)
                if known is not column and known.heading.statistic == statistic:
                    best[str(column.index), None] = column
    return sorted(best.values(), key=lambda column: column.index)


def _values_of(grid: Grid, figures: list[Column], free: list[Column]) -> list[Value]:
    values = [_value_of(column, [figure.heading for figure in figures]) for column in figures]
    if len({value.title for value in values}) < len(values):
        raise ask(grid, "two of its figures have the same heading")
    last = None  # a bare "std" is of the figure before it, or else of the first
    for column in sorted({*figures, *free}, key=lambda column: column.index):
        heading = column.heading
        if column in figures or not heading.statistic:
            last = column if column in figures or column.kind else last
            continue
        owners = [v for v in values if v.column.heading.stem.lower() == heading.stem.lower()]
        if not (owners or heading.stem):
            owners = [v for v in values if v.column is (last or figures[0])]
        # The deviation of a rate is not that of the time.
        if fit := [
            v
            for v in owners
            if not (heading.unit and column.kind) or v.column.kind in (column.kind, None)
        ]:
            fit[-1].spread.setdefault(heading.statistic, column)
    return values


def _value_of(column: Column, every: list[Heading]) -> Value:
    heading, is_alone = column.heading, len(every) == 1
    if heading.bare_word in _VALUES and heading.label and not heading.unit:
        return Value(column, "" if is_alone else heading.text, heading.label)
    namesakes = sum(other.stem.lower() == heading.stem.lower() for other in every)
    title = heading.stem if namesakes == 1 else heading.text
    is_silent = is_alone and title.lower().replace(" ", "_") in _PLAIN_TITLES
    return Value(column, "" if is_silent else title or heading.text, heading.unit)
