"""What a comparison comes to: its verdict in a sentence, and its cases in reading order."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kernelwatch_reports.comparison import WORSE, Case, Comparison, Metric
from kernelwatch_reports.render.case_names import in_natural_order
from kernelwatch_reports.render.formatting import (
    count_of,
    format_change,
    format_factor,
    format_percent_change,
    is_ratio,
    join_words,
    worded,
)

Tone = Literal["bad", "good", "doubt", "plain"]

# In reading order: title, tone, and whether it is folded.
_SECTIONS: dict[str, tuple[str, Tone, bool]] = {
    "worse": ("Worse", "bad", False),
    "output": ("Output differs", "doubt", False),
    "lost": ("No longer measured", "doubt", False),
    "costly": ("More launch time or memory", "doubt", False),
    "doubtful": ("Worth a look", "doubt", False),
    "better": ("Better", "good", False),
    "inconclusive": ("Inconclusive", "doubt", False),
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
    "output": ("gives a different output", "give different outputs"),
    "metric": ("costs more launch time or memory", "cost more launch time or memory"),
    "lost": ("is no longer measured", "are no longer measured"),
    "inputs": ("has different inputs", "have different inputs"),
    "suspect": ("may be slower", "may be slower"),
    "costly": ("may cost more launch time or memory", "may cost more launch time or memory"),
    "dropped": ("lost its benchmark", "lost their benchmarks"),
    "flaky": ("is flaky", "are flaky"),
    "faster": ("got faster", "got faster"),
    "cheaper": ("costs less launch time or memory", "cost less launch time or memory"),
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
# A sentence that holds none of these may say that nothing got worse.
_CONCERNS = frozenset(
    {*WORSE, "metric", "lost", "suspect", "costly", "dropped", "flaky", "inconclusive"}
    | {"output", "inputs"}
)
# A change of this factor is named even where no verdict confirms it.
_LARGE = 1.25
_LARGE_METRIC = 2.0  # launch time is far noisier than a case's own figure
BLOCKED = "Blocked: "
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


def lower_is_worse(case: Case) -> bool:
    """A verdict with a direction settles it: a minimal file does not say that higher is better."""
    if case.verdict in ("slower", "faster") and case.ratio is not None:
        return (case.ratio > 1) == (case.verdict == "faster")
    return case.higher_is_better


def slowdown(case: Case) -> float | None:
    """The ratio, turned so that above 1 is worse in any unit."""
    if case.ratio is None or not is_ratio(case.ratio):
        return None
    if case.identical:  # the ratio of its two figures is only noise
        return 1.0
    return 1 / case.ratio if lower_is_worse(case) else case.ratio


def moved_metrics(case: Case) -> list[Metric]:
    return [m for m in case.metrics if m.verdict in ("slower", "faster") or _is_suspect(m)]


def _is_suspect(metric: Metric) -> bool:
    ratio = metric.ratio
    return metric.verdict == "inconclusive" and is_ratio(ratio) and (ratio or 0) >= _LARGE_METRIC


def sections(comparison: Comparison) -> list[Section]:
    """The sections that have cases, each with its most important case first."""
    grouped: dict[str, list[Case]] = defaultdict(list)
    for case in in_natural_order(comparison.cases):
        grouped[_section_key(case)].append(case)
    for key in ("worse", "costly", "better", "inconclusive"):
        grouped[key].sort(key=_importance)
    return [Section(key, *style, grouped[key]) for key, style in _SECTIONS.items() if grouped[key]]


def headline(comparison: Comparison) -> str:
    """The verdict in one sentence. It holds no text from the document, so it needs no escaping."""
    findings = join_words(_clauses(comparison))
    if comparison.error is not None:
        if not findings:
            return f"{BLOCKED}the comparison failed before anything was measured."
        return f"{BLOCKED}the comparison is incomplete. So far, {findings}."
    if comparison.blocking_cases:
        return f"{BLOCKED}{findings}."
    if not findings:
        if comparison.left_out:
            return "Not blocked: this change cannot affect any benchmark, so none was measured."
        return "Not blocked: no case was measured."
    if any(case.advisory and _outcome(case) in (*WORSE, "metric") for case in comparison.cases):
        return f"Not blocked (advisory only): {findings}."
    if _has_concern(comparison) or not any(case.verdict in TIMED for case in comparison.cases):
        return f"Not blocked: {findings}."
    return f"Nothing got worse: {findings}."


def accepted(sentence: str) -> str:
    """A headline as it reads once a maintainer has accepted what blocked."""
    return f"Accepted: {sentence.removeprefix(BLOCKED)}"


def tone(comparison: Comparison) -> Tone:
    if comparison.exit_status:
        return "bad"
    return "doubt" if _has_concern(comparison) else "good"


def may_be_worse(case: Case) -> bool:
    """Whether a case that is not `slower` looks much slower, or costs more."""
    return not _findings(case).keys().isdisjoint({"suspect", "metric", "costly", "output"})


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
    if re.search(r"\.py($| |::)", name):
        return name.partition("::")[0]
    return name.rpartition(".")[0] or name


def family_of(name: str, cases: list[Case]) -> Family:
    mean = math.exp(math.fsum(math.log(slowdown(case) or 1) for case in cases) / len(cases))
    has_changed = any(case.verdict in ("slower", "faster") for case in cases)
    return Family(name, len(cases), mean, has_changed, all(case.is_speed for case in cases))


def leading_metric(case: Case) -> Metric | None:
    """The metric that is the news, where the case's own figure did not move."""
    if case.verdict not in ("unchanged", "inconclusive"):
        return None
    metrics = [metric for metric in moved_metrics(case) if is_ratio(metric.ratio)]
    return max(metrics, key=lambda metric: metric.ratio or 0, default=None)


