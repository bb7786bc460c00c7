"""How long each case has taken to measure, so that shards can be given equal work."""

from __future__ import annotations

from typing import Annotated

import msgspec

from kernelwatch.caches import Memo
from kernelwatch.config import Config

Costs = dict[str, Annotated[float, msgspec.Meta(ge=0)]]  # seconds for one process, by label


def known_costs(config: Config) -> Costs:
    return _memo(config).read() or {}


def remember_costs(config: Config, costs: Costs) -> None:
    _memo(config).update(costs)


def _memo(config: Config) -> Memo[Costs]:
    return Memo("costs", Costs, str(config.path))
