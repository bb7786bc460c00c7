"""A sampling step while the executor carries it out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.steps import Result, Samples, Sampling
from kernelwatch.worker.protocol import Reading


@dataclass
class Needs:
    """What the executor has learnt of how to run a case. It bears on no verdict."""

    footprint: float | None = None  # one worker's share of the GPU's memory
    at_once: int | None = None  # how many workers may hold it, once a fault has shown a limit
    no_idle_workers: bool = False  # even their CUDA contexts leave it too little memory
    # A process's first launches are slow, so all variants time equally many. This sets how many.
    rough_time: float = 0.0
    most_calls: int | None = None  # in one sample, which is the same for all variants too


@dataclass(eq=False)
class Job:
    plan: CasePlan
    step: Sampling
    needs: Needs
    results: dict[Variant, list[Result]] = field(default_factory=dict)
    peers: dict[Variant, bool] = field(default_factory=dict)  # whether it is one, on each
    seconds: float = 0.0

    @property
    def going(self) -> list[Variant]:
        """The variants that are still to be given processes."""
        needs_one = self.step.spares_peer and self.is_peer
        return [
            variant
            for variant in self.step.variants
            if not self.step.gives_up(variant, self.results_of(variant))
            if not (needs_one and self.readings(variant))
        ]

    @property
    def is_peer(self) -> bool | None:
        if self.step.is_peer is not None:
            return self.step.is_peer
        if not all(self.peers.values()):
            return False
        return len(self.peers) == len(self.step.variants) or None

    def results_of(self, variant: Variant) -> list[Result]:
        return self.results.setdefault(variant, [])

    def readings(self, variant: Variant) -> list[Reading]:
        return [result for result in self.results_of(variant) if isinstance(result, Reading)]

    def samples(self, *, is_whole: bool = True) -> Samples:
        first, *others = self.step.variants
        files = {file for reading in self.readings(first) for file in reading.reference_files}
        is_same = all(first.source.shares(file, v.source) for file in files for v in others)
        return Samples(self.step, self.results, is_whole, self.is_peer, self.seconds, not is_same)


def in_running_order(plans: Iterable[CasePlan]) -> list[CasePlan]:
    """Each script's cases go together and in its own order, since it cannot run backwards."""
    first: dict[str, int] = {}

    def place(item: tuple[int, CasePlan]) -> tuple[int, int]:
        position, plan = item
        if plan.script is None or plan.case is None:
            return position, 0
        return first.setdefault(plan.script, position), plan.case.order or 0

    return [plan for _, plan in sorted(enumerate(plans), key=place)]
