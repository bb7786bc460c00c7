"""What is measured once the verdicts are in: ceilings, baselines and launched kernels.

None of it can change a verdict, so a fault here becomes a note on the case.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kernelwatch.measuring.crew import Crew
from kernelwatch.measuring.lab import Lab
from kernelwatch.measuring.trial import Arm, Trial
from kernelwatch.worker import protocol
from kernelwatch.worker.protocol import CaseRef, Failed, Skipped
from kernelwatch_reports.comparison import Device

# A baseline may compile or tune for far longer than the kernel that it is set against.
_SHORTEST_TIMEOUT = 300.0
# A case with its baselines takes a few times the memory of the case alone.
_RIVALS_FOOTPRINT = 4
_EXPLAINED_OVER_BUDGET = 10


def device_of(lab: Lab, trials: Sequence[Trial]) -> Device | None:
    seen = [arm.first.device for trial in trials for arm in trial.arms if arm.first]
    if not seen:
        return None
    facts = max(seen, key=lambda device: (device["kind"] == "gpu", len(device["versions"])))
    device = Device(**facts)
    if device.kind == "gpu" and lab.health.gpu and lab.health.gpu.driver:
        device.versions = {**device.versions, "driver": lab.health.gpu.driver}
    return device


def measure_ceilings(crew: Crew, trials: Sequence[Trial], device: Device) -> None:
    """Fills in the device's ceilings, if any case has a rate to set against them."""
    readings = [trial.head.first for trial in trials if trial.head and trial.head.first]
    works = [reading.work for reading in readings if reading.work and reading.timer != "host"]
    if not works:
        return
    maths = sorted({work["math"] for work in works if "flops" in work})
    reply = crew.ask({0: protocol.MeasureCeilings(maths)}, _SHORTEST_TIMEOUT)[0]
    crew.release([0], _SHORTEST_TIMEOUT, "Measuring the ceilings")
    if isinstance(reply, Failed):
        crew.lab.progress.say(f"The GPU's ceilings could not be measured: {reply.message}")
    else:
        device.bandwidth_ceiling, device.flops_ceilings = reply


def race_rivals(lab: Lab, trials: Sequence[Trial], *, peers: bool) -> None:
    """Fills in head's speedups. Workers compile different cases together, then time in turn."""
    queue = [
        (trial, arm)
        for trial in trials
        if (arm := trial.head) and arm.outcome is None and arm.first
        if arm.first.has_baselines or (peers and arm.first.has_peers)
    ]
    if not queue:
        return
    seats = [queue[0][1].source] * lab.config.settings.workers
    with Crew(lab, seats) as crew, lab.progress.stage("Timing baselines", len(queue)) as step:
        while queue and (peers or not lab.over_budget):
            size, memory = 0, 0.0
            for trial, _ in queue[: len(seats)]:
                memory += _RIVALS_FOOTPRINT * (trial.footprint or 0)
                size += memory < 1
            batch, queue = queue[: max(size, 1)], queue[max(size, 1) :]
            for pair in _race(crew, batch, peers):
                _race(crew, [pair], peers)
            step(len(batch))
    for trial, _ in queue:
        trial.notes.append("The budget was spent before its baselines were timed.")


def list_launches(crew: Crew, trials: Sequence[Trial]) -> None:
    """Fills in both sides' launched kernels. The crew has a seat for each of their sources."""
    if not trials:
        return
    lab = crew.lab
    with lab.progress.stage("Listing the kernels of changed cases", len(trials)) as step:
        seats = range(len(crew.seats))
        crew.ask(dict.fromkeys(seats, protocol.StartProfiler()), _SHORTEST_TIMEOUT)
        crew.release(seats, _SHORTEST_TIMEOUT, "Starting the profiler")
        for position, trial in enumerate(trials):
            if position >= _EXPLAINED_OVER_BUDGET and lab.over_budget:
                trial.notes.append("The budget was spent before its kernels were listed.")
            else:
                _list_launches(crew, trial)
            step(1)


def _list_launches(crew: Crew, trial: Trial) -> None:
    for arm in trial.arms:
        seat, case = crew.seats.index(arm.source), _case(crew.lab, arm)
        reply = crew.ask({seat: protocol.ListLaunches(case)}, crew.lab.timeout(case))[seat]
        crew.release([seat], crew.lab.timeout(case), trial.label)
        if isinstance(reply, Failed | Skipped):
            trial.notes.append(f"Its kernels could not be listed: {_reason(reply)}")
            # One side's list alone would read as kernels that were added or removed.
            for either in trial.arms:
                either.kernels = []
            return
        arm.kernels = reply


def _race(crew: Crew, batch: list[tuple[Trial, Arm]], peers: bool) -> list[tuple[Trial, Arm]]:
    """Returns the cases that may have failed only because others ran beside them."""
    cases = [_case(crew.lab, arm) for _, arm in batch]
    timeout = max(_SHORTEST_TIMEOUT, *map(crew.lab.timeout, cases))
    requests = {
        seat: protocol.PrepareRivals(cases[seat], arm.waves[0][0].timer == "graph", peers)
        for seat, (_, arm) in enumerate(batch)
    }
    replies: dict[int, Any] = crew.ask(requests, timeout)
    crowded = []
    for seat, (trial, arm) in enumerate(batch):
        reply = replies[seat] or crew.ask({seat: protocol.RaceRivals()}, timeout)[seat]
        if isinstance(reply, Failed) and reply.kind == "memory" and len(batch) > 1:
            crowded.append((trial, arm))
        elif isinstance(reply, Failed | Skipped):
            trial.notes.append(f"Its baselines could not be timed: {_reason(reply)}")
        else:
            arm.speedups, problems = reply
            trial.notes.extend(problems)
    crew.release(list(requests), timeout, "Timing baselines")
    if any(case.benchmark.own_process for case in cases):
        crew.renew()
    return crowded


def _case(lab: Lab, arm: Arm) -> CaseRef:
    case = arm.case and lab.with_setup_cache(arm.source, arm.case)
    assert isinstance(case, CaseRef), "an arm that has been measured has a case and its cache"
    return case


def _reason(outcome: Failed | Skipped) -> str:
    return outcome.message if isinstance(outcome, Failed) else outcome.reason
