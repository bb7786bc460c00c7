"""out[g] = grad[rows of g]ᵀ · a[rows of g] on Hopper, in fp8 or bf16: a persistent Gluon kernel.

A producer warp feeds a ring of shared-memory stages by TMA. Two consumer warpgroups each sum 64
rows of a 128×256 tile over the group's tokens, and hand them back to TMA. An empty group gives 0.

fp8 operands come in the zero-padded tiles of `layout`. bf16 ones are read in place, transposed by
the tensor cores, through a descriptor with two row axes: the group's start, and the row within the
group. The steps end on the group's end, so only the first overhangs, and TMA reads zeros there.
"""

import torch
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.language.extra.cuda import gdc_launch_dependents

from lowbit.casts.kernels.numerics import INFINITY_BITS, as_bits, as_float
from lowbit.gemm.hopper_ring import _tma_load
from lowbit.gemm.hopper_store import cut_rows
from lowbit.gemm.schedule import tile_corner
from lowbit.training import layout
from lowbit.training.kernels.plan import Plan, read_group
from lowbit.training.layout import Scaled

_HEIGHT, _WIDTH, _SLICE = gl.constexpr(128), gl.constexpr(256), gl.constexpr(64)
_BAND = gl.constexpr(16)
# Four stages leave each consumer room for two output buffers of 64 columns.
_STAGES, _CHUNK = gl.constexpr(4), gl.constexpr(64)
# The tensor cores' fp8 accumulator truncates, and a sum of one sign loses about 2% over this many
# steps. Gradients can be such sums, so a longer one is taken in runs.
_LONGEST_RUN = gl.constexpr(12)
# Past this many, the rounding of the runs' fp16 total would cost more than longer runs do.
_MOST_RUNS = gl.constexpr(256)


@gluon.jit
def _locate(number: gl.tensor, N: gl.tensor, K: gl.tensor) -> gl.tuple:
    across = gl.cdiv(K, _WIDTH)
    each = gl.cdiv(N, _HEIGHT) * across
    group = number // each
    row, column = tile_corner(number - group * each, N, across, _HEIGHT, _WIDTH, _BAND)
    return group, row, column


@gluon.jit
def _place(count: gl.tensor) -> gl.tuple:
    """The stage that a program's step number `count` uses, and the phase of its barriers."""
    return count & (_STAGES - 1), (count & _STAGES) // _STAGES


