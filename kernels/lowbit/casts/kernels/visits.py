"""Sorts the tokens' visits by expert, and adds the experts' rows back to their tokens.

Visit v belongs to token v // top_k, and has a row of its own among the experts' inputs. Each token
reads its own visits' rows, so nothing is atomic and the sums repeat bit for bit.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.common.formats import next_power_of_two
from lowbit.common.replay import launch, replayed

# A program holds this many values of all of a token's visits, and no more than a strip of each.
_TILE, _STRIP = 4096, 1024


@triton.jit(do_not_specialize=["visits", "tokens"])
def _sort_kernel(
    choices: tl.tensor,
    order: tl.tensor,
    inverse: tl.tensor,
    offs: tl.tensor,
    whole: tl.tensor,
    visits: tl.tensor,
    tokens: tl.tensor,
    STEP: tl.constexpr,
) -> None:
    """A program counts the visits to earlier experts, and puts those to its own after them."""
    expert, row = tl.program_id(0), 0
    for first in range(0, visits, STEP):
        visit = first + tl.arange(0, STEP)
        row += tl.sum(
            (tl.load(choices + visit, visit < visits, other=expert) < expert).to(tl.int32)
        )
    for first in range(0, visits, STEP):
        visit = first + tl.arange(0, STEP)
        own = tl.load(choices + visit, visit < visits, other=-1) == expert
        rows = row + tl.cumsum(own.to(tl.int32)) - 1
        tl.store(order + rows, visit, own)
        tl.store(inverse + visit, rows, own)
        row += tl.sum(own.to(tl.int32))
    tl.store(offs + expert, row)
    tl.store(whole, tokens, expert == 0)


def sort_visits(choices: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A stable sort: each row's visit, each visit's row, and the routed and shared offsets."""
    count = choices.numel()
    order, inverse = choices.new_empty(count), choices.new_empty(count)
    offs, whole = (choices.new_empty(groups, dtype=torch.int32) for groups in (experts, 1))
    launch(
        _sort_kernel, (experts,), choices, order, inverse, offs, whole, count, len(choices), _TILE,
        num_warps=16,
    )  # fmt: skip
    return order, inverse, offs, whole


@triton.jit
def _scatter_kernel(
    rows: tl.tensor,
    inverse: tl.tensor,
    base: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor | None,
    gates: tl.tensor | None,
    grad_gates: tl.tensor | None,
    COLS: tl.constexpr,
    VISITS: tl.constexpr,
    SLOTS: tl.constexpr,
    STRIP: tl.constexpr,
) -> None:
    token, slot = tl.program_id(0).to(tl.int64), tl.arange(0, SLOTS)[:, None]
    visit, real = token * VISITS + slot, slot < VISITS
    row = tl.load(inverse + visit, real, other=0)
    OUT: tl.constexpr = out.dtype.element_ty
    if gates is not None:
        gate = tl.load(gates + visit, real, other=0.0).to(tl.float32)
        products = tl.zeros((SLOTS, STRIP), tl.float32)
    for first in range(0, COLS, STRIP):
        col = first + tl.arange(0, STRIP)[None, :]
        at, inside = token * COLS + col, col < COLS
        values = tl.load(rows + row * COLS + col, real & inside, other=0.0).to(tl.float32)
        own = tl.load(base + at, inside).to(tl.float32)
        if gates is not None:
            product = values * tl.load(tokens + at, inside, other=0.0).to(tl.float32)
            # Rounded where autograd rounds, as are the values.
            products += product.to(OUT if gates.dtype == out.dtype else tl.float32).to(tl.float32)
            values = (values * gate).to(OUT).to(tl.float32)
        total = tl.sum(values, axis=0, keep_dims=True).to(OUT).to(tl.float32)
        tl.store(out + at, (own + total).to(OUT), inside)
    if gates is not None:
        summed = tl.sum(products, axis=1, keep_dims=True)
        tl.store(grad_gates + visit, summed.to(gates.dtype.element_ty), real)


def _launch(rows: Tensor, inverse: Tensor, base: Tensor, *rest: Tensor | None) -> None:
    tokens, cols = base.shape
    visits = len(rows) // tokens
    slots = next_power_of_two(visits)
    strip = min(max(_TILE // slots, 8), _STRIP, next_power_of_two(cols))
    # A fused multiply-add would skip a product's rounding.
    launch(
        _scatter_kernel, (tokens,), rows, inverse, base, *rest, cols, visits, slots, strip,
        enable_fp_fusion=False,
    )  # fmt: skip


@replayed
def scatter(rows: Tensor, inverse: Tensor, base: Tensor) -> Tensor:
    """`base`, plus the rows of each token's visits. `inverse` holds each visit's row."""
    out = base.new_empty(base.shape)
    _launch(rows, inverse, base, out, None, None, None)
    return out


@replayed
def scatter_gradient(
    rows: Tensor, inverse: Tensor, base: Tensor, tokens: Tensor, gates: Tensor
) -> tuple[Tensor, Tensor]:
    """From the gathered rows' gradient: that of `tokens`, plus `base`, and that of `gates`."""
    out, grad_gates = tokens.new_empty(tokens.shape), gates.new_empty(gates.shape)
    _launch(rows, inverse, base, out, tokens, gates, grad_gates)
    return out, grad_gates
