"""A set of workers that live across cases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kernelwatch.runner.execute.processes import Worker, ask_all, dismiss
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.steps import Sampling
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Failed, Reach, Release, TooLate


class Pool:
    """One slot for each source given. A slot's worker starts when it is first needed."""

    def __init__(
        self, workers: Workers, slots: Sequence[Source], step: Sampling | None = None
    ) -> None:
        self.workers, self.run, self.slots = workers, workers.run, slots
        self.shares_gpu = False  # whether other pools hold cases meanwhile
        self._step = step
        self._workers: dict[int, Worker] = {}

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.renew()

    def worker(self, slot: int) -> Worker:
        if slot not in self._workers:
            source = self.slots[slot]
            self._workers[slot] = self.workers.start(source, self._step)
        return self._workers[slot]

    def count_found(self) -> int:
        """What its workers have reported on their present requests. Any thread may ask."""
        return sum(len(list(filter(None, worker.found))) for worker in list(self._workers.values()))

    def ask(self, requests: dict[int, Any], timeout: float) -> dict[int, Any]:
        jobs = [(self.worker(slot), request) for slot, request in requests.items()]
        replies = dict(zip(requests, ask_all(jobs, timeout), strict=True))
        late = [slot for slot, reply in replies.items() if isinstance(reply, TooLate)]
        if not late:
            return replies
        # While no worker holds a case, all are replaced, so that neither side's are the younger.
        if all(isinstance(request, Reach) for request in requests.values()):
            self.renew()
            return self.ask(requests, timeout)
        dismiss([self._workers.pop(slot) for slot in late])
        return replies | self.ask({slot: requests[slot] for slot in late}, timeout)

    def release(self, slots: Sequence[int], timeout: float, label: str) -> dict[int, Failed]:
        """Ends the case on these slots, and returns the failures of their teardowns."""
        usable = [slot for slot in slots if not self.worker(slot).retired]
        replies = self.ask(dict.fromkeys(usable, Release()), timeout)
        for slot, reply in replies.items():
            self.worker(slot).retired |= reply is not None
        outputs = {self.worker(slot).take_output().rstrip() for slot in slots}
        if self.run.options.show_stderr:
            for output in filter(None, sorted(outputs)):
                self.run.progress.say(f"{label} printed:\n{output}")
        # Replacing only the lost workers would leave one side's processes younger than the other's.
        if any(worker.retired for worker in self._workers.values()):
            self.renew()
        return {slot: reply for slot, reply in replies.items() if isinstance(reply, Failed)}

    def renew(self) -> None:
        renew_together([self])

    def give_up_workers(self) -> list[Worker]:
        workers, self._workers = list(self._workers.values()), {}
        return workers


def renew_together(pools: Sequence[Pool]) -> None:
    dismiss([worker for pool in pools for worker in pool.give_up_workers()])
