"""What a comparison comes to: its verdict in a sentence, and its cases in reading order."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Comparison, Metric
from kernelwatch_reports.findings import TIMED, Finding, Harm, Kind, slowdown
from kernelwatch_reports.render.case_names import file_of, in_natural_order
from kernelwatch_reports.render.formatting import (
    count_of,
    format_change,
    format_factor,
    format_percent_change,
    join_words,
    worded,
)

Tone = Literal["bad", "good", "doubt", "plain"]

# In reading order: title, tone, and whether it is folded.
_SECTIONS: dict[str, tuple[str, Tone, bool]] = {
    "worse": ("Worse", "bad", False),
    "output": ("Output differs", "doubt", False),
    "lost": ("No longer measured", "doubt", False),
    "metric": ("Worse in other metrics", "doubt", False),
    "doubtful": ("Worth a look", "doubt", False),
    "better": ("Better", "good", False),
    "inconclusive": ("Inconclusive", "doubt", False),
    "preexisting": ("Failing on both sides", "doubt", False),
    "added": ("Added", "plain", True),
    "removed": ("Removed", "plain", True),
    "skipped": ("Skipped", "plain", True),
    "unchanged": ("Unchanged", "plain", True),
}
# A sentence of more clauses than this drops those whose sections are folded.
_MAX_CLAUSES = 4
_MAX_METRIC_NAMES = 3
BLOCKED = "Blocked: "


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    tone: Tone
    folded: bool
    cases: list[Case]


@dataclass(frozen=True)
class Family:
    """Cases that belong together: those of a benchmark class, or of one value in a sweep."""

    name: str
    cases: int
    slowdown: float  # the geometric mean; above 1 is worse
    has_changed: bool  # whether any of its cases is slower or faster
    is_speed: bool

    @property
    def change(self) -> str:
        """Noise must not be worded as a verdict."""
        change = (format_change if self.has_changed else format_percent_change)(self.slowdown)
        return worded(change, self.is_speed)


def sections(comparison: Comparison) -> list[Section]:
    """Those that have cases. A case is placed by its worst finding, and the worst come first."""
    worst = [(findings.of_case(case)[0], case) for case in in_natural_order(comparison.cases)]
    grouped: dict[str, list[Case]] = defaultdict(list)
    for finding, case in sorted(worst, key=lambda pair: pair[0].order):
        grouped[_section_of(finding)].append(case)
    return _as_sections(grouped)


def _section_of(finding: Finding) -> str:
    return "worse" if finding.gated else finding.kind.section


def _as_sections(grouped: dict[str, list[Case]]) -> list[Section]:
    return [Section(key, *style, grouped[key]) for key, style in _SECTIONS.items() if grouped[key]]


def topics(comparison: Comparison) -> list[Section]:
    """As `sections`, but a case is also in those of its lesser harms, as the headline counts it."""
    grouped: dict[str, list[Case]] = defaultdict(list)
    for case in comparison.cases:
        found = findings.of_case(case)
        for key in {_section_of(found[0]), *(each.kind.section for each in found if each.harm)}:
            grouped[key].append(case)
    return _as_sections(grouped)


def worst_first(cases: Sequence[Case]) -> list[Case]:
    """By their harm, and those that do none from the slowest to the fastest."""

    def key(case: Case) -> tuple[bool | float, ...]:
        worst = findings.of_case(case)[0]
        return (
            (False, *worst.order) if worst.harm >= Harm.WARNING else (True, -(slowdown(case) or 1))
        )

    return sorted(cases, key=key)


def tone_of(finding: Finding) -> Tone:
    return "bad" if finding.harm >= Harm.REGRESSION else _SECTIONS[finding.kind.section][1]


def headline(comparison: Comparison) -> str:
    """The verdict in one sentence. It holds only plain words, so it needs no escaping."""
    found = findings.of(comparison)
    clauses = join_words(_clauses(found))
    if comparison.error is not None:
        if not found:
            return f"{BLOCKED}the comparison failed before anything was measured."
        return f"{BLOCKED}the comparison is incomplete. So far, {clauses}."
    if not found:
        if comparison.left_out:
            return "Not blocked: this change cannot affect any benchmark, so none was measured."
        return "Not blocked: no case was measured."
    if found[0].blocks:
        return f"{BLOCKED}{clauses}."
    if any(each.gated and each.case and each.case.advisory for each in found):
        return f"Not blocked (advisory only): {clauses}."
    if found[0].harm or not any(case.verdict in TIMED for case in comparison.cases):
        return f"Not blocked: {clauses}."
    return f"Nothing got worse: {clauses}."


def accepted(sentence: str) -> str:
    """A headline as it reads once a maintainer has accepted what blocked."""
    return f"Accepted: {sentence.removeprefix(BLOCKED)}"


def tone(comparison: Comparison) -> Tone:
    if findings.exit_status(comparison):
        return "bad"
    return "doubt" if any(finding.harm for finding in findings.of(comparison)) else "good"


def families(comparison: Comparison) -> list[Family]:
    """Each family with a timed case, worst first."""
    members: dict[str, list[Case]] = defaultdict(list)
    for case in to_sum_up(comparison.cases):
        members[_family_name(case.name)].append(case)
    found = [family_of(name, cases) for name, cases in members.items()]
    return sorted(found, key=lambda family: -family.slowdown)


def to_sum_up(cases: Sequence[Case]) -> list[Case]:
    """Those with a ratio. A benchmark's peers would only dilute it, unless some of them changed."""
    timed = [case for case in cases if case.verdict in TIMED and slowdown(case)]
    moved = {case.name for case in timed if case.peer and case.verdict in ("slower", "faster")}
    return [case for case in timed if not case.peer or case.name in moved]


