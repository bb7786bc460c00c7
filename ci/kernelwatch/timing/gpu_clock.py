"""What both GPU timers do around the work: empty L2, watch the streams, read two events."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import torch

from kernelwatch.internals.aten import stock_operators
from kernelwatch.internals.torch import before_each_change_of_stream, spin

# The SM clock at its fastest, so that a wait in cycles is never shorter than was asked.
_CYCLES_PER_SECOND = 2e9
_LONGEST_HOLD = 0.05


def time_on_device(enqueue: Callable[[], object], hold: float) -> float:
    """Seconds that the GPU spends on what `enqueue` launches, from a cold L2.

    The stream is held for `hold` seconds first, so that the launches are queued by the time
    the clock starts and the host's delay is not counted.
    """
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    evict_l2()
    spin(int(min(hold, _LONGEST_HOLD) * _CYCLES_PER_SECOND))
    start.record()
    enqueue()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def evict_l2() -> None:
    # Reading leaves clean lines. Writing would leave the timed kernel to flush dirty ones.
    buffer = _eviction_buffer()
    with stock_operators(only="sum"):
        buffer.sum()


def forget_eviction_buffer() -> None:
    _eviction_buffer.cache_clear()


@cache
@stock_operators()
def _eviction_buffer() -> torch.Tensor:
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    buffer = torch.zeros(3 * l2_bytes // 4, dtype=torch.float32, device="cuda")
    torch.cuda.synchronize()
    return buffer


@dataclass
class StreamLog:
    used: set[torch.cuda.Stream] = field(default_factory=set)
    outside_capture: bool = False  # whether one of them was left while not being captured


@contextmanager
def watching_streams() -> Iterator[StreamLog]:
    """Work on another stream escapes a timer. Native code's own streams are not seen."""
    log = StreamLog()

    def note_stream() -> None:
        log.used.add(torch.cuda.current_stream())
        log.outside_capture |= not torch.cuda.is_current_stream_capturing()

    with before_each_change_of_stream(note_stream):
        yield log
