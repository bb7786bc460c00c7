"""One revision on its own: for the history, and for the table of kernels beside their peers."""

from __future__ import annotations

from dataclasses import dataclass, field

from kernelwatch.config import Config
from kernelwatch.jobs.cases import side_of
from kernelwatch.jobs.rules import rules_for
from kernelwatch.jobs.sources import source_alone
from kernelwatch.measuring import extras
from kernelwatch.measuring.catalogue import (
    Catalogue,
    discover,
    matcher,
    module_label,
    nothing_selected,
    params_of,
    refuse_outside_code,
)
from kernelwatch.measuring.crew import Crew
from kernelwatch.measuring.lab import Lab, open_lab
from kernelwatch.measuring.options import RunOptions
from kernelwatch.measuring.trial import Arm, Trial
from kernelwatch.measuring.waves import run_wave
from kernelwatch.revisions.source import Source
from kernelwatch.worker.protocol import CaseRef, Skipped
from kernelwatch_reports.comparison import Device, Failure, Notice, Work
from kernelwatch_reports.formatting import count_of


@dataclass(frozen=True, kw_only=True)
class SurveyedCase:
    """A module that cannot be imported stands as one failed case, named after the module."""

    name: str
    params: dict[str, str]
    version: str | None
    unit: str | None
    higher_is_better: bool
    factor: float | None  # the benchmark's own
    timer: str | None
    value: float | None
    samples: list[list[float]]  # one list a process
    work: Work | None
    peak_memory: int | None  # GPU bytes that one call allocates
    speedups: dict[str, float]  # over baselines and peers
    failure: Failure | None  # a wrong output is one
    skip_reason: str | None
    notes: list[str]


@dataclass(frozen=True)
class Survey:
    device: Device | None  # None if nothing ran
    cases: list[SurveyedCase]
    duration: float
    warnings: list[Notice] = field(default_factory=list)


def survey_revision(
    config: Config,
    commit: str | None,
    options: RunOptions,
    *,
    processes: int = 4,
    kernels_only: bool = False,
    at_most: int | None = None,
) -> Survey:
    """Measures a commit, or with None the working tree, under its own benchmarks.

    `kernels_only` and `at_most` narrow the selected cases, but keep unimportable modules.
    """
    is_selected = matcher(options.patterns)
    with open_lab(config, options) as lab:
        source = source_alone(lab, commit)
        catalogue = discover(lab, source)
        trials = [trial for trial in _trials(source, catalogue) if is_selected(trial.label)]
        if not trials:
            raise nothing_selected(options.patterns, catalogue, source)
        runnable = [t for t in trials if (case := t.arms[0].case) and _fits(case, kernels_only)]
        trials = runnable[:at_most] + [trial for trial in trials if not trial.live_arms]
        size = 1 if options.quick else processes
        due = [trial for trial in trials if trial.live_arms]
        while due:
            run_wave(lab, due, size, f"Measuring {count_of(len(due), 'case')}")
            due = [trial for trial in due if trial.fall_back_to_events()]
        lab.health.note_idle()
        device = extras.device_of(lab, trials)
        if device is not None and not options.quick:
            with Crew(lab, [source]) as crew:
                extras.measure_ceilings(crew, trials, device)
            if options.baselines:
                extras.race_rivals(lab, trials, peers=True)
        cases = [_surveyed(lab, trial, trial.arms[0]) for trial in trials]
        warnings = lab.health.warnings() if device and device.kind == "gpu" else []
        return Survey(device, cases, lab.elapsed, [*lab.notices, *catalogue.notices, *warnings])


def _fits(case: CaseRef, kernels_only: bool) -> bool:
    return case.benchmark.is_kernel or not kernels_only


def _trials(source: Source, catalogue: Catalogue) -> list[Trial]:
    trials = [
        Trial(case.benchmark.name, params_of(case), Arm(source, case))
        for case in catalogue.cases.values()
    ]
    for module, problem in catalogue.unimportable.items():
        refuse_outside_code(problem)
        trials.append(Trial(module_label(module), {}, Arm(source, None, problem)))
    return trials


def _surveyed(lab: Lab, trial: Trial, arm: Arm) -> SurveyedCase:
    info = arm.case.benchmark if arm.case else None
    reading, side = arm.first, side_of(arm)
    rules = rules_for(lab.config.settings, trial.label, info.unit if info else "", None, info)
    return SurveyedCase(
        name=trial.name,
        params=trial.params,
        version=info.version if info else None,
        unit=info.unit if info else None,
        higher_is_better=rules.higher_is_better,
        factor=info.factor if info else None,
        timer=reading.timer if reading else None,
        value=side.value,
        samples=side.samples,
        work=Work(**reading.work) if reading and reading.work else None,
        peak_memory=reading.peak_memory if reading else None,
        speedups=side.speedups,
        failure=side.failure,
        skip_reason=arm.outcome.reason if isinstance(arm.outcome, Skipped) else None,
        notes=trial.notes,
    )
