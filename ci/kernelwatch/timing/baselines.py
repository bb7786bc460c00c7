"""A kernel's speedups over its baselines and peers, interleaved in one process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from kernelwatch.timing.errors import NotCapturable, first_line
from kernelwatch.timing.speedups import Speedup, measure_speedups
from kernelwatch.timing.timers import build_timer
from kernelwatch.timing.workload import Timer, Workload


class BaselineTimers:
    def __init__(
        self,
        workload: Workload,
        baselines: Mapping[str, Workload],
        *,
        capture: bool,
    ) -> None:
        self.problems: list[str] = []
        self._workload = workload
        self._ours: dict[bool, Timer] = {}
        self._pairs: dict[str, tuple[Timer, Timer]] = {}
        for name, baseline in baselines.items():
            with self._noting_fault(name):
                self._pairs[name] = self._pair(baseline, capture)

    def speedups(self, seconds: float) -> dict[str, Speedup]:
        pairs = {}
        for name, (ours, theirs) in self._pairs.items():
            with self._noting_fault(name):
                for timer in (ours, theirs):
                    timer.sample()  # it may refuse its call only now
                pairs[name] = ours.sample, theirs.sample
        return measure_speedups(pairs, seconds)

    @contextmanager
    def _noting_fault(self, name: str) -> Iterator[None]:
        try:
            yield
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # one baseline's fault must not cost the others
            self.problems.append(f"{name} could not be timed: {first_line(error)}")

    def _pair(self, baseline: Workload, capture: bool) -> tuple[Timer, Timer]:
        """Our timer and the baseline's, always of one kind."""
        try:
            theirs = build_timer(baseline, capture=capture)
        except NotCapturable:
            return self._pair(baseline, capture=False)
        if capture not in self._ours:
            self._ours[capture] = build_timer(self._workload, capture=capture)
        return self._ours[capture], theirs
