"""One round of timing, in which all candidates are sampled in turn, wherever they run."""

from __future__ import annotations

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from kernelwatch.worker.protocol import Failed, Reading

Seat = TypeVar("Seat")  # what holds one candidate, ready to be timed
Ceilings = tuple[float | None, dict[str, float]]  # bytes/s, and FLOP/s by kind of arithmetic

_MOST_SEATS = 16
_FEWEST_ROUNDS, _USUAL_ROUNDS, _SECONDS_A_SEAT = 3, 7, 0.05

_shuffle = random.SystemRandom().shuffle


@dataclass(frozen=True)
class Heat:
    names: Sequence[str]
    seats: int = 1  # for each name
    checks: bool = False
    timer: str | None = None  # None: whichever suits each candidate
    stand_in: str | None = None  # the candidate that serves as the reference

    @property
    def capture(self) -> bool:
        return self.timer != "events"


class Arena(ABC, Generic[Seat]):
    """Where the candidates of one size run."""

    has_bound = False  # whether each seat is a process of its own
    seconds = 0.0  # after which doubtful candidates are timed no further
    _at_once = _MOST_SEATS

    @abstractmethod
    def open(self, names: Sequence[str], heat: Heat) -> list[Seat | Failed]:
        """The stand-in comes first. If it fails, the others need not be tried."""

    @abstractmethod
    def sample(self, seat: Seat) -> float | Failed: ...

    @abstractmethod
    def finish(self, seat: Seat) -> Reading | Failed:
        """Checks the timed outputs, and gives all that is known but the samples."""

    @abstractmethod
    def close(self) -> None:
        """Gives up the seats that were last opened."""

    @abstractmethod
    def ceilings(self, math: str) -> Ceilings: ...

    def were_crowded(self, failures: Sequence[Failed]) -> list[Failed]:
        """Those that may be the other seats' doing."""
        return [failure for failure in failures if failure.lacks_memory]

    def run(self, heat: Heat) -> tuple[dict[str, list[Reading]], dict[str, Failed]]:
        """Deals the candidates to the seats at random, which is what the rank test relies on."""
        _shuffle(waiting := list(heat.names) * heat.seats)
        waiting.sort(key=lambda name: name != heat.stand_in)
        readings: dict[str, list[Reading]] = {}
        faults: dict[str, Failed] = {}
        while waiting and heat.stand_in not in faults:
            names, waiting = waiting[: self._at_once], waiting[self._at_once :]
            try:
                results = self._time(self.open(names, heat), heat)
            finally:
                self.close()
            crowded = self.were_crowded([r for r in results if isinstance(r, Failed)])
            for name, result in zip(names, results, strict=False):
                if isinstance(result, Reading):
                    readings.setdefault(name, []).append(result)
                elif result in crowded and len(names) > 1:
                    self._at_once = len(names) // 2
                    waiting.append(name)
                else:
                    faults[name] = result
            waiting = [name for name in waiting + names[len(results) :] if name not in faults]
        return {name: each for name, each in readings.items() if name not in faults}, faults

    def _time(self, seats: Sequence[Seat | Failed], heat: Heat) -> list[Reading | Failed]:
        ended = {n: seat for n, seat in enumerate(seats) if isinstance(seat, Failed)}
        going = {n: seat for n, seat in enumerate(seats) if not isinstance(seat, Failed)}
        samples: dict[int, list[float]] = {n: [] for n in going}
        deadline = time.monotonic() + _SECONDS_A_SEAT * len(going)
        for done in range(_USUAL_ROUNDS if heat.checks or self.has_bound else _FEWEST_ROUNDS):
            if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                break
            _shuffle(order := [n for n in going if n not in ended])
            for n in order:
                if isinstance(value := self.sample(going[n]), Failed):
                    ended[n] = value
                else:
                    samples[n].append(value)

        def result(n: int) -> Reading | Failed:
            found = ended.get(n) or (self.finish(going[n]) if heat.checks else Reading([], "", {}))
            return found if isinstance(found, Failed) else replace(found, samples=samples[n])

        return list(map(result, range(len(seats))))
