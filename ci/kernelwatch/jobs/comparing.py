"""The main job: two revisions, measured side by side."""

from __future__ import annotations

import re
import shlex
from datetime import datetime, timezone
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.jobs.cases import case_of
from kernelwatch.jobs.judging import Judge
from kernelwatch.jobs.pairing import Pairing
from kernelwatch.jobs.selection import affected_patterns, shard_of
from kernelwatch.jobs.setup_notices import report_broken_build
from kernelwatch.jobs.sources import HeadDoesNotBuild, Sources
from kernelwatch.measuring import extras
from kernelwatch.measuring.catalogue import matcher, nothing_selected, refuse_outside_code
from kernelwatch.measuring.crew import Crew
from kernelwatch.measuring.lab import Lab, open_lab
from kernelwatch.measuring.options import RunOptions
from kernelwatch.measuring.sampling import shuffle
from kernelwatch.measuring.trial import Trial
from kernelwatch.measuring.waves import run_wave
from kernelwatch.revisions.checkout import changed_paths
from kernelwatch.revisions.source import SOURCE_DIRS_REMEDY
from kernelwatch.stats.plan import FALSE_ALARM_BOUND
from kernelwatch_reports.comparison import Comparison, Device, Notice, Revision, Shard
from kernelwatch_reports.formatting import count_of


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with the report of what was finished."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison


def compare_revisions(
    config: Config, base_commit: str | None, head_commit: str | None, options: RunOptions
) -> Comparison:
    """None stands for the working tree."""
    return compare_and_keep_trials(config, base_commit, head_commit, options)[0]


def compare_and_keep_trials(
    config: Config, base_commit: str | None, head_commit: str | None, options: RunOptions
) -> tuple[Comparison, list[Trial]]:
    matcher(options.patterns)  # refuses a bad pattern before any work is done
    comparison = Comparison(
        schema=1,
        base=describe_revision(config, base_commit),
        head=describe_revision(config, head_commit),
        cases=[],
        false_alarm_bound=FALSE_ALARM_BOUND,
        strict=options.strict,
        started_at=datetime.now(timezone.utc).isoformat(timespec="seconds"),
    )
    job = None
    try:
        with open_lab(config, options) as lab:
            job = _Job(lab, comparison)
            job.measure()
            job.add_extras()
    except HeadDoesNotBuild as error:
        lab.progress.say(f"{error.failure.cause}\n{error.failure.remedy}")
        report_broken_build(comparison, error.failure, config, options)
        return comparison, []
    except KeyboardInterrupt:
        comparison.error = "The run was interrupted, so this report holds only what was finished."
        if job is not None:
            job.fall_back(job.trials)
            job.fill_report()
        raise Interrupted(comparison) from None
    job.fill_report()
    return comparison, job.trials


def describe_revision(config: Config, commit: str | None) -> Revision:
    if commit is None:
        return Revision(label="working tree")
    return Revision(commit=commit, subject=config.repository.subject(commit))


