"""torch's profiler: `export_chrome_trace`, and the table of `key_averages`.

The GPU's work is read if there is any, and otherwise the operators' time on the CPU.
"""

from typing import Any

from kernelwatch.formats.common import record_of
from kernelwatch.formats.tables.numbers import split_figure
from kernelwatch.formats.tools.launches import Launch, by_calls, of_launches, of_summary
from kernelwatch.formats.tools.rows import Table, lowered
from kernelwatch.records.result import Record
from kernelwatch.records.units import canonical

CLUE = "Self CPU %"
_ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_FACTS = ("grid", "block", "bytes", "device", "Input Dims", "Input type")
_KEYS = ("overload name", "input shapes", "node id")


def is_header(headings: list[str]) -> bool:
    return {"name", "cpu time avg", "# of calls"} <= set(headings)


def read(tables: list[Table]) -> list[Record]:
    results = []
    for table in map(lowered, filter(None, tables)):
        mean = [heading for heading in table[0] if heading.endswith(" time avg")][-1]
        for row in (row for row in table if row["name"]):  # the others go on with its stack
            if not (figure := split_figure(row[mean])) or not figure[1]:
                raise ValueError(f"{row['name']} has no time")
            if seconds := float(figure[0]) * canonical(figure[1])[1]:
                keys = {key: row[key] for key in _KEYS if row.get(key)}
                results.append(of_summary(row["name"], keys, seconds, int(row["# of calls"])))
                results[-1].timer = mean.split()[0]
    return [record_of("torch.profiler", by_calls(results))]


def read_trace(raw: dict[str, Any]) -> list[Record]:
    events = [event for event in raw["traceEvents"] if event.get("ph") == "X" and event["dur"]]
    on_gpu = [event for event in events if event.get("cat", "").lower() in _ON_GPU]
    chosen = on_gpu or [event for event in events if event.get("cat") == "cpu_op"]
    used = {event.get("args", {}).get("device") for event in on_gpu}
    gpus = {device["name"] for device in raw.get("deviceProperties") or [] if device["id"] in used}
    return [record_of("torch.profiler", of_launches(map(_launch, chosen)), gpus)]


def _launch(event: dict[str, Any]) -> Launch:
    arguments = event.get("args", {})
    facts = {key: str(arguments[key]) for key in _FACTS if key in arguments}
    return event["name"], facts, float(event["dur"]) * 1e-6
