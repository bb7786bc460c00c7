"""Listing the cases of several sources at the same time."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future

from kernelwatch.runner.context import Run
from kernelwatch.runner.discovery import CaseList, discover
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Failed


def list_cases(run: Run, *sources: Source) -> Sequence[CaseList]:
    with run.workers.learning_libraries(sources):
        others = [_in_background(run, source) for source in sources[1:]]
        lists = [discover(run, sources[0]), *(other.result() for other in others)]
        # Two imports can want one port, one file or all the memory, so a failure is tried alone.
        return [
            discover(run, source) if _may_pass(listed) else listed
            for source, listed in zip(sources, lists, strict=True)
        ]


def _in_background(run: Run, source: Source) -> Future[CaseList]:
    future: Future[CaseList] = Future()

    def work() -> None:
        try:
            future.set_result(discover(run, source))
        except Exception as error:
            future.set_exception(error)

    # Unlike an executor's thread, this one does not hold up an interrupted run.
    threading.Thread(target=work, daemon=True).start()
    return future


def _may_pass(listed: CaseList) -> bool:
    """One failure is not a fact. Only a hang is not tried again, because it takes so long."""
    problems = listed.unimportable.values()
    return any(isinstance(p, Failed) and p.kind not in ("timeout", "outside") for p in problems)
