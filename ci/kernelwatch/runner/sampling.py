"""One case, on every slot of a pool. Workers prepare together, but sample one at a time."""

from __future__ import annotations

import math
import random
from typing import Any

from kernelwatch.fingerprints.fingerprint import difference
from kernelwatch.metrics import LAUNCH_TIME
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.runner.pacing import (
    launch_tries,
    wants_brief_round,
    wants_round,
    workers_that_fit,
)
from kernelwatch.runner.peers import reach_case
from kernelwatch.runner.pool import Pool
from kernelwatch.runner.retries import note_result, refuse_fault_of_machine
from kernelwatch.worker.protocol import (
    CaseRef,
    Collect,
    Failed,
    GetFingerprint,
    Prepare,
    Reading,
    RunWhole,
    Sample,
    Sampled,
    Skipped,
    TimeLaunches,
)

_SOLITARY = 0  # as `at_once`: one worker, with no other alive
_GRAPH_TOO_LARGE = Failed("uncapturable", "the graph does not fit in the GPU's memory")

shuffle = random.SystemRandom().shuffle


def sample_case(pool: Pool, measurement: Measurement) -> bool:
    """Adds a reading for each slot to its side's unfinished wave, or gives the side an outcome.

    Returns False, having done neither, if the pool's neighbours may have left it too little room.
    """
    cases: dict[SideMeasurement, CaseRef] = {}
    for side in measurement.live_sides:
        ready = side.case and pool.run.workers.with_setup_cache(side.source, side.case)
        if isinstance(ready, CaseRef):
            cases[side] = ready
        else:
            refuse_fault_of_machine(ready, pool.run.scratch)
            side.outcome = ready
    sides = {slot: a for slot, source in enumerate(pool.slots) for a in cases if a.source is source}
    queue = list(sides)
    shuffle(queue)
    if queue and any(case.order is not None for case in cases.values()):
        queue = reach_case(pool, measurement, {s: (sides[s], cases[sides[s]]) for s in queue})
    own_process = any(case.benchmark.own_process for case in cases.values())
    if own_process:
        pool.renew()
    while queue := [slot for slot in queue if sides[slot].outcome is None]:
        group = _Group(
            pool, measurement, {slot: (sides[slot], cases[sides[slot]]) for slot in queue}
        )
        finished = group.measure()
        if pool.has_neighbours and not finished:
            measurement.forget_readings()
            return False
        queue = [slot for slot in queue if slot not in finished]
        if own_process or measurement.at_once == _SOLITARY:
            pool.renew()
    return True


