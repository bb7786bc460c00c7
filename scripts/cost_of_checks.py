"""What one process spends on checking a case's output, for a few of lowbit's benchmarks.

Run it from the repository's root: `python -m scripts.cost_of_checks`. It prints a Markdown table.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import casts, gemm, training
from kernelwatch.benchmark import KernelBenchmark, workload_of
from kernelwatch.checks.agreement import disagreement
from kernelwatch.measuring.measure import measure
from kernelwatch.timing.hardware import synchronise
from kernelwatch.timing.workload import Workload

CASES: list[tuple[KernelBenchmark, tuple[Any, ...]]] = [
    *((casts.Fp8Rowwise(), (shape,)) for shape in casts.EVERY[:3]),
    (gemm.Fp8Rowwise(), (gemm.ROWWISE[-1],)),
    (training.GroupedLinear(), ("bf16", training.SHAPE)),
]


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    synchronise()
    started = time.perf_counter()
    result = function()
    synchronise()
    return result, time.perf_counter() - started


def one_comparison(workload: Workload) -> float:
    def compare() -> None:
        assert workload.reference is not None
        actual = workload.call(*workload.first_inputs())
        disagreement(actual, workload.reference(*workload.first_inputs()), workload.tolerance)

    return timed(compare)[1]


def all_checks(workload: Workload) -> float:
    """What measuring takes with them, beyond what it takes without."""
    reading, with_checks = timed(partial(measure, workload, samples=1))
    if reading.wrong or reading.notes:
        raise SystemExit(f"A check did not pass: {reading.wrong or reading.notes}")
    return with_checks - timed(partial(measure, workload, samples=1, check=False))[1]


def main() -> None:
    print("| Case | One call against the reference | All checks | All, without a reference |")
    print("| --- | ---: | ---: | ---: |")
    for benchmark, params in CASES:
        ours = workload_of(benchmark, params)
        ways = (
            (one_comparison, ours),
            (all_checks, ours),
            (all_checks, replace(ours, reference=None)),
        )
        # The first try also compiles and loads kernels.
        seconds = [min(way(workload) for _ in range(2)) for way, workload in ways]
        name = f"{type(benchmark).__module__.partition('.')[2]}.{type(benchmark).__name__}"
        cells = [f"`{name}` {params[-1]}", *(f"{1e3 * each:,.0f} ms" for each in seconds)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
