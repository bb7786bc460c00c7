"""What is measured once the verdicts are in: ceilings, baselines and launched kernels.

None of it can change a verdict, so a fault here becomes a note on the case.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kernelwatch.runner.code_changes import CodeChanges, Kernel
from kernelwatch.runner.context import Run
from kernelwatch.runner.measurement import Measurement, SideMeasurement, in_running_order
from kernelwatch.runner.pool import Pool
from kernelwatch.worker import protocol
from kernelwatch.worker.protocol import CaseRef, Failed, Skipped
from kernelwatch_reports.comparison import Device

# A baseline may compile or tune for far longer than the kernel that it is set against.
_SHORTEST_TIMEOUT = 300.0
# A case with its baselines takes a few times the memory of the case alone.
_BASELINES_FOOTPRINT = 4
# For narrowing a case's speedups. They are a remark in a comparison, and the point of a table.
_REMARK_SECONDS, _TABLE_SECONDS = 0.3, 3.0
_EXPLAINED_OVER_BUDGET = 10
_LISTED_AT_ONCE = 16  # cases whose machine code is held until it has been read
_BANDWIDTH = "bytes"  # among the ceilings, which otherwise go by their kind of arithmetic


def device_of(run: Run, measurements: Sequence[Measurement]) -> Device | None:
    seen = [
        side.first.device
        for measurement in measurements
        for side in measurement.sides
        if side.first
    ]
    if not seen:
        return None
    facts = max(seen, key=lambda device: (device["kind"] == "gpu", len(device["versions"])))
    device = Device(**facts)
    if device.kind == "gpu" and run.device.driver:
        device.versions = {**device.versions, "driver": run.device.driver}
    ceilings = {name: rate for name, rate in run.ceilings.items() if rate}
    device.bandwidth_ceiling, device.flops_ceilings = ceilings.pop(_BANDWIDTH, None), ceilings
    return device


def measure_ceilings(pool: Pool, measurements: Sequence[Measurement]) -> None:
    """Adds those that these cases' rates need to the run's, in a worker that is there anyway."""
    run, readings = pool.run, [m.head.first for m in measurements if m.head and m.head.first]
    works = [reading.work for reading in readings if reading.work and reading.timer != "host"]
    maths = sorted({work["math"] for work in works if "flops" in work} - run.ceilings.keys())
    if run.options.quick or not works or (run.ceilings and not maths):
        return
    reply = pool.ask({0: protocol.MeasureCeilings(maths)}, _SHORTEST_TIMEOUT)[0]
    pool.release([0], _SHORTEST_TIMEOUT, "Measuring the ceilings")
    if isinstance(reply, Failed):
        run.progress.say(f"The GPU's ceilings could not be measured: {reply.message}")
        reply = None, {}
    run.ceilings.update({_BANDWIDTH: reply[0], **dict.fromkeys(maths), **reply[1]})


def time_baselines(run: Run, measurements: Sequence[Measurement], *, peers: bool) -> None:
    """Fills in head's speedups. Workers compile different cases together, then time in turn."""
    queue = [
        (measurement, side)
        for measurement in measurements
        if (side := measurement.head) and side.outcome is None and side.first
        if side.first.has_baselines or (peers and side.first.has_peers)
        if not measurement.is_identical
    ]
    if not queue:
        return
    slots = [queue[0][1].source] * run.config.settings.workers
    with Pool(run, slots) as pool, run.progress.stage("Timing baselines", len(queue)) as step:
        while queue and (peers or not run.budget.is_spent):
            size, memory = 0, 0.0
            for measurement, _ in queue[: len(slots)]:
                memory += _BASELINES_FOOTPRINT * (measurement.footprint or 0)
                size += memory < 1
            batch, queue = queue[: max(size, 1)], queue[max(size, 1) :]
            for pair in _time_batch(pool, batch, peers):
                _time_batch(pool, [pair], peers)
            step(len(batch))
    for measurement, _ in queue:
        measurement.notes.append("The budget was spent before its baselines were timed.")


