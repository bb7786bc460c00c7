"""What all the steps of one run share."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.caches import sweep
from kernelwatch.config import Config
from kernelwatch.config.gate import Gate
from kernelwatch.devices.device import Device
from kernelwatch.devices.finding import find_device
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.processes import KeptServer, scratch_folder
from kernelwatch.runner.progress import Progress, progress_for
from kernelwatch.runner.workers import Workers
from kernelwatch.signals import interruptible
from kernelwatch.worker.protocol import Entry
from kernelwatch_reports.comparison import Notice

_kept_server: ContextVar[KeptServer | None] = ContextVar("kept_server", default=None)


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
    workers: Workers
    notices: list[Notice] = field(default_factory=list)
    peer_families: set[tuple[Entry, str | None]] = field(default_factory=set)
    ceilings: dict[str, float | None] = field(default_factory=dict)

    def warn(self, *notices: Notice) -> None:
        for notice in notices:
            if notice not in self.notices:
                self.notices.append(notice)


@contextmanager
def keeping_server() -> Iterator[None]:
    """The runs on a GPU that are opened meanwhile share one import of torch."""
    with ExitStack() as cleanup:
        cleanup.callback(_kept_server.reset, _kept_server.set(KeptServer(cleanup)))
        yield


@contextmanager
def open_run(config: Config, options: RunOptions, gate: Gate | None = None) -> Iterator[Run]:
    """Holds the device's lock, and leaves neither a process nor a file behind."""
    sweep()
    progress, device = progress_for(options), find_device()
    # Workers take their server's hash seed and addresses, which could move a CPU's timings.
    kept = _kept_server.get() if device.identity else None
    with (
        interruptible(),
        scratch_folder(kept.folder if kept else None) as folder,
        device.held(progress.say),
    ):
        device.note_state(busy=False)
        scratch = Path(folder).resolve()
        budget = Budget(config.settings.budget if options.budget is None else options.budget)
        # Many variables are read only when a process starts, or when it imports torch.
        configs = (gate.base, gate.head) if gate else (config,)
        variables = [{**c.settings.env, **own} for c in configs for own in options.environments]
        alike = not options.pythons and all(each == variables[0] for each in variables)
        with closing(Workers(config, scratch, device, share_server=alike, kept=kept)) as workers:
            yield Run(config, options, scratch, progress, device, budget, workers)
