"""A case while it is being measured."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import CaseRef, Failed, Reading, Skipped
from kernelwatch_reports.comparison import case_label


@dataclass(eq=False)
class SideMeasurement:
    """What one side has measured of one case."""

    source: Source
    case: CaseRef | None  # None if its module could not be imported
    outcome: Failed | Skipped | None = None  # what ended it early
    waves: list[list[Reading]] = field(default_factory=list)
    unfinished_wave: list[Reading] = field(default_factory=list)
    kernels: list[dict[str, Any]] = field(default_factory=list)
    speedups: dict[str, float] = field(default_factory=dict)
    speedup_intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    passes: int = 0  # how many processes have measured it
    failures: list[Failed] = field(default_factory=list)  # those that it may outlive
    strikes: int = 0  # the weight of its failures since its last pass
    is_case_flaky: bool = False  # known to be, on either side
    fingerprint: str | None = None
    seen_wrong: Failed | None = None  # while its fingerprint was taken

    @property
    def first(self) -> Reading | None:
        """The reading of the process that checked the output."""
        return self.waves[0][0] if self.waves else None

    @property
    def failure(self) -> Failed | None:
        return self.outcome if isinstance(self.outcome, Failed) else None

    @property
    def is_flaky(self) -> bool:
        """Whether it failed in some processes and worked in others."""
        return bool(self.failures and self.passes) and not (self.first and self.first.wrong)

    @property
    def samples(self) -> list[list[float]]:
        return [reading.samples for wave in self.waves for reading in wave]

    def medians(self) -> list[list[float]]:
        return [[statistics.median(reading.samples) for reading in wave] for wave in self.waves]

    def means(self) -> list[list[float]]:
        return [[reading.mean for reading in wave] for wave in self.waves]


@dataclass(eq=False)
class Measurement:
    name: str
    params: dict[str, str]
    head: SideMeasurement | None
    base: SideMeasurement | None = None
    capture: bool = True
    is_urgent: bool = True  # whether its next wave runs even when the budget is spent
    footprint: float | None = None  # one worker's share of the GPU's memory
    # A process's first launches are slow, so both sides must time equally many. This sets how many.
    rough_time: float = 0.0
    at_once: int | None = None  # how many workers may hold it, once a fault has shown a limit
    is_identical: bool = False  # its sides' GPU work is the same, so one reading a side is enough
    measured_because: str | None = None  # why it is not
    brief_margin: float | None = None  # while that is being found out, how close its sides must be
    checks_base: bool = False  # whether base, too, is then set against its reference
    notes: list[str] = field(default_factory=list)
    original: CaseRef | None = None  # the case as base's own benchmarks have it
    is_unlisted_on_base: bool = False  # base's copy of its module fails, so it may not be new
    is_dropped: bool = False  # head's benchmarks lack it
    # Base's copy of a benchmark that head has edited, on both sides. It is part of this case.
    recheck: Measurement | None = None
    # If the sides' outputs seem to differ: the case again, in processes that all check theirs.
    confirmation: Measurement | None = None
    checks_every_process: bool = False
    is_peer: bool | None = None  # known only for a script's call, once it has been reached
    is_spared: bool = False  # a peer that gets one process a side
    is_untimed: bool = False  # or none, because another of its family was timed
    seconds_spent: float = 0.0  # on all its waves

    @property
    def label(self) -> str:
        return case_label(self.name, self.params)

    @property
    def labels(self) -> list[str]:
        """Its label on head, and then on base if that is another."""
        old = self.original and case_label(self.original.benchmark.name, self.original.params)
        return list(dict.fromkeys([self.label, old or self.label]))

    @property
    def sides(self) -> list[SideMeasurement]:
        return [side for side in (self.head, self.base) if side is not None]

    @property
    def case(self) -> CaseRef | None:
        return next((side.case for side in self.sides if side.case), None)

    @property
    def live_sides(self) -> list[SideMeasurement]:
        return [side for side in self.sides if side.outcome is None]

    @property
    def waves_done(self) -> int:
        return min((len(side.waves) for side in self.live_sides), default=0)

    def afresh(self) -> Measurement:
        """A copy of the case, of which nothing has been measured."""
        head, base = (s and SideMeasurement(s.source, s.case) for s in (self.head, self.base))
        return replace(self, head=head, base=base, notes=list(self.notes))

    def forget_readings(self) -> None:
        fresh = self.afresh()
        self.head, self.base = fresh.head, fresh.base

    def start_again(self) -> None:
        for side in self.sides:
            side.waves.clear()

    def fall_back_to_events(self) -> bool:
        """Starts again with events on both sides if one could not be captured."""
        lost = [side for side in self.sides if side.failure and side.failure.kind == "uncapturable"]
        timers = {side.first.timer for side in self.sides if side.first}
        if not self.capture or not (lost or timers == {"graph", "events"}):
            return False
        if lost and (failure := lost[0].failure):
            captured = "graph" in timers and len(lost) == 1
            if captured and lost[0] is self.head and self.base:
                who = "Head can no longer be captured in a CUDA graph, though base could"
            elif captured and self.base:
                who = "Base cannot be captured in a CUDA graph, though head can"
            else:
                who = "It cannot be captured in a CUDA graph"
            self.notes.append(f"{who} ({failure.message}). Timed with events instead.")
        for side in lost:
            side.outcome = None
        self.capture = False
        self.footprint = self.at_once = None  # those were the graph's
        self.start_again()
        return True


def in_running_order(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Each script's cases go together and in its own order, since it cannot run backwards."""
    first: dict[object, int] = {}

    def place(item: tuple[int, Measurement]) -> tuple[int, int]:
        position, case = item[0], item[1].case
        if case is None or case.order is None:
            return position, 0
        return first.setdefault(case.benchmark.entry.name, position), case.order

    return [measurement for _, measurement in sorted(enumerate(measurements), key=place)]
