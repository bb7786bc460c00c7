"""Which candidates are timed, how often, and where each ends up.

A first heat checks and briefly times them all. Its readings choose who goes on, so they never
enter a test of significance. The rest are timed in waves, as the sides of a comparison are.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

from kernelwatch.config.rules import DEVICE_THRESHOLD, Rules
from kernelwatch.errors import UserError
from kernelwatch.fingerprints.fingerprint import difference
from kernelwatch.ranking.heats import Arena, Heat
from kernelwatch.ranking.result import Ranking, Standing, Verdict
from kernelwatch.verdicts.decision import Decision, decide, differ, typical
from kernelwatch.verdicts.plan import FALSE_ALARM_BOUND, Plan
from kernelwatch.worker.protocol import Failed, Reading
from kernelwatch_reports.comparison import Device, Work
from kernelwatch_reports.render.formatting import join_words
from kernelwatch_reports.render.rates import ceiling_share

# How far a candidate's best sample must trail to lose at once: far beyond the spread between
# processes, which on a busy host can be threefold. A third is enough for several processes.
_CLEAR_LOSS = {"graph": 0.1, "events": 0.2, "host": 9.0}
# On a GPU it is also enough for one, if that is still so many times the spread that was seen.
_SPREADS, _FEWEST_IN_WAVE = 5, 3
_MOST_SHARE = 1.2


def rank_sizes(
    names: Sequence[str],
    arena_for: Callable[[tuple[Any, ...]], Arena[Any]],
    sizes: Sequence[Any] | None,
    *,
    has_reference: bool,
) -> Ranking:
    """`arena_for` takes the size alone in a tuple, or an empty one if there is no sweep."""
    if not names or sizes == []:
        raise UserError("There is nothing to rank.", "Give at least one candidate and one size.")
    sweep = {str(size): (size,) for size in sizes} if sizes else {"": ()}
    rankings = {
        label: _Contest(arena_for(size), len(sweep)).run(names, has_reference=has_reference)
        for label, size in sweep.items()
    }
    return Ranking.over(rankings) if sizes else rankings[""]


class _Contest:
    def __init__(self, arena: Arena[Any], sizes: int) -> None:
        self._arena, self._sizes = arena, sizes
        self._first: dict[str, Reading] = {}
        self._faults: dict[str, Failed] = {}
        self._waves: list[dict[str, list[float]]] = []  # a figure for each seat
        self._twins: dict[str, str] = {}  # each with the candidate that is timed for it
        self._leaders: set[str] = set()
        self._plan, self._timer = Plan.for_cases(sizes), "graph"
        self._notes: list[str] = []

    def run(self, names: Sequence[str], *, has_reference: bool) -> Ranking:
        self._check(list(names), has_reference=has_reference)
        deadline, entered = time.monotonic() + self._arena.seconds, set[str]()
        while len(going := self._undecided()) > 1 and len(self._waves) < len(self._plan.waves):
            if len(self._waves) > 1 and time.monotonic() > deadline:
                break
            if not self._waves and self._timer != "host":  # it may show the rest to have lost
                near = self._seconds(going[0]) * (1 + _CLEAR_LOSS[self._timer] / 3)
                going = going[: max(sum(self._seconds(n) < near for n in going), _FEWEST_IN_WAVE)]
            entered.update(going)
            # Any of them may come out ahead of any other by chance.
            self._plan = Plan.for_cases(self._sizes * len(entered) * (len(entered) - 1))
            self._wave(Heat(going, self._plan.waves[len(self._waves)], timer=self._timer))
        bound = FALSE_ALARM_BOUND if self._arena.has_bound else None
        standings = [_failed(name, self._faults[name]) for name in names if name in self._faults]
        if not self._first:
            return Ranking.of(standings, false_alarm_bound=bound)
        reading = self._first[self._best()]
        device, work = Device(**reading.device), Work(**reading.work)
        if self._timer != "host":
            ceilings = self._arena.ceilings(work.math if work.flops else "")
            device.bandwidth_ceiling, device.flops_ceilings = ceilings
        standings += [self._standing(name, work, device) for name in self._first]
        where = {"device": device.name, "timer": self._timer}
        return Ranking.of(standings, false_alarm_bound=bound, notes=self._notes, **where)

    def _check(self, names: list[str], *, has_reference: bool) -> None:
        timer = None
        while names := [name for name in names if name not in self._faults]:
            stand_in = None if has_reference else names[0]
            readings, faults = self._arena.run(Heat(names, 1, True, timer, stand_in))
            if stand_in in faults:  # so the others' faults may not be their own
                self._faults[stand_in] = faults[stand_in]
                continue
            self._faults |= faults
            timers = {name: readings[name][0].timer for name in names if name in readings}
            if len(set(timers.values())) > 1 and not timer:
                eager = join_words([str(n) for n in timers if timers[n] == "events"], "or")
                self._notes.append(f"No CUDA graph can hold {eager}, so all are timed with events.")
                timer = "events"
                continue
            self._first = {name: readings[name][0] for name in timers}
            self._timer = next(iter(timers.values()), self._timer)
            if not has_reference:
                is_alone = len(timers) == 1 and any(f.kind == "wrong" for f in faults.values())
                doubt = " No other agrees with it, so make sure that it is right." * is_alone
                self._notes.append(f"The outputs were checked against {stand_in}'s.{doubt}")
            break
        self._find_twins()

    def _find_twins(self) -> None:
        self._twins = {}
        for (other, old), (name, new) in combinations(self._first.items(), 2):
            if not difference(old.fingerprint, new.fingerprint):
                self._twins.setdefault(name, self._twins.get(other, other))

    def _wave(self, heat: Heat) -> None:
        readings, faults = self._arena.run(heat)
        self._faults |= faults
        self._first = {name: each for name, each in self._first.items() if name not in faults}
        self._find_twins()
        wave = {n: [statistics.median(r.samples) for r in each] for n, each in readings.items()}
        # Not all are in every wave, so what the machine has drifted by is taken out.
        drift = typical([[self._seconds(n) / typical([wave[n]]) for n in wave] or [1.0]])
        self._waves.append({name: [drift * each for each in wave[name]] for name in wave})

    def _seconds(self, name: str) -> float:
        waves = [wave[name] for wave in self._waves if name in wave]
        return typical(waves) if waves else statistics.median(self._first[name].samples)

    def _best(self) -> str:
        return min((name for name in self._first if name not in self._twins), key=self._seconds)

    def _undecided(self) -> list[str]:
        """The leader, and those that have neither lost nor been found its equal."""
        if not self._first:
            return []
        self._leaders.add(best := self._best())
        others = sorted(self._first.keys() - {best, *self._twins}, key=self._seconds)
        return [best, *(n for n in others if not (self._has_lost(n) or self._is_settled(n, best)))]

    def _is_settled(self, name: str, best: str) -> bool:
        if self._met(name, best):
            return self._judge(name, best).settled
        # A tie is no alarm, and under a graph one process is off by far less than the threshold.
        ours, theirs = [statistics.median(self._first[each].samples) for each in (name, best)]
        return self._timer == "graph" and not differ(ours, theirs, DEVICE_THRESHOLD)

    def _met(self, name: str, other: str) -> list[dict[str, list[float]]]:
        return [wave for wave in self._waves if name in wave and other in wave]

    def _judge(self, name: str, other: str) -> Decision:
        """By the first heat's samples if they never met, which is good only for an interval."""
        waves = self._met(name, other) or [{n: self._first[n].samples for n in (name, other)}]
        theirs, ours = ([wave[each] for wave in waves] for each in (other, name))
        threshold = Rules(None, advisory=False, higher_is_better=False).threshold(self._timer)
        return decide(theirs, ours, self._plan, threshold=threshold)

    def _has_lost(self, name: str) -> bool:
        margin = at_once = _CLEAR_LOSS[self._timer]
        spreads = [max(each) / min(each) - 1 for wave in self._waves for each in wave.values()]
        if len(spreads) >= _FEWEST_IN_WAVE and self._timer != "host":
            at_once = min(max(_SPREADS * max(spreads), margin / 3), margin)
        for leader in self._leaders.intersection(self._first) - {name}:
            if not (waves := self._met(name, leader)):
                usual = statistics.median(self._first[leader].samples)
                has_lost = min(self._first[name].samples) > (1 + at_once) * usual
            else:
                is_clear = all(min(w[name]) > (1 + margin / 3) * max(w[leader]) for w in waves)
                has_lost = is_clear or self._judge(name, leader).verdict == "slower"
            if has_lost:
                return True
        return False

    def _standing(self, name: str, work: Work, device: Device) -> Standing:
        best, timed, reading = self._best(), self._twins.get(name, name), self._first[name]
        seconds, remarks = self._seconds(timed), list(reading.notes)
        ratio, interval = seconds / self._seconds(best), None
        verdict: Verdict = "best" if name == best else "tied"
        if timed != name:
            remarks.append(f"It gives the GPU the same work as {timed}, so they were timed once.")
        if timed != best:
            decision = self._judge(timed, best)
            if decision.interval and decision.ratio:
                low, high = (ratio / decision.ratio * bound for bound in decision.interval)
                interval = low, high
            if self._has_lost(timed):
                verdict = "slower"
            elif decision.verdict == "inconclusive":
                remarks.append("The noise is too large to tell it from the best.")
        # A kernel that reads only a part of its inputs has no share that can be told.
        share = ceiling_share(work, seconds, device)
        return Standing(
            name=name,
            verdict=verdict,
            seconds=seconds,
            ratio=ratio,
            interval=interval,
            ceiling_share=share if share and share < _MOST_SHARE else None,
            reason=" ".join(remarks) or None,
            launch_time=reading.metrics.get("launch_time"),
            peak_memory=reading.metrics.get("peak_memory"),
        )


def _failed(name: str, fault: Failed) -> Standing:
    verdict: Verdict = "wrong" if fault.kind == "wrong" else "broken"
    return Standing(name=name, verdict=verdict, reason=fault.message, details=fault.details or None)
