"""Ctrl-C and SIGTERM, which is how a CI job is cancelled, both end in a report."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Long enough to stop the workers and write the report. A later signal interrupts that too.
_GRACE_SECONDS = 10.0
_last_interrupt = -_GRACE_SECONDS


@contextmanager
def interruptible() -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            # A lost terminal must not leave Slurm jobs behind, unless `nohup` says to go on.
            hangup = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
            for number in (signal.SIGINT, signal.SIGTERM, *hangup):
                restore.callback(signal.signal, number, signal.signal(number, _interrupt))
        yield


def was_interrupted() -> bool:
    """Whether a signal has ever come, even if another error then took its exception's place."""
    return _last_interrupt >= 0


def _interrupt(number: int, frame: object) -> None:
    global _last_interrupt
    if time.monotonic() - _last_interrupt >= _GRACE_SECONDS:
        _last_interrupt = time.monotonic()
        raise KeyboardInterrupt
