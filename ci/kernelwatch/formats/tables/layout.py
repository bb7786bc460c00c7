"""The role of each of a table's columns: a key, a figure to compare, its spread, or none."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile

from kernelwatch.formats.tables.columns import MEMORY, Column, Hints, ask, matching, named, quoted
from kernelwatch.formats.tables.grid import Grid
from kernelwatch.formats.tables.headings import CENTRES, parse_heading

# Each in order of preference.
_RANKS = (None, *CENTRES)
_VALUES = ("value", "result", "time", "real_time")
_LISTED = ("name", "benchmark", "case", "kernel", "test")
_NAMES = (*_LISTED, *(f"{w}_name" for w in (*_LISTED[1:], "op")), "op", "operator", "operation")
_UNITS = ("unit", "units", "time_unit", "metric_unit", "value_unit", "latency_unit")
_SHAPE = re.compile(r"[a-z]|x_value|rows|cols|(\w*_|seq)?(shape|size|batch|len|length|dim|heads)")
# Titles that add nothing to a case's name.
_PLAIN_TITLES = frozenset({*_VALUES, "", "y_value", "latency", "duration", "runtime", "elapsed"})


@dataclass
class Layout:
    values: dict[Column, str]  # with the title of each, if its case's name needs one
    name: Column | None
    keys: list[Column]  # besides the name
    unit: Column | None
    hardware: Column | None
    outcomes: list[Column]  # these say whether a row failed
    is_counted: bool  # rows that agree in their keys may be samples
    others: list[Column]  # where these differ, two rows may be different cases
    left_out: list[Column]  # figures that are not read
    is_list: bool  # of names and values, which needs its keys only if a name is repeated


def is_header(cells: list[str], hints: Hints) -> bool:
    headings = [parse_heading(cell) for cell in cells]
    if names := [*hints.keys, *hints.values]:
        return all(matching(headings, name) for name in names)
    words = {heading.bare_word for heading in headings}
    return bool(words & set(_LISTED)) and bool(words & set(_VALUES))


def find_layout(grid: Grid, hints: Hints) -> Layout:
    cells = zip(grid.headings, *(row.cells for row in grid.rows), strict=True)
    columns = [Column(at, parse_heading(h), c) for at, (h, *c) in enumerate(cells) if h or any(c)]
    keys, chosen = (named(grid, columns, names) for names in (hints.keys, hints.values))
    if both := [column for column in keys if column in chosen]:
        raise ask(grid, f"{quoted(both)} is named by both --key and --value")
    free = [column for column in columns if column not in keys + chosen]
    name = _titled(grid, keys or free, _NAMES)
    if not (name or keys) and free and not free[0].heading.text and free[0].is_text:
        name = free[0]  # pandas' index
    unit = _titled(grid, [c for c in columns if c not in chosen], _UNITS)
    free = [column for column in free if column not in (name, unit)]
    qualities = [column for column in free if column.role == "quality"]
    plain = [column for column in free if column.role == "unknown"]
    figures = chosen or _choose_figures(grid, plain, name, unit, has_keys=bool(keys)) or qualities
    if not figures:
        raise ask(grid, "no heading has a unit, so it is unclear which columns are the figures")
    used = [*figures, *_attach_spreads(figures, plain)]
    rest, first = [c for c in plain if c not in used], min(c.index for c in figures)
    # A table gives what was set before what was measured, so few later numbers are keys.
    settings = [c for c in rest if c.index < first or c.is_text or _SHAPE.fullmatch(c.heading.word)]
    keys = keys or [column for column in settings if not column.kind]
    unread = [c for c in rest if c.may_be_figure and (c.kind or c not in settings) and not chosen]
    rival = min(max(map(_certainty, unread), default=-1), 1)
    if not unit and max(map(_certainty, figures)) <= rival:
        raise ask(grid, f"any of {quoted(figures + unread)} may be the figure to compare")
    # A size, a share or a bound on the error may as well have been set as measured.
    doubtful = [c for c in free if c.role == "remark" or (c in rest and not c.kind)]
    if not (is_counted := any(c.role == "counter" for c in free)):
        doubtful += [c for c in qualities + settings if c not in figures]
    if any(column.kind != "memory" for column in figures):
        doubtful += [c for c in free if c.kind == "memory" and not MEMORY.search(c.heading.word)]
    return Layout(
        values={
            c: _title(c, figures) if c in figures else c.heading.text for c in figures + qualities
        },
        name=name,
        keys=[column for column in keys if column is not name],
        unit=unit,
        hardware=next((column for column in free if column.role == "hardware"), None),
        outcomes=[column for column in free if column.role == "outcome"],
        is_counted=bool(is_counted or name or hints.keys),
        others=[column for column in doubtful if column not in keys],
        left_out=unread,
        is_list=bool(name and name.heading.bare_word in _LISTED and not hints.keys)
        and [column.heading.bare_word in _VALUES for column in figures] == [True],
    )


def _titled(grid: Grid, columns: list[Column], words: tuple[str, ...]) -> Column | None:
    for word in words:
        if found := [column for column in columns if column.heading.bare_word == word]:
            if len(found) > 1:
                raise ask(grid, f"it has two columns headed {word}")
            return found[0]
    return None


def _certainty(column: Column) -> int:
    """2 if a unit says that it is a speed, and 1 if only a word does."""
    is_speed = column.kind in ("time", "rate")
    return 2 if is_speed and column.unit else int(is_speed or column.heading.bare_word == "value")


def _choose_figures(
    grid: Grid, free: list[Column], name: Column | None, unit: Column | None, *, has_keys: bool
) -> list[Column]:
    """The columns to compare, where --value names none. Text beside a unit is refused later."""
    numbers = [column for column in free if not column.is_text]
    if (name or unit) and (best := _titled(grid, numbers, _VALUES)):
        return [best]
    # Rates and speedups are worked out from the times beside them.
    for kind in ("time", "rate", "memory", "speedup"):
        if any(column.kind == kind for column in numbers):
            found = [column for column in numbers if column.kind in (kind, "memory")]
            return _centres(found) or found
    numbers = [column for column in numbers if column.may_be_figure]
    if centres := _centres([c for c in numbers if c.heading.statistic in ("median", "mean")]):
        return centres
    # perf_report gives sizes, and then a column for each line, with its axis' label or with none.
    lines = [column for column in numbers if column.heading.label is not None]
    if len({c.heading.label for c in lines}) == 1 and numbers[-len(lines) :] == lines:
        for column in lines:
            title, label = column.heading.unlabelled, column.heading.label or ""
            column.heading = replace(column.heading, title=title, stem=title, unit=label)
    elif has_keys:
        lines = numbers
    else:
        lines = [*dropwhile(lambda column: not column.has_fractions, numbers)]
        has_sizes = lines and (lines[0].index or grid.source == "json")
        lines = lines if has_sizes and all(column.has_fractions for column in lines) else []
    return _centres(lines) or lines or [c for c in free if unit and c.heading.word == "value"]


def _centres(columns: list[Column]) -> list[Column]:
    """Of the columns that are statistics of one figure, the one that stands for it."""
    ranks = {c: _RANKS.index(c.heading.statistic) for c in columns if c.heading.statistic in _RANKS}
    figure = {c: (c.heading.stem.lower(), c.kind) for c in ranks}
    best = {figure[c]: ranks[c] for c in sorted(ranks, key=lambda c: -ranks[c])}
    return [column for column in ranks if ranks[column] == best[figure[column]]]


def _attach_spreads(figures: list[Column], free: list[Column]) -> Iterator[Column]:
    """Gives the statistics, also of figures that are not read. A bare one is of the one before."""
    measured = {*figures, *(c for c in free if c.kind and not c.heading.statistic)}
    others = sorted(measured, key=lambda column: column.index)
    for column in (c for c in free if c.heading.statistic and c not in figures):
        stem, kind = column.heading.stem.lower(), column.heading.unit and column.kind
        owners = [c for c in others if c.heading.stem.lower() == stem]
        if not (stem or (owners and kind)):
            owners = [c for c in others if c.index < column.index][-1:] or figures[:1]
        # The deviation of a rate is not that of the time.
        for owner in (c for c in owners if not kind or c.kind in (kind, None)):
            owner.spread.setdefault(column.heading.statistic or "", column)
            yield column


def _title(column: Column, figures: list[Column]) -> str:
    heading, is_alone = column.heading, len(figures) == 1
    namesakes = sum(other.heading.stem.lower() == heading.stem.lower() for other in figures)
    if heading.bare_word in _VALUES and heading.label and not heading.unit:  # "value (score)"
        column.heading = replace(heading, unit=heading.label)
        return "" if is_alone else heading.text
    title = heading.stem if namesakes == 1 else heading.text
    is_silent = is_alone and title.lower().replace(" ", "_") in _PLAIN_TITLES
    return "" if is_silent else title or heading.text
