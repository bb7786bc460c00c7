"""The role of each of a table's columns: a key, a figure to compare, its spread, or none."""

import re
from dataclasses import dataclass, field, replace

from kernelwatch.formats.reading import UnreadableFile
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
from kernelwatch_reports.render.formatting import clip

# Each in order of preference.
_NAMES = ("name", "benchmark", "case", "kernel", "test")
_OTHER_NAMES = (*(f"{word}_name" for word in (*_NAMES[1:], "op")), "op", "operator", "operation")
_UNITS = ("unit", "units", "time_unit", "metric_unit", "value_unit")
_HARDWARE = ("gpu", "gpu_name", "gpu_model", "device_name", "hardware")
_REMARKS = re.compile(r"error(_message|_occurred)?|notes?|comments?|extra|status|skipped")
_SHAPE = re.compile(
    r"[a-z]|x_value|rows|cols|(\w*_)?(shape|size|batch|len|length|dim|heads)|seqlen"
)
_CENTRES = (None, "median", "mean", "min")

# Titles that add nothing to a case's name.
_PLAIN_TITLES = frozenset({*VALUES, "", "y_value", "latency", "duration", "runtime", "elapsed"})


@dataclass
class Value:
    """A column of figures, and those that hold its spread."""

    column: Column
    title: str  # empty if it says nothing that the case's name needs
    unit: str
    spread: dict[str | int, Column] = field(default_factory=dict)  # by statistic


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
    figures = chosen or _choose_figures(grid, free, name, unit, has_keys=bool(keys))
    values = _values_of(grid, figures)
    _find_spreads(values, free)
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


def _choose_figures(
    grid: Grid, free: list[Column], name: Column | None, unit: Column | None, *, has_keys: bool
) -> list[Column]:
    """The columns to compare, where --value names none."""
    free = [column for column in free if not COUNTERS.fullmatch(column.heading.word)]
    plain = [column for column in free if column.heading.bare_word in VALUES]
    plain = [column for column in plain if not column.is_text] or plain[:1] * bool(name)
    if labelled := _like_perf_report(free):
        return labelled
    if plain and (name or unit):
        best = titled(grid, plain, VALUES)
        assert best is not None
        # A unit's own column belongs to the value, whatever else was timed.
        is_doubtful = not (unit or best.kind or best.heading.label)
        timed = [c for c in free if c.kind == "time" and best.heading.word == "result"]
        rivals = [c for c in free if c is not best and c in plain + timed and c.figures]
        if rivals and is_doubtful:
            raise ask(grid, f"any of {quoted([best, *rivals])} may be the figure to compare")
        return [best]
    # Rates and speedups are worked out from the times beside them.
    for kinds in (("time", "memory"), ("rate", "memory"), ("memory",), ("ratio",)):
        if any(column.kind == kinds[0] for column in free):
            found = [c for c in free if c.kind in kinds]
            stems = {column.heading.stem for column in found}
            return _centres([c for c in free if c in found or _is_of(c, stems)]) or found
    numbers = [c for c in free if c.figures and not OF_THE_RUN.fullmatch(c.heading.word)]
    if centres := _centres([c for c in numbers if c.heading.statistic in ("median", "mean")]):
        return centres
    if len(numbers) == 1 and (name or has_keys or any(column.is_text for column in free)):
        return numbers
    # An older triton's perf_report gives no unit: sizes, and then a column for each line.
    first = next((at for at, column in enumerate(numbers) if column.has_fractions), None)
    lines = numbers if has_keys else [] if first is None else numbers[first:]
    if lines and (has_keys or (lines[0].index and all(c.has_fractions for c in lines))):
        return _centres(lines) or lines
    raise ask(grid, "no heading has a unit, so it is unclear which columns are the figures")


def _like_perf_report(free: list[Column]) -> list[Column]:
    """The last columns, if they share a label that is no unit we know: "Ours (cycles)"."""
    last = free[-1].heading if free else None
    if last is None or last.label is None or last.unit or last.bare_word in VALUES:
        return []
    lines = [column for column in free if column.heading.label == last.label]
    rest = [column for column in free if column not in lines]
    # In "Ours [fp16],Ours [fp8]" the brackets are part of each line's name.
    is_alone = not any(
        c.kind or c.heading.label or c.has_fractions or c.heading.bare_word in VALUES for c in rest
    )
    if not (is_alone and free[-len(lines) :] == lines and not any(c.is_text for c in lines)):
        return []
    for column in lines:
        title = column.heading.unlabelled
        column.heading = replace(column.heading, title=title, stem=title, unit=last.label)
    return lines


def _is_of(column: Column, stems: set[str]) -> bool:
    return bool(column.heading.statistic and column.heading.stem in stems and not column.is_text)


def _centres(columns: list[Column]) -> list[Column]:
    """Of the columns that are statistics of one figure, the one that stands for it."""
    best: dict[tuple[str, str | None], Column] = {}
    for statistic in _CENTRES:
        for column in columns:
            heading = column.heading
            if heading.statistic == statistic:
                known = best.setdefault((heading.stem.lower(), column.kind), column)
                if known is not column and known.heading.statistic == statistic:
                    best[str(column.index), None] = column
    return sorted(best.values(), key=lambda column: column.index)


def _values_of(grid: Grid, figures: list[Column]) -> list[Value]:
    stems = [column.heading.stem.lower() for column in figures]
    values = []
    for column in figures:
        heading = column.heading
        is_plain = heading.bare_word in VALUES
        title = heading.stem if stems.count(heading.stem.lower()) == 1 else heading.text
        if is_plain and heading.label and not heading.unit:
            values.append(Value(column, "" if len(figures) == 1 else heading.text, heading.label))
        else:
            is_silent = len(figures) == 1 and title.lower().replace(" ", "_") in _PLAIN_TITLES
            values.append(Value(column, "" if is_silent else title or heading.text, heading.unit))
    titles = [value.title for value in values]
    if twice := next((title for title in titles if titles.count(title) > 1), None):
        raise UnreadableFile(grid.path, f"it has two columns headed {clip(twice, 60)}", "Keep one.")
    return values


def _find_spreads(values: list[Value], free: list[Column]) -> None:
    figures = [value.column for value in values]
    for column in free:
        heading = column.heading
        if heading.statistic and column not in figures:
            owners = [v for v in values if v.column.heading.stem.lower() == heading.stem.lower()]
            if not (owners or heading.stem):  # a bare "std" is of the figure before it
                before = [c for c in free if c.index < column.index and not c.heading.statistic]
                after = before[-1].index if before and before[-1].kind else 0
                owners = [v for v in values if after <= v.column.index < column.index]
                if len(values) == 1 and not after:
                    owners = values
            if heading.unit and column.kind:  # the deviation of a rate is not that of the time
                owners = [v for v in owners if v.column.kind in (column.kind, None)]
            if owners:
                owners[-1].spread.setdefault(heading.statistic, column)
