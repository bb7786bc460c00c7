"""`continuous` over a launcher's shards."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.config.gate import Gate
from kernelwatch.config.loading import matcher
from kernelwatch.devices.device import Device
from kernelwatch.errors import UserError
from kernelwatch.launchers.launch import Launch
from kernelwatch.launchers.launcher import Launcher
from kernelwatch.launchers.task import END, Assignment, prepared_once
from kernelwatch.revisions.builds.recipe import recipe_of
from kernelwatch.runner.comparison import (
    INTERRUPTED,
    Interrupted,
    compare_revisions,
    describe_revision,
    gate_of,
)
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.costs import Costs, known_costs
from kernelwatch.runner.plan.shares import Prepared, Share, prepare
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.verdicts.shards import merge
from kernelwatch_reports.comparison import Comparison, Shard

_PART = "part"  # whole only once its shard has delivered END


def compare_on(
    launcher: Launcher, config: Config, base: str | None, head: str | None, options: RunOptions
) -> Comparison:
    matcher(options.patterns)  # refuses a bad pattern before any work is done
    gate, costs = gate_of(config, base, head, options), known_costs(config)
    with launcher.scratch() as folder:
        work = _Compare(config, gate, base, head, options, costs, folder / "checkouts")
        launch = Launch(launcher, folder, work, launcher.count)
        try:
            # A build needs the GPU that it is for. If only the jobs have it, the first one builds.
            if launcher.device or recipe_of(gate.strictest) is None:
                outcome = work.prepare(launcher.device or Device(), options).outcome
                if isinstance(outcome, UserError):
                    raise outcome
            with launch.running():
                finished, parts = launch.wait_for(END), launch.delivered(_PART)
            return work.join({index: parts[index] for index in finished}, launch.losses)
        except KeyboardInterrupt:
            comparison = work.join(launch.delivered(_PART), [])
            comparison.error = INTERRUPTED
            raise Interrupted(comparison) from None


@dataclass(frozen=True)
class _Part:
    comparison: Comparison
    listed: list[str]  # the labels of all shards' cases, in order
    count: int


@dataclass(frozen=True)
class _Compare:
    config: Config
    gate: Gate
    base: str | None
    head: str | None
    options: RunOptions
    costs: Costs
    checkouts: Path

    def prepare(self, device: Device, options: RunOptions) -> Prepared[Sources]:
        check_out = partial(
            Sources.check_out, gate=self.gate, base_commit=self.base, head_commit=self.head
        )
        preparing = partial(prepare, self.gate.strictest, options, device, check_out)
        return prepared_once(self.checkouts, preparing)

    def __call__(self, job: Assignment) -> None:
        # As a shard, it leaves to the merge the question of whether anything was measured.
        shard = self.options.shard or (1, 1)
        options = replace(self.options, shard=shard, progress_log=job.progress_log)
        share = Share(job.index, job.count, self.costs, self.prepare(job.device, options))
        try:
            compared = compare_revisions(self.config, self.base, self.head, options, share)
        except Interrupted as stop:
            job.mailbox.deliver(_PART, _Part(stop.comparison, share.listed, job.count))
            raise
        comparison = compared.comparison
        if not share.listed:  # a build that failed stands as one case, which every shard reports
            share.listed = [case.label for case in comparison.cases]
            comparison.cases = comparison.cases if job.index == 1 else []
        job.mailbox.deliver(_PART, _Part(comparison, share.listed, job.count))

    def join(self, parts: dict[int, _Part], losses: list[str]) -> Comparison:
        if not parts:
            base, head = (describe_revision(self.config, c) for c in (self.base, self.head))
            error = " ".join([*losses, "Every shard is missing."])
            return Comparison(schema=1, base=base, head=head, cases=[], error=error)
        # With --shard, all of this is one shard of a comparison that several machines share.
        first = max(parts.values(), key=lambda part: len(part.listed))
        outer = first.comparison.shard if self.options.shard else None
        for index, part in parts.items():
            part.comparison.shard = Shard(
                index=index, count=part.count, total_cases=len(part.listed)
            )
        merged = merge([part.comparison for part in parts.values()], losses, is_whole=not outer)
        places = {label: place for place, label in enumerate(first.listed)}
        merged.cases.sort(key=lambda case: places.get(case.label, len(places)))
        merged.shard = outer
        return merged
