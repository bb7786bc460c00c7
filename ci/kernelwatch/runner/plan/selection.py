"""Which cases a run measures: those that -b names, and that the changed paths can affect."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from fnmatch import fnmatchcase

from kernelwatch.config.gate import Gate
from kernelwatch.config.loading import matcher
from kernelwatch.errors import UserError
from kernelwatch.runner.cases import CaseList, CasePlan
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Failed
from kernelwatch_reports.render.case_names import benchmark_name, case_title

_MOST_OFFERED = 5


def selected(
    plans: Sequence[CasePlan], patterns: Sequence[str], listed: CaseList, source: Source
) -> list[CasePlan]:
    is_wanted = matcher(patterns)
    if wanted := {plan for plan in plans if any(map(is_wanted, plan.labels))}:
        stopped = listed.stopped_scripts()  # the calls that they never made may be wanted too
        return [plan for plan in plans if plan in wanted or plan.name in stopped]
    raise nothing_selected(patterns, listed, source)


def nothing_selected(patterns: Sequence[str], listed: CaseList, source: Source) -> UserError:
    failed = [
        f"{e.name} ({p.message})" for e, p in listed.unimportable.items() if type(p) is Failed
    ]
    aside = f" These failed: {'; '.join(failed)}." if failed else ""
    aside += "".join(f" {notice.message}" for notice in listed.notices)
    if not listed.cases:
        error = source.suites[-1].why_empty()
        return UserError(error.cause + aside, error.remedy)
    titles = [case_title(case.benchmark.name, case.params) for case in listed.cases.values()]
    names = [benchmark_name(case.benchmark.name) for case in listed.cases.values()]
    nearest = _nearest(" ".join(patterns), list(dict.fromkeys([*names, *titles])))
    return UserError(
        f"No benchmark matches -b {' or '.join(map(repr, patterns))}.{aside}",
        f"Give a name as reports show it, or a regular expression. The nearest are: {nearest}",
    )


def _nearest(pattern: str, names: list[str]) -> str:
    """Those that hold most of the pattern, and of those the shortest."""

    def distance(name: str) -> tuple[int, int]:
        blocks = SequenceMatcher(None, name.lower(), pattern.lower()).get_matching_blocks()
        return -sum(block.size**2 for block in blocks), len(name)

    return "; ".join(sorted(names, key=distance)[:_MOST_OFFERED])


def affected(plans: list[CasePlan], gate: Gate, sources: Sources) -> list[CasePlan]:
    """The cases that the change can affect, by either revision's `paths`."""
    old, new = gate.base.settings.paths, gate.head.settings.paths
    if not (old and new):
        return plans
    choices = affected_patterns(old, sources.changed), affected_patterns(new, sources.changed)
    # A case that is lost, or that no longer imports, is reported whichever paths changed.
    return [
        plan
        for plan in plans
        if any(affected_by(patterns, plan.labels) for patterns in choices)
        or plan.is_dropped
        or (
            plan.head and plan.head.problem and (type(plan.head.problem) is Failed or plan.original)
        )
    ]


def affected_patterns(paths: Mapping[str, list[str]], changed: Sequence[str]) -> list[str] | None:
    """Patterns for the benchmarks that these changes can affect; None if that may be any."""
    if not changed:
        return None
    patterns: list[str] = []
    for path in changed:
        globs = [glob for glob in paths if _covers(glob, path)]
        if not globs:
            return None
        patterns += [pattern for glob in globs for pattern in paths[glob]]
    return list(dict.fromkeys(patterns))


def affected_by(patterns: list[str] | None, labels: Sequence[str]) -> bool:
    """Whether a result of `affected_patterns` selects a case that has one of these labels."""
    return patterns is None or any(re.search(p, label) for p in patterns for label in labels)


def _covers(glob: str, path: str) -> bool:
    folder = f"{glob.rstrip('/')}/*"
    return any(fnmatchcase(path, form) for form in (glob, folder, glob.removeprefix("**/")))
