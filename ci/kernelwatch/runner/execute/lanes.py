"""A wave of one process a side, in which several lanes of workers take different cases.

Setting a case up is mostly the host's work, so the lanes do that together. While one worker is
timed, the others may only compile or import.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

from kernelwatch.devices.processor import core_count
from kernelwatch.runner.execute.jobs import Job
from kernelwatch.runner.execute.pacing import share_for_cases
from kernelwatch.runner.execute.pool import Pool, renew_together
from kernelwatch.runner.execute.queues import MemoryQueue, run_lanes
from kernelwatch.runner.execute.sampling import sample_case
from kernelwatch.runner.execute.waves import Finish, run_wave
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.steps import Deliver, Sampling, Tracing
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import TIMED
from kernelwatch.worker.turns import ALONE, NONE, Turns

_MOST_LANES = 5
_CORES_A_LANE = 3
_MOST_UNTIMED_LANES = 12  # each is one worker, and needs no core left idle
_CASES_A_LANE = 2  # fewer would not repay the start of two workers
_GUESSED_FOOTPRINT = 0.075


def run_in_lanes(
    workers: Workers,
    jobs: list[Job],
    footprints: Mapping[str, float],
    title: str,
    deliver: Deliver,
    finish: Finish = lambda pool, jobs: None,
) -> None:
    """The cases that cannot run beside others go afterwards, or if untimed, in one more lane."""
    run, groups = workers.run, defaultdict(list)
    for job in filter(_can_run_beside_others, jobs):
        groups[_sources(job)].append(job)
    most = min(core_count() // _CORES_A_LANE, _MOST_LANES, run.config.settings.workers)
    if is_untimed := isinstance(jobs[0].step, Tracing):
        most = min(core_count() - 1, _MOST_UNTIMED_LANES, 2 * run.config.settings.workers - 1)
    for sources, together in groups.items():
        if (lanes := min(most, len(together) // _CASES_A_LANE)) > 1:
            room = share_for_cases(len(sources) * lanes)
            queues = [case_queue(together, footprints, room, spread=is_untimed)] * lanes
            rest = [job for job in jobs if job not in together]
            if apart := [
                j for j in rest if is_untimed and _sources(j) == sources and not j.plan.script
            ]:
                queues.append(case_queue(apart, footprints, room))
            pools = [_LanePool(workers, sources, together[0].step) for _ in queues]
            with run.progress.stage(title, len(together) + len(apart)) as advance:
                pairs = zip(pools, queues, strict=True)
                run_lanes([(q, partial(_run_lane, p, q, deliver, advance)) for p, q in pairs])
            finish(pools[0], together)
            renew_together(pools)
            for pool in pools:
                pool.turns.close()
            jobs = [job for job in rest if job not in apart]
            title = f"  and of {len(jobs):,} more"
    if jobs:
        run_wave(workers, jobs, title, deliver, finish)


class _LanePool(Pool):
    """It has the GPU alone from a case's first sample until its last."""

    def __init__(self, workers: Workers, slots: Sequence[Source], step: Sampling) -> None:
        super().__init__(workers, slots, step)
        self.turns = Turns(workers.run.scratch)

    def ask(self, requests: dict[int, Any], timeout: float) -> dict[int, Any]:
        self.turns.hold(ALONE if any(isinstance(r, TIMED) for r in requests.values()) else NONE)
        return super().ask(requests, timeout)

    def renew(self) -> None:
        self.turns.hold(NONE)
        with self.turns.holding():
            super().renew()


def case_queue(
    jobs: list[Job], known: Mapping[str, float], room: float, *, spread: bool = False
) -> MemoryQueue[Job]:
    """Every timing waits for the slowest lane, and a worker's first case of a module is slow,
    because it loads that module's kernels. So the modules go one by one, each with its smallest
    cases first: all lanes then load together.

    Where nothing is timed, `spread` deals each benchmark's first case first. The slow ones then
    start early, and few lanes compile one kernel at once.
    """
    needs = {j: len(j.plan.variants) * known.get(j.plan.label, _GUESSED_FOOTPRINT) for j in jobs}
    modules: dict[str, list[Job]] = {}
    for job in sorted(jobs, key=needs.__getitem__):
        modules.setdefault(job.plan.name.rsplit(".", 2)[0], []).append(job)
    # Small cases can fill the gaps beside large ones only if they are left for later.
    largest_first = sorted(modules.values(), key=lambda cases: -needs[cases[-1]])
    line = [job for cases in largest_first for job in cases]
    if spread:
        places: dict[str, Iterator[int]] = defaultdict(count)
        line.sort(key=lambda job: next(places[job.plan.name]))
    return MemoryQueue({job: needs[job] for job in line}, room)


def _run_lane(
    pool: _LanePool, queue: MemoryQueue[Job], deliver: Deliver, advance: Callable[[int], None]
) -> None:
    try:
        while job := queue.take():
            pool.shares_gpu = not queue.fills_gpu(job)
            # With a limit one side goes ahead, so that the sides' peaks do not meet.
            job.needs.footprint, job.needs.at_once = None, None if pool.shares_gpu else 2
            is_done = sample_case(pool, job)
            queue.finish(job, was_crowded=not is_done)
            if is_done:
                deliver(job.plan, job.samples())
                advance(1)
    finally:
        pool.turns.hold(NONE)


def _sources(job: Job) -> tuple[Source, ...]:
    return tuple(variant.source for variant in job.step.variants)


def _can_run_beside_others(job: Job) -> bool:
    info = job.plan.benchmark
    if info is None or job.plan.script:
        return False
    return info.is_kernel and not (info.own_process or info.setup_cache_key)