@gluon.jit
def _produce(descs: gl.tuple, ring: gl.tuple, sizes: gl.tuple, STEP: gl.constexpr) -> None:
    grads, activations, filled, drained = ring
    starts, tiles, N, K = sizes
    ITEMSIZE: gl.constexpr = grads.dtype.primitive_bitwidth // 8
    count = gl.to_tensor(0)
    for number in range(gl.program_id(0), tiles, gl.num_programs(0)):
        group, row, column = _locate(number, N, K)
        start, size, first_tile = read_group(starts, group)
        steps = gl.cdiv(size, STEP)
        for step in range(steps):
            stage, phase = _place(count + step)
            done = filled.index(stage)
            # A fresh barrier counts as having just finished phase 1: the first lap does not wait.
            mbarrier.wait(drained.index(stage), phase ^ 1)
            mbarrier.expect(done, (_HEIGHT + _WIDTH) * STEP * ITEMSIZE)
            targets = (grads.index(2 * stage), grads.index(2 * stage + 1), activations.index(stage))
            firsts = (row, row + _SLICE, column)
            for i in gl.static_range(3):
                if ITEMSIZE == 1:
                    corner = [first_tile + step, firsts[i], 0]
                else:
                    corner = [start, size - (steps - step) * STEP, firsts[i]]
                _tma_load(descs[i // 2], corner, done, targets[i])
        count += steps


@gluon.jit
def _sum_run(
    ring: gl.tuple, count: gl.tensor, steps: gl.tensor, CONSUMER: gl.constexpr, SUMS: gl.constexpr
) -> gl.tensor:
    grads, activations, filled, drained = ring
    total = gl.zeros([_SLICE, _WIDTH], gl.float32, SUMS)
    for step in range(steps):
        stage, phase = _place(count + step)
        mbarrier.wait(filled.index(stage), phase)
        left, right = grads.index(2 * stage + CONSUMER), activations.index(stage)
        if grads.dtype.primitive_bitwidth == 8:
            product = warpgroup_mma(left, right.permute((1, 0)), total, is_async=True)
        else:
            product = warpgroup_mma(left.permute((1, 0)), right, total, is_async=True)
        total = warpgroup_mma_wait(0, deps=(product,))
        mbarrier.arrive(drained.index(stage))
    return total


@gluon.jit
def _sum_in_runs(
    ring: gl.tuple, count: gl.tensor, steps: gl.tensor, CONSUMER: gl.constexpr, SUMS: gl.constexpr
) -> gl.tensor:
    run = gl.maximum(_LONGEST_RUN, steps // _MOST_RUNS)
    total = _sum_run(ring, count, gl.minimum(run, steps), CONSUMER, SUMS)
    if steps > run:
        # A second fp32 tile does not fit in registers. A step adds at most 128 · 448², so a power
        # of two over 512 · steps keeps the total inside fp16.
        unit = (as_bits(steps.to(gl.float32)) & INFINITY_BITS) + (10 << 23)
        shrink = as_float((254 << 23) - unit)
        held = (total * shrink).to(gl.float16)
        for done in range(run, steps, run):
            part = _sum_run(ring, count + done, gl.minimum(run, steps - done), CONSUMER, SUMS)
            held += (part * shrink).to(gl.float16)
        total = held.to(gl.float32) * as_float(unit)
    return total


@gluon.jit
def _consume(work: gl.tuple, CONSUMER: gl.constexpr, STEP: gl.constexpr) -> None:
    ring, sizes, scales, out_desc = work
    starts, tiles, N, K = sizes
    FP8: gl.constexpr = ring[0].dtype.primitive_bitwidth == 8
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, _WIDTH, 32 if FP8 else 16])
    SHARED: gl.constexpr = gl.NVMMASharedLayout(128, 16)
    buffers = gl.allocate_shared_memory(gl.bfloat16, [2, _SLICE, _CHUNK], SHARED)
    count = gl.to_tensor(0)
    for number in range(gl.program_id(0), tiles, gl.num_programs(0)):
        group, row, column = _locate(number, N, K)
        row += CONSUMER * _SLICE
        steps = gl.cdiv(read_group(starts, group)[1], STEP)
        if FP8:
            # These loads fly during the main loop, the columns' spread out to spare registers.
            rows = row + gl.arange(0, _SLICE, gl.SliceLayout(1, SUMS))
            columns = column + gl.arange(0, _WIDTH, gl.BlockedLayout([2], [32], [4], [0]))
            row_scales = gl.load(scales[0] + group.to(gl.int64) * N + rows, rows < N)
            column_scales = gl.load(scales[1] + group.to(gl.int64) * K + columns, columns < K)
            total = _sum_in_runs(ring, count, steps, CONSUMER, SUMS) * row_scales[:, None]
            total *= gl.convert_layout(column_scales, gl.SliceLayout(0, SUMS))[None, :]
        else:
            total = _sum_run(ring, count, steps, CONSUMER, SUMS)
        count += steps

        chunks = cut_rows(total.to(gl.bfloat16), _CHUNK)
        for i in gl.static_range(len(chunks)):
            tma.store_wait(1)
            buffer = buffers.index(i % 2)
            buffer.store(chunks[i].permute(1, 0))
            fence_async_shared()
            tma.async_copy_shared_to_global(out_desc, [group, row, column + i * _CHUNK], buffer)
    tma.store_wait(0)


@gluon.jit
def _stages(desc: tma.tensor_descriptor, COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    shape: gl.constexpr = [COUNT, desc.block_shape[1], desc.block_shape[2]]
    SHARED: gl.constexpr = gl.NVMMASharedLayout(128, desc.dtype.primitive_bitwidth)
    return gl.allocate_shared_memory(desc.dtype, shape, SHARED)


@gluon.jit(do_not_specialize=["tiles"])
def _hopper_weight_gradient_kernel(
    grad_desc: tma.tensor_descriptor,
    a_desc: tma.tensor_descriptor,
    out_desc: tma.tensor_descriptor,
    grad_scales: gl.tensor | None,
    a_scales: gl.tensor | None,
    starts: gl.tensor,
    tiles: gl.tensor,
    N: gl.tensor,
    K: gl.tensor,
    STEP: gl.constexpr,
) -> None:
    # Lets a cast that asks for it run beside this kernel, on the multiprocessors left free.
    gdc_launch_dependents()
    filled = gl.allocate_shared_memory(gl.int64, [_STAGES, 1], mbarrier.MBarrierLayout())
    drained = gl.allocate_shared_memory(gl.int64, [_STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(_STAGES):
        mbarrier.init(filled.index(stage), count=1)
        mbarrier.init(drained.index(stage), count=2)
    ring = (_stages(grad_desc, 2 * _STAGES), _stages(a_desc, _STAGES), filled, drained)
    sizes = (starts, tiles, N, K)
    work = (ring, sizes, (grad_scales, a_scales), out_desc)
    # The first function runs on the kernel's own four warps. The lists give the others' warps, and
    # their registers a thread.
    gl.warp_specialize(
        [
            (_consume, (work, 0, STEP)),
            (_consume, (work, 1, STEP)),
            (_produce, ((grad_desc, a_desc), ring, sizes, STEP)),
        ],
        [4, 1],
        [232, 40],
    )


def _descriptor(x: Tensor, columns: int, step: int) -> TensorDescriptor:
    shared = gl.NVMMASharedLayout(128, 8 * x.itemsize, rank=3)
    if x.itemsize == 1:
        return TensorDescriptor.from_tensor(x, [1, columns, step], shared)
    rows, width = x.shape
    return TensorDescriptor(x, [rows, rows, width], [width, width, 1], [1, step, columns], shared)


def hopper_weight_gradient(grad: Scaled, a: Scaled, plan: Plan, multiprocessors: int) -> Tensor:
    n, k = grad.data.shape[1], a.data.shape[1]
    out = a.data.new_empty((plan.groups, n, k), dtype=torch.bfloat16)
    step = layout.TILE_ROWS // a.data.itemsize
    tiles = plan.groups * -(-n // _HEIGHT.value) * -(-k // _WIDTH.value)
    stored = gl.NVMMASharedLayout(128, 16, rank=3)
    _hopper_weight_gradient_kernel[(min(tiles, multiprocessors),)](
        _descriptor(grad.data, _SLICE.value, step),
        _descriptor(a.data, _WIDTH.value, step),
        TensorDescriptor.from_tensor(out, [1, _SLICE.value, _CHUNK.value], stored),
        grad.scales, a.scales, plan.starts, tiles, n, k, step,
    )  # fmt: skip
    return out
