"""Probes, in pairs of workers that take cases side by side.

A worker stops all others itself while it times anything, by the lock that autotuners use.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from kernelwatch.devices.processor import core_count
from kernelwatch.metrics.kinds import ProbedMetric, Session
from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.execute.extras import SHORTEST_TIMEOUT, prepared_case
from kernelwatch.runner.execute.jobs import Needs, in_running_order
from kernelwatch.runner.execute.pacing import workers_that_fit
from kernelwatch.runner.execute.pool import Pool
from kernelwatch.runner.execute.queues import MemoryQueue, run_lanes
from kernelwatch.runner.execute.sampling import shuffle
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.faults import refuse_fault_of_machine
from kernelwatch.runner.steps import Deliver, Probe, Probed, ProbeResults
from kernelwatch.worker.protocol import Failed, ProbeReport, TakeProbes

_FOOTPRINTS = 3  # a wider type and new sizes take several times the case's memory
_FEWER = 4  # by how much the workers at once are cut, once memory has run out
_WHOLE = 1 + 1e-9  # the room, with some for rounding


@dataclass(eq=False)
class _Task:
    """One process for each variant."""

    plan: CasePlan
    step: Probe
    kinds: list[ProbedMetric]  # of one session
    number: int
    at_once: int  # how many workers may hold a case meanwhile
    results: dict[Variant, ProbeResults] = field(default_factory=dict)

    @property
    def session(self) -> Session:
        return self.kinds[0].session

    @property
    def has_own_process(self) -> bool:
        return bool(self.plan.benchmark and self.plan.benchmark.own_process)

    @property
    def needs_fresh_workers(self) -> bool:
        may_be_excused = self.step.proof and any(kind.excuse for kind in self.kinds)
        return bool(may_be_excused) or self.session is Session.COLD or self.has_own_process


def run_probes(
    workers: Workers,
    steps: Mapping[CasePlan, Probe],
    needs: Mapping[CasePlan, Needs],
    title: str,
    deliver: Deliver,
) -> None:
    tasks = [
        _Task(plan, steps[plan], kinds, number, _room(workers, plan, needs[plan]))
        for session in Session
        for plan in in_running_order(steps)
        if (kinds := [kind for kind in steps[plan].kinds if kind.session is session])
        for number in range(steps[plan].processes)
    ]
    try:
        with workers.run.progress.stage(title, len(tasks)) as advance:
            _run_in_groups(workers, tasks, advance)
            while crowded := list(filter(_was_crowded, tasks)):
                for task in crowded:
                    task.at_once = needs[task.plan].at_once = max(task.at_once // _FEWER, 1)
                _run_in_groups(workers, crowded, lambda _: None)
    finally:  # an interrupted run reports what was finished
        for plan, step in steps.items():
            deliver(plan, _merged(step, [task for task in tasks if task.plan is plan]))


def _merged(step: Probe, tasks: list[_Task]) -> Probed:
    merged = {v: [ProbeResults({}, {}) for _ in range(step.processes)] for v in step.variants}
    finished = [task for task in tasks if len(task.results) == len(step.variants)]
    for task in finished:
        for variant, found in task.results.items():
            merged[variant][task.number].figures.update(found.figures)
            merged[variant][task.number].failures.update(found.failures)
    return Probed(step, merged, is_whole=len(finished) == len(tasks))


def _room(workers: Workers, plan: CasePlan, needs: Needs) -> int:
    """A case that times itself may use files or ports, so as under asv nothing runs beside it."""
    most = min(2 * workers.run.config.settings.workers, core_count())
    footprint = max(needs.footprint or 0, plan.case.footprint if plan.case else 0)
    if not (plan.benchmark and plan.benchmark.is_kernel):
        return 1
    return min(most, needs.at_once or most, workers_that_fit(_FOOTPRINTS * footprint, most))


def _run_in_groups(workers: Workers, tasks: list[_Task], done: Callable[[int], None]) -> None:
    """Those that need the machine to themselves go last, when no idle worker is left."""
    # Those that need fresh workers go first, so that the others can inherit them.
    tasks = sorted(tasks, key=lambda task: (not task.needs_fresh_workers, task.at_once))
    together, alone = [t for t in tasks if t.at_once > 1], [t for t in tasks if t.at_once == 1]
    pairs = max((task.at_once // 2 for task in together), default=0)
    for group, lanes in ((together, pairs), (alone, 1)):
        queue = MemoryQueue({task: 2 / task.at_once for task in group}, _WHOLE)
        run_lanes([(queue, partial(_run_lane, workers, queue, done))] * min(lanes, len(group)))


def _run_lane(workers: Workers, queue: MemoryQueue[_Task], advance: Callable[[int], None]) -> None:
    pool, served = Pool(workers, []), set[tuple[CasePlan, Session]]()
    try:
        while task := queue.take(lambda task: (task.plan, task.session) in served):
            if task.step.is_urgent or not workers.run.budget.is_spent:
                sources = [variant.source for variant in task.step.variants]
                # The rank test counts processes, so none may give a case two figures.
                key = task.plan, task.session
                if task.needs_fresh_workers or key in served or sources != pool.slots:
                    pool.renew()
                    pool = Pool(workers, sources)
                    served.clear()
                served.add(key)
                shuffle(slots := list(range(len(sources))))
                for group in [slots] if task.at_once > 1 else [[slot] for slot in slots]:
                    _take(pool, task, group)
                advance(1)
            queue.finish(task)
    finally:
        pool.renew()


def _take(pool: Pool, task: _Task, slots: list[int]) -> None:
    names, variants = tuple(kind.name for kind in task.kinds), task.step.variants
    cases = {slot: prepared_case(pool.workers, variants[slot]) for slot in slots}
    timeout = max(SHORTEST_TIMEOUT, *map(pool.workers.timeout, cases.values()))
    requests = {
        slot: TakeProbes(case, names, not task.number, bool(task.step.proof), task.step.is_brief)
        for slot, case in cases.items()
    }
    for slot, reply in (replies := pool.ask(requests, timeout)).items():
        refuse_fault_of_machine(reply, pool.run.scratch)
        found = task.results[variants[slot]] = ProbeResults({}, {})
        reports = [each for each in pool.worker(slot).found if isinstance(each, ProbeReport)]
        for report in reports:
            if isinstance(report.result, Failed):
                found.failures[report.name] = report.result
            elif report.result:
                found.figures[report.name] = report.result
        if isinstance(reply, Failed):
            finished = {report.name for report in reports} - {r.name for r in reports[-1:]}
            found.failures.update({name: reply for name in names if name not in finished})
    pool.release(slots, timeout, task.plan.label)
    if task.has_own_process or True in replies.values():
        pool.renew()


def _was_crowded(task: _Task) -> bool:
    failures = (failure for found in task.results.values() for failure in found.failures.values())
    return task.at_once > 1 and any(failure.lacks_memory for failure in failures)
