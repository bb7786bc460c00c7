"""The controller's side of a launch: it starts the shards, follows them, and tries each twice."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelwatch.config import Config
from kernelwatch.devices.device import Device
from kernelwatch.errors import UserError
from kernelwatch.launchers.gpus import GpuLauncher
from kernelwatch.launchers.launcher import Job, Launcher
from kernelwatch.launchers.slurm import SlurmLauncher
from kernelwatch.launchers.task import DEVICE, END, Assignment, Mailbox, Work, write_task
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.progress import Progress, ProgressReader
from kernelwatch_reports.render.formatting import clip, join_words, one_line

_ATTEMPTS = 2
_POLL_SECONDS = 0.1
_SECONDS_TO_STOP = 8.0


@dataclass
class _Shard:
    index: int
    mailbox: Mailbox
    attempts: int = 0
    name: str = ""  # of its latest job
    status: str = ""
    job: Job | None = None  # None once it has ended, or been given up
    progress: ProgressReader | None = None
    keys: set[str] = field(default_factory=set)  # of its deliveries so far


class Launch:
    def __init__(self, launcher: Launcher, folder: Path, work: Work, count: int) -> None:
        self.device = launcher.device
        self.losses: list[str] = []  # what became of each shard that was given up
        self._launcher, self._work = launcher, work
        self._shards = [_Shard(n, Mailbox(folder / f"shard-{n}")) for n in range(1, count + 1)]
        self._progress = Progress()
        self._said: set[str] = set()  # shards say much the same

    @contextmanager
    def running(self) -> Iterator[Launch]:
        """No job outlives the block."""
        try:
            for shard in self._shards:
                shard.mailbox.folder.mkdir()
                self._start(shard)
            yield self
        finally:
            self._stop()

    def wait_for(self, key: str) -> dict[int, Any]:
        """Each shard's delivery, by its index. One that has ended without it is left out."""
        with self._progress.showing():
            while any(shard.job and key not in shard.keys for shard in self._shards):
                time.sleep(_POLL_SECONDS)
                for shard in self._shards:
                    self._follow(shard)
                self._progress.show(self._rows())
        return self.delivered(key)

    def delivered(self, key: str) -> dict[int, Any]:
        return {s.index: s.mailbox.read(key) for s in self._shards if key in s.keys}

    def _rows(self) -> list[str]:
        names = defaultdict(list)
        for shard in self._shards:
            names[shard.status].append(shard.name)
        return [f"  {join_words(each)}: {status}" for status, each in names.items()]

    def _start(self, shard: _Shard) -> None:
        shard.attempts += 1
        task = shard.mailbox.folder / f"attempt-{shard.attempts}.task"
        write_task(task, self._work, shard.index, len(self._shards))
        shard.progress = ProgressReader(task.with_suffix(".progress"))
        shard.job = self._launcher.start(shard.index, task)

    def _follow(self, shard: _Shard) -> None:
        if not (shard.job and shard.progress):
            return
        # The state comes first: a job may deliver and end between the two looks.
        job, state = shard.job, shard.job.state()
        news = shard.mailbox.delivered() - shard.keys
        shard.keys |= news
        for line in shard.progress.read():
            if line not in self._said:
                self._said.add(line)
                self._progress.say(line)
        for key in news:
            if key.startswith(DEVICE):
                self._check_model(shard.mailbox.read(key))
        shard.name, shard.status = job.name, state.words or shard.progress.status
        if END in news:
            shard.job, shard.status = None, "done"
            if error := shard.mailbox.read(END):
                raise error
        elif state.phase == "over":
            shard.job = None
            self._lost(shard, f"{state.words}{_last_words(job)}")

    def _lost(self, shard: _Shard, cause: str) -> None:
        if shard.attempts < _ATTEMPTS:
            self._progress.say(f"Shard {shard.index} ({shard.name}) is run again. {cause}")
            self._start(shard)
        else:
            self.losses.append(f"Shard {shard.index} ({shard.name}) was lost twice. {cause}")
            self._progress.say(self.losses[-1])
            shard.status = "lost"

    def _check_model(self, device: Device) -> None:
        self.device = self.device or device
        if (device.model is None) != (self.device.model is None):
            raise UserError(
                f"One job saw a GPU ({device.model or self.device.model}), and another saw none.",
                "Check that each GPU that the scheduler hands out works, with `nvidia-smi`.",
            )
        if device.name != self.device.name:
            raise UserError(
                f"The jobs got different hardware, whose results are never mixed: "
                f"{self.device.name} and {device.name}.",
                'Ask for one model, with "partition" or "constraint" in the setting `slurm`.',
            )

    def _stop(self) -> None:
        live = [(shard, shard.job) for shard in self._shards if shard.job]
        for _, job in live:
            job.cancel()
        # They report what they had finished, and must let go of the folder before it is removed.
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for shard, job in live:
            while job.state().phase != "over" and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            shard.job, shard.keys = None, shard.mailbox.delivered()


def launcher_for(config: Config, options: RunOptions) -> Launcher | None:
    """None: this process measures, on the first GPU."""
    if options.gpus is not None and options.slurm is not None:
        raise UserError(
            "--gpus and --slurm were both given.",
            "Give --gpus for this machine's GPUs, or --slurm for jobs that get one GPU each.",
        )
    if options.slurm is not None:
        return SlurmLauncher(options.slurm, config.settings.slurm)
    return None if options.gpus is None else GpuLauncher(options.gpus)


def device_of(launcher: Launcher) -> Device:
    """A login node cannot see the GPUs, so a job is sent to look."""
    if launcher.device is None:
        with launcher.scratch() as folder, Launch(launcher, folder, _idle, 1).running() as launch:
            launch.wait_for(END)
        if launch.device is None:
            raise UserError(launch.losses[0], "Mend that, and run the same command again.")
        launcher.device = launch.device
    return launcher.device


def _idle(assignment: Assignment) -> None:
    """Every job names its device before it starts its work."""


def _last_words(job: Job) -> str:
    with suppress(OSError, IndexError):
        last = job.log.read_text(errors="replace").strip().splitlines()[-1]
        return f" Its log ends: {clip(one_line(last), 200).rstrip('.')}."
    return ""
