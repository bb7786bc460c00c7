"""What the controller knows of the device that its workers use: its name, lock and health."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from kernelwatch.devices.processor import processor_name
from kernelwatch.errors import MachineFault
from kernelwatch_reports import comparison

# CI runners give each job a temporary folder of its own, and the locks must be shared.
_LOCK_FOLDER = "/tmp/kernelwatch-locks"


@dataclass
class Device:
    """A device whose state cannot be read. Subclasses add what their vendor's library tells."""

    identity: str | None = None  # names its lock; None if the machine has no GPU
    model: str | None = None  # of the GPU
    driver: str | None = None
    selector: dict[str, str] = field(default_factory=dict)  # variables that hide all other GPUs
    processor: str = field(default_factory=processor_name)
    spare_workers: int = field(default=0, kw_only=True)  # ours, among the processes that hold it
    architecture: str | None = field(default=None, kw_only=True)  # such as "sm_90", if it is known

    @property
    def name(self) -> str:
        return self.model or self.processor

    def description(self) -> Device:
        """A copy that can be sent to another process."""
        return Device(self.identity, self.model, self.driver, self.selector, self.processor)

    def note_state(self, *, busy: bool) -> None:
        """Takes a reading, either right after a case or while none of our workers is alive."""

    def warnings(self) -> list[comparison.Notice]:
        """What the readings so far show to be amiss."""
        return []

    def is_exclusive(self) -> bool:
        """Whether it admits only one process at a time."""
        return False

    def series_names(self) -> list[str]:
        """The names that its results may be stored under: on the GPU, and on the processor."""
        return [self.model, f"{self.processor} with {self.model}"] if self.model else [self.name]

    def series_name(self, used: comparison.Device) -> str:
        return (self.model or used.name) if used.kind == "gpu" else self.series_names()[-1]

    @contextmanager
    def held(self, say: Callable[[str], None]) -> Iterator[None]:
        """Waits for the lock that all users of the machine share, so that runs take turns."""
        if self.identity is None:
            yield
            return
        lock = _lock(self.identity)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for another kernelwatch run to finish with this GPU ({lock.lock_file})")
            lock.acquire()
        except OSError as error:
            raise MachineFault(
                f"Cannot take the GPU's lock, {lock.lock_file}: {error.strerror}.",
                "Set KERNELWATCH_LOCK_DIR to a folder that every user of this GPU can write to.",
            ) from None
        try:
            yield
        finally:
            lock.release()

    def is_held(self) -> bool:
        try:
            if self.identity is not None:
                _lock(self.identity).acquire(blocking=False).lock.release()
        except OSError as error:  # `held` reports any but a Timeout, with its remedy
            return isinstance(error, Timeout)
        return False


def _lock(identity: str) -> FileLock:
    folder = Path(os.environ.get("KERNELWATCH_LOCK_DIR") or _LOCK_FOLDER)
    with suppress(OSError):  # another user made it; acquiring says so if it is unusable
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    return FileLock(folder / f"{identity.replace('/', '-')}.lock", mode=0o666)
