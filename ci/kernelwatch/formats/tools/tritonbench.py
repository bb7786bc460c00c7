"""tritonbench: a row for each input, with a column `BACKEND-METRIC` for each figure.

Its JSON has the same cells, each under one long key.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from kernelwatch.formats.common import record_of, wrong
from kernelwatch.formats.tables.figures import named_figure
from kernelwatch.formats.tables.headings import parse_heading
from kernelwatch.formats.tools.rows import Table, numbers
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Failure

# A backend's speed is the first of these that it has. The later ones are worked out from it.
_SPEEDS = {"latency": "ms", "tflops": "TFLOPS", "gbps": "GB/s", "tbps": "TB/s", "speedup": "x"}
_OTHERS = {"cuda_time": "ms", "walltime": "ms", "compile_time": "ms", "gpu_peak_mem": "GB"}
CLUE = f"-({'|'.join([*_SPEEDS, *_OTHERS, 'accuracy'])})\\b"
_KEY = re.compile(r"tritonbench_(.+?)\[x_(.*)-([^-]+)\]_(.+)")
_FOOTERS = ("average", "hashes")


def is_header(headings: list[str]) -> bool:
    return any(re.search(f"{CLUE}$", heading) for heading in headings[1:])


def read(tables: list[Table]) -> list[Record]:
    """Nothing, if it has neither tritonbench's first heading nor its last row."""
    firsts = (cell.lower() for table in tables for row in table for cell in next(iter(row.items())))
    if not any(cell in ("x_val", "average") or re.match(r"\([a-z]", cell) for cell in firsts):
        return []
    results: list[Result] = []
    for table in tables:
        rows = [*takewhile(lambda row: next(iter(row.values())).lower() not in _FOOTERS, table)]
        label, *headings = rows[0] if rows else [""]
        figures = {h: numbers(_figure(row[h]) for row in rows) for h in headings if h}
        for at, row in enumerate(rows):
            backends: dict[str, dict[str, float | str]] = {}
            for heading, column in figures.items():
                backend, _, metric = heading.rpartition("-")
                cell = row[heading] if (number := column[at]) is None else number
                backends.setdefault(backend, {})[metric.lower()] = cell
            for backend, cells in backends.items():
                results += _results(backend, {label: row[label]}, cells) if backend else ()
    return [record_of("tritonbench", results)]


def is_json(raw: Any) -> bool:
    cells = raw.get("metrics", raw) if isinstance(raw, dict) else None
    return isinstance(cells, dict) and any(map(_KEY.fullmatch, cells))


def read_json(raw: dict[str, Any]) -> list[Record]:
    cases: dict[tuple[str, ...], dict[str, float | str]] = {}
    for key, cell in raw.get("metrics", raw).items():
        if (match := _KEY.fullmatch(key)) and match[2] not in _FOOTERS:
            # It writes a latency as text.
            text = "" if cell is None else str(cell)
            (number,) = numbers([_figure(text)])
            cases.setdefault(match.groups()[:3], {})[match[4]] = text if number is None else number
    results = [
        result
        for (operator, x, backend), cells in cases.items()
        for result in _results(f"{operator}.{backend}", {"x_val": x}, cells)
    ]
    return [record_of("tritonbench", results, [(raw.get("env") or {}).get("device")])]


def _figure(cell: str) -> str:
    """A latency may come with its spread, and a rate as (median, low, high)."""
    return re.sub(r"^[(\[]([^,]*),.*| *\(±.*", r"\1", cell)


def _results(name: str, params: dict[str, str], cells: dict[str, float | str]) -> Iterator[Result]:
    """A backend that raised has its message in its first cell, and nothing in the others."""
    chosen = [metric for metric in _SPEEDS if metric in cells][:1]
    chosen += [m for m in cells if m in _OTHERS or (m != "accuracy" and parse_heading(m).quality)]
    first = next(iter(cells.values()))
    for metric in chosen or {"accuracy"} & cells.keys():
        keys, unit = {**params, "figure": metric}, (_SPEEDS | _OTHERS).get(metric)
        if not isinstance(cell := cells[metric], str):
            result = named_figure(name, keys, parse_heading(metric), [cell], unit)
            yield wrong(result, "Its accuracy is 0.") if cells.get("accuracy") == 0 else result
        elif first == "not supported":
            yield Result(name=name, params=keys, skipped="It is not supported.")
        else:
            message = cell or (first if isinstance(first, str) else "") or "It has no figure."
            yield Result(name=name, params=keys, failure=Failure(message=message))
