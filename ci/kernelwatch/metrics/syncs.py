"""How often a call waits for the GPU, or copies from it to the host."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from kernelwatch.internals.torch import around_each_builtin_operator, before_each_sync, can_watch
from kernelwatch.metrics.kinds import Figure, ProbedMetric
from kernelwatch.metrics.subject import Cause, Subject

_CALLS = 4
_ELSEWHERE = "", "a library"


def _syncs(subject: Subject) -> Iterator[Figure]:
    import torch

    from kernelwatch.timing.hardware import cuda_in_use

    workload, inputs = subject.workload, subject.inputs
    if not cuda_in_use():
        return
    found: dict[Cause, float] = defaultdict(float)

    def note() -> None:
        found[subject.line() or _ELSEWHERE] += 1 / _CALLS

    def note_copy(name: str, arguments: Any, run: Callable[[], Any]) -> Any:
        """One that blocks is a sync, and has been counted."""
        result, (args, options) = run(), arguments
        if name in ("aten::copy_", "aten::_to_copy"):
            source, *flags = args[name == "aten::copy_" :]
            is_queued = options.get("non_blocking") or any(flags)
            if is_queued and getattr(source, "is_cuda", False) and result.is_cpu:
                note()
        return result

    with torch.autograd.set_multithreading_enabled(False):
        for _ in range(_CALLS):
            workload.restore(inputs)
            with before_each_sync(note):
                workload.call(*inputs)
        for _ in range(_CALLS * can_watch()):
            workload.restore(inputs)
            with around_each_builtin_operator(note_copy):
                workload.call(*inputs)
    yield Figure({"": sum(found.values())}, dict(found))


KINDS = (
    ProbedMetric(
        name="syncs",
        unit="",
        threshold=0.0,
        least=0.5,
        loss="it waits for the GPU more often",
        probe=_syncs,
        turn=3,
        is_count=True,
        blame="It waits for the GPU, or copies to the host, in {}.",
    ),
)
