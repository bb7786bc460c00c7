"""A job's side of a launch. It shares only files with the controller, so it can run anywhere."""

import os
import pickle
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from kernelwatch.devices.device import Device
from kernelwatch.devices.finding import find_device
from kernelwatch.errors import UserError
from kernelwatch.files import write_atomically
from kernelwatch.runner.plan.shares import Checkouts, Prepared
from kernelwatch.signals import interruptible, was_interrupted

DEVICE = "device"  # a job's first delivery
END = "end"  # its last: the UserError that ended its work, or None
_SIGNAL_SPREAD = 0.1  # seconds by which our own signal may follow our workers'


@dataclass(frozen=True)
class Mailbox:
    """The results of one shard, each under a key. They outlast the attempt that made them."""

    folder: Path

    def deliver(self, key: str, value: object) -> None:
        write_atomically(self.folder / f"{key}.result", pickle.dumps(value))

    def delivered(self) -> set[str]:
        # Listing a folder makes NFS look again, where asking for one file may not.
        return {path.stem for path in self.folder.iterdir() if path.suffix == ".result"}

    def read(self, key: str) -> Any:
        return pickle.loads((self.folder / f"{key}.result").read_bytes())


@dataclass(frozen=True)
class Assignment:
    """Which shard a job measures, on what device, and where its results go."""

    index: int  # from 1
    count: int
    device: Device
    mailbox: Mailbox
    progress_log: Path

    def deliver(self, key: str, value: object) -> None:
        """A scheduler signals all of a job's processes, and workers that it ended are no result."""
        time.sleep(_SIGNAL_SPREAD)
        if was_interrupted():
            raise KeyboardInterrupt
        self.mailbox.deliver(key, value)


Work = Callable[[Assignment], None]


def prepared_once(
    folder: Path, prepare: Callable[[Path], Prepared[Checkouts]]
) -> Prepared[Checkouts]:
    """Checks out and builds for all the shards: whoever comes first does, and the others wait."""
    finished = folder / "prepared.pickle"
    with FileLock(folder.with_suffix(".lock")):
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)  # what a job that died left
            folder.mkdir()
            write_atomically(finished, pickle.dumps(prepare(folder)))
    prepared: Prepared[Checkouts] = pickle.loads(finished.read_bytes())
    return prepared


def write_task(path: Path, work: Work, index: int, count: int) -> None:
    write_atomically(path, pickle.dumps((work, index, count, Path.cwd())))


def run_task(task: Path) -> None:
    work, index, count, folder = pickle.loads(task.read_bytes())
    os.chdir(folder)
    try:
        with interruptible():
            device, log = find_device().description(), task.with_suffix(".progress")
            assignment = Assignment(index, count, device, Mailbox(task.parent), log)
            assignment.mailbox.deliver(f"{DEVICE}-{task.stem}", device)  # each attempt has its own
            try:
                work(assignment)
            except UserError as error:
                assignment.deliver(END, error)
            else:
                assignment.deliver(END, None)
    except KeyboardInterrupt:
        sys.exit("The job was told to stop.")


def _stop_when_input_ends() -> None:
    """However the controller ends, it leaves no job holding a GPU."""
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_input_ends, daemon=True).start()
    run_task(Path(sys.argv[1]))
