"""Taking turns on the GPU. Many may set up on it at once, but whoever times has it alone."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

ALONE, SHARED, NONE = fcntl.LOCK_EX, fcntl.LOCK_SH, fcntl.LOCK_UN
_PLACE_IN_QUEUE = {ALONE: SHARED, SHARED: ALONE, NONE: NONE}


class Turns:
    """One worker's, or one lane's. Its locks end with its process."""

    def __init__(self, shared_dir: Path) -> None:
        self._lock = (shared_dir / "gpu.lock").open("a")
        self._queue = (shared_dir / "queue.lock").open("a")  # shared by those who want it alone
        self._held, self._is_fixed = NONE, False
        self._owner = os.getpid()  # a forked child shares its locks, and must leave them alone

    def hold(self, mode: int) -> None:
        if mode != self._held and not self._is_fixed and os.getpid() == self._owner:
            # Letting go first means that two who both want it alone cannot deadlock.
            fcntl.flock(self._lock, NONE)
            # Those go first. Each would otherwise wait out whatever the one before did next.
            fcntl.flock(self._queue, _PLACE_IN_QUEUE[mode])
            fcntl.flock(self._lock, mode)
            if mode != ALONE:
                fcntl.flock(self._queue, NONE)
            self._held = mode

    @contextmanager
    def holding(self, mode: int = SHARED) -> Iterator[None]:
        before = self._held
        self.hold(mode)
        try:
            yield
        finally:
            self.hold(before)

    @contextmanager
    def resting(self) -> Iterator[None]:
        """For seconds of the host's work, such as compiling, which should keep nobody waiting."""
        # Another thread could outlast the request, and take back a lock that nothing would free.
        may_rest = self._held == SHARED and threading.current_thread() is threading.main_thread()
        with self.holding(NONE) if may_rest else nullcontext():
            yield

    @contextmanager
    def fixed(self) -> Iterator[None]:
        """For work whose turn has been seen to already. Within it, no lock is taken or left."""
        before, self._is_fixed = self._is_fixed, True
        try:
            yield
        finally:
            self._is_fixed = before

    def close(self) -> None:
        self._lock.close()
        self._queue.close()
