"""How long each case has taken to measure, so that shards can be given equal work."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import FileLock

from kernelwatch.caches import cache_folder
from kernelwatch.config import Config
from kernelwatch.files import write_atomically
from kernelwatch.runner.measurement import Measurement

Costs = dict[str, Annotated[float, msgspec.Meta(ge=0)]]  # seconds for one process, by label


def known_costs(config: Config) -> Costs:
    try:
        return msgspec.json.decode(_path(config).read_bytes(), type=Costs)
    except (OSError, ValueError):
        return {}


def remember_costs(config: Config, measurements: Iterable[Measurement]) -> None:
    """They only balance later runs, so a failure to keep them is no fault of this one."""
    costs = {
        measurement.label: round(measurement.seconds_spent / processes, 4)
        for measurement in measurements
        if (processes := sum(len(side.samples) for side in measurement.sides))
    }
    path = _path(config)
    with suppress(OSError, UnicodeError), FileLock(path.with_suffix(".lock"), timeout=10):
        write_atomically(path, msgspec.json.encode(known_costs(config) | costs))


def _path(config: Config) -> Path:
    project = hashlib.sha256(os.fsencode(config.path)).hexdigest()[:12]
    return cache_folder("costs") / f"{project}.json"
