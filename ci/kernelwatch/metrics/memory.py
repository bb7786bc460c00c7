"""The most that one call allocates, and what each call leaves behind."""

import gc
import operator
import time
from collections.abc import Iterator

from kernelwatch.metrics.kinds import Figure, ProbedMetric, SampledMetric
from kernelwatch.metrics.subject import Subject

_MATERIAL_SHARE = 0.15  # of all that base's call needs, with its inputs
# A cache that fills up looks like a leak at first, so growth must outlast the usual sizes of one.
_CALLS, _MOST_WINDOWS, _FEWEST_WINDOWS, _ENOUGH_SECONDS = 10, 30, 3, 2.0
_MOST_LEAKED_BYTES = 1 << 30


def _is_material(base: float, head: float, _: float, input_bytes: int) -> bool:
    return head - base >= max(_MATERIAL_SHARE * (base + input_bytes), PEAK_MEMORY.least)


def _leak(subject: Subject) -> Iterator[Figure]:
    from kernelwatch.timing.hardware import bytes_in_use

    subject.call()
    started, levels = time.perf_counter(), [bytes_in_use()]
    for window in range(1, _MOST_WINDOWS + 1):
        for call in range(1, _CALLS + 1):  # noqa: B007
            subject.call()
            if is_late := time.perf_counter() - started > _ENOUGH_SECONDS:
                break
        if bytes_in_use() - levels[-1] >= LEAK.least * call:
            gc.collect()
        levels.append(bytes_in_use())
        growth = (levels[-1] - levels[-2]) / call
        is_enough = is_late or levels[-1] - levels[0] > _MOST_LEAKED_BYTES
        if growth < LEAK.least or (is_enough and window >= _FEWEST_WINDOWS):
            break
    yield Figure({"": growth if growth >= LEAK.least else 0.0})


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
