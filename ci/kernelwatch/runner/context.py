"""What all the steps of one run share."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelwatch.caches import sweep
from kernelwatch.config import Config
from kernelwatch.config.gate import Gate
from kernelwatch.devices.device import Device
from kernelwatch.devices.finding import find_device
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.progress import Progress, progress_for
from kernelwatch.signals import interruptible
from kernelwatch_reports.comparison import Notice

_scratch: ContextVar[Path | None] = ContextVar("scratch", default=None)


class Budget:
    """The time after which doubtful cases get no more waves."""

    def __init__(self, seconds: float) -> None:
        self._started = time.monotonic()
        self._deadline = self._started + seconds

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def is_spent(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def is_short(self) -> bool:
        """Whether there is too little left to do the work so far once more."""
        return self._deadline - time.monotonic() < self.elapsed

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A long build must not leave the measuring without time."""
        started = time.monotonic()
        yield
        self._deadline += time.monotonic() - started


def within_budget(commits: Sequence[str], seconds: float | None) -> Iterator[str]:
    """The first commit, then each that would end in time at the pace so far."""
    started = time.monotonic()
    for done, commit in enumerate(commits):
        spent = time.monotonic() - started
        if done and seconds is not None and spent + spent / done > seconds:
            return
        yield commit


@dataclass(frozen=True)
class Run:
    config: Config
    options: RunOptions
    scratch: Path
    progress: Progress
    device: Device
    budget: Budget
    gate: Gate | None = None
    notices: list[Notice] = field(default_factory=list)

    def warn(self, *notices: Notice) -> None:
        for notice in notices:
            if notice not in self.notices:
                self.notices.append(notice)


@contextmanager
def open_run(config: Config, options: RunOptions, gate: Gate | None = None) -> Iterator[Run]:
    """Holds the device's lock, and leaves no file behind."""
    sweep()
    progress, device = progress_for(options), Device() if options.untimed else find_device()
    with interruptible(), scratch_folder() as folder, device.held(progress.say):
        device.spare_workers = options.spare_workers
        device.note_state(busy=False)
        budget = Budget(config.settings.budget if options.budget is None else options.budget)
        yield Run(config, options, folder, progress, device, budget, gate)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """One that is opened inside another lies in it, so that removing the outer one removes all."""
    outer = _scratch.get()
    with TemporaryDirectory(prefix="kernelwatch-", dir=outer, ignore_cleanup_errors=True) as name:
        token = _scratch.set(folder := Path(name).resolve())
        try:
            yield folder
        finally:
            _scratch.reset(token)