def _outcome(case: Case) -> str:
    if case.verdict in WORSE:
        return "preexisting" if case.preexisting else case.verdict
    if any(metric.blocking and metric.verdict == "slower" for metric in case.metrics):
        return "metric"
    return "output" if case.output_differs else case.verdict


def _section_key(case: Case) -> str:
    """It follows the headline's findings, so that the two count alike."""
    outcome, findings = _outcome(case), _findings(case)
    if outcome in WORSE or outcome == "metric" or case.blocks:
        return "worse"
    if "lost" in findings:
        return "lost"
    if outcome in ("faster", "fixed"):
        return "better"
    if outcome != "unchanged" or outcome in findings:
        return outcome
    if "metric" in findings or "costly" in findings:
        return "costly"
    return "better" if list(findings) == ["cheaper"] else "doubtful"


def _importance(case: Case) -> tuple[bool, int, float]:
    ratio = metric.ratio if (metric := leading_metric(case)) else slowdown(case)
    # A decided change without a ratio is one from or to zero: the largest there is.
    unknown = math.inf if case.verdict in ("slower", "faster") else 0.0
    size = unknown if ratio is None else abs(math.log(ratio))
    return case.advisory, list(_PREDICATES).index(_outcome(case)), -size


def _has_concern(comparison: Comparison) -> bool:
    return bool(_doubts_of_run(comparison)) or any(
        _CONCERNS.intersection(_findings(case)) for case in comparison.cases
    )


def _doubts_of_run(comparison: Comparison) -> list[str]:
    doubts = []
    if any(warning.loosened for warning in comparison.warnings):
        doubts.append("the gate was loosened")
    timed = [case for case in comparison.cases if case.verdict in TIMED]
    if timed and all(case.peer for case in timed):
        doubts.append("none of the project's own code was compared")
    return doubts


def _clauses(comparison: Comparison) -> list[str]:
    factors: dict[str, list[float | None]] = defaultdict(list)
    of_scores = set()
    for case in comparison.cases:
        for finding, factor in _findings(case).items():
            factors[finding].append(factor)
            if not case.is_speed:
                of_scores.add(finding)
    shown = [finding for finding in _PREDICATES if finding in factors]
    if len(shown) > _MAX_CLAUSES:
        shown = [finding for finding in shown if finding not in _MINOR] or shown
    clauses: list[str] = []
    for finding in shown:
        count = len(factors[finding])
        subject = f"{count:,}" if clauses else count_of(count, "case")
        predicate = worded(_PREDICATES[finding][count > 1], finding not in of_scores)
        aside = _identical(comparison) if finding == "unchanged" else _largest(factors[finding])
        clauses.append(f"{subject} {predicate}{aside}")
    # These go near the front, because a commit status shows only 140 characters.
    front = int(bool(comparison.blocking_cases))
    return [*clauses[:front], *_doubts_of_run(comparison), *clauses[front:]]


def _findings(case: Case) -> dict[str, float | None]:
    """What the headline says of one case, each with the factor of the change if it has one."""
    outcome = "preexisting" if case.verdict in WORSE and case.preexisting else case.verdict
    ratio = slowdown(case)
    found: dict[str, float | None] = {}
    if case.is_lost:
        found["lost"] = None
    elif case.inputs_differ:
        found["inputs"] = None
    elif outcome in ("slower", "faster"):
        found[outcome] = ratio and max(ratio, 1 / ratio)
    elif outcome in ("inconclusive", "fixed", "preexisting") and ratio and ratio >= _LARGE:
        found["suspect"] = ratio
        if outcome != "inconclusive":
            found[outcome] = None
    else:
        found[outcome] = None
    if outcome not in WORSE:
        found |= _costs(case)
    if case.dropped and outcome != "removed":
        found["dropped"] = None
    if case.output_differs:
        found["output"] = None
    if case.flaky:
        found["flaky"] = None
    if len(found) > 1:
        found.pop("unchanged", None)
    return found


def _costs(case: Case) -> dict[str, float | None]:
    """A rise in launch time or memory counts whether or not it is set to block."""
    if risen := [metric.ratio for metric in case.metrics if metric.verdict == "slower"]:
        return {"metric": max(filter(None, risen)) if all(map(is_ratio, risen)) else None}
    if suspects := [metric.ratio or 0 for metric in case.metrics if _is_suspect(metric)]:
        return {"costly": max(suspects)}
    return {"cheaper": None} if case.verdict == "unchanged" and moved_metrics(case) else {}


def _identical(comparison: Comparison) -> str:
    unchanged = [case for case in comparison.cases if "unchanged" in _findings(case)]
    count = sum(case.identical for case in unchanged)
    some = f"{count:,} " * (count < len(unchanged))
    return f" ({some}with identical GPU work)" if count else ""


def _largest(factors: list[float | None]) -> str:
    known = [factor for factor in factors if factor]
    if len(known) < len(factors):
        return ""
    return f" ({'up to ' if len(known) > 1 else ''}{format_factor(max(known))})"
