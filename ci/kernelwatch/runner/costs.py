"""How long each case has taken to measure, so that shards can be given equal work."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

import msgspec

from kernelwatch.caches import Memo
from kernelwatch.config import Config
from kernelwatch.runner.measurement import Measurement

Costs = dict[str, Annotated[float, msgspec.Meta(ge=0)]]  # seconds for one process, by label


def known_costs(config: Config) -> Costs:
    return _memo(config).read() or {}


def remember_costs(config: Config, measurements: Iterable[Measurement]) -> None:
    costs = {
        measurement.label: round(measurement.seconds_spent / processes, 4)
        for measurement in measurements
        if (processes := sum(len(side.samples) for side in measurement.sides))
    }
    _memo(config).update(costs)


def _memo(config: Config) -> Memo[Costs]:
    return Memo("costs", Costs, str(config.path))
