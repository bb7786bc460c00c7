"""`ncu --csv`. Its raw page has a row of names, a row of units, then a row for each launch.

Its details page has a row for each metric of each launch, and a summary for each of a kernel.
"""

import csv
import math
import re
from contextlib import suppress
from itertools import chain

from kernelwatch.errors import UserError
from kernelwatch.formats.common import record_of
from kernelwatch.formats.reading import MAX_CASES
from kernelwatch.formats.tools.launches import Launch, of_launches
from kernelwatch.formats.tools.rows import Table, lowered
from kernelwatch.records.result import Record
from kernelwatch.records.units import canonical
from kernelwatch_reports.render.counters import ProfiledKernel

CLUE = _NAME = "Kernel Name"
_TIMES = ("gpu__time_duration.sum", "gpu__time_duration.avg", "duration")
_MODEL = "device__attribute_display_name"
# ncu follows the locale, and never prints three decimals.
_THOUSANDS = re.compile(r"[.,'’\s](?=\d{3}(?!\d))")


def is_header(headings: list[str]) -> bool:
    has_metrics = "metric unit" in headings or any("__" in heading for heading in headings)
    return "kernel name" in headings and bool({"id", "invocations"} & {*headings}) and has_metrics


def read(tables: list[Table]) -> list[Record]:
    launches: dict[tuple[int, object], list[Launch]] = {}
    gpus = set()
    for number, table in enumerate(map(lowered, tables)):
        for at, row in enumerate(table):
            if "metric unit" in row:
                value, unit = row.get("metric value", row.get("average")), row["metric unit"]
                value = value if row["metric name"].lower().split(" (")[0] in _TIMES else None
            else:
                metric = next((name for name in _TIMES if name in row), "")
                value, unit = row.get(metric), table[0].get(metric, "")
            if value is not None and row["kernel name"]:
                kind, size = canonical(unit)
                if kind != "seconds":
                    raise ValueError(f"the unit of its times is {unit!r}")
                seconds = float(_THOUSANDS.sub("", value).replace(",", ".")) * size
                facts = {key: row.get(key, "") for key in ("grid size", "block size", "device")}
                calls = min(int(_THOUSANDS.sub("", row.get("invocations", "1"))), MAX_CASES)
                launches[number, row.get("id", at)] = [(row["kernel name"], facts, seconds)] * calls
                capability = re.sub(r"[.,]0$", "", row.get("cc", "")).replace(",", ".")
                gpus.add(row.get(_MODEL) or (capability and f"compute capability {capability}"))
    if not launches:
        raise ValueError("it has no times: add --metrics gpu__time_duration.sum")
    return [record_of("ncu", of_launches(chain(*launches.values())), gpus)]


def read_counters(table: str) -> list[ProfiledKernel]:
    rows = csv.DictReader(line for line in table.splitlines() if line.startswith('"'))
    kernels: dict[str, ProfiledKernel] = {}
    for row in rows:
        if name := row.get(_NAME):
            kernels.setdefault(name, ProfiledKernel(name, [])).launches.append(_numbers(row))
    if not kernels:
        raise UserError(
            "ncu's report lists no kernel.", "Choose a case that launches one on the GPU."
        )
    return list(kernels.values())


def _numbers(row: dict[str, str]) -> dict[str, float]:
    numbers = {}
    for metric, text in row.items():
        with suppress(ValueError, AttributeError):  # such as "n/a"
            if math.isfinite(value := float(text.replace(",", ""))):
                numbers[metric] = value
    return numbers
