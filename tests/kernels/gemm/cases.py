"""Inputs and an oracle that share no code with lowbit."""

import itertools

import pytest
import torch

from lowbit import fp8_gemm, grouped_gemm
from lowbit.common.device import Gpu
from lowbit.gemm.problem import Operands

FP8 = torch.float8_e4m3fn
H100 = Gpu("NVIDIA H100 80GB HBM3", 90, 132, hopper=True)
B200 = Gpu("NVIDIA B200", 100, 148, hopper=False)
L40S = Gpu("NVIDIA L40S", 89, 142, hopper=False)
OPS = ["rowwise", "grouped_fp8", "grouped_bf16", "grouped_blockwise", "blockwise"]
GROUPED, BLOCKWISE = OPS[1:4], OPS[3:]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

RAGGED_SIZES = [
    (0, 32, 32),
    (1, 16, 16),
    (7, 48, 144),
    (129, 272, 400),
    (700, 1040, 48),
    (3, 0, 16),
    (3, 16, 0),
]

INT32_MAX = 2**31 - 1
# Offsets for 100 rows, and the ends they are read as.
BAD_OFFSETS = [
    ([50, 20, 70, 60], [50, 50, 70, 70]),
    ([-5, 30, -INT32_MAX - 1, 90], [0, 30, 30, 90]),
    ([40, 101, 10, INT32_MAX], [40, 100, 100, 100]),
    ([INT32_MAX] * 4, [100] * 4),
    ([-1] * 4, [0] * 4),
]


def make(op, sizes, n, k, device="cpu", *, unused=0, exact=True):
    """With `exact`, small integers and power-of-two scales: any order of summing agrees."""
    source = torch.Generator().manual_seed(n + k + sum(sizes))
    dtype = torch.bfloat16 if op == "grouped_bf16" else FP8

    def data(*rows):
        if exact:
            return torch.randint(-2, 3, (*rows, k), generator=source).float().to(dtype)
        return (64 * torch.randn(*rows, k, generator=source)).to(dtype)

    def scale(*rows):
        if dtype != FP8:
            return None
        shape = (*rows, -(-k // 128) if op in BLOCKWISE else 1)
        if exact:
            return 2.0 ** torch.randint(-2 if op in BLOCKWISE else -3, 4, shape, generator=source)
        return 0.01 + torch.rand(shape, generator=source) / 50

    m = sum(sizes) + unused
    groups = (len(sizes),) if op in GROUPED else ()
    ends = torch.tensor(list(itertools.accumulate(sizes)), dtype=torch.int32)
    tensors = data(m), data(*groups, n), ends if groups else None, scale(m)
    tensors += (scale(*groups, -(-n // 128) if op in BLOCKWISE else n),)
    return Operands(op, *(None if each is None else each.to(device) for each in tensors))


def call(x, **options):
    if x.offs is None:
        return fp8_gemm(x.a, x.w, x.a_scale, x.w_scale, bias=x.bias, **options)
    return grouped_gemm(*x[1:6], **options)


def _scaled(data, scales):
    if scales is None or scales.ndim == 0:
        return data.double() * (1 if scales is None else scales.double())
    rows, columns = (torch.arange(size, device=data.device) for size in data.shape[-2:])
    rows = rows if scales.shape[-2] == len(rows) else rows // 128
    columns = columns // 128 * (scales.shape[-1] > 1)
    return data.double() * scales.double()[..., rows[:, None], columns]


def oracle(x, ends=None):
    """In float64: dequantise first, multiply all rows by every weight, then pick."""
    a, w = _scaled(x.a, x.a_scale), _scaled(x.w, x.w_scale)
    if x.offs is None:
        return a @ w.T + (0 if x.bias is None else x.bias.double())
    rows = torch.arange(len(a), device=a.device)[:, None]
    out = a.new_zeros(len(a), w.shape[1])
    for weight, end in reversed(list(zip(w, ends or x.offs.tolist(), strict=True))):
        out = torch.where(rows < end, a @ weight.T, out)
    return out


def assert_exact(out, expected):
    assert out.dtype == torch.bfloat16
    torch.testing.assert_close(out, expected.bfloat16(), rtol=0, atol=0, equal_nan=True)


def relative_error(out, expected):
    return float((out.double() - expected).norm() / expected.norm())
