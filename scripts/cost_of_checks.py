"""What one process spends on checking a case's output, for a few of lowbit's benchmarks.

Run it from the repository's root: `python -m scripts.cost_of_checks`. It prints a Markdown table.
"""

import time
from typing import Any

from benchmarks import casts, gemm, training
from kernelwatch.benchmark import KernelBenchmark, workload_of
from kernelwatch.measuring.measure import measure
from kernelwatch.timing.hardware import synchronise
from kernelwatch.timing.workload import Workload

CASES: list[tuple[KernelBenchmark, tuple[Any, ...]]] = [
    *((casts.Fp8Rowwise(), (shape,)) for shape in casts.EVERY[:3]),
    (gemm.Fp8Rowwise(), (gemm.ROWWISE[-1],)),
    (training.GroupedLinear(), ("bf16", training.SHAPE)),
]


def seconds_to_measure(workload: Workload, *, check: bool) -> float:
    synchronise()
    started = time.perf_counter()
    reading = measure(workload, samples=1, check=check)
    synchronise()
    if check and (reading.wrong or reading.notes):
        raise SystemExit(f"A check did not pass: {reading.wrong or reading.notes}")
    return time.perf_counter() - started


def seconds_to_check(workload: Workload) -> float:
    return seconds_to_measure(workload, check=True) - seconds_to_measure(workload, check=False)


def main() -> None:
    print("| Case | All checks |\n| --- | ---: |")
    for benchmark, params in CASES:
        workload = workload_of(benchmark, params)
        # The first try also compiles and loads kernels.
        seconds = min(seconds_to_check(workload) for _ in range(2))
        name = f"{type(benchmark).__module__.partition('.')[2]}.{type(benchmark).__name__}"
        print(f"| `{name}` {params[-1]} | {1e3 * seconds:,.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
