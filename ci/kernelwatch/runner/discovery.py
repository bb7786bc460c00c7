"""The cases that a source offers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelwatch.errors import UserError
from kernelwatch.runner.context import Run
from kernelwatch.runner.processes import ask, dismiss
from kernelwatch.suites.source import SOURCE_DIRS_REMEDY, Source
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
    """Lists one entry at a time, so that a crash on import costs only that entry."""
    listed = CaseList()
    timeout = max(run.workers.timeout(), _SHORTEST_IMPORT_TIMEOUT)
    worker = run.workers.start(source)
    for entry in source.entries():
        if listed.import_problem(entry):
            continue
        if worker.retired:
            dismiss([worker])
            worker = run.workers.start(source)
        reply = ask(worker, Discover(entry), timeout)
        if isinstance(reply, Failed | Skipped):
            listed.unimportable[entry] = reply
        else:
            listed.cases |= {case_label(case.benchmark.name, case.params): case for case in reply}
    # A module that did not import may hold what would make a warning untrue.
    if not listed.unimportable and isinstance(found := ask(worker, ListWarnings(), timeout), list):
        listed.notices = [Notice(message=message, remedy=remedy) for message, remedy in found]
    dismiss([worker])
    return listed


def refuse_outside_code(outcome: Failed | Skipped | None) -> None:
    """Code from outside the checkout is a fault of the set-up, not of the revision."""
    if isinstance(outcome, Failed) and outcome.kind == "outside":
        raise UserError(outcome.message, SOURCE_DIRS_REMEDY)


def nothing_selected(patterns: Sequence[str], listed: CaseList, source: Source) -> UserError:
    failed = [
        f"{e.name} ({p.message})" for e, p in listed.unimportable.items() if type(p) is Failed
    ]
    aside = f" These could not be imported: {'; '.join(failed)}." if failed else ""
    aside += "".join(f" {notice.message}" for notice in listed.notices)
    if not listed.cases:
        error = source.suites[-1].why_empty()
        return UserError(error.cause + aside, error.remedy)
    names = sorted({case.benchmark.name for case in listed.cases.values()})
    return UserError(
        f"No benchmark matches -b {' or '.join(map(repr, patterns))}.{aside}",
        f"Give a regular expression that matches part of a name, such as: {', '.join(names[:5])}.",
    )
