"""out[g] = grad[rows of g]ᵀ · a[rows of g] on Hopper, in fp8 or bf16: a persistent Gluon kernel.

Two consumers each sum 64 rows of a 128×256 tile over the group's tokens. An empty group gives 0.
Under block scales, which each column has for each tile of tokens, the tile is 128×128, as it
is for a small weight.

Rounded operands come in the zero-padded tiles of `layout`. Others are read in place, transposed by
the tensor cores, through a descriptor with two row axes: the group's start, and the row within the
group. The steps end on the group's end, so only the first overhangs, and TMA reads zeros there.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma, warpgroup_mma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.language.extra.cuda import gdc_launch_dependents

from lowbit.common.groups import TILE_ROWS, Plan, read_group, tile_corner
from lowbit.common.layout import Scaled
from lowbit.common.numerics import INFINITY_BITS, as_bits, as_float
from lowbit.common.replay import launch, replayed
from lowbit.common.triton_internals import tma_load, tma_store
from lowbit.gemm.config import Config
from lowbit.gemm.epilogues import Terms, scale_and_bias
from lowbit.gemm.problem import Problem
from lowbit.gemm.sm90 import pipeline, store
from lowbit.gemm.sm90.pipeline import Cursor, Ring, Staged

_BAND = gl.constexpr(16)
# The tensor cores' fp8 accumulator truncates, and a sum of one sign loses about 2% over this many
# steps. Gradients can be such sums, so a longer one is taken in runs.
_LONGEST_RUN = gl.constexpr(12)
# Past this many, the rounding of the runs' fp16 total would cost more than longer runs do.
_MOST_RUNS = gl.constexpr(256)


class Work(NamedTuple):
    ring: Ring
    pieces: gl.tuple
    out_desc: tma.tensor_descriptor
    grad_scales: gl.tensor
    a_scales: gl.tensor
    starts: gl.tensor
    tiles: gl.tensor
    N: gl.constexpr
    K: gl.constexpr
    tiled: gl.constexpr


class Tile(NamedTuple):
    group: gl.tensor
    row: gl.tensor
    column: gl.tensor
    steps: gl.tensor
    # The group's first token, its number of tokens, and its first tile in `layout`.
    start: gl.tensor
    size: gl.tensor
    first_tile: gl.tensor


@gluon.jit
def _locate(number: gl.tensor, work: Work, C: gl.constexpr) -> Tile:
    across = gl.cdiv(work.K, C.block_m)
    each = gl.cdiv(work.N, C.block_n) * across
    group = number // each
    row, column = tile_corner(number - group * each, work.N, across, C.block_n, C.block_m, _BAND)
    start, size, first_tile = read_group(work.starts, group)
    return Tile(group, row, column, gl.cdiv(size, C.block_k), start, size, first_tile)


@gluon.jit
def _corner(work: Work, tile: Tile, step: gl.tensor, first: gl.tensor, C: gl.constexpr) -> gl.tuple:
    if work.tiled:
        STEPS: gl.constexpr = TILE_ROWS // C.block_k
        return tile.first_tile + step // STEPS, first, step % STEPS * C.block_k
    else:
        return tile.start, tile.size - (tile.steps - step) * C.block_k, first


@gluon.jit
def _load_stage(
    work: Work,
    pieces: gl.tuple,
    tile: Tile,
    step: gl.tensor,
    stage: gl.tensor,
    done: gl.shared_memory_descriptor,
    C: gl.constexpr,
) -> None:
    grad, a = work.ring.left, pieces[0]
    # The tile of tokens, which has a row of block scales.
    line = (tile.first_tile + step).to(gl.int64)
    for i in gl.static_range(C.consumers):
        first, slot = tile.row + i * C.slice_n, stage * C.consumers + i
        tma_load(grad.desc, _corner(work, tile, step, first, C), done, grad.buffers.index(slot))
        if C.blocks:
            scales = work.grad_scales + line * work.N
            pipeline.load_scales(grad.scales.index(slot), scales, 1, first, work.N, 1)
    tma_load(a.desc, _corner(work, tile, step, tile.column, C), done, a.buffers.index(stage))
    if C.blocks:
        scales = work.a_scales + line * work.K
        pipeline.load_scales(a.scales.index(stage), scales, 1, tile.column, work.K, 1)


@gluon.jit
def _multiply_transposed(
    grad: Staged,
    pieces: gl.tuple,
    stage: gl.tensor,
    sums: gl.tuple,
    CONSUMER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    left = grad.buffers.index(stage * C.consumers + CONSUMER).permute((1, 0))
    return (warpgroup_mma(left, pieces[0].buffers.index(stage), sums[0], is_async=True),)


@gluon.jit
def _produce(work: Work, _: gl.constexpr, C: gl.constexpr) -> None:
    cursor = Cursor(0, 0)
    for number in range(gl.program_id(0), work.tiles, gl.num_programs(0)):
        tile = _locate(number, work, C)
        cursor = pipeline.load_steps(_load_stage, work, work.pieces, tile, cursor, C)


@gluon.jit
def _sum_run(
    work: Work, steps: gl.tensor, cursor: Cursor, CONSUMER: gl.constexpr, C: gl.constexpr
) -> gl.tuple:
    zero = pipeline.zero_sum(work.pieces[0], C.block_m, C)
    sums, cursor = pipeline.multiply_steps(
        pipeline.multiply_stage if work.tiled else _multiply_transposed,
        work.ring, work.pieces, (zero,), steps, cursor, CONSUMER, C,
    )  # fmt: skip
    return sums[0], cursor


@gluon.jit
def _sum_in_runs(
    work: Work, steps: gl.tensor, cursor: Cursor, CONSUMER: gl.constexpr, C: gl.constexpr
) -> gl.tuple:
    run = gl.maximum(_LONGEST_RUN, steps // _MOST_RUNS)
    total, cursor = _sum_run(work, gl.minimum(run, steps), cursor, CONSUMER, C)
    if steps > run:
        # A second fp32 tile does not fit in registers. A step adds at most 128 · 448², so a power
        # of two over 512 · steps keeps the total inside fp16.
        unit = (as_bits(steps.to(gl.float32)) & INFINITY_BITS) + (10 << 23)
        shrink = as_float((254 << 23) - unit)
        held = (total * shrink).to(gl.float16)
        for done in range(run, steps, run):
            part, cursor = _sum_run(work, gl.minimum(run, steps - done), cursor, CONSUMER, C)
            held += (part * shrink).to(gl.float16)
        total = held.to(gl.float32) * as_float(unit)
    return total, cursor


@gluon.jit
def _consume(work: Work, CONSUMER: gl.constexpr, C: gl.constexpr) -> None:
    shape: gl.constexpr = [C.store_buffers, C.slice_n, C.store_rows]
    buffers = gl.allocate_shared_memory(gl.bfloat16, shape, gl.NVMMASharedLayout(128, 16))
    cursor = Cursor(0, 0)
    for number in range(gl.program_id(0), work.tiles, gl.num_programs(0)):
        tile = _locate(number, work, C)
        row = tile.row + CONSUMER * C.slice_n
        if C.a_scaled:
            # These loads fly during the main loop.
            like, group = pipeline.zero_sum(work.pieces[0], C.block_m, C), tile.group.to(gl.int64)
            down = store.load_vector(work.grad_scales + group * work.N, 1, row, work.N, like, 0)
            of_group = work.a_scales + group * work.K
            across = store.load_vector(of_group, 1, tile.column, work.K, like, 1)
            total, cursor = _sum_in_runs(work, tile.steps, cursor, CONSUMER, C)
            terms = Terms(store.along(down, total, 0), store.along(across, total, 1), None)
            total = scale_and_bias(total, terms)
        else:
            total, cursor = _sum_run(work, tile.steps, cursor, CONSUMER, C)

        chunks = store.cut_rows(total.to(gl.bfloat16), C.store_rows)
        for i in gl.static_range(len(chunks)):
            tma.store_wait(C.store_buffers - 1)
            buffer = buffers.index(i % C.store_buffers)
            buffer.store(chunks[i].permute(1, 0))
            fence_async_shared()
            tma_store(work.out_desc, [tile.group, row, tile.column + i * C.store_rows], buffer)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["tiles"])
def _hopper_weight_gradient_kernel(
    grad_desc: tma.tensor_descriptor,
    a_desc: tma.tensor_descriptor,
    out_desc: tma.tensor_descriptor,
    grad_scales: gl.tensor | None,
    a_scales: gl.tensor | None,
    starts: gl.tensor,
    tiles: gl.tensor,
    N: gl.constexpr,
    K: gl.constexpr,
    TILED: gl.constexpr,
    C: gl.constexpr,
) -> None:
    # Lets a cast that asks for it run beside this kernel, on the multiprocessors left free.
    gdc_launch_dependents()
    ring = pipeline.new_ring(pipeline.staged(grad_desc, C.stages * C.consumers, C.blocks), C)
    pieces = (pipeline.staged(a_desc, C.stages, C.blocks),)
    # Not assigned to a name, which would make run-time values of the constants.
    pipeline.start_roles(
        _produce, _consume,
        Work(ring, pieces, out_desc, grad_scales, a_scales, starts, tiles, N, K, TILED), C,
    )  # fmt: skip


def _descriptor(x: Tensor, columns: int, step: int) -> TensorDescriptor:
    shared = pipeline.shared_layout(x.itemsize, 3)
    if x.ndim == 3:
        return TensorDescriptor.from_tensor(x, [1, columns, step], shared)
    rows, width = x.shape
    return TensorDescriptor(x, [rows, rows, width], [width, width, 1], [1, step, columns], shared)


@replayed
def hopper_weight_gradient(
    grad: Tensor,
    grad_scales: Tensor | None,
    a: Scaled,
    plan: Plan,
    multiprocessors: int,
    spared: int = 0,
    blockwise: bool = False,
) -> Tensor:
    """Leaves about `spared` of the multiprocessors free for the next kernel."""
    n, k = grad.shape[1], a.data.shape[1]
    out = grad.new_empty((plan.groups, n, k), dtype=torch.bfloat16)
    # The gradient stands where the weight does in a grouped GEMM, and a's columns are its rows.
    if blockwise:
        kind = Problem("grouped_blockwise", 1, 16, 16, 1)
        tiling, constant = pipeline.tilings(Config(128, 128, 128, 5), kind, right_sharing=1)
    else:
        kind = Problem("grouped_bf16" if a.scales is None else "grouped_fp8", 1, 16, 16, 1)
        # The usual tile would leave half of the multiprocessors idle under a small weight.
        small = plan.groups * -(-n // 128) * -(-k // 128) <= multiprocessors
        config = Config(128 if small else 256, 128, 128 // grad.itemsize, 5 if small else 4)
        tiling, constant = pipeline.tilings(config, kind)
    tiles = plan.groups * -(-n // tiling.block_n) * -(-k // tiling.block_m)
    # No more programs than fill a whole number of waves.
    waves = max(-(-tiles // multiprocessors), tiles // (multiprocessors - spared))
    stored = [1, tiling.slice_n, tiling.store_rows]
    launch(
        _hopper_weight_gradient_kernel, (-(-tiles // waves),),
        _descriptor(grad, tiling.slice_n, tiling.block_k),
        _descriptor(a.data, tiling.block_m, tiling.block_k),
        TensorDescriptor.from_tensor(out, stored, pipeline.shared_layout(2, 3)),
        grad_scales, a.scales, plan.starts, tiles, n, k, grad.ndim == 3, constant,
    )  # fmt: skip
    return out
