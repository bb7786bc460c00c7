"""The cases that a source offers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelwatch.config.settings import SOURCE_DIRS_REMEDY
from kernelwatch.errors import UserError
from kernelwatch.runner.context import Run
from kernelwatch.runner.pool import Pool
from kernelwatch.suites.source import Source
from kernelwatch.suites.suite import Suite
from kernelwatch.worker.protocol import CaseRef, Discover, Entry, Failed, ListWarnings, Skipped
from kernelwatch_reports.comparison import Notice, case_label

# Importing can be slow on a cold disk, however short the benchmarks' own timeout is.
_SHORTEST_IMPORT_TIMEOUT = 60.0


@dataclass
class CaseList:
    cases: dict[str, CaseRef] = field(default_factory=dict)  # by label
    unimportable: dict[Entry, Failed | Skipped] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)

    def import_problem(self, entry: Entry) -> Failed | Skipped | None:
        """Why this entry, or a package above it, could not be imported."""
        return next((p for other, p in self.unimportable.items() if other.contains(entry)), None)


def discover(run: Run, source: Source) -> CaseList:
    listed = CaseList()
    for suite in source.suites:
        with Pool(run, [source]) as pool:
            _list_suite(pool, suite, listed)
    return listed


def _list_suite(pool: Pool, suite: Suite, listed: CaseList) -> None:
    """Lists one entry at a time, so that a crash on import costs only that entry."""
    for entry in suite.entries(pool.slots[0].root):
        if listed.import_problem(entry):
            continue
        found, problem = _find(pool, entry)
        raised = isinstance(problem, Failed) and problem.kind == "error"
        if found and raised and (other := suite.second_try(entry)):
            again = _find(pool, other)
            if len(again[0]) > len(found) or again[1] is None:
                entry, (found, problem) = other, again
        if problem:
            listed.unimportable[entry] = problem
        cases = suite.cases(entry, found)
        listed.cases |= {case_label(case.benchmark.name, case.params): case for case in cases}
    # A module that did not import may hold what would make a warning untrue.
    if not listed.unimportable:
        warnings = pool.ask({0: ListWarnings()}, _SHORTEST_IMPORT_TIMEOUT)[0]
        for message, remedy in warnings if isinstance(warnings, list) else ():
            listed.notices.append(Notice(message=message, remedy=remedy))


def _find(pool: Pool, entry: Entry) -> tuple[list[Any], Failed | Skipped | None]:
    """What was found before a failure still counts."""
    if pool.worker(0).retired:
        pool.renew()
    timeout = entry.timeout or max(pool.run.workers.timeout(), _SHORTEST_IMPORT_TIMEOUT)
    reply = pool.ask({0: Discover(entry, tuple(pool.run.options.patterns))}, timeout)[0]
    found = pool.worker(0).found
    return (found, reply) if isinstance(reply, Failed | Skipped) else ([*found, *reply], None)


def refuse_outside_code(outcome: Failed | Skipped | None) -> None:
    """Code from outside the checkout is a fault of the set-up, not of the revision."""
    if isinstance(outcome, Failed) and outcome.kind == "outside":
        raise UserError(outcome.message, SOURCE_DIRS_REMEDY)


def nothing_selected(patterns: Sequence[str], listed: CaseList, source: Source) -> UserError:
    failed = [
        f"{e.name} ({p.message})" for e, p in listed.unimportable.items() if type(p) is Failed
    ]
    aside = f" These failed: {'; '.join(failed)}." if failed else ""
    aside += "".join(f" {notice.message}" for notice in listed.notices)
    if not listed.cases:
        error = source.suites[-1].why_empty()
        return UserError(error.cause + aside, error.remedy)
    names = sorted({case.benchmark.name for case in listed.cases.values()})
    return UserError(
        f"No benchmark matches -b {' or '.join(map(repr, patterns))}.{aside}",
        f"Give a regular expression that matches part of a name, such as: {', '.join(names[:5])}.",
    )
