"""What both GPU timers do around the work: empty L2, hold the stream, read two events."""

from collections.abc import Callable
from functools import cache

import torch

from kernelwatch.internals.torch import spin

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
    _eviction_buffer().sum()


@cache
def _eviction_buffer() -> torch.Tensor:
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    buffer = torch.zeros(3 * l2_bytes // 4, dtype=torch.float32, device="cuda")
    torch.cuda.synchronize()
    return buffer
