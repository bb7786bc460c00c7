"""The role of each of a table's columns."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from kernelwatch.formats.tables.columns import (
    COUNTERS,
    OF_THE_RUN,
    VALUES,
    Column,
    Hints,
    ask,
    matching,
    named,
    quoted,
    titled,
)
from kernelwatch.formats.tables.grid import Grid
from kernelwatch.formats.tables.headings import Heading, parse_heading
from kernelwatch.formats.tables.values import Value, choose_figures, find_spreads, values_of

# Each in order of preference.
_NAMES = ("name", "benchmark", "case", "kernel", "test")
_OTHER_NAMES = (*(f"{word}_name" for word in (*_NAMES[1:], "op")), "op", "operator", "operation")
_UNITS = ("unit", "units", "time_unit", "metric_unit", "value_unit")
_HARDWARE = ("gpu", "gpu_name", "gpu_model", "device_name", "hardware")
_REMARKS = re.compile(r"error(_message|_occurred)?|notes?|comments?|extra|status|skipped")
_SHAPE = re.compile(
    r"[a-z]|x_value|rows|cols|(\w*_)?(shape|size|batch|len|length|dim|heads)|seqlen"
)


@dataclass
class Layout:
    values: list[Value]
    name: Column | None
    keys: list[Column]  # besides the name
    unit: Column | None
    hardware: Column | None
    status: Column | None
    skipped: Column | None
    counters: list[Column]  # these tell the samples of a case apart
    others: list[Column]  # where these differ, two rows may be different cases
    left_out: list[Column]  # figures that are not read
    # A list of names and values needs its keys only if a name is repeated.
    is_list: bool


def is_header(cells: list[str], hints: Hints) -> bool:
    headings = [parse_heading(cell) for cell in cells]
    if names := [*hints.keys, *hints.values]:
        return all(matching(headings, name) for name in names)
    return _has_name_and_value(headings)


def _has_name_and_value(headings: list[Heading]) -> bool:
    words = {heading.bare_word for heading in headings}
    return bool(words & set(_NAMES)) and bool(words & set(VALUES))


def find_layout(grid: Grid, hints: Hints) -> Layout:
    headings = _with_percentiles([parse_heading(text) for text in grid.headings])
    columns = [Column(index, heading, grid.column(index)) for index, heading in enumerate(headings)]
    columns = [column for column in columns if column.heading.text or any(column.cells)]
    keys, chosen = (named(grid, columns, names) for names in (hints.keys, hints.values))
    if both := [column for column in keys if column in chosen]:
        raise ask(grid, f"{quoted(both)} is named by both --key and --value")
    free = [column for column in columns if column not in keys + chosen]
    name = titled(grid, keys or free, _NAMES) or titled(grid, keys or free, _OTHER_NAMES)
    if not (name or keys) and free and not free[0].heading.text and free[0].is_text:
        name = free[0]  # pandas' index
    unit = titled(grid, [c for c in columns if c not in chosen], _UNITS)
    hardware = titled(grid, [column for column in free if column.is_text], _HARDWARE)
    free = [column for column in free if column not in (name, unit, hardware)]
    figures = chosen or choose_figures(grid, free, name, unit, has_keys=bool(keys))
    values = values_of(grid, figures)
    find_spreads(values, free)
    first = min(column.index for column in figures)
    used = {c.index for value in values for c in (value.column, *value.spread.values())}
    free = [column for column in free if column.index not in used]
    counters = [c for c in free if COUNTERS.fullmatch(c.heading.word) or _is_a_date(c)]
    unread = [c for c in free if c.kind or (c.heading.statistic and c.figures and c.index > first)]
    others = [
        column
        for column in free
        if column not in counters + unread and not _REMARKS.fullmatch(column.heading.word)
    ]
    if not keys:
        # A table gives what was set before what was measured, so few later numbers are keys.
        keys = [
            column
            for column in others
            if (column.index < first or column.is_text or _SHAPE.fullmatch(column.heading.word))
            and not OF_THE_RUN.fullmatch(column.heading.word)
        ]
    return Layout(
        values=values,
        name=name,
        keys=[column for column in keys if column is not name],
        unit=unit,
        hardware=hardware,
        status=titled(grid, free, ["status"]),
        skipped=titled(grid, free, ["skipped"]),
        counters=counters,
        others=[column for column in others if column not in keys],
        left_out=[] if chosen else [c for c in unread if c.figures and not c.heading.statistic],
        is_list=bool(name and not hints.keys and len(figures) == 1)
        and _has_name_and_value([column.heading for column in (name, *figures) if column]),
    )


def _is_a_date(column: Column) -> bool:
    return column.is_text and column.heading.word.endswith(("time", "_at", "_date"))


def _with_percentiles(headings: list[Heading]) -> list[Heading]:
    """ "y_20", "y_50" and "y_80" are percentiles, though "batch_20" alone would not be."""
    numbered = [re.fullmatch(r"(.+)[_ ]([1-9][0-9])", heading.title) for heading in headings]
    found = {(match[1], int(match[2])) for match in numbered if match}
    return [
        replace(heading, stem=match[1], statistic="median" if match[2] == "50" else int(match[2]))
        if match
        and (match[1], 50) in found
        and any((match[1], low) in found and (match[1], 100 - low) in found for low in (20, 25))
        else heading
        for heading, match in zip(headings, numbered, strict=True)
    ]