def _family_name(name: str) -> str:
    """A benchmark's class or module, a test's file, or a script with its arguments."""
    return file_of(name) or name.rpartition(".")[0] or name


def family_of(name: str, cases: list[Case]) -> Family:
    mean = math.exp(math.fsum(math.log(slowdown(case) or 1) for case in cases) / len(cases))
    has_changed = any(case.verdict in ("slower", "faster") for case in cases)
    return Family(name, len(cases), mean, has_changed, all(case.is_speed for case in cases))


def leading_metric(case: Case) -> Metric | None:
    """The metric that is the news, because it ranks above any change in the case's own figure."""
    for finding in findings.of_case(case) if case.verdict in TIMED else ():
        if finding.kind in (Kind.SLOWER, Kind.MAYBE_SLOWER, Kind.FASTER, Kind.METRIC_MINOR):
            return None
        if finding.metric:
            return finding.metric
    return None


def metric_name(metric: Metric) -> str:
    """As plain words, whatever a fork's file may hold."""
    is_plain = re.fullmatch("[a-z][a-z0-9_]{0,23}", metric.name)
    return metric.name.replace("_", " ") if is_plain else "a metric"


def _clauses(found: list[Finding]) -> list[str]:
    by_kind: dict[Kind, list[Finding]] = defaultdict(list)
    for finding in found:
        by_kind[finding.kind].append(finding)
    of_cases = [kind for kind in by_kind if kind.section]
    if len(of_cases) > _MAX_CLAUSES:
        of_cases = [kind for kind in of_cases if not _SECTIONS[kind.section][2]]
    clauses = [_clause(kind, by_kind[kind], is_first=kind is of_cases[0]) for kind in of_cases]
    # What is said of the run goes near the front, as a commit status shows only 140 characters.
    front = int(bool(found and found[0].blocks and found[0].case))
    of_run = [
        (kind.of_several if each[1:] else kind.of_one).format(count=len(each))
        for kind, each in by_kind.items()
        if not kind.section
    ]
    return [*clauses[:front], *of_run, *clauses[front:]]


def _clause(kind: Kind, found: list[Finding], *, is_first: bool) -> str:
    cases = [each.case for each in found if each.case]
    names = [*dict.fromkeys(metric_name(each.metric) for each in found if each.metric)]
    if names:  # a case has a finding for each metric
        cases = [*{id(case): case for case in cases}.values()]
    if len(names) > _MAX_METRIC_NAMES:
        names[_MAX_METRIC_NAMES - 1 :] = ["other metrics"]
    metrics = join_words(names, "or" if cases[1:] else "and")
    words = (kind.of_several if cases[1:] else kind.of_one).format(metrics=metrics)
    subject = count_of(len(cases), "case") if is_first else f"{len(cases):,}"
    aside = _identical(cases) if kind is Kind.UNCHANGED else _largest(found)
    return f"{subject} {worded(words, all(case.is_speed for case in cases))}{aside}"


def _identical(unchanged: list[Case]) -> str:
    count = sum(case.identical for case in unchanged)
    some = f"{count:,} " * (count < len(unchanged))
    return f" ({some}with identical GPU work)" if count else ""


def _largest(found: list[Finding]) -> str:
    factor = max(finding.factor for finding in found)
    if found[0].kind is Kind.TRADE and not found[1:] and (case := found[0].case):
        gain = format_change(slowdown(case))
        return f" ({gain}" + f", {format_factor(factor)} worse" * (factor < math.inf) + ")"
    return (
        f" ({'up to ' if found[1:] else ''}{format_factor(factor)})"
        if 1 < factor < math.inf
        else ""
    )