class _Job:
    def __init__(self, lab: Lab, comparison: Comparison) -> None:
        self._lab, self._comparison = lab, comparison
        self._device: Device | None = None
        lab.progress.say("Checking out both revisions and finding their benchmarks")
        sources = Sources.check_out(lab, comparison.base.commit, comparison.head.commit)
        affected = None
        if lab.options.use_paths and lab.config.settings.paths:
            changed = changed_paths(sources.base.checkout, sources.head.checkout)
            affected = affected_patterns(lab.config.settings.paths, changed)
        self._pairing = Pairing(lab, sources)
        self.trials = self._select(affected)
        self._judge = Judge.for_cases(lab.config.settings, lab.options, len(self.trials))
        if lab.options.shard:
            index, count = lab.options.shard
            comparison.shard = Shard(index=index, count=count, total_cases=len(self.trials))
            self.trials = shard_of(self.trials, index, count)

    def measure(self) -> None:
        lab, waves = self._lab, self._judge.plan.waves
        open_trials = self.trials
        while open_trials := [trial for trial in open_trials if self._judge.wants_wave(trial)]:
            wave = min(trial.waves_done for trial in open_trials)
            due = [trial for trial in open_trials if trial.waves_done == wave]
            for trial in due:
                trial.is_urgent = self._judge.is_urgent(trial)
            if lab.over_budget and not (due := [trial for trial in due if trial.is_urgent]):
                break
            cases = count_of(len(due), "case")
            if wave:
                # A new order each time, so that no case always inherits the same one's leavings.
                shuffle(due)
                due.sort(key=lambda trial: not trial.is_urgent)
                title = f"Measuring {cases} again, in {waves[wave]} more processes a side"
            else:
                title = f"Measuring {cases} in {waves[0]} process{'es' * (waves[0] > 1)} a side"
            run_wave(lab, due, waves[wave], title)
            self.fall_back(due)
        for trial in self.trials:
            refuse_outside_code(trial.base.outcome if trial.base else None)

    def fall_back(self, trials: list[Trial]) -> None:
        for trial in trials:
            if not trial.fall_back_to_events():
                self._pairing.fall_back_to_own_benchmark(trial)

    def add_extras(self) -> None:
        lab = self._lab
        lab.health.note_idle()
        self._device = extras.device_of(lab, self.trials)
        if lab.options.quick or self._device is None:
            return
        changed = self._changed_on_gpu() if lab.options.explain else []
        sources = [self._pairing.sources.head, *(a.source for t in changed for a in t.arms)]
        with Crew(lab, list(dict.fromkeys(sources))) as crew:
            extras.measure_ceilings(crew, self.trials, self._device)
            extras.list_launches(crew, changed)
        if lab.options.baselines and lab.config.settings.baselines:
            extras.race_rivals(lab, self.trials, peers=False)

    def fill_report(self) -> None:
        report, lab = self._comparison, self._lab
        report.cases = [
            case_of(t, self._judge, edited=self._pairing.is_edited(t), reproduce=self._command(t))
            for t in self.trials
        ]
        report.device = self._device or extras.device_of(lab, self.trials)
        report.duration = round(lab.elapsed, 1)
        report.warnings += [*lab.notices, *self._warnings(report.device)]
        measured = [trial.head.first for trial in self.trials if trial.head and trial.head.first]
        if measured and not any(reading.imported_project for reading in measured):
            message = "No case imported the checkout's code, so both sides may have run the same."
            report.warnings.append(Notice(message=message, remedy=SOURCE_DIRS_REMEDY))
        if report.cases and not (measured or report.shard or report.exit_status):
            report.error = (
                "Nothing was measured: every case was skipped, removed or already broken on base. "
                "Their reasons say why; `kernelwatch doctor` checks the runner."
            )

    def _select(self, affected: list[str] | None) -> list[Trial]:
        patterns = self._lab.options.patterns
        is_wanted = matcher(patterns)
        trials = [trial for trial in self._pairing.trials() if is_wanted(trial.label)]
        if not trials:
            raise nothing_selected(patterns, self._pairing.head, self._pairing.sources.head)
        if affected is None:
            return trials
        is_affected = matcher(affected)
        # A module that no longer imports is reported whichever paths changed.
        kept = [
            trial
            for trial in trials
            if (affected and is_affected(trial.label)) or (trial.head and trial.head.failure)
        ]
        self._comparison.left_out = sorted({t.name for t in trials} - {t.name for t in kept})
        return kept

    def _changed_on_gpu(self) -> list[Trial]:
        """Worst first, which is the order in which they deserve what is left of the budget."""
        changed = []
        for trial in self.trials:
            judgement = self._judge.judge(trial)
            is_kernel = all(arm.case and arm.case.benchmark.is_kernel for arm in trial.arms)
            if judgement and is_kernel and trial.head and trial.head.waves[0][0].timer != "host":
                verdicts = {judgement.decision.verdict, *(m.verdict for m in judgement.metrics)}
                if trial.head.failure or verdicts & {"slower", "faster"}:
                    changed.append((judgement.decision.ratio or 1.0, trial))
        return [trial for _, trial in sorted(changed, key=lambda pair: -pair[0])]

    def _warnings(self, device: Device | None) -> list[Notice]:
        gpu = self._lab.health.gpu
        if device is None or gpu is None:
            return []
        if device.kind == "gpu":
            return self._lab.health.warnings()
        cases = [arm.case for trial in self.trials for arm in trial.arms if arm.case]
        if not any(case.benchmark.is_kernel for case in cases):
            return []
        message = f"This machine has a GPU ({gpu.name}), but torch does not see it."
        return [Notice(message=message, remedy="Install a CUDA build of torch.")]

    def _command(self, trial: Trial) -> str:
        config, report = self._lab.config, self._comparison
        commits = [
            revision.commit[:12] for revision in (report.base, report.head) if revision.commit
        ]
        pattern = re.sub(r"[][.^$*+?{}()|\\]", r"\\\g<0>", trial.label)
        # A dot stands for each quote, which the shell would otherwise need five characters for.
        pattern = pattern.replace("'", ".")
        words = ["kernelwatch", "continuous", *commits, "-b", f"^{pattern}$"]
        if self._lab.options.factor:
            words += ["--factor", str(self._lab.options.factor)]
        root = config.repository.root
        if pythons := self._lab.options.pythons:
            words += ["--base-python", pythons[0], "--head-python", pythons[1]]
        for path in self._lab.options.pytest:
            words += ["--pytest", str(Path(path).resolve().relative_to(root))]
        if config.path != root / "asv.conf.json" and config.path.is_relative_to(root):
            words += ["--config", str(config.path.relative_to(root))]
        return shlex.join(words)
