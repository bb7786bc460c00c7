"""Noticing the streams that a call uses, since work on another stream escapes a timer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass
class StreamLog:
    used: set[torch.cuda.Stream] = field(default_factory=set)
    outside_capture: bool = False  # whether one of them was left while not being captured


@contextmanager
def watching_streams() -> Iterator[StreamLog]:
    """Logs the streams that Python code makes current. Native code's own are not seen."""
    log = StreamLog()
    set_stream = torch._C._cuda_setStream

    def logging_set_stream(*args: Any, **kwargs: Any) -> None:
        log.used.add(torch.cuda.current_stream())
        log.outside_capture |= not torch.cuda.is_current_stream_capturing()
        set_stream(*args, **kwargs)

    torch._C._cuda_setStream = logging_set_stream
    try:
        yield log
    finally:
        torch._C._cuda_setStream = set_stream