class _Group:
    """As many of the waiting slots as can hold the case at the same time."""

    def __init__(
        self,
        pool: Pool,
        measurement: Measurement,
        waiting: dict[int, tuple[SideMeasurement, CaseRef]],
    ) -> None:
        self._pool, self._measurement, self._waiting = pool, measurement, waiting
        self._timeout = max(pool.run.workers.timeout(case) for _, case in waiting.values())
        self._seats: list[int] = []
        self._results: dict[int, Reading | Failed | Skipped] = {}

    def measure(self) -> list[int]:
        """Returns the slots that are finished: none if they must try again, fewer at a time."""
        slot, (side, case) = next(iter(self._waiting.items()))
        if case.benchmark.is_kernel:
            self._prepare()
            self._sample()
        else:
            # Its `setup` may use files or ports, so as under asv nothing runs beside it.
            quick, capture = self._pool.run.options.quick, self._measurement.capture
            request = RunWhole(case, quick, capture, self._is_to_check(side))
            self._seats = [slot]
            self._ask({slot: request})
        released = self._pool.release(self._seats, self._timeout, self._measurement.label)
        for slot, problem in released.items():
            if isinstance(self._results[slot], Reading):
                self._results[slot] = problem
        for result in self._results.values():
            refuse_fault_of_machine(result, self._pool.run.scratch)
        if self._was_crowded():
            return []
        unchecked: set[SideMeasurement] = set()
        for slot in self._seats:
            side, result = self._waiting[slot][0], self._results[slot]
            if isinstance(result, Failed) and result.kind == "graph_memory":
                result = _GRAPH_TOO_LARGE
            # A side's first reading must be that of the process which checked the output.
            if not (isinstance(result, Reading) and side in unchecked):
                note_result(side, result, is_base=side is self._measurement.base)
            if not (side.waves or side.unfinished_wave):
                unchecked.add(side)
        return self._seats

    def _prepare(self) -> None:
        measurement, waiting = self._measurement, list(self._waiting)
        if measurement.brief_margin is not None:  # head's reference needs the most room
            waiting.sort(key=lambda slot: self._waiting[slot][0] is not measurement.head)
        if measurement.footprint is None:
            # One goes ahead, to fill the compile cache and to show how many will fit.
            # A brief timing has one worker a side, and each has its own code to compile.
            is_pair = measurement.brief_margin is not None and measurement.at_once is None
            footprints = self._join(waiting[: 1 + is_pair])
            if not footprints:
                return
            measurement.footprint = max(footprints.values())
        fitting = workers_that_fit(measurement.footprint, len(self._pool.slots))
        allowed = fitting if measurement.at_once is None else min(fitting, measurement.at_once)
        self._join(waiting[len(self._seats) : max(allowed, 1)])

    def _join(self, slots: list[int]) -> dict[int, float]:
        requests, measurement = {}, self._measurement
        for slot in slots:
            side, case = self._waiting[slot]
            is_brief = measurement.brief_margin is not None
            is_implied = is_brief and side is measurement.base and not measurement.checks_base
            check = self._is_to_check(side) and not is_implied
            requests[slot] = Prepare(case, measurement.capture, check, is_brief)
            self._seats.append(slot)
        return self._ask(requests)

    def _is_to_check(self, side: SideMeasurement) -> bool:
        """Whether the side's next process checks the output. A peer's is not the project's."""
        has_slot = any(self._waiting[other][0] is side for other in self._seats)
        is_first = not (side.waves or side.unfinished_wave or has_slot)
        return self._measurement.checks_every_process or (
            is_first and not self._measurement.is_peer
        )

    def _sample(self) -> None:
        quick, on_gpu = self._pool.run.options.quick, bool(self._measurement.footprint)
        if (margin := self._measurement.brief_margin) is not None:
            return self._sample_briefly(margin)
        taken: dict[int, list[Sampled]] = {}
        while True:
            taken = self._with_round(taken)
            if quick or not wants_round(list(taken.values()), on_gpu=on_gpu):
                break
        self._pool.run.device.note_state(busy=True)
        self._each_in_turn(Collect(self._measurement.rough_time))

    def _sample_briefly(self, margin: float) -> None:
        """The launch times are taken on the way, so that collecting needs no quiet machine."""
        fingerprints = list(self._ask_seated(GetFingerprint()).values())
        may_agree = len(fingerprints) < 2 or not difference(*fingerprints)
        taken = self._with_round({})
        request = TimeLaunches(self._measurement.rough_time)
        for _ in launch_tries():
            times = {self._waiting[s][0]: t for s, t in self._each_in_turn(request).items()}
            head, base = map(times.get, self._measurement.sides)
            if not (may_agree and base and head) or LAUNCH_TIME.alike(base, head):
                break
        taken = self._with_round(taken)
        while wants_brief_round(list(taken.values()), margin if may_agree else math.inf):
            taken = self._with_round(taken)
        self._pool.run.device.note_state(busy=True)
        self._ask_seated(Collect(self._measurement.rough_time))

    def _ask_seated(self, request: object) -> dict[int, Any]:
        return self._ask({slot: request for slot in self._seats if slot not in self._results})

    def _with_round(self, taken: dict[int, list[Sampled]]) -> dict[int, list[Sampled]]:
        latest = self._each_in_turn(Sample())
        if latest and not self._measurement.rough_time:
            self._measurement.rough_time = min(sample.value for sample in latest.values())
        return {slot: [*taken.get(slot, ()), sample] for slot, sample in latest.items()}

    def _each_in_turn(self, request: object) -> dict[int, Any]:
        slots = [slot for slot in self._seats if slot not in self._results]
        shuffle(slots)
        return {s: reply for slot in slots for s, reply in self._ask({slot: request}).items()}

    def _ask(self, requests: dict[int, Any]) -> dict[int, Any]:
        """Keeps the replies that end a slot's part, and returns the others."""
        replies = self._pool.ask(requests, self._timeout)
        ended = {s: r for s, r in replies.items() if isinstance(r, Reading | Failed | Skipped)}
        self._results.update(ended)
        return {slot: reply for slot, reply in replies.items() if slot not in ended}

    def _was_crowded(self) -> bool:
        """Whether a failure may be the other workers' doing. If so, fewer will go next time."""
        failures = [r for r in self._results.values() if isinstance(r, Failed)]
        short_of_memory = any(f.lacks_memory for f in failures)
        timed_out = any(f.kind == "timeout" for f in failures)
        if len(self._seats) > 1 and (short_of_memory or timed_out):
            self._measurement.at_once = 1 if timed_out else len(self._seats) // 2
        elif short_of_memory and self._measurement.at_once != _SOLITARY:
            self._measurement.at_once = _SOLITARY
        else:
            return False
        return True
