"""Compile and start the kernels.

The tuned ones are compiled from an explicit signature, not through Triton's JIT. That needs no
GPU, so the tuner can compile in parallel, and one binary serves every M.
"""

from typing import Any, NamedTuple

import torch

from lowbit.common import replay
from lowbit.common.device import Gpu, gpu_of
from lowbit.common.triton_internals import compile_kernel
from lowbit.gemm import epilogues
from lowbit.gemm.checks import check_addresses
from lowbit.gemm.choice import choose
from lowbit.gemm.config import Config
from lowbit.gemm.portable.rows import portable_gemm
from lowbit.gemm.problem import Operands, Problem, dense_operands, packed_operands, row_strides
from lowbit.gemm.sm90 import nvfp4
from lowbit.gemm.sm90.pipeline import descriptor, tilings
from lowbit.gemm.sm90.rows import hopper_gemm
from lowbit.gemm.sm90.splits import add_splits

_POINTERS = {"offs": "*i32"}
_compiled: dict[tuple[object, ...], Any] = {}


class Launch(NamedTuple):
    """A kernel with its run-time arguments, then its compile-time ones, in signature order."""

    kernel: Any
    arguments: tuple[object, ...]
    constants: tuple[object, ...]
    options: dict[str, int]
    programs: int
    # Where it leaves split sums, if it does.
    parts: torch.Tensor | None = None


def describe(
    operands: Operands, out: torch.Tensor, problem: Problem, config: Config, gpu: Gpu
) -> Launch:
    _, a, w, offs, a_scale, w_scale, bias, block_scales, uncast = operands
    _, g, n, k, m, fast_accum = problem
    spec = problem.spec
    epilogue, parts = _epilogue(problem), None
    if config.splits > 1:
        parts = replay.scratch(out.new_empty((config.splits, *out.shape), dtype=torch.float32))
    scale_strides = (
        *((0, 0) if a_scale is None else a_scale.stride()),
        *((0, 0, 0) if w_scale is None else (w_scale.stride(0), *w_scale.stride()[-2:])),
    )
    common = (out if parts is None else parts, offs, a_scale, w_scale, *scale_strides, g, m, n)
    if not problem.grouped:
        w = w.unsqueeze(0)
    # Each group, and the rows after the last, may end in a partial tile.
    row_tiles = -(-m // config.block_m) + (min(g, m) if problem.grouped else 0)
    tiles = row_tiles * -(-n // config.block_n) * config.splits

    if not gpu.hopper:
        blocks = (config.block_m, config.block_n, config.block_k, config.band)
        kind = (spec.blockwise, spec.w.transposed, fast_accum, epilogue)
        constants = (k, *blocks, problem.group_slots, *kind)
        warps = 8 if config.block_m * config.block_n >= 128 * 128 else 4
        options = {"num_warps": warps, "num_stages": config.stages}
        arguments = (a, w, *row_strides(a), *row_strides(w)[:2], *common, bias, block_scales)
        return Launch(portable_gemm, arguments, constants, options, tiles)

    tiling, constant = tilings(config, problem)

    def of_rows(x: torch.Tensor, rows: int) -> Any:
        return descriptor(x, *[1] * (x.ndim - 2), rows, tiling.block_k)

    left, right = (a, w) if tiling.a_left else (w, a)
    if tiling.rounded:
        slices, scales = descriptor(w, 1, tiling.block_k, tiling.slice_n), None
    elif block_scales is None:
        slices, scales = of_rows(left, tiling.slice_n), None
    else:
        slices, scales = nvfp4.descriptors(w, block_scales, tiling)
    head = of_rows(right, tiling.head)
    tail = of_rows(right, tiling.tail) if tiling.tail else head
    descriptors = (slices, head, tail, descriptor(out, tiling.store_rows, tiling.slice_n))
    options = {"num_warps": tiling.warps, "num_stages": config.stages, "launch_pdl": True}
    if tiling.most_registers:
        options["maxnreg"] = tiling.most_registers
    to_prefetch = (w, block_scales) if tiling.prefetched or uncast is not None else (None, None)
    to_cast = (None, None) if uncast is None else (uncast, a)
    arguments = (*descriptors, *common, k, config.splits, bias, scales, *to_prefetch, *to_cast)
    programs = min(tiles, gpu.multiprocessors)
    return Launch(hopper_gemm, arguments, (epilogue, constant), options, programs, parts)


def _epilogue(problem: Problem) -> Any:
    return epilogues.after_decoding if problem.spec.w.packed else epilogues.scale_and_bias


def compile_launch(launch: Launch, problem: Problem, gpu: Gpu) -> Any:
    kernel, arguments, constants, options, *_ = launch
    types = _POINTERS | {name: "i64" for name in kernel.arg_names if name.endswith("stride")}
    # What the argument checks guarantee: addresses in bytes, the rest in elements.
    divisors = dict.fromkeys(("a", "w", "out", "N", "block_scales", "uncast"), 16)
    divisors["a_stride"] = 16 // problem.spec.a.dtype.itemsize
    divisors["w_stride"] = divisors["w_group_stride"] = 16 // problem.spec.w.dtype.itemsize
    return compile_kernel(kernel, arguments, constants, types, divisors, gpu.capability, options)


def binary_key(problem: Problem, config: Config, gpu: Gpu) -> tuple[object, ...]:
    """Equal for the calls that one compiled kernel serves."""
    k = None if gpu.hopper else problem.k
    return (
        gpu,
        config[:4],
        config.splits > 1,
        problem.op,
        problem.fast_accum,
        problem.group_slots,
        k,
    )


def run(operands: Operands, out: torch.Tensor, problem: Problem, config: Config, gpu: Gpu) -> None:
    launch = describe(operands, out, problem, config, gpu)
    bias = None if operands.bias is None else operands.bias.dtype
    key = (out.device, bias, operands.uncast is None, *binary_key(problem, config, gpu))
    if key not in _compiled:
        _compiled[key] = compile_launch(launch, problem, gpu)
    # TMA descriptors need a current CUDA context, which a new thread may not have yet.
    torch.cuda.set_device(out.get_device())
    grid, arguments = (launch.programs, 1, 1), (*launch.arguments, *launch.constants)
    _compiled[key][grid](*arguments)
    replay.note_launch(_compiled[key], grid, arguments)
    if launch.parts is not None:
        add_splits(launch.parts, operands.w_scale, operands.bias, out, _epilogue(problem))


def dense(*args: Any) -> torch.Tensor:
    """Takes the arguments of `dense_operands`, and then `fast_accum`."""
    return run_tuned(dense_operands(*args[:-1]), args[-1])


def packed(x: torch.Tensor, *rest: Any) -> torch.Tensor:
    """Takes the arguments of `packed_operands`."""
    out = run_tuned(packed_operands(x, *rest), fast_accum=True)
    return out.view(*x.shape[:-1], out.shape[1])


def run_tuned(operands: Operands, fast_accum: bool, spared: int = 0) -> torch.Tensor:
    """Leaves `spared` of the multiprocessors free for the next kernel."""
    check_addresses(operands)
    problem, gpu = operands.problem(fast_accum), gpu_of(operands.a.device)
    out = operands.new_output()
    rest = gpu._replace(multiprocessors=gpu.multiprocessors - spared)
    run(operands, out, problem, choose(problem, gpu), rest)
    return out
