"""A wave: fresh processes for each side, which measure the given cases one after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kernelwatch.measuring.catalogue import refuse_outside_code
from kernelwatch.measuring.crew import Crew
from kernelwatch.measuring.lab import Lab
from kernelwatch.measuring.sampling import sample_case, shuffle
from kernelwatch.measuring.trial import Trial
from kernelwatch.revisions.source import Source
from kernelwatch.worker.protocol import Failed


def run_wave(lab: Lab, trials: Sequence[Trial], size: int, title: str) -> None:
    """Gives every live arm a wave of `size` readings. A spent budget stops all but the urgent."""
    crews = [(group, _crews(lab, group, size)) for group in _by_base_source(trials)]
    steps = sum(len(group) * len(seatings) for group, seatings in crews)
    with lab.progress.stage(title, steps) as step:
        for group, seatings in crews:
            _run_group(lab, group, seatings, size, step)


def _run_group(
    lab: Lab,
    trials: list[Trial],
    seatings: list[list[Source]],
    size: int,
    step: Callable[[int], None],
) -> None:
    for seats in seatings:
        with Crew(lab, seats) as crew:
            for trial in trials:
                if lab.over_budget and not trial.is_urgent:
                    continue
                sample_case(crew, trial)
                if trial.head:
                    refuse_outside_code(trial.head.outcome)
                if seats is seatings[-1]:
                    _finish_wave(trial, size)
                step(1)


def _finish_wave(trial: Trial, size: int) -> None:
    for arm in trial.arms:
        readings, arm.unfinished_wave = arm.unfinished_wave, []
        if arm.outcome is None and len(readings) == size:
            arm.waves.append(readings)
            if wrong := readings[0].wrong:
                arm.outcome = Failed("wrong", wrong)
    head, base = trial.head, trial.base
    # The default tolerance follows the output's dtype, so head could widen its own.
    if head and head.first and not head.outcome and base and base.first:
        coarser = head.first.coarser_than_reference
        if coarser and not base.first.coarser_than_reference:
            head.outcome = Failed("wrong", f"{coarser} On base it was as precise as that.")


def _crews(lab: Lab, trials: list[Trial], size: int) -> list[list[Source]]:
    """Deals the sides to the processes at random, which is what the rank test relies on."""
    seats = list({arm.source for trial in trials for arm in trial.live_arms}) * size
    shuffle(seats)
    alive = 2 * lab.config.settings.workers
    return [seats[start : start + alive] for start in range(0, len(seats), alive)]


def _by_base_source(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Base runs head's benchmarks for most cases and its own for some; each needs its crew."""
    groups: dict[Source | None, list[Trial]] = {}
    for trial in trials:
        base = trial.base
        groups.setdefault(base.source if base and base.outcome is None else None, []).append(trial)
    if None in groups and len(groups) > 1:
        head_only = groups.pop(None)
        next(iter(groups.values())).extend(head_only)
    return list(groups.values())
