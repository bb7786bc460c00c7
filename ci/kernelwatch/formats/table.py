"""A CSV of name, value and unit, as a script or a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.formats.asv_reader import MAX_CASES
from kernelwatch.formats.common import UNKNOWN_MACHINE, measured
from kernelwatch.formats.numbers import BadNumber, parse_column, readings
from kernelwatch.formats.reading import UnreadableFile
from kernelwatch.records.result import Record
from kernelwatch.records.units import canonical
from kernelwatch_reports.render.formatting import clip

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
# In order of preference.
_HEADINGS = {
    "name": ("name", "benchmark", "case", "kernel", "test"),
    "value": ("value", "result", "time", "real_time"),
    "unit": ("unit", "units", "time_unit"),
}
_HEADING = re.compile(r"[#\s]*(?P<word>\w+)\s*(?:[(\[](?P<unit>.+)[)\]])?:?")
_FOOTER = re.compile("(grand )?total:?|sum:?|average:?", re.IGNORECASE)  # a spreadsheet's own row
# Columns that may differ between samples of one case: counters, dates, remarks and other figures.
_OF_A_SAMPLE = re.compile(
    r"|#|id|index|seed|(run|rep|repeat|repetition|trial|iter|iteration|round|sample)s?(.(id|no))?"
    r"|date(.?time)?|time.?stamp|\w*time|std.?(dev)?|min|max|mean|median|error|notes?|comments?"
    r"|[gt]?flops|bandwidth|throughput|.*(/s|per.second)",
    re.IGNORECASE,
)
# Google Benchmark's CSV has these rows among its times.
_NOT_A_TIME = ("_stddev", "_cv", "_BigO", "_RMS")
_LAYOUT = "Give it the header name,value,unit and one row for each result."

_Row = tuple[int, list[str]]  # its line, and its cells


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header_line: int  # 0 if there is no header
    width: int
    name: int = 0
    value: int = 1
    unit: int | None = 2
    heading_unit: str = ""  # as in "time (ms)"
    headings: tuple[str, ...] = ()


def read_table(path: Path, text: str) -> Record:
    """Rows that share a name are the samples of one case."""
    layout = _find_layout(path, text)
    rows = _data_rows(path, text, layout)
    if "real_time" in layout.headings:
        rows = [row for row in rows if not row[1][layout.name].endswith(_NOT_A_TIME)]
    _check_repeats(path, rows, layout)
    try:
        # Spreadsheets choose semicolons exactly where the comma is the decimal mark.
        usual_mark = "," if layout.delimiter == ";" else "."
        values = parse_column([cells[layout.value] for _, cells in rows], usual_mark)
    except BadNumber as error:
        line, cells = rows[error.index]
        problem = f"the value on line {line}, {clip(cells[layout.value], 40)!r}, {error.problem}"
        raise UnreadableFile(path, problem, error.remedy) from None
    cases: dict[str, tuple[str, list[float]]] = {}
    for (line, cells), value in zip(rows, values, strict=True):
        written = "" if layout.unit is None else cells[layout.unit]
        is_last_and_bare = layout.unit is not None and not written and line == rows[-1][0]
        if is_last_and_bare and _FOOTER.fullmatch(cells[layout.name]):
            continue
        if readings(written):
            problem = f"line {line} has the number {written} where its unit should be"
            raise UnreadableFile(path, problem, "Put quotes around a value with a decimal comma.")
        unit, size = canonical(written or layout.heading_unit)
        first_unit, samples = cases.setdefault(cells[layout.name], (unit, []))
        if unit != first_unit:
            problem = (
                f"line {line} repeats {clip(cells[layout.name], 80)!r} in another kind of unit"
            )
            raise UnreadableFile(path, problem, "Give each figure a name of its own.")
        samples.append(value * size)
    results = [measured(name, {}, samples, unit or None) for name, (unit, samples) in cases.items()]
    return Record(format=1, source="csv", hardware=UNKNOWN_MACHINE, results=results)


def _check_repeats(path: Path, rows: list[_Row], layout: _Layout) -> None:
    """The median of a kernel's times at several shapes would hide a change in most of them."""
    telling = {
        column
        for column, heading in enumerate(layout.headings)
        if column not in (layout.name, layout.value, layout.unit)
        and not _OF_A_SAMPLE.fullmatch(re.split(r"\s*[(\[]", heading[:100])[0])
    }
    first_rows: dict[str, list[str]] = {}
    for line, cells in rows:
        first = first_rows.setdefault(cells[layout.name], cells)
        for column, (was, now) in enumerate(zip(first, cells, strict=False)):
            if was != now and column in telling:
                name, heading = (clip(t, 80) for t in (cells[layout.name], layout.headings[column]))
                raise UnreadableFile(
                    path,
                    f"line {line} repeats {name!r} with another {heading!r}",
                    "If these are different cases, make that part of each name. If they are "
                    "samples of one, delete the column.",
                )


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b") for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _find_layout(path: Path, text: str) -> _Layout:
    tops = {}
    for delimiter in _DELIMITERS:
        try:
            tops[delimiter] = list(itertools.islice(_rows(text, delimiter), _HEADER_WITHIN))
        except csv.Error:
            continue
    for delimiter, rows in tops.items():
        for line, cells in rows:
            if layout := _from_header(path, delimiter, line, cells):
                return layout
    # The comma goes last, since a decimal comma splits any row into a name and a number.
    for delimiter, rows in reversed(tops.items()):
        first = next((cells for _, cells in rows if not cells[0].startswith("#")), [])
        if len(first) == 3 and readings(first[1]) and not readings(first[2]):
            return _Layout(delimiter, 0, 3)
    raise UnreadableFile(
        path, "it is neither JSON nor a table with columns headed name and value", _LAYOUT
    )


