"""Compile and start the kernels.

They are compiled from an explicit signature, not through Triton's JIT. That needs no GPU, so the
tuner can compile in parallel, and one binary serves every M.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.runtime.jit import mangle_type

from lowbit.gemm.config import Config, HopperTiling, group_slots, hopper_tiling
from lowbit.gemm.dispatch import choose
from lowbit.gemm.gpu import Gpu, gpu_of
from lowbit.gemm.hopper import hopper_gemm
from lowbit.gemm.portable import portable_gemm
from lowbit.gemm.problem import Operands, Problem

_POINTERS = {"offs": "*i32", "a_scale": "*fp32", "w_scale": "*fp32"}
_compiled: dict[tuple[object, ...], Any] = {}


class Launch(NamedTuple):
    """A kernel with its run-time arguments, then its compile-time ones, in signature order."""

    kernel: Any
    arguments: tuple[object, ...]
    constants: tuple[object, ...]
    options: dict[str, int]
    programs: int


class _Descriptor(TensorDescriptor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        """Triton's checks repeat ours, and would take a fifth of the launch time."""


def _strides(tensor: torch.Tensor) -> list[int]:
    """Of all axes but K. One of length 1 may have any stride, aligned or not; it is never used."""
    shape, strides = tensor.shape, tensor.stride()
    return [strides[axis] if shape[axis] > 1 else 16 for axis in range(len(shape) - 1)]


@functools.cache
def _shared_layout(itemsize: int, rank: int) -> Any:
    return gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=8 * itemsize, rank=rank)


def _descriptor(tensor: torch.Tensor, *block: int) -> Any:
    layout = _shared_layout(tensor.itemsize, len(block))
    return _Descriptor(tensor, tensor.shape, [*_strides(tensor), 1], list(block), layout)


@functools.lru_cache(maxsize=4096)
def _tiling(config: Config, problem: Problem) -> tuple[HopperTiling, HopperTiling]:
    """The tiling for the host, and again with fields that Gluon takes as constants."""
    tiling = hopper_tiling(config, problem)
    fields = {name: gl.constexpr(value) for name, value in vars(tiling).items()}
    return tiling, dataclasses.replace(tiling, **fields)


def describe(
    operands: Operands, out: torch.Tensor, problem: Problem, config: Config, gpu: Gpu
) -> Launch:
    a, w, offs, a_scale, w_scale = operands
    _, g, n, k, m, fast_accum = problem
    scale_strides = (0, 0, 0)
    if a_scale is not None and w_scale is not None:
        scale_strides = (a_scale.stride(0), w_scale.stride(0), w_scale.stride(-2))
    common = (out, offs, a_scale, w_scale, *scale_strides, g, m, n)
    if not problem.grouped:
        w = w.unsqueeze(0)
    # Each group, and the rows after the last, may end in a partial tile.
    row_tiles = -(-m // config.block_m) + (min(g, m) if problem.grouped else 0)
    tiles = row_tiles * -(-n // config.block_n)

    if not gpu.hopper:
        blocks = (config.block_m, config.block_n, config.block_k, config.band)
        constants = (k, *blocks, group_slots(problem), problem.itemsize == 1, fast_accum)
        warps = 8 if config.block_m * config.block_n >= 128 * 128 else 4
        options = {"num_warps": warps, "num_stages": config.stages}
        arguments = (a, w, *_strides(a), *_strides(w), *common)
        return Launch(portable_gemm, arguments, constants, options, tiles)

    tiling, constant = _tiling(config, problem)
    head = _descriptor(a, tiling.head, tiling.block_k)
    descriptors = (
        _descriptor(w, 1, tiling.slice_n, tiling.block_k),
        head,
        _descriptor(a, tiling.tail, tiling.block_k) if tiling.tail else head,
        _descriptor(out, tiling.store_rows, tiling.slice_n),
    )
    options = {"num_warps": 4, "num_stages": config.stages, "launch_pdl": True}
    if tiling.consumers == 1 and tiling.block_m <= 128:
        # Leaves registers for the next kernel to start beside this one.
        options["maxnreg"] = 128
    programs = min(tiles, gpu.multiprocessors)
    return Launch(hopper_gemm, (*descriptors, *common, k), (constant,), options, programs)


def compile_launch(launch: Launch, problem: Problem, gpu: Gpu) -> Any:
    names = launch.kernel.arg_names
    signature = dict.fromkeys(names, "constexpr")
    for name, value in zip(names, launch.arguments, strict=False):
        fixed = "i64" if name.endswith("stride") else _POINTERS.get(name)
        signature[name] = fixed or mangle_type(value)
    constants = dict(zip(names[len(launch.arguments) :], launch.constants, strict=True))
    # What the argument checks guarantee: addresses in bytes, the rest in elements.
    divisors = dict.fromkeys(("a", "w", "out", "N"), 16)
    divisors |= dict.fromkeys(("a_stride", "w_group_stride", "w_stride"), 16 // problem.itemsize)
    hints = {
        (index,): [["tt.divisibility", divisors[name]]]
        for index, name in enumerate(names)
        if name in divisors
    }
    source = (GluonASTSource if gpu.hopper else ASTSource)(
        launch.kernel, signature, constants, hints
    )
    target = GPUTarget("cuda", gpu.capability, 32)
    return triton.compile(source, target=target, options=launch.options)


def binary_key(problem: Problem, config: Config, gpu: Gpu) -> tuple[object, ...]:
    """Equal for the calls that one compiled kernel serves."""
    k = None if gpu.hopper else problem.k
    return gpu, config, problem.op, problem.fast_accum, group_slots(problem), k


def run(operands: Operands, out: torch.Tensor, problem: Problem, config: Config, gpu: Gpu) -> None:
    launch = describe(operands, out, problem, config, gpu)
    key = (out.device, *binary_key(problem, config, gpu))
    if key not in _compiled:
        _compiled[key] = compile_launch(launch, problem, gpu)
    index = out.get_device()
    with torch.cuda.device(index):
        # TMA descriptors need a current CUDA context, which a new thread may not have yet.
        torch.cuda.set_device(index)
        _compiled[key][launch.programs, 1, 1](*launch.arguments, *launch.constants)


def run_tuned(operands: Operands, fast_accum: bool) -> torch.Tensor:
    problem = operands.problem(fast_accum)
    gpu = gpu_of(operands.a.device)
    out = operands.new_output()
    run(operands, out, problem, choose(problem, gpu), gpu)
    return out
