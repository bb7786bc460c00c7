"""Sorts the tokens' visits by expert, and adds the experts' rows back to their tokens.

Visit v belongs to token v // top_k, and has a row of its own among the experts' inputs. Each token
reads its own visits' rows, so nothing is atomic and the sums repeat bit for bit.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.common.formats import next_power_of_two
from lowbit.common.layout import group_slots
from lowbit.common.replay import launch, replayed, scratch

# A program holds this many values of all of a token's visits, and no more than a strip of each.
_TILE, _STRIP = 8192, 1024
# The visits that one program sorts.
_RUN = tl.constexpr(1024)


@triton.jit(do_not_specialize=["visits"])
def _count_kernel(
    choices: tl.tensor, counts: tl.tensor, visits: tl.tensor, SLOTS: tl.constexpr
) -> None:
    """How many of a run's visits go to each expert."""
    visit = tl.program_id(0) * _RUN + tl.arange(0, _RUN)
    chosen = tl.load(choices + visit, visit < visits, other=0).to(tl.int32)
    own = tl.histogram(chosen, SLOTS, visit < visits)
    tl.store(counts + tl.program_id(0) * SLOTS + tl.arange(0, SLOTS), own)


@triton.jit(do_not_specialize=["visits", "tokens", "G"])
def _sort_kernel(
    choices: tl.tensor,
    counts: tl.tensor,
    order: tl.tensor,
    inverse: tl.tensor,
    offs: tl.tensor,
    whole: tl.tensor,
    visits: tl.tensor,
    tokens: tl.tensor,
    G: tl.tensor,
    SLOTS: tl.constexpr,
) -> None:
    """A program sorts one run, and puts each expert's share after that of the earlier runs."""
    AT_ONCE: tl.constexpr = 8192 // SLOTS
    run, expert = tl.program_id(0), tl.arange(0, SLOTS)
    sizes, later = tl.zeros((SLOTS,), tl.int32), tl.zeros((SLOTS,), tl.int32)
    for first in range(0, tl.num_programs(0), AT_ONCE):
        runs = first + tl.arange(0, AT_ONCE)[:, None]
        found = tl.load(counts + runs * SLOTS + expert, runs < tl.num_programs(0), other=0)
        sizes += tl.sum(found, 0)
        later += tl.sum(tl.where(runs > run, found, 0), 0)
    ends = tl.cumsum(sizes)
    # From a place in the sorted run to a row: an expert's share ends at the same visit in both.
    shifts = ends - later - tl.cumsum(tl.load(counts + run * SLOTS + expert))
    place = tl.arange(0, _RUN)
    inside = run * _RUN + place < visits
    chosen = tl.load(choices + run * _RUN + place, inside, other=SLOTS - 1).to(tl.int32)
    keys = tl.sort(chosen * _RUN + place)
    rows, visit = place + tl.gather(shifts, keys // _RUN, 0), run * _RUN + keys % _RUN
    tl.store(order + rows, visit, inside)
    tl.store(inverse + visit, rows, inside)
    if run == 0:
        tl.store(offs + expert, ends, expert < G)
        tl.store(whole, tokens)


def sort_visits(choices: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A stable sort: each row's visit, each visit's row, and the routed and shared offsets."""
    count, slots = choices.numel(), group_slots(experts)
    order, inverse = choices.new_empty(count), choices.new_empty(count)
    offs, whole = (choices.new_empty(groups, dtype=torch.int32) for groups in (experts, 1))
    counts = scratch(offs.new_empty((-(-count // _RUN.value), slots)))
    launch(_count_kernel, (len(counts),), choices, counts, count, slots, num_warps=8)
    launch(
        _sort_kernel, (len(counts),),
        choices, counts, order, inverse, offs, whole, count, len(choices), experts, slots,
        num_warps=8,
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
        products = tl.zeros((SLOTS, 1), tl.float32)
    for first in range(0, COLS, STRIP):
        col = first + tl.arange(0, STRIP)[None, :]
        at, inside = token * COLS + col, col < COLS
        values = tl.load(rows + row * COLS + col, real & inside, other=0.0).to(tl.float32)
        own = tl.load(base + at, inside).to(tl.float32)
        if gates is not None:
            product = values * tl.load(tokens + at, inside, other=0.0).to(tl.float32)
            # Rounded where autograd rounds, as are the values.
            product = product.to(OUT if gates.dtype == out.dtype else tl.float32).to(tl.float32)
            products += tl.sum(product, axis=1, keep_dims=True)
            values = (values * gate).to(OUT).to(tl.float32)
        total = tl.sum(values, axis=0, keep_dims=True).to(OUT).to(tl.float32)
        tl.store(out + at, (own + total).to(OUT), inside)
    if gates is not None:
        tl.store(grad_gates + visit, products.to(gates.dtype.element_ty), real)


def _launch(rows: Tensor, inverse: Tensor, base: Tensor, *rest: Tensor | None) -> None:
    tokens, cols = base.shape
    visits = len(rows) // tokens
    slots = next_power_of_two(visits)
    strip = min(max(_TILE // slots, 8), _STRIP, next_power_of_two(cols))
    # So few warps that a thread holds all of a column's visits, and adds them by itself. A fused
    # multiply-add would skip a product's rounding.
    launch(
        _scatter_kernel, (tokens,), rows, inverse, base, *rest, cols, visits, slots, strip,
        num_warps=max(strip // 256, slots * strip // 2048, 1), enable_fp_fusion=False,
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
