"""One revision on its own: for the history, and for the table of kernels beside their peers."""

from __future__ import annotations

from dataclasses import dataclass

from kernelwatch.config import Config
from kernelwatch.config.loading import matcher
from kernelwatch.records.result import Result
from kernelwatch.runner import extras
from kernelwatch.runner.cases import result_of
from kernelwatch.runner.context import open_run
from kernelwatch.runner.costs import remember_costs
from kernelwatch.runner.discovery import nothing_selected, refuse_outside_code
from kernelwatch.runner.identity import measure_with_fingerprints
from kernelwatch.runner.judge import Judge
from kernelwatch.runner.listing import list_cases
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.runner.notices import unbuilt_notices
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.peers import fill_in_speedups
from kernelwatch.runner.shares import Share
from kernelwatch.runner.sources import source_alone
from kernelwatch.runner.waves import run_wave
from kernelwatch.suites.source import Source
from kernelwatch_reports.comparison import Device, Notice
from kernelwatch_reports.render.formatting import count_of


@dataclass(frozen=True)
class RevisionResults:
    device: Device | None  # None if nothing ran
    results: list[Result]
    duration: float
    warnings: list[Notice]


def measure_revision(
    config: Config,
    commit: str | None,
    options: RunOptions,
    *,
    processes: int = 4,
    kernels_only: bool = False,
    at_most: int | None = None,
    share: Share[Source] | None = None,
    fingerprints: bool = False,
) -> RevisionResults:
    """Measures a commit, or with None the working tree, under its own benchmarks.

    `kernels_only` and `at_most` narrow the selected cases, but keep unimportable modules.
    """
    is_selected = matcher(options.patterns)
    with open_run(config, options) as run:
        source = share.prepared.use(run) if share else source_alone(run, commit)
        (listed,) = list_cases(run, source)
        cases = [case for label, case in listed.cases.items() if is_selected(label)]
        failed = []
        for entry, problem in listed.unimportable.items():
            refuse_outside_code(problem)
            if is_selected(entry.label):
                failed.append(Measurement(entry.label, {}, SideMeasurement(source, None, problem)))
        if not (cases or failed):
            raise nothing_selected(options.patterns, listed, source)
        cases = [case for case in cases if case.benchmark.is_kernel or not kernels_only][:at_most]
        due = [Measurement(c.benchmark.name, c.params, SideMeasurement(source, c)) for c in cases]
        measurements = share.take(due + failed) if share else due + failed
        due = [measurement for measurement in measurements if measurement.live_sides]
        size = 1 if options.quick else processes
        if fingerprints:
            due = measure_with_fingerprints(run, due, size)
        while due:
            run_wave(run, due, size, f"Measuring {count_of(len(due), 'case')}")
            due = [measurement for measurement in due if measurement.fall_back_to_events()]
        run.device.note_state(busy=False)
        device = extras.device_of(run, measurements)
        if device is not None and options.baselines and not options.quick:
            extras.time_baselines(run, measurements, peers=True)
        fill_in_speedups(measurements)
        remember_costs(config, measurements)
        judge = Judge.for_cases(config.settings, options, len(measurements))
        results = [result_of(m, m.sides[0], judge.rules(m)) for m in measurements]
        warnings = run.device.warnings() if device and device.kind == "gpu" else []
        run.warn(*listed.notices, *warnings)
        run.warn(*unbuilt_notices(config, (m.head for m in measurements)))
        return RevisionResults(device, results, run.budget.elapsed, run.notices)
