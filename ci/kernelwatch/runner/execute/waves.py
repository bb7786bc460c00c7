"""Fresh processes for each variant, which take the given cases one after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kernelwatch.runner.execute.jobs import Job, in_running_order
from kernelwatch.runner.execute.pacing import workers_that_fit
from kernelwatch.runner.execute.pool import Pool
from kernelwatch.runner.execute.sampling import sample_case, shuffle
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.steps import Deliver
from kernelwatch.suites.source import Source

Finish = Callable[[Pool, Sequence[Job]], None]  # is given a pool while its workers are still there


def run_wave(
    workers: Workers, jobs: Sequence[Job], title: str, deliver: Deliver, finish: Finish
) -> None:
    groups = [(group, _pools(workers, group)) for group in _sharing_workers(jobs)]
    turns = [(group, slots, slots is pools[-1]) for group, pools in groups for slots in pools]
    with workers.run.progress.stage(title, sum(len(group) for group, _, _ in turns)) as advance:
        for group, slots, is_last in turns:
            with Pool(workers, slots, group[0].step) as pool:
                for job in group:
                    if is_whole := job.step.is_urgent or not workers.run.budget.is_spent:
                        sample_case(pool, job)
                        advance(1)
                    if is_last:
                        deliver(job.plan, job.samples(is_whole=is_whole))
                if is_last:
                    finish(pool, group)


def _pools(workers: Workers, jobs: list[Job]) -> list[list[Source]]:
    """Deals the variants to the processes at random, which is what the rank test relies on."""
    sources = {variant.source for job in jobs for variant in job.step.variants}
    shuffle(slots := list(sources) * jobs[0].step.processes)
    alive = 2 * workers.run.config.settings.workers
    # A script keeps its tensors while it waits for its turn, and its closures need as much again.
    footprint = max(job.plan.case.footprint if job.plan.case else 0 for job in jobs)
    alive = min(alive, workers_that_fit(2 * footprint, alive))
    return [slots[start : start + alive] for start in range(0, len(slots), alive)]


def _sharing_workers(jobs: Sequence[Job]) -> list[list[Job]]:
    """A worker runs one source, and one script at most. A lone head can join any base's pool."""
    by_plan = {job.plan: job for job in jobs}
    bases = {job: next((v.source for v in job.step.variants if v.is_base), None) for job in jobs}
    usual = next(filter(None, bases.values()), None)
    groups: dict[tuple[Source | None, str | None], list[Job]] = {}
    for job in map(by_plan.__getitem__, in_running_order(by_plan)):
        groups.setdefault((bases[job] or usual, job.plan.script), []).append(job)
    return list(groups.values())
