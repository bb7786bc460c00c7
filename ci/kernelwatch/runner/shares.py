"""One GPU's share of a run that is spread over several: its cases, and the common checkouts."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from kernelwatch.config import Config
from kernelwatch.devices.device import Device
from kernelwatch.errors import UserError
from kernelwatch.runner.context import Budget, Run
from kernelwatch.runner.measurement import Measurement
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.peers import peer_group
from kernelwatch.runner.progress import progress_for
from kernelwatch.runner.sources import HeadDoesNotBuild
from kernelwatch.runner.workers import Workers
from kernelwatch_reports.comparison import Notice

Checkouts = TypeVar("Checkouts")
# Cases that all took no time must still be spread.
_LEAST_COST = 1e-3


@dataclass(frozen=True)
class Prepared(Generic[Checkouts]):
    """What came of checking out and building."""

    outcome: Checkouts | UserError | HeadDoesNotBuild
    notices: list[Notice]

    def use(self, run: Run) -> Checkouts:
        """Has the effect that checking out within this run would have had."""
        run.warn(*self.notices)
        if isinstance(self.outcome, UserError | HeadDoesNotBuild):
            raise self.outcome
        return self.outcome


def prepare(
    config: Config,
    options: RunOptions,
    device: Device,
    check_out: Callable[[Run], Checkouts],
    folder: Path,
) -> Prepared[Checkouts]:
    """Checks out and builds in `folder`. It holds no GPU's lock, and starts no worker."""
    progress, budget = progress_for(options), Budget(0)
    with closing(Workers(config, folder, device, share_server=False)) as workers:
        run = Run(config, options, folder, progress, device, budget, workers)
        try:
            return Prepared(check_out(run), run.notices)
        except (UserError, HeadDoesNotBuild) as error:
            return Prepared(error, run.notices)


@dataclass
class Share(Generic[Checkouts]):
    index: int  # from 1
    count: int
    costs: Mapping[str, float]
    prepared: Prepared[Checkouts]
    listed: list[str] = field(default_factory=list)  # the labels of all shares' cases, in order

    def take(self, measurements: Sequence[Measurement]) -> list[Measurement]:
        self.listed = [measurement.label for measurement in measurements]
        return deal(measurements, self.count, self.costs)[self.index - 1]


def deal(
    measurements: Sequence[Measurement], count: int, costs: Mapping[str, float]
) -> list[list[Measurement]]:
    """The dearest case first, each to the shard with the least work so far.

    Shards list the cases for themselves, and not always in one order, so only labels decide who
    gets which. Within a shard they keep their listed order, in which a script reaches them.
    """
    estimates = _estimates(measurements, costs)
    groups: dict[str, float] = defaultdict(float)
    for measurement in sorted(measurements, key=lambda measurement: measurement.label):
        groups[peer_group(measurement)] += max(estimates[measurement.label], _LEAST_COST)
    loads, owners = [0.0] * count, {}
    for group in sorted(groups, key=lambda group: (-groups[group], group)):
        owners[group] = lightest = loads.index(min(loads))
        loads[lightest] += groups[group]
    return [[m for m in measurements if owners[peer_group(m)] == n] for n in range(count)]


def _estimates(measurements: Sequence[Measurement], costs: Mapping[str, float]) -> dict[str, float]:
    """A new case is taken to cost what its benchmark's others do, or else what all others do."""
    known = defaultdict(list)
    for measurement in measurements:
        if measurement.label in costs:
            known[measurement.name].append(costs[measurement.label])
    typical = {name: statistics.median(seconds) for name, seconds in known.items()}
    usual = statistics.median(typical.values() or [1.0])
    return {m.label: costs.get(m.label, typical.get(m.name, usual)) for m in measurements}