def list_launches(pool: Pool, measurements: Sequence[Measurement]) -> None:
    """Fills in both sides' launched kernels. The pool has a slot for each of their sources."""
    if not measurements:
        return
    run = pool.run
    with run.progress.stage("Listing the kernels of changed cases", len(measurements)) as step:
        slots = range(len(pool.slots))
        pool.ask(dict.fromkeys(slots, protocol.StartProfiler()), _SHORTEST_TIMEOUT)
        pool.release(slots, _SHORTEST_TIMEOUT, "Starting the profiler")
        changes = CodeChanges(shards=run.options.shard[1] if run.options.shard else 1)
        waiting = in_running_order(measurements)
        while waiting:
            batch, waiting = waiting[:_LISTED_AT_ONCE], waiting[_LISTED_AT_ONCE:]
            for measurement in batch:
                if measurement in measurements[:_EXPLAINED_OVER_BUDGET] or not run.budget.is_spent:
                    _list_launches(pool, measurement)
                else:
                    measurement.notes.append("The budget was spent before its kernels were listed.")
                step(1)
            changes.read_ahead(map(_kernels_of, batch))
            for measurement in batch:
                measurement.notes += changes.describe(*_kernels_of(measurement))


def _kernels_of(measurement: Measurement) -> tuple[list[Kernel], list[Kernel]]:
    base, head = measurement.base, measurement.head
    return base.kernels if base else [], head.kernels if head else []


def _list_launches(pool: Pool, measurement: Measurement) -> None:
    for side in measurement.sides:
        slot, case = pool.slots.index(side.source), _case(pool.run, side)
        reply = pool.ask({slot: protocol.ListLaunches(case)}, pool.run.workers.timeout(case))[slot]
        pool.release([slot], pool.run.workers.timeout(case), measurement.label)
        if isinstance(reply, Failed | Skipped):
            measurement.notes.append(f"Its kernels could not be listed: {_reason(reply)}")
            # One side's list alone would read as kernels that were added or removed.
            for either in measurement.sides:
                either.kernels = []
            return
        side.kernels = reply


def _time_batch(
    pool: Pool, batch: list[tuple[Measurement, SideMeasurement]], peers: bool
) -> list[tuple[Measurement, SideMeasurement]]:
    """Returns the cases that may have failed only because others ran beside them."""
    cases = [_case(pool.run, side) for _, side in batch]
    timeout = max(_SHORTEST_TIMEOUT, *map(pool.run.workers.timeout, cases))
    requests = {
        slot: protocol.PrepareBaselines(cases[slot], side.waves[0][0].timer == "graph", peers)
        for slot, (_, side) in enumerate(batch)
    }
    replies: dict[int, Any] = pool.ask(requests, timeout)
    crowded = []
    timing = protocol.TimeBaselines(_TABLE_SECONDS if peers else _REMARK_SECONDS)
    for slot, (measurement, side) in enumerate(batch):
        reply = replies[slot] or pool.ask({slot: timing}, timeout)[slot]
        if isinstance(reply, Failed) and reply.lacks_memory and len(batch) > 1:
            crowded.append((measurement, side))
        elif isinstance(reply, Failed | Skipped):
            measurement.notes.append(f"Its baselines could not be timed: {_reason(reply)}")
        else:
            speedups, problems = reply
            for name, (estimate, low, high) in speedups.items():
                side.speedups[name], side.speedup_intervals[name] = estimate, (low, high)
            measurement.notes.extend(problems)
    pool.release(list(requests), timeout, "Timing baselines")
    if any(case.benchmark.own_process for case in cases):
        pool.renew()
    return crowded


def _case(run: Run, side: SideMeasurement) -> CaseRef:
    case = side.case and run.workers.with_setup_cache(side.source, side.case)
    assert isinstance(case, CaseRef), "a side that has been measured has a case and its cache"
    return case


def _reason(outcome: Failed | Skipped) -> str:
    return outcome.message if isinstance(outcome, Failed) else outcome.reason
