"""Baselines and launched kernels. Neither can change a verdict, so a fault becomes a note."""

from __future__ import annotations

from collections.abc import Mapping

from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.execute.code_changes import CodeChanges, Kernel, without_builds
from kernelwatch.runner.execute.jobs import Needs, in_running_order
from kernelwatch.runner.execute.pool import Pool
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.steps import Baselines, Deliver, Extras, Step
from kernelwatch.worker import protocol
from kernelwatch.worker.protocol import CaseRef, Failed, Skipped

# A baseline may compile or tune for far longer than the kernel that it is set against.
SHORTEST_TIMEOUT = 300.0
# A case with its baselines takes a few times the memory of the case alone.
_BASELINES_FOOTPRINT = 4
# For narrowing a case's speedups. They are a remark in a comparison, and the point of a table.
_REMARK_SECONDS, _TABLE_SECONDS = 0.3, 3.0
_EXPLAINED_OVER_BUDGET = 10
_LISTED_AT_ONCE = 16  # cases whose machine code is held until it has been read


def time_baselines(
    workers: Workers,
    steps: Mapping[CasePlan, Baselines],
    needs: Mapping[CasePlan, Needs],
    title: str,
    deliver: Deliver,
) -> None:
    """Workers compile different cases together, then time them in turn."""
    run, queue = workers.run, list(steps.items())
    slots = [queue[0][1].variants[0].source] * run.config.settings.workers
    with Pool(workers, slots) as pool, run.progress.stage(title, len(queue)) as advance:
        while queue and (queue[0][1].is_urgent or not run.budget.is_spent):
            size, memory = 0, 0.0
            for plan, _ in queue[: len(slots)]:
                memory += _BASELINES_FOOTPRINT * (needs[plan].footprint or 0)
                size += memory < 1
            batch, queue = queue[: max(size, 1)], queue[max(size, 1) :]
            for pair in _time_batch(pool, batch, deliver):
                _time_batch(pool, [pair], deliver)
            advance(len(batch))
    for plan, step in queue:
        deliver(plan, Extras(step, ["The budget was spent before its baselines were timed."]))


def list_launches(
    workers: Workers, steps: Mapping[CasePlan, Step], title: str, deliver: Deliver
) -> None:
    run, worst = workers.run, list(steps)[:_EXPLAINED_OVER_BUDGET]
    sources = list(dict.fromkeys(v.source for step in steps.values() for v in step.variants))
    changes = CodeChanges(shards=run.options.shard[1] if run.options.shard else 1)
    with Pool(workers, sources) as pool, run.progress.stage(title, len(steps)) as advance:
        slots, waiting = range(len(sources)), in_running_order(steps)
        pool.ask(dict.fromkeys(slots, protocol.StartProfiler()), SHORTEST_TIMEOUT)
        pool.release(slots, SHORTEST_TIMEOUT, "Starting the profiler")
        for start in range(0, len(waiting), _LISTED_AT_ONCE):
            listed = {}
            for plan in waiting[start : start + _LISTED_AT_ONCE]:
                found: list[list[Kernel]] | str
                found = "The budget was spent before its kernels were listed."
                if plan in worst or not run.budget.is_spent:
                    found = _launches(pool, steps[plan], plan.label)
                if isinstance(found, str):
                    deliver(plan, Extras(steps[plan], [found]))
                else:
                    listed[plan] = found
                advance(1)
            changes.read_ahead((base, head) for head, base in listed.values())
            for plan, (head, base) in listed.items():
                problems = changes.describe(base, head)
                shown = ([without_builds(kernel) for kernel in side] for side in (head, base))
                kernels = dict(zip(steps[plan].variants, shown, strict=True))
                deliver(plan, Extras(steps[plan], problems, kernels))


def _launches(pool: Pool, step: Step, label: str) -> list[list[Kernel]] | str:
    """Every variant's, or why not: one list alone would read as kernels added or removed."""
    lists = []
    for variant in step.variants:
        slot, case = pool.slots.index(variant.source), prepared_case(pool.workers, variant)
        reply = pool.ask({slot: protocol.ListLaunches(case)}, pool.workers.timeout(case))[slot]
        pool.release([slot], pool.workers.timeout(case), label)
        if isinstance(reply, Failed | Skipped):
            return f"Its kernels could not be listed: {_reason(reply)}"
        lists.append(reply)
    return lists


def _time_batch(
    pool: Pool, batch: list[tuple[CasePlan, Baselines]], deliver: Deliver
) -> list[tuple[CasePlan, Baselines]]:
    """Returns the cases that may have failed only because others ran beside them."""
    cases = [prepared_case(pool.workers, step.variants[0]) for _, step in batch]
    timeout = max(SHORTEST_TIMEOUT, *map(pool.workers.timeout, cases))
    requests = {
        slot: protocol.PrepareBaselines(cases[slot], step.capture, step.with_peers)
        for slot, (_, step) in enumerate(batch)
    }
    replies, crowded = pool.ask(requests, timeout), []
    for slot, (plan, step) in enumerate(batch):
        timing = protocol.TimeBaselines(_TABLE_SECONDS if step.with_peers else _REMARK_SECONDS)
        reply = replies[slot] or pool.ask({slot: timing}, timeout)[slot]
        if isinstance(reply, Failed) and reply.lacks_memory and len(batch) > 1:
            crowded.append((plan, step))
        elif isinstance(reply, Failed | Skipped):
            deliver(plan, Extras(step, [f"Its baselines could not be timed: {_reason(reply)}"]))
        else:
            speedups, problems = reply
            deliver(plan, Extras(step, problems, speedups=speedups))
    pool.release(list(requests), timeout, "Timing baselines")
    if any(case.benchmark.own_process for case in cases):
        pool.renew()
    return crowded


def prepared_case(workers: Workers, variant: Variant) -> CaseRef:
    case = variant.case and workers.ready(variant.source, variant.case)
    assert isinstance(case, CaseRef), "a variant that has been measured has a case and its cache"
    return case


def _reason(outcome: Failed | Skipped) -> str:
    return outcome.message if isinstance(outcome, Failed) else outcome.reason
