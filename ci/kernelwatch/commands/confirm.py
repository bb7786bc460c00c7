"""`confirm`: checking the history's new regressions with paired runs."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from kernelwatch.commands.find import fingerprints, paired
from kernelwatch.config import Config
from kernelwatch.console import say, warn
from kernelwatch.devices.finding import find_device
from kernelwatch.errors import UserError
from kernelwatch.history.bisection import Finding, bisect
from kernelwatch.history.branch import synchronised
from kernelwatch.history.loading import load_history
from kernelwatch.history.lookup import recorded_names
from kernelwatch.history.metric_cases import label_of, parts_of
from kernelwatch.history.timeline import describe_commit, first_parent_commits
from kernelwatch.history.traces import Trace, TracedCase
from kernelwatch.runner.execute.workers import keeping_server
from kernelwatch.runner.options import RunOptions
from kernelwatch_reports.comparison import Case
from kernelwatch_reports.history import Change, History, Outcome, Series
from kernelwatch_reports.render.formatting import count_of, join_words

_VERDICTS = {
    "environment": "no such change side by side, so it is put down to the environment",
    "harmless": "a rise side by side, but not one that would block",
    "spread": "worse side by side, but no single commit was confirmed",
    "undecided": "the paired run could not decide",
}


@keeping_server()
def confirm_steps(
    config: Config, machine: str | None, budget: float | None, options: RunOptions, *, again: bool
) -> int:
    """Returns the exit status."""
    budget = config.settings.budget if budget is None else budget
    confirmed, errors = False, []
    with synchronised(config) as store:
        history = load_history(config, warn)
        hardware = [machine] if machine else find_device().series_names()
        recorded = sorted({track.hardware for track in history.tracks})
        if recorded and set(recorded).isdisjoint(hardware):
            cause = f"The history has no results of {hardware[0]}, only of {join_words(recorded)}."
            warn(cause, "Run `confirm` on that hardware, or give its name to -m.")
        groups = _unchecked(history, hardware, again)
        say(f"{count_of(len(groups), 'new step')} to confirm.")
        started = time.monotonic()
        for done, changes in enumerate(groups):
            if done and time.monotonic() - started > budget:
                say(f"The budget is spent. {count_of(len(groups) - done, 'step')} left.")
                break
            try:
                trace = _trace(config, history, changes, options)
            except KeyboardInterrupt:
                raise UserError("The run was interrupted.", "Run it again to go on.") from None
            except UserError as error:
                # Both ends ran before, so the fault may pass. Nothing is stored: the step is due.
                warn(error)
                errors.append(error)
                continue
            store.write("traces", trace.hardware, trace.bad, trace)
            for case in trace.cases:
                say(f"{label_of(case.label, case.metric)}: {_in_words(config, case)}")
                confirmed |= case.outcome == "confirmed"
    if errors:
        raise UserError(
            f"{count_of(len(errors), 'step')} could not be measured: {errors[0].cause}",
            "Mend that and run again, or accept the step with `regressions_first_commits`.",
        )
    return int(confirmed)


def _unchecked(history: History, hardware: list[str], again: bool) -> list[list[Change]]:
    """The open steps that this machine can measure again, by commit, newest first."""
    groups = defaultdict(list)
    for change in history.changes:
        series = history.series[change.series]
        track = history.tracks[series.track]
        is_due = change.outcome is None or (again and change.outcome != "confirmed")
        is_new = change.kind == "step" and change.open and is_due
        in_git = all(history.commits[end].place == "branch" for end in change.likely)
        if is_new and in_git and track.own and track.hardware in hardware:
            groups[change.position, track.name].append(change)
    return [groups[key] for key in sorted(groups, reverse=True)]


def _trace(config: Config, history: History, changes: list[Change], options: RunOptions) -> Trace:
    good = history.commits[min(change.likely[0] for change in changes)].id
    bad = history.commits[max(change.likely[1] for change in changes)].id
    steps = {_label(history.series[change.series]): change for change in changes}
    commits = [good, *first_parent_commits(config.repository, bad, good)]
    hardware = history.tracks[history.series[changes[0].series].track].hardware
    options = replace(options, recorded_names=recorded_names(config))
    identify = fingerprints(config, options, [hardware])
    findings = bisect(commits, paired(config, options), identify, list(steps))
    by_label = {finding.overall.label: finding for finding in findings}
    return Trace(
        format=1,
        hardware=hardware,
        good=good,
        bad=bad,
        measured_at=round(time.time(), 3),
        cases=[case for x, step in steps.items() for case in _traced(x, step, by_label.get(x))],
    )


def _label(series: Series) -> str:
    return label_of(series.label, series.metric.name if series.metric else None)


def _outcome(step: Change, case: Case | None, metric: str | None) -> Outcome:
    """Where no commit was confirmed."""
    if case is None or case.verdict not in ("slower", "unchanged", "faster"):
        return "undecided"
    if case.verdict == "slower":
        return "spread"
    before, after = ((side and side.value) or 0.0 for side in (case.base, case.head))
    return (
        "harmless" if metric and after - before > (step.after - step.before) / 2 else "environment"
    )


def _traced(sought: str, step: Change, finding: Finding | None) -> Iterator[TracedCase]:
    label, metric = parts_of(sought)
    if finding is None or finding.overall.verdict != "slower" or not finding.culprits:
        outcome = _outcome(step, finding.overall if finding else None, metric)
        yield TracedCase(label=label, metric=metric, outcome=outcome)
        return
    for culprit in finding.culprits:
        case = culprit.case
        yield TracedCase(
            label=label,
            metric=metric,
            cause=case.reason if metric else None,
            outcome="confirmed",
            parent=culprit.parent,
            commit=culprit.commit,
            suspects=len(culprit.suspects),
            ratio=case.ratio,
            interval=case.interval,
            unit=case.unit,
            higher_is_better=case.higher_is_better,
            before=case.base.value if case.base else None,
            after=case.head.value if case.head else None,
        )


def _in_words(config: Config, case: TracedCase) -> str:
    if case.commit is None:
        return _VERDICTS[case.outcome]
    return f"{case.change}, confirmed at {describe_commit(config, case.commit)}"
