"""`nsys stats`: its summaries of times and its GPU trace, in columns, CSV or JSON."""

import re
from itertools import groupby
from typing import Any

from kernelwatch.formats.common import entries, record_of
from kernelwatch.formats.tables.headings import parse_heading
from kernelwatch.formats.tools.launches import by_calls, of_launches, of_summary
from kernelwatch.formats.tools.rows import Table, lowered, numbers
from kernelwatch.records.result import Record, Result
from kernelwatch.records.units import canonical

CLUE = "Total Time|Proj Avg|CorrId"
_SIGNATURES = (
    *({"time(%)", "totaltime", mean} for mean in ("avg", "average")),
    *({"total", "operation", "count", mean} for mean in ("avg", "average")),
    {"range", "projavg"},
    {"duration", "corrid"},
)
_KEYS = ("gridxyz", "blockxyz", "style")
_NUMBER_OF_DEVICE = re.compile(r" \(\d+\)$")


def is_header(headings: list[str]) -> bool:
    """Of any report: one of sizes is not read, but it ends the one before it."""
    words = {re.sub(r" ?\((?!%).*| ", "", heading) for heading in headings}
    return any(words >= signature for signature in _SIGNATURES)


def is_json(raw: Any) -> bool:
    return any(is_header([*map(str.lower, row)]) for row in entries(raw)[:1])


def read_json(raw: Any) -> list[Record]:
    rows = ({heading: str(cell) for heading, cell in row.items()} for row in entries(raw))
    return read([[*table] for _, table in groupby(rows, key=list)])


def read(tables: list[Table]) -> list[Record]:
    tables = [lowered(table) for table in tables if table]
    summaries = [table for table in tables if _column(table, "total_time", "proj_avg")]
    # Calls of the CUDA API and of the system mostly wait, so they count only by themselves.
    on_gpu = [table for table in summaries if "num calls" not in table[0]]
    traces = [table for table in tables if "corrid" in table[0]]
    if traces and not on_gpu:
        return [_trace(traces[0])]
    return [record_of("nsys", [r for table in on_gpu or summaries for r in _summary(table)])]


def _column(table: Table, *words: str) -> str | None:
    return next((text for text in table[0] if parse_heading(text).word in words), None)


def _seconds(table: Table, *words: str) -> list[float | None]:
    """Older versions give no unit, and mean nanoseconds."""
    if (heading := _column(table, *words)) is None:
        return [None] * len(table)
    size = canonical(parse_heading(heading).unit or "ns")[1]
    return [number and number * size for number in numbers(row[heading] for row in table)]


def _summary(table: Table) -> list[Result]:
    name = _column(table, "name", "operation", "range") or "name"
    count = _column(table, "instances", "count", "num_calls", "operations") or "range instances"
    results = []
    means, deviations = _seconds(table, "avg", "average", "proj_avg"), _seconds(table, "stddev")
    for row, mean, deviation in zip(table, means, deviations, strict=True):
        if mean is None:
            raise ValueError(f"{row[name]} has no time")
        keys = {key: " ".join(row[key].split()) for key in _KEYS if key in row}
        calls = int(re.sub(r"[.,]0{1,2}$|\D", "", row[count]))
        results.append(of_summary(row[name], keys, mean, calls, deviation))
    return by_calls(results)


def _trace(table: Table) -> Record:
    sizes = next((heading for heading in table[0] if heading.startswith("bytes")), "")
    launches = []
    for row, seconds in zip(table, _seconds(table, "duration"), strict=True):
        grid = "x".join(filter(None, (row.get(f"grd{axis}") for axis in "xyz")))
        facts = {"size": grid or row.get(sizes, ""), "device": row.get("device", "")}
        launches.append((row["name"], facts, seconds or 0.0))
    gpus = {_NUMBER_OF_DEVICE.sub("", facts["device"]) for _, facts, _ in launches}
    return record_of("nsys", of_launches(launches), gpus)
