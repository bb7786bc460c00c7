"""Google Benchmark's `--benchmark_out`, in JSON or CSV."""

import re
import statistics
from collections import Counter
from typing import Any

from kernelwatch.formats.common import measured, quartiles_from_deviation, record_of, timestamp
from kernelwatch.formats.tools.rows import Table, lowered, numbers
from kernelwatch.records.result import Record, Result
from kernelwatch.records.units import canonical
from kernelwatch_reports.comparison import Failure

CLUE = "real_time"
# Old versions mark an aggregate only by the end of its name.
_AGGREGATE = re.compile(r"(?P<run>.+)_(?P<kind>mean|median|stddev|cv|BigO|RMS)")

_Kinds = dict[str, list[dict[str, Any]]]  # a run's entries: its repetitions, and each aggregate


def read_json(raw: dict[str, Any]) -> list[Record]:
    context = raw["context"] or {}
    record = record_of("google-benchmark", _results(raw["benchmarks"]))
    record.host, record.measured_at = context.get("host_name"), timestamp(context.get("date"))
    record.hardware = record.host or record.hardware
    return [record]


def is_header(headings: list[str]) -> bool:
    return {"name", "iterations", "real_time", "time_unit"} <= set(headings)


def read(tables: list[Table]) -> list[Record]:
    """The CSV says neither which rows are aggregates nor which benchmark a row is of."""
    rows, is_one_run = [row for table in tables for row in lowered(table)], len(tables) == 1
    for row, time in zip(rows, numbers(row["real_time"] for row in rows), strict=True):
        if time is None and not row.get("error_occurred"):
            raise ValueError(f"{row['name']} has no time")
        row["real_time"] = "" if time is None else repr(time)
    repeated = {
        row["name"].removesuffix("_stddev") for row in rows if row["name"].endswith("_stddev")
    }
    seen: Counter[str] = Counter()
    entries = []
    for row in rows:
        match = _AGGREGATE.fullmatch(row["name"])
        is_aggregate = match and (
            match["run"] in repeated or not row["time_unit"] or match["kind"] == "BigO"
        )
        entry = row | {
            "run_type": "aggregate" if is_aggregate else "iteration",
            "error_occurred": row.get("error_occurred", "").lower() == "true",
            "skipped": row.get("error_occurred", "").lower() == "false" and not row["real_time"],
            "skip_message": row.get("error_message"),
            # Repetitions always come with aggregates, so any other namesake is another benchmark.
            "family_index": seen[row["name"]],
        }
        seen[row["name"]] += is_one_run and not is_aggregate and row["name"] not in repeated
        entries.append(entry)
    return [record_of("csv", _results(entries))]


def _results(entries: list[dict[str, Any]]) -> list[Result]:
    """Benchmarks that were registered under one name are numbered from the second on."""
    runs: dict[str, dict[tuple[int, int], _Kinds]] = {}
    for entry in entries:
        name, kind = _run_and_kind(entry)
        place = entry.get("family_index", 0), entry.get("per_family_instance_index", 0)
        runs.setdefault(name, {}).setdefault(place, {}).setdefault(kind, []).append(entry)
    results = []
    for name, namesakes in runs.items():
        found = (_result(name, namesakes[place]) for place in sorted(namesakes))
        for number, result in enumerate(filter(None, found), 1):
            result.params = {"registration": f"#{number}"} if number > 1 else {}
            results.append(result)
    return results


def _run_and_kind(entry: dict[str, Any]) -> tuple[str, str]:
    name, run_type = entry["name"], entry.get("run_type")
    if kind := entry.get("aggregate_name"):
        return entry.get("run_name") or name.removesuffix(f"_{kind}"), kind
    if run_type != "iteration" and (match := _AGGREGATE.fullmatch(name)):
        return match["run"], match["kind"]
    return name, "repetition"


def _result(name: str, kinds: _Kinds) -> Result | None:
    """None for a run that has only aggregates which are not times, such as its complexity."""
    entries = next((kinds[k] for k in ("repetition", "median", "mean") if k in kinds), None)
    if entries is None:
        return None
    for entry in entries:
        if entry.get("error_occurred"):
            failure = Failure(message=entry.get("error_message") or "It reported an error.")
            return Result(name=name, unit="seconds", failure=failure)
        if entry.get("skipped"):
            reason = entry.get("skip_message") or "It was skipped."
            return Result(name=name, unit="seconds", skipped=reason)
    # A GPU benchmark reports its events' time here, with `UseManualTime`.
    result = measured(name, {}, [_real_seconds(entry) for entry in entries], "seconds")
    result.centres = {k: _real_seconds(kinds[k][0]) for k in ("median", "mean") if k in kinds}
    if result.samples and result.value:
        result.centres = {"median": result.value, "mean": statistics.fmean(result.samples[0])}
    if not result.samples and "stddev" in kinds:
        result.quartiles = quartiles_from_deviation(result.value, _real_seconds(kinds["stddev"][0]))
    return result


def _real_seconds(entry: dict[str, Any]) -> float:
    unit, size = canonical(entry.get("time_unit", "ns"))
    if unit != "seconds":
        raise ValueError(f"{unit!r} is not a unit of time")
    return float(entry["real_time"]) * size
