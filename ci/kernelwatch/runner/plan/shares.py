"""One GPU's share of a run that is spread over several: its cases, and the common checkouts."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from kernelwatch.config import Config
from kernelwatch.devices.device import Device
from kernelwatch.errors import UserError
from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.context import Budget, Run
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.peers import peer_group
from kernelwatch.runner.plan.sources import HeadDoesNotBuild
from kernelwatch.runner.progress import progress_for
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
    run = Run(config, options, folder, progress_for(options), device, Budget(0))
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

    def take(self, plans: Sequence[CasePlan]) -> list[CasePlan]:
        self.listed = [plan.label for plan in plans]
        return deal(plans, self.count, self.costs)[self.index - 1]


def deal(plans: Sequence[CasePlan], count: int, costs: Mapping[str, float]) -> list[list[CasePlan]]:
    """The dearest case first, each to the shard with the least work so far.

    Shards list the cases for themselves, and not always in one order, so only labels decide who
    gets which. Within a shard they keep their listed order, in which a script reaches them.
    """
    estimates = _estimates(plans, costs)
    groups: dict[str, float] = defaultdict(float)
    for plan in sorted(plans, key=lambda plan: plan.label):
        groups[peer_group(plan)] += max(estimates[plan.label], _LEAST_COST)
    loads, owners = [0.0] * count, {}
    for group in sorted(groups, key=lambda group: (-groups[group], group)):
        owners[group] = lightest = loads.index(min(loads))
        loads[lightest] += groups[group]
    return [[p for p in plans if owners[peer_group(p)] == n] for n in range(count)]


def _estimates(plans: Sequence[CasePlan], costs: Mapping[str, float]) -> dict[str, float]:
    """A new case is taken to cost what its benchmark's others do, or else what all others do."""
    known = defaultdict(list)
    for plan in plans:
        if plan.label in costs:
            known[plan.name].append(costs[plan.label])
    typical = {name: statistics.median(seconds) for name, seconds in known.items()}
    usual = statistics.median(typical.values() or [1.0])
    return {p.label: costs.get(p.label, typical.get(p.name, usual)) for p in plans}
