"""A `KernelBenchmark` as a case for kernelwatch's timers. Importing this module imports torch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from kernelwatch.benchmark import Baseline, KernelBenchmark, workload_of
from kernelwatch.timing.workload import Workload
from kernelwatch.worker.timed_case import TimedCase


def timed_case(benchmark: KernelBenchmark, params: tuple[Any, ...]) -> TimedCase:
    ours = workload_of(benchmark, params)

    def others(method: Callable[..., Any]) -> dict[str, Workload]:
        return {name: _other_workload(ours, other) for name, other in method(*params).items()}

    return TimedCase(
        ours,
        work=partial(_work_of, benchmark, params),
        baselines=partial(others, benchmark.baselines) if benchmark.baselines else None,
        peers=partial(others, benchmark.peers) if benchmark.peers else None,
    )


def _work_of(benchmark: KernelBenchmark, params: tuple[Any, ...]) -> dict[str, Any]:
    methods = {"bytes": benchmark.bytes_moved, "flops": benchmark.flops, "tokens": benchmark.tokens}
    amounts = {name: method(*params) for name, method in methods.items() if method is not None}
    work = {name: float(amount) for name, amount in amounts.items() if amount is not None}
    return {**work, "math": str(benchmark.math)} if work else {}


def _other_workload(ours: Workload, other: Baseline | Callable[..., Any]) -> Workload:
    other = other if isinstance(other, Baseline) else Baseline(other)
    own = other.inputs and Workload(other.inputs, other.call, rotate=ours.rotate)
    return replace(own or ours, call=other.call, in_loop=other.in_loop)
