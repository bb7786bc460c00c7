"""From a `KernelBenchmark` and its parameters to a checked workload and its timer."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.benchmark import KernelBenchmark, gpu_available
from kernelwatch.timing.checking import coarser_dtype, disagreement, snapshot
from kernelwatch.timing.device import evict_l2
from kernelwatch.timing.events import EventTimer
from kernelwatch.timing.graph import GraphTimer, NotCapturable
from kernelwatch.timing.host import HostTimer
from kernelwatch.timing.workload import Timer, Workload, tensors_in

_ASV_SAMPLES = 9


def workload_of(benchmark: KernelBenchmark, params: tuple[Any, ...]) -> Workload:
    inputs = partial(benchmark.inputs, *params)
    return Workload(inputs, benchmark.call, benchmark.reset, benchmark.rotate)


def build_timer(workload: Workload, *, capture: bool = True) -> Timer:
    """Raises NotCapturable rather than falling back, since both sides must do that together."""
    if not gpu_available():
        return HostTimer(workload)
    # Its buffer lasts, and if made later could pin a large block that the call has freed.
    evict_l2()
    return GraphTimer(workload) if capture else EventTimer(workload)


def work_of(benchmark: KernelBenchmark, params: tuple[Any, ...]) -> dict[str, Any]:
    methods = {"bytes": benchmark.bytes_moved, "flops": benchmark.flops, "tokens": benchmark.tokens}
    amounts = {name: method(*params) for name, method in methods.items() if method is not None}
    work = {name: float(amount) for name, amount in amounts.items() if amount is not None}
    return {**work, "math": str(benchmark.math)} if work else {}


class Check(NamedTuple):
    wrong: str | None = None  # how the output differs from the reference's
    coarser: str | None = None  # how its dtype is less precise, if that sets the tolerance


def check_output(
    benchmark: KernelBenchmark,
    workload: Workload,
    around_reference: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Check:
    if benchmark.reference is None:
        return Check()
    # The kernel goes first, or an output that it never writes could reuse the reference's memory.
    actual = _outcome(workload, workload.call, nullcontext)
    expected = _outcome(workload, benchmark.reference, around_reference)
    coarser = coarser_dtype(actual, expected) if benchmark.tolerance is None else None
    return Check(disagreement(actual, expected, benchmark.tolerance), coarser)


def samples_for_asv(benchmark: KernelBenchmark, params: tuple[Any, ...]) -> list[float]:
    workload = workload_of(benchmark, params)
    try:
        if problem := check_output(benchmark, workload).wrong:
            raise AssertionError(problem)
        timer = build_timer(workload, capture=benchmark.capture)
    except NotImplementedError as skip:
        if not is_skip(skip, benchmark):
            raise
        raise SkipNotImplemented(str(skip)) from skip
    except NotCapturable as problem:
        raise RuntimeError(
            f"The call cannot be captured in a CUDA graph: {problem}. asv would compare different "
            "timers if it fell back here, so set `capture = False` on the class."
        ) from problem
    return [timer.sample() for _ in range(_ASV_SAMPLES)]


def is_skip(error: NotImplementedError, benchmark: KernelBenchmark) -> bool:
    """As in asv, only set-up may decline. torch raises this type for real faults in a call."""
    frames = error.__traceback__
    while frames is not None:
        if frames.tb_frame.f_code is getattr(benchmark.inputs, "__code__", None):
            return True
        frames = frames.tb_next
    return isinstance(error, SkipNotImplemented)


def _outcome(
    workload: Workload,
    function: Callable[..., Any],
    around: Callable[[], AbstractContextManager[None]],
) -> Any:
    """What a function returns; if that is nothing, its input tensors as it left them."""
    inputs = workload.first_inputs()
    workload.restore(inputs)
    _synchronise()
    with around():
        returned = function(*inputs)
    _synchronise()
    if returned is not None:
        return snapshot(returned)
    if updated := list(tensors_in(snapshot(inputs))):
        return updated
    raise TypeError("There is nothing to check: return the result, or pass its tensors as inputs.")


def _synchronise() -> None:
    if gpu_available():
        torch.cuda.synchronize()
