"""Keeping the heap's accidents out of host timings.

Forked workers of one side lay their heaps out alike, so whatever a layout costs would repeat in
every one of them and pass for a real change. An unrelated import moved a CPU cast by 20% this way.
"""

import ctypes
import random
from contextlib import suppress

# Options of glibc's mallopt, and the most that it lets the second rise to by itself.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20
_KEPT_FREE = 1 << 30

_padding: list[bytearray] = []


def scatter_heap() -> None:
    """Gives this process a layout of its own, which turns a bias into noise between processes."""
    chance = random.Random()
    sizes = [int(2 ** chance.uniform(3, 14)) for _ in range(chance.randrange(100, 400))]
    blocks = [bytearray(size) for size in sizes]
    _padding.extend(block for block in blocks if chance.random() < 0.5)


def keep_freed_memory() -> None:
    """Whether glibc hands memory back, to fault it in again, otherwise depends on its history."""
    with suppress(AttributeError):  # not glibc
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)
