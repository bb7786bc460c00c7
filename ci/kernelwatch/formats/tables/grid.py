"""A table's headings and cells, from a CSV as a script or a spreadsheet saves it, or from JSON."""

import csv
import io
import itertools
import json
import math
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kernelwatch.formats.reading import UnreadableFile, check_count
from kernelwatch.formats.tables.headings import are_units, is_unit, parse_heading
from kernelwatch.formats.tables.numbers import NO_FIGURE, readings, split_figure

MAX_COLUMNS = 1000
_MAX_CELLS = 5_000_000
HARDWARE = re.compile("gpu|gpu_name|gpu_model|device_name|hardware")
_SAMPLES = re.compile(r"(^value|times|timings|latencies|\bsamples)$")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows


class Row(NamedTuple):
    place: str  # "line 7"
    cells: list[str]  # one for each heading
    written: int  # how many of them the file has


@dataclass(frozen=True)
class Grid:
    path: Path
    source: str  # "csv" or "json"
    headings: list[str]
    rows: list[Row]
    usual_mark: str = "."  # the decimal mark


_Line = tuple[int, list[str]]  # its number, and its cells


def grid_of_csv(path: Path, text: str, is_header: Callable[[list[str]], bool]) -> Grid:
    """If `is_header` knows no row, the header is the widest row of words above the numbers."""
    delimiter, header_line, header = _find_header(path, text, is_header)
    rows: list[Row] = []
    try:
        for line, cells in _lines(text, delimiter):
            is_comment = cells[0].startswith("#") and not any(map(readings, cells[1:]))
            if line <= header_line or cells == header or is_comment or _is_rule(cells):
                continue
            if any(cells[len(header) :]):
                problem = f"line {line} has {len(cells)} fields, not {len(header)}"
                remedy = f"Put quotes around each name or value that holds a {delimiter!r}."
                raise UnreadableFile(path, problem, remedy)
            padded = cells[: len(header)] + [""] * (len(header) - len(cells))
            rows.append(Row(f"line {line}", padded, len(cells)))
            _check_size(path, len(rows), len(header))
    except csv.Error as error:
        raise UnreadableFile(path, f"it is not CSV ({error})", "Check its quotes.") from None
    if rows and are_units(rows[0].cells):
        units = [cell.strip("()[]") for cell in rows.pop(0).cells]
        header = [
            f"{text} ({unit})" if is_unit(unit) and not parse_heading(text).unit else text
            for text, unit in zip(header, units, strict=True)
        ]
    for at in reversed(range(len(header))):  # a repeated heading is one column, unless they differ
        first = header.index(header[at])
        if first < at and all(len({r.cells[first], r.cells[at]} - {""}) < 2 for r in rows):
            header = [*header[:at], "", *header[at + 1 :]]
            for row in rows:
                row.cells[first], row.cells[at] = row.cells[first] or row.cells[at], ""
    # Spreadsheets choose semicolons exactly where the comma is the decimal mark.
    return Grid(path, "csv", header, rows, "," if delimiter == ";" else ".")


def grid_of_json(path: Path, raw: Any) -> Grid | None:
    """Objects in a list, objects by name, or one object."""
    raw = _entries(raw) if isinstance(raw, dict) else raw
    if not (isinstance(raw, list) and all(isinstance(entry, dict) for entry in raw)):
        return None
    _check_size(path, len(raw), 1)
    entries = [dict(_fields(entry)) for entry in raw]
    headings = list(dict.fromkeys(heading for entry in entries for heading in entry))
    _check_size(path, len(entries), len(headings))
    rows = [
        Row(f"entry {number}", [entry.get(heading, "") for heading in headings], len(headings))
        for number, entry in enumerate(entries, 1)
    ]
    return Grid(path, "json", headings, rows)


def gpu_in(raw: dict[str, Any]) -> str | None:
    """The GPU that a run's object names, at any depth."""
    fields = _fields({key: value for key, value in raw.items() if not isinstance(value, list)})
    pattern = rf"(.*\.)?({HARDWARE.pattern}|device|gpu_type)(\.name)?"
    found = (cell for key, cell in fields if re.fullmatch(pattern, key.lower()))
    return next((cell for cell in found if not re.fullmatch(r"(cuda)?:?\d?", cell)), None)


def _entries(raw: dict[str, Any]) -> list[Any]:
    if {"name", "value"} <= raw.keys():
        return [raw]
    groups = {key: found for key, value in raw.items() if (found := _objects(value))}
    gpu = gpu_in({key: value for key, value in raw.items() if key not in groups})
    entries = [
        ({"gpu": gpu} if gpu else {}) | ({"group": key} if len(groups) > 1 else {}) | entry
        for key, found in groups.items()
        for entry in found
    ]
    return _objects(raw) or entries or [raw]


