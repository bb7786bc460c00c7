"""nvbench's `--json`."""

import math
from collections import Counter
from typing import Any

from kernelwatch.formats.common import measured, quartiles_from_deviation, record_of
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Failure, Work

# The first that a state has is its value. Every version writes the mean, but only some the median.
_TIMES = {
    "nv/cold/time/gpu/mean": "nvbench cold",
    "nv/batch/time/gpu/mean": "nvbench batch",
    "nv/cpu_only/time/cpu/mean": "host",
}
_BANDWIDTH = "nv/cold/bw/global/bytes_per_second"


def read(raw: dict[str, Any]) -> list[Record]:
    names = {device["id"]: device["name"] for device in raw["devices"] or []}
    results: dict[int | None, list[Result]] = {}
    for benchmark in raw["benchmarks"]:
        for state in benchmark["states"] or []:
            results.setdefault(state.get("device"), []).append(_result(benchmark["name"], state))
    used = Counter(names.get(number) for number in results)
    records = []
    for number, found in results.items():
        name = names.get(number)
        records.append(record_of("nvbench", found, [name]))
        records[-1].environment = f"device {number}" if used[name] > 1 else ""
    return records


def _result(name: str, state: dict[str, Any]) -> Result:
    params = {axis["name"]: str(axis["value"]) for axis in state.get("axis_values") or []}
    if state.get("is_skipped"):
        reason = state.get("skip_reason") or "nvbench skipped it."
        # This is how nvbench records an exception.
        if reason.startswith("Unexpected error"):
            return Result(name=name, params=params, unit="seconds", failure=Failure(message=reason))
        return Result(name=name, params=params, unit="seconds", skipped=reason)
    figures = {
        summary["tag"]: item["value"]
        for summary in state["summaries"] or []
        for item in summary.get("data") or []
        if item["name"] == "value"
    }
    tag = next((tag for tag in _TIMES if tag in figures), None)
    if tag is None:
        return Result(name=name, params=params, unit="seconds", skipped="It has no time.")
    result = measured(name, params, [float(figures[tag])], "seconds")
    result.timer = _TIMES[tag]
    result.quartiles = _quartiles(result.value, figures, tag.removesuffix("mean"))
    if result.value and 0 < (moved := result.value * float(figures.get(_BANDWIDTH, 0))) < 1e18:
        result.work = Work(bytes=round(moved))
    return result


def _quartiles(
    mean: float | None, figures: dict[str, Any], prefix: str
) -> tuple[float, float] | None:
    def figure(name: str) -> float:
        return float(figures.get(prefix + name) or math.nan)

    if mean is None:
        return None
    if math.isfinite(figure("q3") - figure("q1")):
        return figure("q1"), figure("q3")
    return quartiles_from_deviation(mean, mean * figure("stdev/relative"))
