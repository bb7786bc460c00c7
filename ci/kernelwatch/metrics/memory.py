"""The most that one call allocates, and what each call leaves behind."""

import gc
import operator
import time
from collections.abc import Callable, Iterator

from kernelwatch.metrics.kinds import Figure, ProbedMetric, SampledMetric
from kernelwatch.metrics.subject import Subject

_MATERIAL_SHARE = 0.15  # of all that base's call needs, with its inputs
# A cache that fills up looks like a leak at first, so growth must outlast the usual sizes of one.
_CALLS, _WINDOWS, _ENOUGH_SECONDS, _MOST_BYTES = 5, 60, 10.0, 2 << 30


def _is_material(base: float, head: float, _: float, input_bytes: int) -> bool:
    return head - base >= max(_MATERIAL_SHARE * (base + input_bytes), PEAK_MEMORY.least)


def _leak(subject: Subject) -> Iterator[Figure]:
    from kernelwatch.timing.hardware import bytes_in_use

    def growth(collect: Callable[[], object]) -> float:
        collect()
        before = bytes_in_use()
        for _ in range(_CALLS):
            subject.call()
        collect()
        each = (bytes_in_use() - before) / _CALLS
        return each if each >= LEAK.least else 0.0

    subject.call()
    started, first = time.perf_counter(), bytes_in_use()
    for _ in range(_WINDOWS):
        if not growth(lambda: None):
            yield Figure({"": 0.0})
            return
        if time.perf_counter() - started > _ENOUGH_SECONDS or bytes_in_use() - first > _MOST_BYTES:
            break
    yield Figure({"": growth(gc.collect)})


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
