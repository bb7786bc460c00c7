"""The cases that a source offers."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any

from kernelwatch.runner.cases import CaseList
from kernelwatch.runner.execute.pool import Pool
from kernelwatch.runner.execute.processes import in_background
from kernelwatch.runner.execute.tests.listing import add_tests, survey_tests
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.faults import refuse_fault_of_machine, refuse_outside_code
from kernelwatch.suites.script.calls import Script
from kernelwatch.suites.source import Source
from kernelwatch.suites.suite import Suite
from kernelwatch.worker.protocol import Discover, Entry, Failed, ListWarnings, Skipped
from kernelwatch_reports.comparison import Notice, case_label
from kernelwatch_reports.render.formatting import count_of

# Importing can be slow on a cold disk, however short the benchmarks' own timeout is.
_SHORTEST_IMPORT_TIMEOUT = 60.0
_SECONDS_TO_SHOW = 1.0


def list_cases(workers: Workers, sources: Sequence[Source]) -> list[CaseList]:
    """All at the same time. Head's source comes first."""
    with workers.learning_libraries(sources):
        for entry in (entry for suite in sources[0].suites for entry in suite.rehearsals()):
            with Pool(workers, sources[:1]) as pool:
                _find(pool, entry)  # the listing meets any failure again
            workers.share_libraries()
        others = [in_background(_discover, workers, source) for source in sources[1:]]
        lists = [_discover(workers, sources[0]), *(other.result() for other in others)]
        # Two imports can want one port, one file or all the memory, so a failure is tried alone.
        lists = [
            _discover(workers, source) if _may_pass(listed) else listed
            for source, listed in zip(sources, lists, strict=True)
        ]
        survey = survey_tests(workers, sources)
    if survey:
        add_tests(workers, survey, lists)
    for problem in lists[0].unimportable.values():
        refuse_outside_code(problem)
    for problem in (problem for listed in lists for problem in listed.unimportable.values()):
        refuse_fault_of_machine(problem, workers.run.scratch)
    return lists


def _may_pass(listed: CaseList) -> bool:
    """One failure is not a fact. Only a hang is not tried again, because it takes so long."""
    problems = listed.unimportable.values()
    return any(isinstance(p, Failed) and p.kind not in ("timeout", "outside") for p in problems)


def _discover(workers: Workers, source: Source) -> CaseList:
    listed = CaseList()
    for suite in (suite for suite in source.suites if suite.lists_itself):
        with Pool(workers, [source]) as pool:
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
    timeout = entry.timeout or max(pool.workers.timeout(), _SHORTEST_IMPORT_TIMEOUT)
    request = {0: Discover(entry, tuple(pool.run.options.patterns))}
    # Base is listed in the background, and head speaks for both.
    if entry.is_script and threading.current_thread() is threading.main_thread():
        reply = _showing_calls(pool, entry, in_background(pool.ask, request, timeout))[0]
    else:
        reply = pool.ask(request, timeout)[0]
    found = pool.worker(0).found
    return (found, reply) if isinstance(reply, Failed | Skipped) else ([*found, *reply], None)


def _showing_calls(pool: Pool, script: Entry, listing: Future[dict[int, Any]]) -> dict[int, Any]:
    """A script may take minutes, most of them in compiling."""
    with pool.run.progress.showing():
        while not wait([listing], _SECONDS_TO_SHOW).done:
            if pool.count_found() and isinstance(script, Script) and script.is_rehearsal:
                pool.workers.begin_sharing()
            calls = count_of(pool.count_found(), "timing call")
            seconds = f"{pool.run.budget.elapsed:.0f} s"
            pool.run.progress.show([f"Running {script.name} to find its cases: {calls}, {seconds}"])
    return listing.result()
