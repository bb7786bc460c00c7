"""This GPU's measured ceilings, taken with the same timer as the kernels."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

from kernelwatch.internals.torch import scaled_mm
from kernelwatch.timing.graph import GraphTimer
from kernelwatch.timing.workload import Workload

_SIDE = 8192
_SAMPLES = 7


def bandwidth() -> float:
    """Bytes a second, read plus written, of an elementwise kernel. A `clone` reads lower."""
    shape = (2 * _SIDE, 2 * _SIDE)
    return 4 * shape[0] * shape[1] / _seconds(lambda: (_random(shape),), torch.neg)


def flops(math: str) -> float | None:
    """FLOP/s of the vendor's matrix product; None for arithmetic that this GPU lacks."""
    square = (_SIDE, _SIDE)
    dtypes = {"bf16": torch.bfloat16, "fp16": torch.float16}
    if math in dtypes:
        dtype, multiply = dtypes[math], torch.mm
    elif math == "fp8" and torch.cuda.get_device_capability() >= (8, 9):
        dtype, multiply = torch.float8_e4m3fn, _scaled_mm()
    else:
        return None
    seconds = _seconds(lambda: (_random(square).to(dtype), _random(square).to(dtype).T), multiply)
    return 2 * _SIDE**3 / seconds


def _scaled_mm() -> Callable[..., torch.Tensor]:
    one, multiply = torch.ones((), device="cuda"), scaled_mm()
    return lambda a, b: multiply(a, b, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)


def _random(shape: tuple[int, int]) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _seconds(inputs: Callable[[], Any], call: Callable[..., Any]) -> float:
    timer = GraphTimer(Workload(inputs, call))
    return statistics.median(timer.sample() for _ in range(_SAMPLES))
