"""A set of workers that live across cases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kernelwatch.measuring.lab import Lab
from kernelwatch.measuring.processes import Worker, ask_all, dismiss
from kernelwatch.revisions.source import Source
from kernelwatch.worker.protocol import Failed, Release


class Crew:
    """One seat for each source given. A seat's worker starts when it is first needed."""

    def __init__(self, lab: Lab, seats: Sequence[Source]) -> None:
        self.lab, self.seats = lab, seats
        self._workers: dict[int, Worker] = {}

    def __enter__(self) -> Crew:
        return self

    def __exit__(self, *_: object) -> None:
        self.renew()

    def worker(self, seat: int) -> Worker:
        if seat not in self._workers:
            self._workers[seat] = self.lab.start_worker(self.seats[seat])
        return self._workers[seat]

    def ask(self, requests: dict[int, Any], timeout: float) -> dict[int, Any]:
        jobs = [(self.worker(seat), request) for seat, request in requests.items()]
        return dict(zip(requests, ask_all(jobs, timeout), strict=True))

    def release(self, seats: Sequence[int], timeout: float, label: str) -> dict[int, Failed]:
        """Ends the case on these seats, and returns the failures of their teardowns."""
        usable = [seat for seat in seats if not self.worker(seat).spent]
        replies = self.ask(dict.fromkeys(usable, Release()), timeout)
        for seat, reply in replies.items():
            self.worker(seat).spent |= reply is not None
        outputs = {self.worker(seat).take_output().rstrip() for seat in seats}
        if self.lab.options.show_stderr:
            for output in filter(None, sorted(outputs)):
                self.lab.progress.say(f"{label} printed:\n{output}")
        # Replacing only the lost workers would leave one side's processes younger than the other's.
        if any(worker.spent for worker in self._workers.values()):
            self.renew()
        return {seat: reply for seat, reply in replies.items() if isinstance(reply, Failed)}

    def renew(self) -> None:
        workers, self._workers = list(self._workers.values()), {}
        dismiss(workers)
