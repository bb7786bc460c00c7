"""Other tools' result files, one module a format. The content decides which, not the name."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from kernelwatch.formats import google_benchmark, nvbench, pytest_benchmark
from kernelwatch.formats.asv_reader import MAX_CASES, looks_like_asv_result, read_asv_file
from kernelwatch.formats.common import checked
from kernelwatch.formats.reading import UnreadableFile, read_document, read_text
from kernelwatch.formats.table import read_table
from kernelwatch.records.result import Record
from kernelwatch_reports.render.formatting import clip, one_line

_FORMATS = (
    "Give a result file of asv, pytest-benchmark, nvbench or Google Benchmark in JSON, "
    "or a CSV of name, value and unit."
)
_READERS = (
    ("pytest-benchmark", {"machine_info", "benchmarks"}, pytest_benchmark.read),
    ("nvbench", {"devices", "benchmarks"}, nvbench.read),
    ("Google Benchmark", {"context", "benchmarks"}, google_benchmark.read),
)
# A program's output that was redirected to a file may have some lines of log before its JSON.
_JSON_START = re.compile(r'\A\s*(?=[{]|\[\s*([][{"]|[-+.0-9eE]+\s*,))|^(?=[{]\s*")', re.MULTILINE)


def read_records(path: Path) -> list[Record]:
    """One record for each device in the file."""
    text = read_text(path)
    if start := _JSON_START.search(text):
        records = _read_json(path, _parse(path, text, start.end()))
    else:
        records = [read_table(path, text)]
    cases = sum(len(record.results) for record in records)
    if cases > MAX_CASES:
        raise UnreadableFile(path, f"it has more than {MAX_CASES:,} cases", "Split it.")
    if not cases and not any(record.failure for record in records):
        raise UnreadableFile(path, "it holds no results", "Check that the run selected benchmarks.")
    return records


def _parse(path: Path, text: str, start: int) -> Any:
    try:
        raw, end = json.JSONDecoder().raw_decode(text, start)
    except RecursionError:
        raise UnreadableFile(path, "it is nested too deeply", _FORMATS) from None
    except ValueError as error:
        problem = f"it is cut short or is not JSON ({error})"
        raise UnreadableFile(path, problem, "Save the results again.") from None
    if _JSON_START.search(text[end:]):
        raise UnreadableFile(path, "it holds more than one JSON document", "Give each run a file.")
    return raw


def _read_json(path: Path, raw: Any) -> list[Record]:
    if looks_like_asv_result(raw):
        return [read_asv_file(path)]
    keys = set(raw) if isinstance(raw, dict) else set()
    if {"format", "source", "hardware"} <= keys:
        return [read_document(path, Record)]
    for tool, needed, read in _READERS:
        if needed <= keys:
            try:
                return [checked(record) for record in read(raw)]
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
                problem = f"it is not laid out as {tool} writes it ({clip(one_line(why), 200)})"
                raise UnreadableFile(path, problem, f"Give the file as {tool} saved it.") from None
    if {"schema", "cases"} <= keys:
        remedy = "`kernelwatch merge` makes its reports again."
        raise UnreadableFile(path, "it is a comparison, not one run's results", remedy)
    found = clip(one_line(", ".join(sorted(keys))), 100)
    has = f" (its keys: {found})" if keys else ""
    raise UnreadableFile(path, f"it is JSON of no format that kernelwatch knows{has}", _FORMATS)
