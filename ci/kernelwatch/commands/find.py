"""`find`: a bisection on real paired runs, and its result in words."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelwatch.config import Config
from kernelwatch.console import say
from kernelwatch.devices.finding import find_device
from kernelwatch.errors import MachineFault, UserError
from kernelwatch.history.bisection import COMPARED, Finding, Identify, Measure, bisect
from kernelwatch.history.metric_cases import parts_of, with_metrics
from kernelwatch.history.store import Store
from kernelwatch.history.timeline import commits_in, describe_commit
from kernelwatch.runner.comparison import compare_revisions
from kernelwatch.runner.execute.workers import keeping_server
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.recording import measure_revision
from kernelwatch_reports.comparison import WORSE, Case
from kernelwatch_reports.render.formatting import (
    count_of,
    format_change,
    format_interval,
    one_line,
    worded,
)


@keeping_server()
def find_culprits(config: Config, range_text: str, options: RunOptions) -> int:
    """Returns the exit status."""
    commits = commits_in(config, range_text)
    if parent := config.repository.find_commit(f"{commits[0]}^"):
        commits.insert(0, parent)  # what the first of them is compared with
    if len(commits) < 2:
        raise UserError(f"{range_text} is one commit, with no parent.", "Give a range: OLD..NEW.")
    try:
        findings = bisect(
            commits,
            paired(config, options),
            fingerprints(config, options, find_device().series_names()),
        )
    except KeyboardInterrupt:
        raise UserError(
            "The search was interrupted.", "Narrow the range and run it again."
        ) from None
    if not any(f.changed or f.overall.verdict in COMPARED for f in findings):
        raise UserError(
            f"No case runs at both {commits[0][:8]} and {commits[-1][:8]}: "
            f"{_outcome(findings[0].overall)}",
            "Give a range whose ends both run the benchmark.",
        )
    say("")
    for line in _report(config, commits, findings):
        say(line)
    return int(any(f.changed and f.overall.verdict in WORSE for f in findings))


def paired(config: Config, options: RunOptions) -> Measure:
    """Times only what decides a verdict."""

    def measure(base: str, head: str, labels: Sequence[str] | None) -> list[Case]:
        say(f"Measuring {head[:8]} against {base[:8]}")
        run = replace(options, baselines=False, explain=False)
        if labels is not None:
            own, metrics = zip(*map(parts_of, labels), strict=True)
            run = replace(run, patterns=exactly(own), metrics=frozenset(filter(None, metrics)))
        try:
            compared = compare_revisions(config, base, head, run).comparison.cases
        except UserError as error:
            if not isinstance(error, MachineFault):
                say(f"  They cannot be compared: {error.cause}")
            raise
        cases = list(with_metrics(compared, labels))
        for verdict in dict.fromkeys(case.verdict for case in cases):
            say(f"  {count_of(sum(case.verdict == verdict for case in cases), 'case')} {verdict}")
        return cases

    return measure


def fingerprints(config: Config, options: RunOptions, hardware: Sequence[str]) -> Identify:
    """They come from the history of this hardware, or else from one process."""

    def identify(commit: str, labels: Sequence[str]) -> dict[str, str | None]:
        stored = Store.of(config).records(lambda error: None, commit)
        records = [record for record in stored if record.hardware in hardware]
        records.sort(key=lambda record: record.measured_at or 0)
        found = {r.label: r.fingerprint for each in records for r in each.results if r.fingerprint}
        if not (missing := [label for label in labels if label not in found]):
            return {**found}
        say(f"Taking the fingerprints of {commit[:8]}")
        once = replace(options, patterns=exactly(missing), quick=True, silent=True)
        try:
            results = measure_revision(config, commit, once, fingerprints=True).results
        except UserError:  # the paired run that follows says why
            results = []
        return {**found, **{r.label: r.fingerprint for r in results if not r.failure}}

    return identify


def exactly(labels: Sequence[str]) -> list[str]:
    return [f"^{re.escape(label)}$" for label in dict.fromkeys(labels)]


def _report(config: Config, commits: list[str], findings: list[Finding]) -> Iterator[str]:
    span = f"between {commits[0][:8]} and {commits[-1][:8]}"
    by_commit = defaultdict(list)
    for culprit in (culprit for finding in findings for culprit in finding.culprits):
        by_commit[tuple(culprit.suspects)].append(culprit.case)
    for suspects in sorted(by_commit, key=lambda suspects: commits.index(suspects[0])):
        if len(suspects) == 1:
            yield f"Culprit, confirmed against its parent: {describe_commit(config, suspects[0])}"
        else:
            yield f"The culprit is one of these {len(suspects)} commits; only the last one runs:"
            yield from (f"  {describe_commit(config, commit)}" for commit in suspects)
        yield from (f"  {case.label}: {_outcome(case)}" for case in by_commit[suspects])

    unchanged = [f for f in findings if f.overall.verdict == "unchanged"]
    others = [f for f in findings if not f.culprits and f.overall.verdict != "unchanged"]
    for title, group in (
        (f"Changed {span}, but no single commit was confirmed:", [f for f in others if f.changed]),
        (f"Not decided {span}:", [f for f in others if not f.changed]),
    ):
        if group:
            yield title
            yield from (f"  {f.overall.label}: {_outcome(f.overall)}" for f in group)
    if len(unchanged) == len(findings):
        yield f"Nothing changed {span}, in {count_of(len(findings), 'case')}."
    elif unchanged:
        yield f"Unchanged {span}: {count_of(len(unchanged), 'other case')}."


def _outcome(case: Case) -> str:
    words = worded(case.verdict, case.is_speed)
    if case.verdict in ("slower", "faster") and case.ratio:
        change = worded(format_change(case.ratio, case.higher_is_better, case.unit), case.is_speed)
        words = f"{change} {format_interval(case.ratio, case.interval)}".rstrip()
    return f"{words}. {one_line(case.reason)}" if case.reason else words
