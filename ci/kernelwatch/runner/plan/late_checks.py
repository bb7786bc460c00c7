"""The assertions that follow a script's timing calls, which measuring a call never reaches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kernelwatch.runner.cases import CaseList, CasePlan
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.runner.steps import Executor
from kernelwatch.suites.script.calls import ScriptCase
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Failed


@dataclass(frozen=True)
class LateCheck:
    """Base's copy of a script passes on base, and fails on head."""

    failure: Failed
    was_forced: bool  # head's copy fails on base, so what is expected has changed


def late_checks(
    executor: Executor, sources: Sources, listed: Sequence[CaseList], edited: Sequence[CasePlan]
) -> dict[CasePlan, LateCheck]:
    """Runs each side's copy of the edited scripts on the other side, to their ends.

    `listed` is what the sides' own copies gave. A failure goes to the last call before it.
    """
    plans = [plan for plan in edited if plan.script and plan.original]
    if not (names := {plan.script for plan in plans}):
        return {}

    def narrowed(source: Source) -> Source:
        suites = (s for s in source.suites if any(e.name in names for e in s.entries(source.root)))
        return replace(source, suites=tuple(suites))

    on_head, on_base = executor.list_cases(narrowed(sources.head_old), narrowed(sources.base))
    known = {key for each in listed for key, _, _ in _failures(each)}
    forced = {
        script for (script, point), _, _ in _failures(on_base) if (script, point) not in known
    }
    found = {}
    for key, order, failure in _failures(on_head):
        earlier = [p for p in plans if p.script == key[0] and _order(p) < order]
        if earlier and key not in known:
            found[max(earlier, key=_order)] = LateCheck(failure, key[0] in forced)
    return found


def _failures(listed: CaseList) -> Iterator[tuple[tuple[str, str], int, Failed]]:
    """Each with its script and point, and the number of calls that came before it."""
    made: dict[str, int] = {}
    for label, case in listed.cases.items():
        if isinstance(case, ScriptCase):
            script = case.benchmark.entry.name
            made[script] = made.get(script, 0) + (case.call.failed_check is None)
            if message := case.call.failed_check:
                yield (script, label), made[script], Failed("error", message, is_assertion=True)
    for entry, problem in listed.unimportable.items():
        if isinstance(problem, Failed):
            yield (entry.name, ""), made.get(entry.name, 0), problem


def _order(plan: CasePlan) -> int:
    return (plan.original and plan.original.order) or 0
