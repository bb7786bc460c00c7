"""What a launcher must do: start a shard's job somewhere, say how it stands, and stop it."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernelwatch.devices.device import Device


@dataclass(frozen=True)
class JobState:
    phase: Literal["waiting", "running", "over"]
    words: str = ""  # why it waits, or how it ended


class Job(ABC):
    """One attempt at a shard."""

    name: str
    log: Path  # what it prints

    @abstractmethod
    def state(self) -> JobState:
        """It is asked many times a second. Once a job is over, all its files can be seen."""

    @abstractmethod
    def cancel(self) -> None:
        """Asks it to stop, and does not wait."""


class Launcher(ABC):
    count: int  # of shards
    device: Device | None = None  # like those that the jobs will get; None if only they can tell
    shared_folder: Path | None = None  # one that every job can reach; None is the temporary folder

    @abstractmethod
    def start(self, index: int, task: Path) -> Job:
        """Has `launchers.task.run_task` run on this file, for the shard `index`, from 1."""

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(
            prefix="kernelwatch-", dir=self.shared_folder, ignore_cleanup_errors=True
        ) as folder:
            yield Path(folder).resolve()
