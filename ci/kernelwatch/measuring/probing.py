"""The costly probes of one workload. Importing this module does not import torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kernelwatch.metrics.kinds import Figure, ProbedMetric
from kernelwatch.metrics.subject import Subject

if TYPE_CHECKING:
    from kernelwatch.timing.workload import Workload

_MOST_COPIED_BYTES = 1 << 30

_takers: list[Callable[[Workload], None]] = []


def probe(kind: ProbedMetric, subject: Subject, report: Callable[[Figure], None]) -> None:
    from kernelwatch.tensors.contents import Copies
    from kernelwatch.tensors.walking import named_tensors
    from kernelwatch.timing.host import as_timed
    from kernelwatch.timing.workload import keeping_random_state

    workload = subject.workload
    fixed = workload.named(workload.next_inputs()) if workload.fixed_inputs else {}
    copies = Copies(named_tensors(fixed).values(), _MOST_COPIED_BYTES)
    try:
        with as_timed(), keeping_random_state():
            for figure in kind.probe(subject):
                report(figure)
    finally:
        copies.put_back()


@contextmanager
def taking_workload(taker: Callable[[Workload], None]) -> Iterator[None]:
    """For a case that times itself, whose workload exists only while it runs."""
    _takers.append(taker)
    try:
        yield
    finally:
        _takers.clear()


def offer(workload: Workload) -> None:
    if _takers:
        _takers.pop()(workload)
