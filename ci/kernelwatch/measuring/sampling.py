"""One case, on every seat of a crew. Workers prepare together, but sample one at a time."""

from __future__ import annotations

import random
from typing import Any

from kernelwatch.measuring.crew import Crew
from kernelwatch.measuring.pacing import wants_round, workers_that_fit
from kernelwatch.measuring.trial import Arm, Trial
from kernelwatch.worker.protocol import (
    CaseRef,
    Collect,
    Failed,
    Prepare,
    Reading,
    RunPlain,
    Sample,
    Sampled,
    Skipped,
)

_SOLITARY = 0  # as `at_once`: one worker, with no other alive
_GRAPH_TOO_LARGE = Failed("uncapturable", "the graph does not fit in the GPU's memory")

shuffle = random.SystemRandom().shuffle


def sample_case(crew: Crew, trial: Trial) -> None:
    """Adds a reading for each seat to its arm's unfinished wave, or gives the arm an outcome."""
    cases: dict[Arm, CaseRef] = {}
    for arm in trial.live_arms:
        ready = arm.case and crew.lab.with_setup_cache(arm.source, arm.case)
        if isinstance(ready, CaseRef):
            cases[arm] = ready
        else:
            arm.outcome = ready
    arms = {seat: a for seat, source in enumerate(crew.seats) for a in cases if a.source is source}
    queue = list(arms)
    shuffle(queue)
    own_process = any(case.benchmark.own_process for case in cases.values())
    if own_process:
        crew.renew()
    while queue := [seat for seat in queue if arms[seat].outcome is None]:
        group = _Group(crew, trial, {seat: (arms[seat], cases[arms[seat]]) for seat in queue})
        finished = group.measure()
        queue = [seat for seat in queue if seat not in finished]
        if own_process or trial.at_once == _SOLITARY:
            crew.renew()


class _Group:
    """As many of the waiting seats as can hold the case at the same time."""

    def __init__(self, crew: Crew, trial: Trial, waiting: dict[int, tuple[Arm, CaseRef]]) -> None:
        self._crew, self._trial, self._waiting = crew, trial, waiting
        self._timeout = max(crew.lab.timeout(case) for _, case in waiting.values())
        self._seats: list[int] = []
        self._results: dict[int, Reading | Failed | Skipped] = {}

    def measure(self) -> list[int]:
        """Returns the seats that are finished: none if they must try again, fewer at a time."""
        seat, (_, case) = next(iter(self._waiting.items()))
        if case.benchmark.is_kernel:
            self._prepare()
            self._sample()
        else:
            # Its `setup` may use files or ports, so as under asv nothing runs beside it.
            self._seats = [seat]
            self._ask({seat: RunPlain(case, self._crew.lab.options.quick, self._trial.capture)})
        released = self._crew.release(self._seats, self._timeout, self._trial.label)
        for seat, problem in released.items():
            if isinstance(self._results[seat], Reading):
                self._results[seat] = problem
        if self._was_crowded():
            return []
        for seat in self._seats:
            arm, result = self._waiting[seat][0], self._results[seat]
            if isinstance(result, Reading):
                arm.unfinished_wave.append(result)
            elif arm.outcome is None:
                too_large = isinstance(result, Failed) and result.in_graph
                arm.outcome = _GRAPH_TOO_LARGE if too_large else result
        return self._seats

    def _prepare(self) -> None:
        trial, waiting = self._trial, list(self._waiting)
        if trial.footprint is None:
            # One goes ahead, to fill the compile cache and to show how many will fit.
            footprints = self._join(waiting[:1])
            if not footprints:
                return
            trial.footprint = max(footprints.values())
        fitting = workers_that_fit(trial.footprint, len(self._crew.seats))
        allowed = fitting if trial.at_once is None else min(fitting, trial.at_once)
        self._join(waiting[len(self._seats) : max(allowed, 1)])

    def _join(self, seats: list[int]) -> dict[int, float]:
        requests = {}
        for seat in seats:
            arm, case = self._waiting[seat]
            seated = any(self._waiting[other][0] is arm for other in self._seats)
            check = not (arm.waves or arm.unfinished_wave or seated)
            requests[seat] = Prepare(case, self._trial.capture, check)
            self._seats.append(seat)
        return self._ask(requests)

    def _sample(self) -> None:
        quick, on_gpu = self._crew.lab.options.quick, bool(self._trial.footprint)
        taken: dict[int, list[Sampled]] = {}
        while True:
            latest = self._each_in_turn(Sample())
            taken = {seat: [*taken.get(seat, ()), sample] for seat, sample in latest.items()}
            if quick or not wants_round(list(taken.values()), on_gpu=on_gpu):
                break
        self._crew.lab.health.note_busy()
        self._each_in_turn(Collect())

    def _each_in_turn(self, request: object) -> dict[int, Any]:
        seats = [seat for seat in self._seats if seat not in self._results]
        shuffle(seats)
        return {s: reply for seat in seats for s, reply in self._ask({seat: request}).items()}

    def _ask(self, requests: dict[int, Any]) -> dict[int, Any]:
        """Keeps the replies that end a seat's part, and returns the others."""
        replies = self._crew.ask(requests, self._timeout)
        ended = {s: r for s, r in replies.items() if isinstance(r, Reading | Failed | Skipped)}
        self._results.update(ended)
        return {seat: reply for seat, reply in replies.items() if seat not in ended}

    def _was_crowded(self) -> bool:
        """Whether a failure may be the other workers' doing. If so, fewer will go next time."""
        failures = [r for r in self._results.values() if isinstance(r, Failed)]
        short_of_memory = any(f.kind == "memory" or "SIGKILL" in f.message for f in failures)
        timed_out = any(f.kind == "timeout" for f in failures)
        if len(self._seats) > 1 and (short_of_memory or timed_out):
            self._trial.at_once = 1 if timed_out else len(self._seats) // 2
        elif short_of_memory and self._trial.at_once != _SOLITARY:
            self._trial.at_once = _SOLITARY
        else:
            return False
        return True
