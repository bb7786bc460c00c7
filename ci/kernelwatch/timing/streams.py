"""Noticing the streams that a call uses, since work on another stream escapes a timer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from kernelwatch.internals.torch import before_each_change_of_stream


@dataclass
class StreamLog:
    used: set[torch.cuda.Stream] = field(default_factory=set)
    outside_capture: bool = False  # whether one of them was left while not being captured


@contextmanager
def watching_streams() -> Iterator[StreamLog]:
    """Logs the streams that Python code makes current. Native code's own are not seen."""
    log = StreamLog()

    def note_stream() -> None:
        log.used.add(torch.cuda.current_stream())
        log.outside_capture |= not torch.cuda.is_current_stream_capturing()

    with before_each_change_of_stream(note_stream):
        yield log
