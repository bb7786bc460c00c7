"""What a comparison comes to: its verdict in a sentence, and its cases in reading order."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from kernelwatch_reports.comparison import WORSE, Case, Comparison, Metric
from kernelwatch_reports.render.formatting import (
    count_of,
    format_change,
    format_factor,
    format_percent_change,
    is_ratio,
    join_words,
)

Tone = Literal["bad", "good", "doubt", "plain"]

# In reading order: title, tone, and whether it is folded.
_SECTIONS: dict[str, tuple[str, Tone, bool]] = {
    "worse": ("Worse", "bad", False),
    "better": ("Better", "good", False),
    "inconclusive": ("Inconclusive", "doubt", False),
    "moved": ("Launch time or memory moved", "doubt", False),
    "preexisting": ("Failing on both sides", "doubt", False),
    "added": ("Added", "plain", True),
    "removed": ("Removed", "plain", True),
    "skipped": ("Skipped", "plain", True),
    "unchanged": ("Unchanged", "plain", True),
}
# In the order of the verdict sentence: said of one case, and of several.
_PREDICATES = {
    "wrong": ("is wrong", "are wrong"),
    "broken": ("is broken", "are broken"),
    "slower": ("got slower", "got slower"),
    "metric": ("costs more launch time or memory", "cost more launch time or memory"),
    "faster": ("got faster", "got faster"),
    "fixed": ("is fixed", "are fixed"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
    "preexisting": ("was already failing", "were already failing"),
    "added": ("is new", "are new"),
    "removed": ("was removed", "were removed"),
    "skipped": ("was skipped", "were skipped"),
    "unchanged": ("is unchanged", "are unchanged"),
}
# A sentence of more clauses than this drops the minor ones.
_MAX_CLAUSES = 4
_MINOR = frozenset({"added", "removed", "skipped", "unchanged"})
TIMED = ("slower", "faster", "unchanged", "inconclusive")


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    tone: Tone
    folded: bool
    cases: list[Case]


@dataclass(frozen=True)
class Family:
    """The cases of one benchmark class."""

    name: str
    cases: int
    slowdown: float  # the geometric mean; above 1 is worse
    has_changed: bool  # whether any of its cases is slower or faster

    @property
    def change(self) -> str:
        """Noise must not be worded as a verdict."""
        return (format_change if self.has_changed else format_percent_change)(self.slowdown)


def lower_is_worse(case: Case) -> bool:
    """A verdict with a direction settles it: a minimal file does not say that higher is better."""
    if case.verdict in ("slower", "faster") and case.ratio is not None:
        return (case.ratio > 1) == (case.verdict == "faster")
    return case.higher_is_better


def slowdown(case: Case) -> float | None:
    """The ratio, turned so that above 1 is worse in any unit."""
    if case.ratio is None or not is_ratio(case.ratio):
        return None
    return 1 / case.ratio if lower_is_worse(case) else case.ratio


def moved_metrics(case: Case) -> list[Metric]:
    return [metric for metric in case.metrics if metric.verdict in ("slower", "faster")]


def sections(comparison: Comparison) -> list[Section]:
    """The sections that have cases, each with its most important case first."""
    grouped: dict[str, list[Case]] = defaultdict(list)
    for case in comparison.cases:
        grouped[_section_key(case)].append(case)
    for key in ("worse", "better", "inconclusive"):
        grouped[key].sort(key=_importance)
    return [Section(key, *style, grouped[key]) for key, style in _SECTIONS.items() if grouped[key]]


def headline(comparison: Comparison) -> str:
    """The verdict in one sentence. It holds no text from the document, so it needs no escaping."""
    counts = Counter(map(_outcome, comparison.cases))
    if len(counts) > _MAX_CLAUSES and counts.keys() - _MINOR:
        counts = Counter({key: count for key, count in counts.items() if key not in _MINOR})
    clauses: list[str] = []
    for outcome, (singular, plural) in _PREDICATES.items():
        if count := counts[outcome]:
            subject = f"{count:,}" if clauses else count_of(count, "case")
            size = _largest_change(comparison, outcome)
            clauses.append(f"{subject} {singular if count == 1 else plural}{size}")
    findings = join_words(clauses)
    if comparison.error is not None:
        if not findings:
            return "The comparison failed before anything was measured."
        return f"The comparison is incomplete: so far, {findings}."
    if not findings:
        if comparison.left_out:
            return "Nothing was measured: this change cannot affect any benchmark."
        return "No case was measured."
    if comparison.blocking_cases:
        return f"{findings}."
    if counts.keys() & {*WORSE, "metric"}:
        return f"Advisory only: {findings}."
    if counts["inconclusive"] or not any(case.verdict in TIMED for case in comparison.cases):
        return f"Nothing was shown to be worse: {findings}."
    return f"Nothing got worse: {findings}."


def tone(comparison: Comparison) -> Tone:
    if comparison.exit_status:
        return "bad"
    keys = set(map(_section_key, comparison.cases))
    return "doubt" if keys & {"worse", "inconclusive"} else "good"


def families(comparison: Comparison) -> list[Family]:
    """Each family with a timed case, worst first."""
    logs: dict[str, list[float]] = defaultdict(list)
    changed = set()
    for case in comparison.cases:
        if case.verdict in TIMED and (ratio := slowdown(case)):
            name = case.name.rpartition(".")[0] or case.name
            logs[name].append(math.log(ratio))
            if case.verdict in ("slower", "faster"):
                changed.add(name)
    found = [
        Family(name, len(values), math.exp(math.fsum(values) / len(values)), name in changed)
        for name, values in logs.items()
    ]
    return sorted(found, key=lambda family: -family.slowdown)


def _outcome(case: Case) -> str:
    if case.verdict in WORSE:
        return "preexisting" if case.preexisting else case.verdict
    if any(metric.blocking and metric.verdict == "slower" for metric in case.metrics):
        return "metric"
    return case.verdict


def _section_key(case: Case) -> str:
    outcome = _outcome(case)
    if outcome in WORSE or outcome == "metric":
        return "worse"
    if outcome in ("faster", "fixed"):
        return "better"
    return "moved" if outcome == "unchanged" and moved_metrics(case) else outcome


def _importance(case: Case) -> tuple[bool, int, float]:
    ratio = slowdown(case)
    # A decided change without a ratio is one from or to zero: the largest there is.
    unknown = math.inf if case.verdict in ("slower", "faster") else 0.0
    size = unknown if ratio is None else abs(math.log(ratio))
    return case.advisory, list(_PREDICATES).index(_outcome(case)), -size


def _largest_change(comparison: Comparison, outcome: str) -> str:
    if outcome not in ("slower", "faster"):
        return ""
    ratios = [slowdown(case) for case in comparison.cases if _outcome(case) == outcome]
    factors = [max(ratio, 1 / ratio) for ratio in ratios if ratio]
    if len(factors) < len(ratios):
        return ""
    return f" ({'up to ' if len(factors) > 1 else ''}{format_factor(max(factors))})"
