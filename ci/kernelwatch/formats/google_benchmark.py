"""Google Benchmark's `--benchmark_out` in JSON."""

from __future__ import annotations

import re
from typing import Any

from kernelwatch.formats.common import UNKNOWN_MACHINE, measured, timestamp
from kernelwatch.records.result import Record, Result
from kernelwatch.records.units import canonical
from kernelwatch_reports.comparison import Failure

# Old versions mark an aggregate only by the end of its name.
_AGGREGATE = re.compile(r"(?P<run>.+)_(?P<kind>mean|median|stddev|cv|BigO|RMS)")


def read(raw: dict[str, Any]) -> list[Record]:
    runs: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for entry in raw["benchmarks"]:
        name, kind = _run_and_kind(entry)
        runs.setdefault(name, {}).setdefault(kind, []).append(entry)
    context = raw["context"] or {}
    results = (_result(name, kinds) for name, kinds in runs.items())
    return [
        Record(
            format=1,
            source="google-benchmark",
            hardware=context.get("host_name") or UNKNOWN_MACHINE,
            measured_at=timestamp(context.get("date")),
            host=context.get("host_name"),
            results=[result for result in results if result],
        )
    ]


def _run_and_kind(entry: dict[str, Any]) -> tuple[str, str]:
    name, run_type = entry["name"], entry.get("run_type")
    if kind := entry.get("aggregate_name"):
        return entry.get("run_name") or name.removesuffix(f"_{kind}"), kind
    if run_type != "iteration" and (match := _AGGREGATE.fullmatch(name)):
        return match["run"], match["kind"]
    return name, "repetition"


def _result(name: str, kinds: dict[str, list[dict[str, Any]]]) -> Result | None:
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
    return measured(name, {}, [_real_seconds(entry) for entry in entries], "seconds")


def _real_seconds(entry: dict[str, Any]) -> float:
    unit, size = canonical(entry.get("time_unit", "ns"))
    if unit != "seconds":
        raise ValueError(f"{unit!r} is not a unit of time")
    return float(entry["real_time"]) * size
