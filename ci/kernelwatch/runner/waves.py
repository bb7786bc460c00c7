"""A wave: fresh processes for each side, which measure the given cases one after another."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from kernelwatch.runner.context import Run
from kernelwatch.runner.discovery import refuse_outside_code
from kernelwatch.runner.extras import measure_ceilings
from kernelwatch.runner.measurement import Measurement, in_running_order
from kernelwatch.runner.outputs import new_fault
from kernelwatch.runner.pacing import workers_that_fit
from kernelwatch.runner.peers import stop_sparing_if_sides_disagree
from kernelwatch.runner.pool import Pool
from kernelwatch.runner.retries import second_try, starts_again
from kernelwatch.runner.sampling import sample_case, shuffle
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Failed
from kernelwatch_reports.render.formatting import count_of


def run_wave(run: Run, measurements: Sequence[Measurement], size: int, title: str) -> None:
    """Gives every live side a wave of `size` readings. A spent budget stops all but the urgent."""
    while measurements:
        run_once(run, measurements, size, title)
        retried = {measurement: second_try(measurement) for measurement in measurements}
        if parts := list(filter(None, retried.values())):
            run_once(run, parts, size, f"Trying {count_of(len(parts), 'failed case')} again")
        measurements = [m for m in measurements if starts_again(m, retried[m])]
        title = f"Measuring {count_of(len(measurements), 'case')} afresh"


def run_once(run: Run, measurements: Sequence[Measurement], size: int, title: str) -> None:
    groups = [
        (group, _pools(run, group, size))
        for part in _by_base_source(measurements)
        for group in _by_script(part)
    ]
    steps = sum(len(group) * len(pools) for group, pools in groups)
    with run.progress.stage(title, steps) as step:
        for group, pools in groups:
            _run_group(run, group, pools, size, step)


def _run_group(
    run: Run,
    measurements: list[Measurement],
    pools: list[list[Source]],
    size: int,
    step: Callable[[int], None],
) -> None:
    for slots in pools:
        with Pool(run, slots) as pool:
            for measurement in measurements:
                if run.budget.is_spent and not measurement.is_urgent:
                    continue
                started = time.monotonic()
                sample_case(pool, measurement)
                measurement.seconds_spent += time.monotonic() - started
                if measurement.head:
                    refuse_outside_code(measurement.head.outcome)
                if slots is pools[-1]:
                    finish_wave(measurement)
                step(1)
            if slots is pools[-1]:
                measure_ceilings(pool, measurements)


def finish_wave(measurement: Measurement) -> None:
    # Failures may have left a side fewer readings. If it has none, there is nothing to compare.
    done, live = measurement.waves_done, measurement.live_sides
    is_whole = all(side.unfinished_wave for side in live) and not any(
        side.outcome and len(side.waves) == done > 0 for side in measurement.sides
    )
    for side in measurement.sides:
        readings, side.unfinished_wave = side.unfinished_wave, []
        if side.outcome is None and is_whole:
            side.waves.append(readings)
            if wrong := readings[0].wrong:
                side.outcome = Failed("wrong", wrong)
            side.outcome = side.outcome or side.seen_wrong
    stop_sparing_if_sides_disagree(measurement)
    head, base = measurement.head, measurement.base
    # The default tolerance follows the output's dtype, so head could widen its own.
    if head and head.first and not head.outcome and base and base.first:
        coarser = head.first.coarser_than_reference
        if coarser and not base.first.coarser_than_reference:
            head.outcome = Failed("wrong", f"{coarser} On base it was as precise as that.")
        else:
            head.outcome = new_fault(measurement)


def _pools(run: Run, measurements: list[Measurement], size: int) -> list[list[Source]]:
    """Deals the sides to the processes at random, which is what the rank test relies on."""
    slots = (
        list({side.source for measurement in measurements for side in measurement.live_sides})
        * size
    )
    shuffle(slots)
    alive = 2 * run.config.settings.workers
    # A script keeps its tensors while it waits for its turn, and its closures need as much again.
    footprint = max((m.case.footprint for m in measurements if m.case), default=0)
    alive = min(alive, workers_that_fit(2 * footprint, alive))
    return [slots[start : start + alive] for start in range(0, len(slots), alive)]


def _by_base_source(measurements: Sequence[Measurement]) -> list[list[Measurement]]:
    """Base runs head's benchmarks for most cases and its own for some; each needs its pool."""
    groups: dict[Source | None, list[Measurement]] = {}
    for measurement in measurements:
        base = measurement.base
        groups.setdefault(base.source if base and base.outcome is None else None, []).append(
            measurement
        )
    if None in groups and len(groups) > 1:
        head_only = groups.pop(None)
        next(iter(groups.values())).extend(head_only)
    return list(groups.values())


def _by_script(measurements: list[Measurement]) -> list[list[Measurement]]:
    """A worker runs one script and nothing else."""
    groups: dict[str | None, list[Measurement]] = {}
    for measurement in in_running_order(measurements):
        case = measurement.case
        script = case.benchmark.entry.name if case and case.order is not None else None
        groups.setdefault(script, []).append(measurement)
    return list(groups.values())
