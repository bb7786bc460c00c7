"""One case, on every slot of a pool. Workers prepare together, but sample one at a time."""

from __future__ import annotations

import math
import random
import time
from typing import Any

from kernelwatch.checks import Checking
from kernelwatch.fingerprints.fingerprint import difference
from kernelwatch.metrics.host_time import LAUNCH_TIME
from kernelwatch.runner.cases import Variant
from kernelwatch.runner.execute.jobs import Job
from kernelwatch.runner.execute.pacing import (
    FEWEST_CALLS,
    launch_tries,
    wants_brief_round,
    wants_round,
    workers_that_fit,
)
from kernelwatch.runner.execute.pool import Pool
from kernelwatch.runner.faults import refuse_fault_of_machine, refuse_outside_code
from kernelwatch.runner.steps import Fingerprint, Result, Tracing
from kernelwatch.worker.protocol import (
    CaseRef,
    Collect,
    EndSampling,
    Failed,
    GetFingerprint,
    Prepare,
    Reach,
    Reading,
    RunWhole,
    Sample,
    Sampled,
    TimeLaunches,
)

_GRAPH_TOO_LARGE = Failed("uncapturable", "the graph does not fit in the GPU's memory")
_Seats = dict[int, tuple[Variant, CaseRef]]  # by slot

shuffle = random.SystemRandom().shuffle


def sample_case(pool: Pool, job: Job) -> bool:
    """Adds to the job a result for each slot that it needs.

    Returns False, having kept none, if other pools' cases may have left it too little room.
    """
    started, seats = time.monotonic(), _seats(pool, job)
    if seats and job.plan.script:
        seats = _reach(pool, job, seats)
    own_process = any(case.benchmark.own_process for _, case in seats.values())
    if own_process:
        pool.renew()
    while seats := {slot: seat for slot, seat in seats.items() if seat[0] in job.going}:
        finished = _Group(pool, job, seats).measure()
        if pool.shares_gpu and not finished:
            job.results.clear()
            return False
        seats = {slot: seat for slot, seat in seats.items() if slot not in finished}
        if own_process or job.needs.no_idle_workers:
            pool.renew()
    job.seconds += time.monotonic() - started
    _favour_bases_configs(pool, job)
    return True


def _favour_bases_configs(pool: Pool, job: Job) -> None:
    variants = job.step.variants
    tuned = (r.tuned for v in variants if v.is_base for r in job.readings(v) if r.tuned)
    if choices := next(tuned, None):
        for case in (v.case for v in variants if v.case and not v.case.is_trial):
            pool.workers.favour(case, choices)


def _seats(pool: Pool, job: Job) -> _Seats:
    """In a random order."""
    seats = []
    for variant in job.going:
        assert variant.case, "a variant without a case has a problem, and so takes no step"
        ready = pool.workers.ready(variant.source, variant.case)
        if isinstance(ready, CaseRef):
            seats += [
                (n, (variant, ready)) for n, s in enumerate(pool.slots) if s is variant.source
            ]
        else:
            refuse_fault_of_machine(ready, pool.run.scratch)
            job.results_of(variant).append(ready)
    shuffle(seats)
    return dict(seats)


def _reach(pool: Pool, job: Job, seats: _Seats) -> _Seats:
    """Has the scripts run up to the case, all at once. Returns the seats that are to time it."""
    leads = {slot: seats[slot] for slot in {v: slot for slot, (v, _) in seats.items()}.values()}
    if job.step.spares_peer and job.is_peer:
        return leads
    going = seats if job.needs.at_once is None else dict([next(iter(leads.items()))])
    asked = [slot for slot in leads if job.is_peer is None and slot in going]
    requests = {slot: Reach(case, slot in asked) for slot, (_, case) in going.items()}
    replies = pool.ask(requests, max(pool.workers.timeout(case) for _, case in going.values()))
    # Preparing the case meets any failure again, and knows what to make of it.
    if any(pool.worker(slot).retired for slot in going):
        pool.renew()
    job.peers |= {seats[slot][0]: replies[slot] is True for slot in asked}
    return leads if job.step.spares_peer and job.is_peer else seats


