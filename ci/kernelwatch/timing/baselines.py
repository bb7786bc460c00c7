"""A kernel's speedups over its baselines and peers, interleaved in one process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch

from kernelwatch.timing.errors import NotCapturable, first_line
from kernelwatch.timing.host import as_timed, loop_sampler
from kernelwatch.timing.speedups import Sampler, Speedup, measure_speedups
from kernelwatch.timing.timers import build_timer
from kernelwatch.timing.workload import Workload

_LOOP_SECONDS = 0.03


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
        self._ours: dict[bool | None, Sampler] = {}
        self._pairs: dict[str, tuple[Sampler, Sampler]] = {}
        for name, baseline in baselines.items():
            with self._noting_fault(name):
                self._pairs[name] = self._pair(baseline, None if baseline.in_loop else capture)

    def speedups(self, seconds: float) -> dict[str, Speedup]:
        pairs = {}
        for name, pair in self._pairs.items():
            with self._noting_fault(name):
                for sample in pair:
                    sample()  # it may refuse its call only now
                pairs[name] = pair
        return measure_speedups(pairs, seconds)

    @contextmanager
    def _noting_fault(self, name: str) -> Iterator[None]:
        try:
            yield
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # one baseline's fault must not cost the others
            self.problems.append(f"{name} could not be timed: {first_line(error)}")

    def _pair(self, baseline: Workload, capture: bool | None) -> tuple[Sampler, Sampler]:
        """Our timer and the baseline's, always of one kind."""
        if capture is None and self._workload.reset and not baseline.reset:
            raise ValueError("a loop includes `reset`, so it must take the benchmark's own inputs")
        try:
            theirs = _sampler(baseline, capture)
        except NotCapturable:
            return self._pair(baseline, capture=False)
        if capture not in self._ours:
            self._ours[capture] = _sampler(self._workload, capture)
        return self._ours[capture], theirs


def _sampler(workload: Workload, capture: bool | None) -> Sampler:
    """With None, of an ordinary loop."""
    if capture is not None:
        return build_timer(workload, capture=capture).sample
    workload.run(inputs := workload.first_inputs())
    return as_timed()(loop_sampler(partial(workload.launch, inputs), _LOOP_SECONDS))
