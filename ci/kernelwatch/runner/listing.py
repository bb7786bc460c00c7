"""Listing the cases of several sources at the same time."""

from __future__ import annotations

from collections.abc import Sequence

from kernelwatch.runner.context import Run
from kernelwatch.runner.discovery import CaseList, discover
from kernelwatch.runner.processes import in_background
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Failed


def list_cases(run: Run, *sources: Source) -> Sequence[CaseList]:
    with run.workers.learning_libraries(sources):
        others = [in_background(discover, run, source) for source in sources[1:]]
        lists = [discover(run, sources[0]), *(other.result() for other in others)]
        # Two imports can want one port, one file or all the memory, so a failure is tried alone.
        return [
            discover(run, source) if _may_pass(listed) else listed
            for source, listed in zip(sources, lists, strict=True)
        ]


def _may_pass(listed: CaseList) -> bool:
    """One failure is not a fact. Only a hang is not tried again, because it takes so long."""
    problems = listed.unimportable.values()
    return any(isinstance(p, Failed) and p.kind not in ("timeout", "outside") for p in problems)
