"""pyperf's `--output`. Each of a benchmark's runs is a process."""

from typing import Any

from kernelwatch.formats.common import UNKNOWN_MACHINE, measured, record_of, timestamp
from kernelwatch.records.result import Record


def is_json(raw: Any) -> bool:
    if not (isinstance(raw, dict) and "version" in raw and isinstance(raw.get("benchmarks"), list)):
        return False
    return any(isinstance(entry, dict) and "runs" in entry for entry in raw["benchmarks"])


def read_json(raw: dict[str, Any]) -> list[Record]:
    results, facts = [], {}
    for benchmark in raw["benchmarks"]:
        # Whatever all runs or all benchmarks share is stored once, above them.
        levels = (raw, benchmark, *benchmark["runs"][-1:])
        facts = {key: value for at in levels for key, value in (at.get("metadata") or {}).items()}
        # A run that only calibrates has no values.
        runs = [[*map(float, run["values"])] for run in benchmark["runs"] if run.get("values")]
        unit = facts.get("unit", "second")
        values = [value for run in runs for value in run]
        result = measured(facts["name"], {}, values or [0], None if unit == "integer" else unit)
        result.samples = runs if result.value is not None else []
        results.append(result)
    record = record_of("pyperf", results)
    record.hardware = facts.get("cpu_model_name") or facts.get("hostname") or UNKNOWN_MACHINE
    record.host, record.measured_at = facts.get("hostname"), timestamp(facts.get("date"))
    return [record]
