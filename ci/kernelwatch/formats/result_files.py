"""Other tools' result files, one module a format. The content decides which, not the name."""

import json
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kernelwatch.formats.asv_reader import looks_like_asv_result, read_asv_file
from kernelwatch.formats.common import ResultFile, checked, entries, normalised
from kernelwatch.formats.reading import (
    MAX_CASES,
    UnreadableFile,
    check_count,
    convert_document,
    laid_out_by,
    parsing_json,
    read_text,
    without_surrogates,
)
from kernelwatch.formats.tables.cases import read_table
from kernelwatch.formats.tables.columns import Hints
from kernelwatch.formats.tables.grid import grid_of_csv, grid_of_json
from kernelwatch.formats.tables.layout import is_header
from kernelwatch.formats.tools import (
    flashinfer,
    google_benchmark,
    hyperfine,
    ncu,
    nsys,
    nvbench,
    pyperf,
    pytest_benchmark,
    pytorch_records,
    torch_profiler,
    tritonbench,
    vllm,
)
from kernelwatch.formats.tools.rows import find_tables
from kernelwatch.records.result import Record, Result
from kernelwatch.records.units import has_direction

_FORMATS = "Give the file of a tool that `kernelwatch compare --help` lists, or a table."
_BY_KEYS = (
    ("pytest-benchmark", {"machine_info", "benchmarks"}, pytest_benchmark.read),
    ("nvbench", {"devices", "benchmarks"}, nvbench.read),
    ("Google Benchmark", {"context", "benchmarks"}, google_benchmark.read_json),
    ("torch's profiler", {"traceEvents"}, torch_profiler.read_trace),
)
# With --key or --value, the files of the next two lists are read as any other table.
_JSON_TOOLS = {
    "nsys": nsys,
    "pyperf": pyperf,
    "hyperfine": hyperfine,
    "tritonbench": tritonbench,
    "PyTorch": pytorch_records,
    "vLLM": vllm,
}
_TABLE_TOOLS = {
    "Google Benchmark": google_benchmark,
    "nsys": nsys,
    "ncu": ncu,
    "torch's profiler": torch_profiler,
    "tritonbench": tritonbench,
    "FlashInfer": flashinfer,
    "hyperfine": hyperfine,
}
# A program's output that was redirected to a file may have some lines of log before its JSON.
_JSON_START = re.compile(
    r'\A\s*(?=[{]|\[\s*([][{"]|[-+.0-9eE]+\s*,))|^(?=(\[\s*)?[{]\s*")', re.MULTILINE
)
_NEXT_DOCUMENT = re.compile(r'(?:^|(?<=[]}]))[ \t]*(?=(\[\s*)?[{]\s*")', re.MULTILINE)
_OF_A_RUN = {"benchmarks", "results", "cases"}


def read_result_file(path: Path, hints: Hints | None = None) -> ResultFile:
    hints = hints or Hints()
    text = read_text(path)
    start = _JSON_START.search(text)
    file = None if start and not start.start() else _read_tools_table(path, text, hints)
    if start and not file:
        file = _read_json(path, _parse(path, text, start.end()), hints)
    elif not file:
        file = read_table(grid_of_csv(path, text, lambda cells: is_header(cells, hints)), hints)
    cases = sum(len(record.results) for record in file.records)
    check_count(path, cases)
    if not cases and not any(record.failure for record in file.records):
        raise UnreadableFile(path, "it holds no results", "Check that the run selected benchmarks.")
    return file


def with_hints(result: Result, hints: Hints) -> Result:
    """The flags fill in what a result does not say, and overrule nothing."""
    # asv's own unit for a `track_` benchmark that sets none is "unit".
    if hints.unit and result.unit in (None, "unit"):
        result = replace(result, unit=hints.unit, higher_is_better=None)
    if result.higher_is_better is None and not has_direction(result.unit or ""):
        result = replace(result, higher_is_better=hints.higher_is_better)
    return normalised(result)


def _read_tools_table(path: Path, text: str, hints: Hints) -> ResultFile | None:
    for tool, reader in () if hints.keys or hints.values else _TABLE_TOOLS.items():
        with laid_out_by(tool, path):
            tables = find_tables(text, reader.CLUE, reader.is_header)
            if tables and (records := [checked(record) for record in reader.read(tables)]):
                # FlashInfer adds columns from one version to the next.
                return ResultFile(
                    records, keyed=records if reader is flashinfer else None, is_table=True
                )
    return None


def _parse(path: Path, text: str, start: int) -> Any:
    """One JSON document, or the list of them if there is one on each line."""
    documents: list[Any] = []
    decoder = json.JSONDecoder()
    with parsing_json(path, "Save the results again."):
        while len(documents) <= MAX_CASES:
            raw, end = decoder.raw_decode(text, start)
            documents.append(raw)
            if not (following := _NEXT_DOCUMENT.search(text, end)):
                break
            start = following.end()
        documents = without_surrogates(documents, text.encode(errors="replace"))
    if len(documents) == 1:
        return documents[0]
    if all(nsys.is_json(raw) or pytorch_records.is_json(raw) for raw in documents):
        return [entry for raw in documents for entry in entries(raw)]
    if not all(isinstance(raw, dict) and not raw.keys() & _OF_A_RUN for raw in documents):
        raise UnreadableFile(path, "it holds more than one JSON document", "Give each run a file.")
    return documents


def _read_json(path: Path, raw: Any, hints: Hints) -> ResultFile:
    if looks_like_asv_result(raw):
        return ResultFile([read_asv_file(path, raw)])
    keys = set(raw) if isinstance(raw, dict) else set()
    if {"format", "source", "hardware"} <= keys:
        return ResultFile([convert_document(path, raw, Record)])
    for tool, needed, read in _BY_KEYS:
        if needed <= keys:
            with laid_out_by(tool, path):
                return ResultFile([checked(record) for record in read(raw)])
    for tool, reader in () if hints.keys or hints.values else _JSON_TOOLS.items():
        if reader.is_json(raw):
            with laid_out_by(tool, path):
                return ResultFile([checked(r) for r in reader.read_json(raw)], is_table=True)
    if {"schema", "cases"} <= keys:
        remedy = "`kernelwatch merge` makes its reports again."
        raise UnreadableFile(path, "it is a comparison, not one run's results", remedy)
    with parsing_json(path):
        grid = grid_of_json(path, raw)
    if grid is None:
        raise UnreadableFile(path, "it is JSON of no format that kernelwatch knows", _FORMATS)
    return read_table(grid, hints)
