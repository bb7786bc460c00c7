"""Workers that each stand alone: one that a test kills or spoils is replaced, and no other."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernelwatch.runner.execute.processes import Worker, ask_all, dismiss
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.faults import refuse_fault_of_machine
from kernelwatch.runner.steps import Sampling
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Failed, Release

Seat = tuple[Source, int]  # a source may have several workers
_IMPORT_TIMEOUT = 120.0


class Crew:
    def __init__(self, workers: Workers, lanes: int, step: Sampling | None = None) -> None:
        self._workers, self._step = workers, step
        self.lanes = lanes  # how many workers a source may keep busy. A lack of memory halves it
        self._live: dict[Seat, Worker] = {}

    def ask(self, requests: Mapping[Seat, Any]) -> dict[Seat, tuple[Any, list[Any]]]:
        """Each reply, with what was reported before it. What lacked memory is tried by fewer."""
        if requests.keys() - self._live.keys() and self._workers.share_libraries():
            self.close()
        for seat in (new := requests.keys() - self._live.keys()):
            self._live[seat] = self._workers.start(seat[0], self._step)
        jobs = [(self._live[seat], request) for seat, request in requests.items()]
        timeouts = (r.case.benchmark.timeout or 0 for r in requests.values() if hasattr(r, "case"))
        replies = ask_all(jobs, max(timeouts, default=_IMPORT_TIMEOUT))
        answers = {s: (r, self._live[s].found) for s, r in zip(requests, replies, strict=True)}
        fewer = len(self._live) // 2
        dismiss([self._live.pop(seat) for seat in requests if self._live[seat].retired])
        for reply in replies:
            refuse_fault_of_machine(reply, self._workers.run.scratch)
        if new:
            self._workers.begin_sharing()
        lacking = [s for s, (r, _) in answers.items() if isinstance(r, Failed) and r.lacks_memory]
        if fewer and lacking:
            self.lanes = max(self.lanes // 2, 1)
            for start in range(0, len(lacking), fewer):
                self.close()
                answers |= self.ask({s: requests[s] for s in lacking[start : start + fewer]})
        return answers

    def release(self) -> None:
        """Ends every worker's case."""
        replies = ask_all([(worker, Release()) for worker in self._live.values()], _IMPORT_TIMEOUT)
        spoilt = [seat for seat, reply in zip(self._live, replies, strict=True) if reply]
        dismiss([self._live.pop(seat) for seat in spoilt])

    def close(self) -> None:
        dismiss([self._live.pop(seat) for seat in list(self._live)])
