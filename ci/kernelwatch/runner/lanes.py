"""A wave of one process a side, in which several pairs of workers take different cases.

Setting a case up is mostly the host's work, so the lanes do that together. As in any wave, all
else stands still while one worker is timed.
"""

from __future__ import annotations

import hashlib
import statistics
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from kernelwatch.caches import cache_folder
from kernelwatch.files import write_atomically
from kernelwatch.runner.context import Run
from kernelwatch.runner.measurement import Measurement
from kernelwatch.runner.pacing import share_for_cases
from kernelwatch.runner.pool import Pool
from kernelwatch.runner.processes import core_count, in_background
from kernelwatch.runner.sampling import sample_case
from kernelwatch.runner.waves import finish_wave, run_once
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import Sample, TimeLaunches

_MOST_LANES = 5
_CORES_A_LANE = 3
_CASES_A_LANE = 4  # fewer would not repay the start of two workers
_GUESSED_SHARE = 0.15  # of the GPU's memory, for both sides of a case that has never run here


def run_in_lanes(run: Run, measurements: Sequence[Measurement], title: str) -> None:
    """The cases that cannot run beside others, or that lacked memory there, go afterwards."""
    sources = list(statistics.mode(tuple(side.source for side in m.sides) for m in measurements))
    sociable = [m for m in measurements if _can_run_beside_others(m, sources)]
    limits = core_count() // _CORES_A_LANE, len(sociable) // _CASES_A_LANE
    lanes = min(*limits, _MOST_LANES, run.config.settings.workers)
    done: set[Measurement] = set()
    if lanes > 1:
        with run.progress.stage(title, len(sociable)) as step, _remembered_shares(run) as shares:
            queue = _Queue(sociable, shares, share_for_cases(lanes * len(sources)))
            floor = Floor()
            work = [(_LanePool(run, sources, floor), queue, step) for _ in range(lanes)]
            try:
                for lane in [in_background(_run_lane, *each) for each in work]:
                    done.update(lane.result())
            finally:
                queue.close()
    if rest := [measurement for measurement in measurements if measurement not in done]:
        run_once(run, rest, 1, title if lanes <= 1 else f"  and of the last {len(rest):,} alone")


class Floor:
    """A lock that many may share, or one may hold alone. One who waits for it alone goes first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._sharing = self._wanting = 0
        self._is_taken = False

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._wanting)
            self._sharing += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharing -= 1
                self._changed.notify_all()

    def take(self) -> None:
        with self._changed:
            self._wanting += 1
            self._changed.wait_for(lambda: not (self._sharing or self._is_taken))
            self._is_taken = True

    def leave(self) -> None:
        with self._changed:
            self._wanting, self._is_taken = self._wanting - 1, False
            self._changed.notify_all()


class _LanePool(Pool):
    """It has the floor to itself from a case's first sample until its last."""

    def __init__(self, run: Run, slots: Sequence[Source], floor: Floor) -> None:
        super().__init__(run, slots)
        self._floor, self._has_floor = floor, False

    def ask(self, requests: dict[int, Any], timeout: float) -> dict[int, Any]:
        if not any(isinstance(r, Sample | TimeLaunches) for r in requests.values()):
            with self._beside_others():
                return super().ask(requests, timeout)
        if not self._has_floor:
            self._floor.take()
            self._has_floor = True
        return super().ask(requests, timeout)

    def renew(self) -> None:
        with self._beside_others():
            super().renew()

    @contextmanager
    def _beside_others(self) -> Iterator[None]:
        if self._has_floor:
            self._floor.leave()
            self._has_floor = False
        with self._floor.shared():
            yield


class _Queue:
    """Hands out cases as the GPU's memory allows, the largest first."""

    def __init__(
        self, measurements: Sequence[Measurement], shares: dict[str, float], room: float
    ) -> None:
        self.shares, self._room = shares, room
        self._waiting = deque(sorted(measurements, key=self._need, reverse=True))
        self._running: dict[Measurement, float] = {}
        self._changed = threading.Condition()

    def take(self) -> Measurement | None:
        with self._changed:
            while self._waiting:
                free = self._room - sum(self._running.values())
                for measurement in self._waiting:
                    if self._need(measurement) <= free or not self._running:
                        self._waiting.remove(measurement)
                        self._running[measurement] = self._need(measurement)
                        return measurement
                self._changed.wait()
            return None

    def finish(self, measurement: Measurement) -> None:
        with self._changed:
            del self._running[measurement]
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._waiting.clear()
            self._changed.notify_all()

    def _need(self, measurement: Measurement) -> float:
        return self.shares.get(measurement.label, _GUESSED_SHARE)


def _run_lane(pool: Pool, queue: _Queue, step: Callable[[int], None]) -> list[Measurement]:
    done = []
    with pool:
        while measurement := queue.take():
            try:
                sample_case(pool, measurement)
            finally:
                queue.finish(measurement)
            finish_wave(measurement)
            readings = [side.first for side in measurement.sides if side.first]
            if readings:
                queue.shares[measurement.label] = sum(each.most_memory for each in readings)
            if not _start_again_if_crowded(measurement):
                done.append(measurement)
            step(1)
    return done


def _start_again_if_crowded(measurement: Measurement) -> bool:
    """What a lack of memory beside other lanes taught says nothing of the case itself."""
    was_crowded = measurement.at_once is not None
    measurement.at_once = None
    if not (was_crowded and any(side.failures for side in measurement.sides)):
        return False
    fresh = measurement.afresh()
    measurement.head, measurement.base = fresh.head, fresh.base
    return True


def _can_run_beside_others(measurement: Measurement, sources: list[Source]) -> bool:
    case = measurement.case
    if case is None or [side.source for side in measurement.sides] != sources:
        return False
    info = case.benchmark
    return info.is_kernel and case.order is None and not (info.own_process or info.setup_cache_key)


@contextmanager
def _remembered_shares(run: Run) -> Iterator[dict[str, float]]:
    """How much of this GPU's memory each case took when it last ran."""
    key = hashlib.sha256(ascii([run.config.asv.project, run.device.model]).encode()).hexdigest()
    file, shares = cache_folder("footprints") / f"{key}.json", {}
    with suppress(OSError, msgspec.DecodeError):
        shares = msgspec.json.decode(file.read_bytes(), type=dict[str, float])
    yield shares
    with suppress(OSError):
        write_atomically(file, msgspec.json.encode(shares))