def _objects(value: Any) -> list[dict[str, Any]]:
    """A list of them, or those with a field in common by their names."""
    items = [*value.values()] if isinstance(value, dict) else value
    if not (isinstance(items, list) and items and all(isinstance(item, dict) for item in items)):
        return []
    if isinstance(value, list):
        return value
    has_figures = any(not isinstance(field, dict) for field in items[0].values())
    is_alike = has_figures and set(items[0]).intersection(*items)
    return [{"name": name} | item for name, item in value.items()] if is_alike else []


def _fields(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A nested object gives columns like `params.M`, and samples give a median and quartiles."""
    for key, value in entry.items():
        heading = clean_cell(f"{prefix}{key}")
        if isinstance(value, dict):
            yield from _fields(value, f"{heading}.")
        elif _are_samples(heading, value):
            samples = [float(str(item)) for item in value] * (1 + (len(value) == 1))
            low, median, high = statistics.quantiles(samples, method="inclusive")
            median = median if all(map(math.isfinite, samples)) else math.nan
            centre = "" if heading == "value" or parse_heading(heading).unit else "_median"
            for suffix, number in ((centre, median), ("_q1", low), ("_q3", high)):
                yield heading + suffix, repr(number)
        else:
            yield heading, clean_cell(value)


def _are_samples(heading: str, value: Any) -> bool:
    """Whole numbers are a shape, unless the heading says otherwise."""
    kinds = set(map(type, value)) if isinstance(value, list) else set()
    is_named = kinds and (parse_heading(heading).unit or _SAMPLES.search(heading))
    return kinds <= {int, float} and bool(is_named or float in kinds)


def clean_cell(value: Any) -> str:
    if not isinstance(value, str):
        value = "" if value is None else json.dumps(value, ensure_ascii=False)
    if not value.isascii():
        value = re.sub("[\u00a0\u202f]", " ", unicodedata.normalize("NFC", value))
    return str(value.strip().strip("\ufeff\u200b"))


def _check_size(path: Path, rows: int, columns: int) -> None:
    check_count(path, rows, "rows")
    check_count(path, columns, "columns", MAX_COLUMNS)
    check_count(path, rows * columns, "cells", _MAX_CELLS)


def _lines(text: str, delimiter: str) -> Iterator[_Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [clean_cell(cell) for cell in row[: 2 * MAX_COLUMNS]]):
            yield reader.line_num, cells


def _find_header(
    path: Path, text: str, is_header: Callable[[list[str]], bool]
) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line or 0 if there is none, and the headings."""
    tops = {}
    for delimiter in _DELIMITERS:
        try:
            tops[delimiter] = list(itertools.islice(_lines(text, delimiter), _HEADER_WITHIN))
        except csv.Error:
            continue
    for delimiter, lines in tops.items():
        for line, cells in lines:
            if is_header(cells):
                return delimiter, line, cells
    # The comma goes last, since a decimal comma splits any row into a name and a number.
    for delimiter, lines in reversed(tops.items()):
        first = [cells for _, cells in lines if not cells[0].startswith("#")][:2]
        if first and all(len(c) == 3 and readings(c[1]) and not readings(c[2]) for c in first):
            return delimiter, 0, ["name", "value", "unit"]
    if headers := [(d, *header) for d, lines in tops.items() if (header := _top_row(lines))]:
        return max(headers, key=lambda header: _filled(header[2]))
    problem = "it is neither JSON nor a table with a row of headings above rows of numbers"
    remedy = "Give it a header, such as name,value,unit, and put commas between its columns."
    raise UnreadableFile(path, problem, remedy)


def _top_row(lines: list[_Line]) -> _Line | None:
    """Titles have fewer cells than the header, or are followed by it before any figure."""
    lines = [(line, cells) for line, cells in lines if not _is_rule(cells)]
    with_figures = [at for at, (_, cells) in enumerate(lines) if any(map(split_figure, cells))]
    if not with_figures:
        return None
    usual = sorted(_filled(lines[at][1]) for at in with_figures)[len(with_figures) // 2]
    first = next(at for at in with_figures if _filled(lines[at][1]) >= usual)
    # A row whose figures all failed is words too, and a comment may be anything.
    words = [lines[at] for at in reversed(range(first)) if at not in with_figures]
    words = [row for row in words if len(row[1]) > 1 and _filled(row[1]) >= usual - 1]
    return max(words, key=lambda w: sum(not NO_FIGURE.fullmatch(c) for c in {*w[1]}), default=None)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_rule(cells: list[str]) -> bool:
    """Markdown's rule or fence."""
    return all(re.fullmatch(r"[-:= ]*|```\w*", cell) for cell in cells)
