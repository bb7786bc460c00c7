"""Adding the compiled kernels to a comparison."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kernelwatch.config.gate import Gate
from kernelwatch.machine_code.architectures import USUAL_ARCHITECTURES
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.inspection.inspector import Inspector
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.runner.reaching import note_unreached, unlaunched_kernels
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison

_USUAL_SECONDS = 40.0


def inspect_alone(report: Comparison, workers: Workers, gate: Gate) -> None:
    run, commits = workers.run, (report.base.commit, report.head.commit)
    run.progress.say("Checking out both revisions")
    sources = Sources.check_out(run, gate, *commits)
    if not sources.head.entries():
        raise sources.head.suites[-1].why_empty()
    run.warn(*gate.loosened())
    wanted = run.options.architectures or run.config.settings.architectures or USUAL_ARCHITECTURES
    seconds = _USUAL_SECONDS if run.options.budget is None else run.options.budget
    if run.options.every_build and run.options.budget is None:
        seconds = math.inf
    inspector = _inspect(report, workers, gate, sources, wanted, seconds - run.budget.elapsed)
    found = report.inspection
    assert found is not None
    seen = inspector.seen(0), inspector.seen(1)
    note_unreached(report, run, gate, sources, seen)
    report.same_code &= not run.options.every_build
    if run.options.every_build or found.base_versions != found.head_versions:
        named = {(change.file, change.name) for change in report.unmeasured}
        idle = unlaunched_kernels(sources.head, seen[1])
        report.unmeasured += [each for each in idle if (each.file, each.name) not in named]
    if not (found.kernels or findings.blocking(report)):
        report.error = (
            "No kernel was launched, so nothing was compared. Name tests that launch Triton "
            "kernels with --tests, or mend what sent these astray."
        )
    report.duration = round(run.budget.elapsed, 1)
    report.warnings += run.notices


def inspect_others(report: Comparison, workers: Workers, gate: Gate, sources: Sources) -> None:
    """Beside a measurement, which has judged its own GPU."""
    run = workers.run
    wanted = [a for a in run.config.settings.architectures if a != run.device.architecture]
    if wanted:
        _inspect(report, workers, gate, sources, wanted, _USUAL_SECONDS)


def _inspect(
    report: Comparison,
    workers: Workers,
    gate: Gate,
    sources: Sources,
    architectures: Sequence[str],
    seconds: float,
) -> Inspector:
    inspector = Inspector(workers, sources, list(dict.fromkeys(architectures)))
    try:
        inspector.run(seconds)
    except KeyboardInterrupt:
        report.inspection = inspector.concluded()
        raise
    report.inspection = inspector.concluded()
    report.inspection.advisory = gate.base.settings.advisory and gate.head.settings.advisory
    return inspector
