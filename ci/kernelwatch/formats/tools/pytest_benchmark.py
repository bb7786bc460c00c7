"""pytest-benchmark's `--benchmark-json` and `--benchmark-save`."""

import math
import re
from typing import Any

import msgspec

from kernelwatch.formats.common import UNKNOWN_MACHINE, measured, timestamp
from kernelwatch.records.pytest_names import condensed, split_node_id
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Device


def read(raw: dict[str, Any]) -> list[Record]:
    machine, commit = raw["machine_info"] or {}, raw.get("commit_info") or {}
    device = _device(raw["benchmarks"])
    cpu = machine.get("cpu") or {}
    # A CI runner has a new name every time, so its processor names the series.
    processor = cpu.get("brand_raw") or cpu.get("brand") or machine.get("node")
    is_hash = re.fullmatch("[0-9a-f]{7,64}", str(commit.get("id")))
    record = Record(
        format=1,
        source="pytest-benchmark",
        hardware=device.name if device else processor or UNKNOWN_MACHINE,
        commit=commit["id"] if is_hash else None,
        committed_at=timestamp(commit.get("time")),
        measured_at=timestamp(raw.get("datetime")),
        host=machine.get("node"),
        device=device,
        results=[_result(benchmark) for benchmark in raw["benchmarks"]],
    )
    if device is None and processor:
        versions = {"python": version} if (version := machine.get("python_version")) else {}
        record.device = Device(kind="cpu", name=processor, versions=versions)
    return [record]


def _ours(benchmark: dict[str, Any]) -> dict[str, Any]:
    """What the `kernel_benchmark` fixture noted."""
    return (benchmark.get("extra_info") or {}).get("kernelwatch") or {}


def _device(benchmarks: list[dict[str, Any]]) -> Device | None:
    noted = (_ours(benchmark).get("device") for benchmark in benchmarks)
    return next((msgspec.convert(device, Device) for device in noted if device), None)


def _result(benchmark: dict[str, Any]) -> Result:
    stats = benchmark["stats"]
    name, case = split_node_id(benchmark.get("fullname") or benchmark["name"])
    result = measured(name, {"id": case} if case else {}, [float(stats["median"])], "seconds")
    result.timer = _ours(benchmark).get("timer", "host")
    quartiles = float(stats.get("q1", math.nan)), float(stats.get("q3", math.nan))
    if all(map(math.isfinite, quartiles)):
        result.quartiles = quartiles
    rounds = (x for x in stats.get("data") or [] if isinstance(x, int | float))
    if data := [float(x) for x in rounds if math.isfinite(x)]:
        result.samples = [condensed(data)]
    return result