def _from_header(path: Path, delimiter: str, line: int, cells: list[str]) -> _Layout | None:
    matches = [_HEADING.fullmatch(cell[:100]) for cell in cells]
    words = [match["word"].lower() if match else "" for match in matches]
    name, value, unit = (
        next((words.index(word) for word in accepted if word in words), None)
        for accepted in _HEADINGS.values()
    )
    if name is None or value is None:
        return None
    for column in (name, value, unit):
        if column is not None and words.count(words[column]) > 1:
            raise UnreadableFile(path, f"it has two columns headed {words[column]}", "Keep one.")
    heading = matches[value]
    heading_unit = (heading["unit"] if heading else None) or ""
    return _Layout(delimiter, line, len(cells), name, value, unit, heading_unit, tuple(cells))


def _data_rows(path: Path, text: str, layout: _Layout) -> list[_Row]:
    rows: list[_Row] = []
    header = None
    try:
        for line, cells in _rows(text, layout.delimiter):
            if line == layout.header_line:
                header = cells
            # Files that were joined repeat their header.
            if line <= layout.header_line or cells == header or _is_remark(cells):
                continue
            if any(cells[layout.width :]):
                raise UnreadableFile(
                    path,
                    f"line {line} has {len(cells)} fields, not {layout.width}",
                    f"Put quotes around each name or value that holds a {layout.delimiter!r}.",
                )
            if layout.unit is not None and len(cells) <= layout.unit:
                problem = f"line {line} has {len(cells)} of the {layout.width} fields"
                raise UnreadableFile(path, problem, "Complete the row, or delete it.")
            cells += [""] * (max(layout.name, layout.value) + 1 - len(cells))
            if not cells[layout.name]:
                raise UnreadableFile(path, f"line {line} has no name", _LAYOUT)
            rows.append((line, cells))
            if len(rows) > MAX_CASES:
                raise UnreadableFile(path, f"it has more than {MAX_CASES:,} rows", "Split it.")
    except csv.Error as error:
        raise UnreadableFile(path, f"it is not CSV ({error})", "Check its quotes.") from None
    return rows


def _is_remark(cells: list[str]) -> bool:
    """A comment, or Markdown's rule or fence."""
    is_comment = cells[0].startswith("#") and not any(map(readings, cells[1:]))
    return is_comment or all(re.fullmatch(r"[-:= ]*|```\w*", cell) for cell in cells)
