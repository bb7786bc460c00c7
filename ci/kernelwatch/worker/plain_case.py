"""Running a plain asv benchmark through asv-runner."""

import math
from typing import Any

from kernelwatch.worker.hardware import describe_device
from kernelwatch.worker.isolation import cuda_in_use
from kernelwatch.worker.protocol import Reading


def run_plain(benchmark: Any) -> Reading:
    result = benchmark.do_run()
    values = result["samples"] if isinstance(result, dict) and "samples" in result else [result]
    return Reading(finite_samples(values), "host", describe_device(cuda_in_use()))


def finite_samples(values: Any) -> list[float]:
    try:
        samples = [float(value) for value in values]
    except (TypeError, ValueError):
        raise TypeError(f"The benchmark gave {values!r:.80}; it must return a number.") from None
    if not samples:
        raise ValueError("The benchmark gave no samples.")
    for sample in samples:
        if not math.isfinite(sample):
            raise ValueError(
                f"The result is {sample}; to skip, raise NotImplementedError in setup."
            )
    return samples
