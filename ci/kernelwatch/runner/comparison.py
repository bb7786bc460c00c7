"""Two revisions, measured side by side."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.config.gate import Gate
from kernelwatch.config.loading import matcher
from kernelwatch.revisions.checkout import changed_paths
from kernelwatch.runner import extras
from kernelwatch.runner.cases import case_of
from kernelwatch.runner.context import Run, open_run
from kernelwatch.runner.costs import remember_costs
from kernelwatch.runner.discovery import nothing_selected, refuse_outside_code
from kernelwatch.runner.identity import set_identical_aside
from kernelwatch.runner.judge import Judge
from kernelwatch.runner.loosening import loosened_rules, loosened_selection
from kernelwatch.runner.measurement import Measurement
from kernelwatch.runner.notices import report_broken_build, unbuilt_notices
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.outputs import CONFIRMING_PROCESSES, confirmations_for
from kernelwatch.runner.pairing import Pairing
from kernelwatch.runner.pool import Pool
from kernelwatch.runner.rechecks import with_recheck
from kernelwatch.runner.selection import affected_by, affected_patterns
from kernelwatch.runner.shares import Share, deal
from kernelwatch.runner.sources import HeadDoesNotBuild, Sources
from kernelwatch.runner.suites import split_script
from kernelwatch.runner.waves import run_wave
from kernelwatch.verdicts.ladder import NO_PROJECT_CODE, refuse_unmeasured
from kernelwatch.verdicts.plan import FALSE_ALARM_BOUND
from kernelwatch_reports.comparison import Case, Comparison, Device, Notice, Revision, Shard
from kernelwatch_reports.render.formatting import count_of

INTERRUPTED = "The run was interrupted, so this report holds only what was finished."
_ENV_FLAGS = ("--base-env", "--head-env")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with the report of what was finished."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison


def compare_revisions(
    config: Config,
    base_commit: str | None,
    head_commit: str | None,
    options: RunOptions,
    share: Share[Sources] | None = None,
) -> Comparison:
    """None stands for the working tree."""
    return compare_and_keep_measurements(config, base_commit, head_commit, options, share)[0]


def compare_and_keep_measurements(
    config: Config,
    base_commit: str | None,
    head_commit: str | None,
    options: RunOptions,
    share: Share[Sources] | None = None,
) -> tuple[Comparison, list[Measurement]]:
    matcher(options.patterns)  # refuses a bad pattern before any work is done
    comparison = Comparison(
        schema=1,
        base=describe_revision(config, base_commit),
        head=describe_revision(config, head_commit),
        cases=[],
        false_alarm_bound=FALSE_ALARM_BOUND,
        strict=options.strict,
        exact=options.exact,
        started_at=datetime.now(timezone.utc).isoformat(timespec="seconds"),
    )
    gate = gate_of(config, base_commit, head_commit, options)
    comparer = None
    try:
        with open_run(gate.strictest, options, gate) as run:
            comparer = _Comparer(run, gate, comparison, share)
            comparer.measure()
            comparer.add_extras()
            remember_costs(config, comparer.measurements)
    except HeadDoesNotBuild as error:
        run.progress.say(f"{error.failure.cause}\n{error.failure.remedy}")
        report_broken_build(comparison, error.failure, gate, options)
        return comparison, []
    except KeyboardInterrupt:
        comparison.error = INTERRUPTED
        if comparer is not None:
            comparer.fill_report_early()
        raise Interrupted(comparison) from None
    comparer.fill_report()
    return comparison, comparer.measurements


def gate_of(config: Config, base: str | None, head: str | None, options: RunOptions) -> Gate:
    return Gate.between(config, base, head) if options.gate and base else Gate(config, config)


def describe_revision(config: Config, commit: str | None) -> Revision:
    if commit is None:
        return Revision(label="working tree")
    return Revision(commit=commit, subject=config.repository.subject(commit))


class _Comparer:
    def __init__(
        self, run: Run, gate: Gate, comparison: Comparison, share: Share[Sources] | None
    ) -> None:
        self._run, self._comparison = run, comparison
        self._device: Device | None = None
        run.progress.say("Checking out both revisions and finding their benchmarks")
        commits = comparison.base.commit, comparison.head.commit
        sources = share.prepared.use(run) if share else Sources.check_out(run, gate, *commits)
        self._pairing = Pairing(run, gate, sources)
        selected = self._select()
        self.measurements = (
            _affected(selected, gate, sources) if run.options.use_paths else selected
        )
        kept = set(self.measurements)
        self._left_out = [measurement for measurement in selected if measurement not in kept]
        comparison.left_out = sorted({m.name for m in selected} - {m.name for m in kept})
        run.warn(*gate.loosened())
        run.warn(*loosened_selection(gate, selected, sources.head.checkout.digests))
        old = gate.base.settings if run.options.gate else None
        self._judge = Judge.for_cases(
            run.config.settings, run.options, len(self.with_rechecks), old
        )
        if run.options.shard:
            index, count = run.options.shard
            comparison.shard = Shard(index=index, count=count, total_cases=len(self.measurements))
            # Machines that share a comparison by --shard would not agree on the costs.
            self.measurements = deal(self.measurements, count, {})[index - 1]
        if share:
            self.measurements = share.take(self.measurements)

    @property
    def with_rechecks(self) -> list[Measurement]:
        return [*self.measurements, *(m.recheck for m in self.measurements if m.recheck)]

    def measure(self) -> None:
        self._judge = set_identical_aside(self._run, self.with_rechecks, self._judge)
        run, waves = self._run, self._judge.plan.waves
        while due := self._judge.next_wave(self.with_rechecks, run.budget):
            wave, cases = due[0].waves_done, count_of(len(due), "case")
            if wave:
                title = f"Measuring {cases} again, in {waves[wave]} more processes a side"
            else:
                title = f"Measuring {cases} in {waves[0]} process{'es' * (waves[0] > 1)} a side"
            run_wave(run, due, waves[wave], title)
            self.fall_back(due)
        if doubted := confirmations_for(self.with_rechecks):
            title = f"Checking the outputs of {count_of(len(doubted), 'case')} again"
            run_wave(run, doubted, CONFIRMING_PROCESSES, title)
        for measurement in self.measurements:
            refuse_outside_code(measurement.base.outcome if measurement.base else None)
        on_base = (measurement.base for measurement in self.measurements)
        run.warn(*unbuilt_notices(run.config, on_base))

    def fall_back(self, measurements: list[Measurement]) -> None:
        for measurement in measurements:
            if not measurement.fall_back_to_events():
                self._pairing.fall_back_to_own_benchmark(measurement)
        for measurement in self.measurements:
            self._pairing.fall_back_to_own_tolerance(measurement)

    def add_extras(self) -> None:
        run = self._run
        run.device.note_state(busy=False)
        self._device = extras.device_of(run, self.measurements)
        if run.options.quick or self._device is None:
            return
        changed = self._changed_on_gpu() if run.options.explain else []
        sources = [side.source for measurement in changed for side in measurement.sides]
        with Pool(run, list(dict.fromkeys(sources))) as pool:
            extras.list_launches(pool, changed)
        if run.options.baselines and run.config.settings.baselines:
            kept = [measurement for measurement in self.measurements if not measurement.is_dropped]
            extras.time_baselines(run, kept, peers=False)

    def fill_report(self) -> None:
        report, run = self._comparison, self._run
        run.warn(*loosened_rules(self._judge, [*self.measurements, *self._left_out]))
        report.cases = list(map(self._case, self.measurements))
        report.device = self._device or extras.device_of(run, self.measurements)
        report.duration = round(run.budget.elapsed, 1)
        report.warnings += [*run.notices, *self._warnings(report.device)]
        ran_project = [
            m.head.first.imported_project and not m.is_peer
            for m in self.measurements
            if m.head and m.head.first
        ]
        if ran_project and not any(ran_project):
            report.warnings.append(NO_PROJECT_CODE)
        if not report.shard:
            refuse_unmeasured(report)

    def fill_report_early(self) -> None:
        self._judge = replace(self._judge, was_stopped=True)
        self.fall_back(self.with_rechecks)
        self.fill_report()

    def _case(self, measurement: Measurement) -> Case:
        edited, command = self._pairing.is_edited(measurement), self._command(measurement)
        case = case_of(measurement, self._judge, edited=edited, reproduce=command)
        if measurement.recheck:
            old = case_of(measurement.recheck, self._judge, edited=True, reproduce=command)
            forced, strict = not self._pairing.passes_on_base(measurement), self._comparison.strict
            case, notice = with_recheck(case, old, measurement, was_forced=forced, strict=strict)
            self._run.warn(*filter(None, [notice]))
        return case

    def _select(self) -> list[Measurement]:
        patterns = self._run.options.patterns
        is_wanted = matcher(patterns)
        measurements = [m for m in self._pairing.measurements() if any(map(is_wanted, m.labels))]
        if not measurements:
            raise nothing_selected(patterns, self._pairing.head, self._pairing.sources.head)
        return measurements

    def _changed_on_gpu(self) -> list[Measurement]:
        """Worst first, which is the order in which they deserve what is left of the budget."""
        changed = []
        for measurement in self.with_rechecks:
            judgement = self._judge.judge(measurement)
            is_kernel = all(
                side.case and side.case.benchmark.is_kernel for side in measurement.sides
            )
            if (
                judgement
                and is_kernel
                and measurement.head
                and measurement.head.waves[0][0].timer != "host"
            ):
                verdicts = {judgement.decision.verdict, *(m.verdict for m in judgement.metrics)}
                if measurement.head.failure or verdicts & {"slower", "faster"}:
                    changed.append((judgement.decision.ratio or 1.0, measurement))
        return [measurement for _, measurement in sorted(changed, key=lambda pair: -pair[0])]

    def _warnings(self, device: Device | None) -> list[Notice]:
        gpu = self._run.device.model
        if device is None or gpu is None:
            return []
        if device.kind == "gpu":
            return self._run.device.warnings()
        cases = [
            side.case
            for measurement in self.measurements
            for side in measurement.sides
            if side.case
        ]
        if not any(case.benchmark.is_kernel for case in cases):
            return []
        message = f"This machine has a GPU ({gpu}), but torch does not see it."
        return [Notice(message=message, remedy="Install a CUDA build of torch.")]

    def _command(self, measurement: Measurement) -> str:
        config, report = self._run.config, self._comparison
        commits = [
            revision.commit[:12] for revision in (report.base, report.head) if revision.commit
        ]
        pattern = re.sub(r"[][.^$*+?{}()|\\]", r"\\\g<0>", measurement.label)
        # A dot stands for each quote, which the shell would otherwise need five characters for.
        pattern = pattern.replace("'", ".")
        words = ["kernelwatch", "continuous", *commits, "-b", f"^{pattern}$"]
        if self._run.options.factor:
            words += ["--factor", str(self._run.options.factor)]
        root = config.repository.root
        if pythons := self._run.options.pythons:
            words += ["--base-python", pythons[0], "--head-python", pythons[1]]
        for flag, variables in zip(_ENV_FLAGS, self._run.options.environments, strict=True):
            words += [word for pair in variables.items() for word in (flag, "=".join(pair))]
        if self._run.options.exact:
            words.append("--exact")
        for path in self._run.options.pytest:
            named = Path(path).resolve()
            words += [
                "--pytest",
                str(named.relative_to(root)) if named.is_relative_to(root) else path,
            ]
        for command in self._run.options.scripts:
            path, arguments = split_script(config, Path.cwd(), command)
            script, case = shlex.join([path, *arguments]), measurement.case
            if case is None or case.benchmark.entry.name == script:
                words += ["--script", script]
        if config.path != root / "asv.conf.json" and config.path.is_relative_to(root):
            words += ["--config", str(config.path.relative_to(root))]
        return shlex.join(words)


def _affected(selected: list[Measurement], gate: Gate, sources: Sources) -> list[Measurement]:
    """The cases that the change can affect, by either revision's `paths`."""
    old, new = gate.base.settings.paths, gate.head.settings.paths
    if not (old and new):
        return selected
    changed = changed_paths(sources.base.checkout, sources.head.checkout)
    choices = affected_patterns(old, changed), affected_patterns(new, changed)
    # A case that is lost, or that no longer imports, is reported whichever paths changed.
    return [
        m
        for m in selected
        if any(affected_by(patterns, m.labels) for patterns in choices)
        or m.is_dropped
        or (m.head and m.head.outcome and (m.head.failure or m.original))
    ]
