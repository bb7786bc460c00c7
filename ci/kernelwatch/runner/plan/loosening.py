"""Naming what head relaxes for single cases. `config.gate` names what it does for a whole run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from kernelwatch.config.gate import Gate, loosening
from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.plan.selection import affected_by, affected_patterns
from kernelwatch.worker.protocol import BenchmarkInfo
from kernelwatch_reports.comparison import Notice
from kernelwatch_reports.render.formatting import join_words

_NAMES_SHOWN = 3
_ANY_DEFAULT = (0.0, inf)


def loosened_selection(
    gate: Gate, plans: Sequence[CasePlan], files: Iterable[str]
) -> Iterator[Notice]:
    """Names the benchmarks that a change to one of these files would no longer measure."""
    old, new = gate.base.settings.paths, gate.head.settings.paths
    if old == new:
        return
    choices = {
        repr(pair): pair
        for file in files
        if (pair := (affected_patterns(old, [file]), affected_patterns(new, [file])))[1] is not None
    }
    names = [
        plan.name
        for before, after in choices.values()
        for plan in plans
        if plan.original and affected_by(before, plan.labels[-1:])
        if not affected_by(after, plan.labels[:1])
    ]
    if names:
        yield loosening(f"narrows paths, so that some changes no longer measure {some_of(names)}")


def loosens_tolerance(
    old: BenchmarkInfo, new: BenchmarkInfo, defaults: Sequence[float] = _ANY_DEFAULT
) -> bool:
    """For any output. `defaults` has the tolerances of their dtypes; until those are known, all."""
    if not (old.has_reference and new.has_reference) or old.tolerance == new.tolerance:
        return False
    was = min(defaults) if old.tolerance is None else old.tolerance
    return (max(defaults) if new.tolerance is None else new.tolerance) > was


def loosened_check(plan: CasePlan, defaults: Sequence[float]) -> str | None:
    """How head relaxes the check of the case's output, if it does."""
    own, case = plan.original, plan.head and plan.head.case
    if not (own and case):
        return None
    old, new = own.benchmark, case.benchmark
    if old.has_reference and not new.has_reference:
        return "removes the reference"
    if loosens_tolerance(old, new, defaults or _ANY_DEFAULT):
        was, now = (
            "the default" if t is None else f"{t:g}" for t in (old.tolerance, new.tolerance)
        )
        return f"raises the tolerance from {was} to {now}"
    return None


def some_of(names: list[str]) -> str:
    distinct = sorted(set(names))
    if len(distinct) > _NAMES_SHOWN:
        distinct[_NAMES_SHOWN:] = [f"{len(distinct) - _NAMES_SHOWN:,} more"]
    return join_words(distinct)
