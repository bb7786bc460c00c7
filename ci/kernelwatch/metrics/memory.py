"""The most that one call allocates, and what each call leaves behind."""

import gc
import logging
import operator
import sys
import time
import warnings
from collections.abc import Callable, Iterator

from kernelwatch.internals import replacing
from kernelwatch.metrics.kinds import Figure, ProbedMetric, SampledMetric
from kernelwatch.metrics.subject import Subject

_MATERIAL_SHARE = 0.15  # of all that base's call needs, with its inputs
# A cache that fills up looks like a leak at first, so growth must outlast the usual sizes of one.
_ENOUGH, _MOST_BYTES = ((0, 10.0), (300, 3.0), (2200, 0.0)), 2 << 30  # calls, and seconds
_SMALL_OBJECT = 32  # bytes. Python keeps those outside the heap
_STEP, _WINDOW, _WINDOW_SECONDS = 5, 100, 0.2  # some leaks come only once in many calls


def _is_material(base: float, head: float, _: float, input_bytes: int) -> bool:
    return head - base >= max(_MATERIAL_SHARE * (base + input_bytes), PEAK_MEMORY.least)


def _leak(subject: Subject) -> Iterator[Figure]:
    subject.call()
    first, calls, started = _bytes_held(), 0, time.perf_counter()

    def growth(collect: Callable[[], object] = lambda: None) -> float:
        nonlocal calls
        collect()
        before, earlier, end = _bytes_held(), calls, time.perf_counter() + _WINDOW_SECONDS
        while calls == earlier or (calls < earlier + _WINDOW and has_room(end)):
            for _ in range(_STEP):
                subject.call()
            calls += _STEP
        collect()
        each = (_bytes_held() - before) / (calls - earlier)
        return each if each >= LEAK.least else 0.0

    def has_room(end: float) -> bool:
        return _bytes_held() - first < _MOST_BYTES and time.perf_counter() < end

    # pytest keeps each log record and warning, with whatever they hold.
    with replacing(logging.Logger, "handle", lambda *_: None), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while (each := growth()) and has_room(started + min(s for n, s in _ENOUGH if calls >= n)):
            pass
        yield Figure({"": each and growth(gc.collect)})


def _bytes_held() -> int:
    from kernelwatch.timing.hardware import bytes_in_use

    return bytes_in_use() + _SMALL_OBJECT * sys.getallocatedblocks()


PEAK_MEMORY = SampledMetric(
    name="peak_memory",
    unit="bytes",
    threshold=0.0,
    least=1 << 20,
    loss="it needs more memory",
    probe=lambda rotation, _: rotation.peak_memory,
    alike=operator.eq,
    matters=_is_material,
)
LEAK = ProbedMetric(
    name="leak",
    unit="bytes",
    threshold=0.5,
    least=512,  # the GPU's smallest block
    loss="each call leaves memory behind",
    probe=_leak,
    turn=1,
)
KINDS = (PEAK_MEMORY, LEAK)
