"""Nsight Compute's raw page, as CSV: a row of names, a row of units, then a row for each launch."""

import csv
import math
from contextlib import suppress

from kernelwatch.errors import UserError
from kernelwatch_reports.render.counters import ProfiledKernel

_NAME = "Kernel Name"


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
