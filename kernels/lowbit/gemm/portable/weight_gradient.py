"""out[g] = grad[rows of g]ᵀ · a[rows of g] in plain Triton, for GPUs other than Hopper.

Quantised operands come in the tiles of `layout`; bf16 ones as they are. An empty group gives zeros.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.common.groups import TILE_ROWS, Plan, read_group, tile_corner
from lowbit.common.layout import Scaled
from lowbit.common.numerics import MX_BLOCK
from lowbit.common.replay import launch

_BAND = tl.constexpr(8)
# The output tile, the rows summed in a step, and warps.
_BF16_TILE, _FP8_TILE = (128, 128, 64, 4), (128, 128, 128, 8)


@triton.jit
def _load_step(
    tiled: tl.tensor,
    step: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    STEP: tl.constexpr,
    UNIT: tl.constexpr,
) -> tl.tensor:
    """One step of STEP rows, counted from the first tile, where an element stands for UNIT rows."""
    STEPS: tl.constexpr = TILE_ROWS // STEP
    line = (step // STEPS).to(tl.int64) * width + columns[:, None]
    first = (line * STEPS + step % STEPS) * (STEP // UNIT)
    return tl.load(tiled + first + tl.arange(0, STEP // UNIT)[None, :])


@triton.jit
def _weight_gradient_kernel(
    grad: tl.tensor,
    grad_scales: tl.tensor | None,
    a: tl.tensor,
    a_scales: tl.tensor | None,
    out: tl.tensor,
    starts: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    RECIPE: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    group = tl.program_id(1).to(tl.int64)
    start, size, first_tile = read_group(starts, group)
    top, left = tile_corner(tl.program_id(0), N, tl.cdiv(K, BLOCK_K), BLOCK_N, BLOCK_K, _BAND)
    rows, columns = top + tl.arange(0, BLOCK_N), left + tl.arange(0, BLOCK_K)
    # Past an edge, read something valid and discard the result.
    n, k = rows % N, columns % K

    total = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    for done in range(0, size, STEP):
        if RECIPE == "bf16":
            token = done + tl.arange(0, STEP)[:, None]
            row = start.to(tl.int64) + token
            x = tl.load(grad + row * N + n[None, :], token < size, other=0.0)
            y = tl.load(a + row * K + k[None, :], token < size, other=0.0)
            total = tl.dot(x.T, y, total)
        else:
            step = first_tile * (TILE_ROWS // STEP) + done // STEP
            x, y = _load_step(grad, step, n, N, STEP, 1), _load_step(a, step, k, K, STEP, 1)
            if RECIPE == "mxfp8":
                x_scales = _load_step(grad_scales, step, n, N, STEP, MX_BLOCK)
                y_scales = _load_step(a_scales, step, k, K, STEP, MX_BLOCK)
                total = tl.dot_scaled(x, x_scales, "e4m3", y.T, y_scales, "e4m3", total)
            elif RECIPE == "fp8_blockwise":
                x_scales = _load_step(grad_scales, step, n, N, STEP, TILE_ROWS)
                y_scales = _load_step(a_scales, step, k, K, STEP, TILE_ROWS)
                total += tl.dot(x, y.T) * x_scales * y_scales.T
            else:
                total = tl.dot(x, y.T, total, max_num_imprecise_acc=STEP)
    if RECIPE == "fp8_rowwise":
        total *= tl.load(grad_scales + group * N + n)[:, None]
        total *= tl.load(a_scales + group * K + k)[None, :]
    pointers = out + (group * N + rows[:, None]) * K + columns[None, :]
    tl.store(pointers, total.to(tl.bfloat16), (rows[:, None] < N) & (columns[None, :] < K))


def portable_weight_gradient(grad: Scaled, a: Scaled, plan: Plan, recipe: str) -> Tensor:
    n, k = grad.data.shape[1], a.data.shape[1]
    out = a.data.new_empty((plan.groups, n, k), dtype=torch.bfloat16)
    tile = _BF16_TILE if recipe == "bf16" else _FP8_TILE
    block_n, block_k, step, warps = tile
    launch(
        _weight_gradient_kernel, (-(-n // block_n) * -(-k // block_k), plan.groups),
        *grad, *a, out, plan.starts, n, k, recipe, block_n, block_k, step,
        num_warps=warps, num_stages=3,
    )  # fmt: skip
    return out