class _Group:
    """As many of the waiting slots as can hold the case at the same time."""

    def __init__(self, pool: Pool, job: Job, waiting: _Seats) -> None:
        self._pool, self._job, self._needs, self._waiting = pool, job, job.needs, waiting
        self._timeout = max(pool.workers.timeout(case) for _, case in waiting.values())
        self._seated: list[int] = []
        self._checking: list[int] = []
        self._results: dict[int, Result] = {}

    def measure(self) -> list[int]:
        """Returns the slots that are finished: none if they must try again, fewer at a time."""
        job, pool, step = self._job, self._pool, self._job.step
        slot, (_, case) = next(iter(self._waiting.items()))
        if (is_traced := isinstance(step, Tracing)) or not case.benchmark.is_kernel:
            # Its `setup` may use files or ports, so as under asv no twin runs beside it.
            quick = pool.run.options.quick or is_traced
            self._ask({slot: RunWhole(case, quick, step.capture, self._seat(slot), is_traced)})
        elif isinstance(step, Fingerprint):
            # Head's reference needs the most room. Each side has its own code to compile.
            order = sorted(self._waiting, key=lambda slot: self._waiting[slot][0].is_base)
            self._prepare(order, ahead=2 if self._needs.at_once is None else 1)
            self._sample_briefly()
        else:
            self._prepare(list(self._waiting), ahead=1)
            self._sample()
        for slot, problem in pool.release(self._seated, self._timeout, job.plan.label).items():
            if isinstance(self._results[slot], Reading):
                self._results[slot] = problem
        for result in self._results.values():
            refuse_fault_of_machine(result, pool.run.scratch)
        if self._was_crowded():
            return []
        self._keep_results()
        return self._seated

    def _keep_results(self) -> None:
        job, unchecked = self._job, set()
        for slot in self._seated:
            variant, result = self._waiting[slot][0], self._results[slot]
            if not variant.is_base:
                refuse_outside_code(result)
            if isinstance(result, Failed) and result.kind == "graph_memory":
                result = _GRAPH_TOO_LARGE
            # A variant's first reading must be that of a process which checked the output.
            if (
                not isinstance(result, Reading)
                or variant not in unchecked
                or slot in self._checking
            ):
                job.results_of(variant).append(result)
            if slot in self._checking and not job.readings(variant):
                unchecked.add(variant)

    def _seat(self, slot: int) -> Checking:
        """Returns how far its process checks the output. A peer's is not the project's."""
        job, variant = self._job, self._waiting[slot][0]
        has_seat = any(self._waiting[other][0] is variant for other in self._seated)
        self._seated.append(slot)
        is_first = not (has_seat or job.readings(variant))
        if job.step.checks(variant, is_first=is_first) and (
            job.step.checks_peer or not job.is_peer
        ):
            self._checking.append(slot)
        return job.step.checking if slot in self._checking else Checking.NONE

    def _prepare(self, slots: list[int], ahead: int) -> None:
        needs = self._needs
        if needs.footprint is None:
            # Some go ahead, to fill the compile cache and to show how many will fit.
            if not (footprints := self._join(slots[:ahead])):
                return
            needs.footprint = max(footprints.values())
        fitting = workers_that_fit(needs.footprint, len(self._pool.slots))
        self._join(slots[len(self._seated) : min(fitting, needs.at_once or fitting)])

    def _join(self, slots: list[int]) -> dict[int, float]:
        step, requests = self._job.step, {}
        is_brief = isinstance(step, Fingerprint)
        for slot in slots:
            case = self._waiting[slot][1]
            # Nothing is known of the time at a size that is only tried.
            most_calls = FEWEST_CALLS if case.is_trial else self._needs.most_calls
            requests[slot] = Prepare(case, step.capture, self._seat(slot), is_brief, most_calls)
        return self._ask(requests)

    def _sample(self) -> None:
        quick, on_gpu = self._pool.run.options.quick, bool(self._needs.footprint)
        taken = self._with_round({})
        margin = self._job.step.margin
        while not quick and wants_round(list(taken.values()), margin, on_gpu=on_gpu):
            taken = self._with_round(taken)
        self._pool.run.device.note_state(busy=True)
        self._ask(dict.fromkeys(self._active(), EndSampling()))
        self._each_in_turn(Collect(self._needs.rough_time))

    def _sample_briefly(self) -> None:
        """The launch times are taken on the way, so that collecting needs no quiet machine."""
        fingerprints = list(self._ask(dict.fromkeys(self._active(), GetFingerprint())).values())
        may_agree = len(fingerprints) < 2 or not difference(*fingerprints)
        taken = self._with_round({})
        for _ in launch_tries():
            replies = self._each_in_turn(TimeLaunches(self._needs.rough_time))
            times = {self._waiting[slot][0].is_base: reply for slot, reply in replies.items()}
            base, head = times.get(True), times.get(False)
            if not (may_agree and base and head) or LAUNCH_TIME.alike(base, head):
                break
        taken = self._with_round(taken)
        margin = self._job.step.margin if may_agree else math.inf
        while wants_brief_round(list(taken.values()), margin):
            taken = self._with_round(taken)
        self._pool.run.device.note_state(busy=True)
        self._ask(dict.fromkeys(self._active(), Collect(self._needs.rough_time)))

    def _active(self) -> list[int]:
        return [slot for slot in self._seated if slot not in self._results]

    def _with_round(self, taken: dict[int, list[Sampled]]) -> dict[int, list[Sampled]]:
        latest = self._each_in_turn(Sample())
        if latest and not self._needs.rough_time:
            self._needs.rough_time = min(sample.value for sample in latest.values())
        return {slot: [*taken.get(slot, ()), sample] for slot, sample in latest.items()}

    def _each_in_turn(self, request: object) -> dict[int, Any]:
        shuffle(slots := self._active())
        return {s: reply for slot in slots for s, reply in self._ask({slot: request}).items()}

    def _ask(self, requests: dict[int, Any]) -> dict[int, Any]:
        """Keeps the replies that end a slot's part, and returns the others."""
        replies = self._pool.ask(requests, self._timeout)
        ended = {slot: reply for slot, reply in replies.items() if isinstance(reply, Result)}
        self._results.update(ended)
        return {slot: reply for slot, reply in replies.items() if slot not in ended}

    def _was_crowded(self) -> bool:
        """Whether a failure may be the other workers' doing. If so, fewer will go next time."""
        failures = [r for r in self._results.values() if isinstance(r, Failed)]
        short_of_memory = any(f.lacks_memory for f in failures)
        timed_out = any(f.kind == "timeout" for f in failures)
        if len(self._seated) > 1 and (short_of_memory or timed_out):
            self._needs.at_once = 1 if timed_out else len(self._seated) // 2
        elif short_of_memory and not self._needs.no_idle_workers:
            self._needs.at_once, self._needs.no_idle_workers = 1, True
        else:
            return False
        return True
