"""Every name of Triton's that is private, or that differs between the versions we support."""

import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import triton
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import make_tensordesc_arg
from triton.compiler import ASTSource, compiler
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.runtime.jit import mangle_type

from lowbit.common.script import Script

async_load = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
thread_barrier = getattr(gl, "barrier", None) or gl.thread_barrier
# Later versions take a third argument, and ignore it.
_UNUSED = (None,) * (len(inspect.signature(make_tensordesc_arg).parameters) - 2)
_COMPILER, _RUNTIME = vars(compiler), triton.knobs.runtime
# A model's layers of one shape share a replay, and each has a weight at its own address.
_MOST_TENSOR_MAPS = 512


class Descriptor(TensorDescriptor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        """Triton's checks repeat ours, and would take a fifth of the launch time."""


def compile_kernel(
    kernel: Any,
    arguments: Sequence[object],
    constants: Sequence[object],
    types: dict[str, str],
    divisors: dict[str, int],
    capability: int,
    options: dict[str, int],
) -> Any:
    """Needs no GPU. Arguments count only by type, unless `types` or `divisors` names them."""
    names = kernel.arg_names
    signature = dict.fromkeys(names, "constexpr")
    for name, value in zip(names, arguments, strict=False):
        signature[name] = types.get(name) or mangle_type(value)
    values = zip(names, (*arguments, *constants), strict=True)
    fixed = {name: value for name, value in values if signature[name] == "constexpr"}
    hints = {
        (index,): [["tt.divisibility", divisors[name]]]
        for index, name in enumerate(names)
        if name in divisors and name not in fixed
    }
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(kernel, signature, fixed, hints)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


def relaunch(
    script: Script,
    launches: Sequence[tuple[Any, Sequence[int], Sequence[Any]]],
    places: dict[int, str],
) -> None:
    """Adds lines that repeat these launches on the script's `stream`. They hold no tensor.

    `places` has the expression that stands for each of the launches' addresses. Raises KeyError if
    one is missing.
    """
    script.lines.append(f"watched = {script.name(_is_watched)}({script.name(launches[0][0])})")
    for compiled, grid, arguments in launches:
        formats = getattr(compiled.metadata, "tensordesc_meta", None)
        launcher, fixed = _shortest_way(
            _flat_launcher(compiled) if formats else compiled.run, compiled
        )
        size, forms = (*grid, 1, 1)[:3], iter(formats or ())
        # What profilers are told of the arguments: all but the tensors, each in its own position.
        told = [0 if isinstance(x, Tensor | TensorDescriptor) else x for x in arguments]
        hooks = script.name(functools.partial(_hooks, compiled, size, told))
        # Constants, and expressions in lists.
        parts = [*size, ["stream"], *fixed, [f"*({hooks}(stream) if watched else (None,) * 3)"]]
        for value in arguments:
            if isinstance(value, TensorDescriptor):
                encode = script.name(_tensor_maps(value, next(forms)))
                parts += (
                    [f"{encode}({places[value.base.data_ptr()]})"],
                    *value.shape,
                    *value.strides,
                )
            else:
                parts.append([places[value.data_ptr()]] if isinstance(value, Tensor) else value)
        texts: list[str] = []
        for varies, run in itertools.groupby(parts, lambda part: isinstance(part, list)):
            values: tuple[Any, ...] = tuple(run)
            texts += itertools.chain(*values) if varies else [f"*{script.name(values)}"]
        script.lines.append(f"{script.name(launcher)}({', '.join(texts)})")


def _is_watched(compiled: Any) -> bool:
    """Profilers learn of a launch through Triton's hooks, which are chains that may be empty, or
    by wrapping `launch_metadata`, as kernelwatch does."""
    enter, leave = _RUNTIME.launch_enter_hook, _RUNTIME.launch_exit_hook
    hooked = getattr(enter, "calls", enter) or getattr(leave, "calls", leave)
    return bool(hooked) or getattr(compiled.launch_metadata, "__globals__", None) is not _COMPILER


def _hooks(compiled: Any, size: Sequence[int], told: list[Any], stream: int) -> tuple[Any, ...]:
    described = compiled.launch_metadata(size, stream, *told)
    return described, _RUNTIME.launch_enter_hook, _RUNTIME.launch_exit_hook


def _shortest_way(launcher: Any, compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """What to call, and its arguments between the stream and the launch's metadata.

    The launcher takes 2 µs to find that a kernel needs no scratch memory. The function under it
    differs between Triton's versions, so it is called directly only in the one that we have run.
    """
    function, packed = compiled.function, compiled.packed_metadata
    needs_scratch = launcher.global_scratch_size or launcher.profile_scratch_size
    if needs_scratch or not triton.__version__.startswith("3.6."):
        return launcher, (function, packed)
    flags = launcher.launch_cooperative_grid, launcher.launch_pdl
    return launcher.launch, (function, *flags, None, None, packed)


def _tensor_maps(descriptor: Any, form: dict[str, Any]) -> Callable[[int], Any]:
    """From an address to TMA's encoding of `descriptor` there. Allocators reuse their addresses."""
    moved = copy.copy(descriptor)
    moved.base = None

    @functools.lru_cache(_MOST_TENSOR_MAPS)
    def encode(address: int) -> Any:
        moved.base = SimpleNamespace(data_ptr=lambda: address)
        return make_tensordesc_arg(moved, form, *_UNUSED)[0]

    return encode


@functools.cache
def _flat_launcher(compiled: Any) -> Any:
    """Takes each descriptor encoded, then its shape and strides. Triton's own encodes it anew."""
    types: list[str] = []
    formats = iter(compiled.metadata.tensordesc_meta)
    for kind in compiled.src.signature.values():
        if kind.startswith("tensordesc"):
            rank = len(next(formats)["block_size"])
            types += ["nvTmaDesc", *["i32"] * rank, *["i64"] * rank]
        else:
            types.append(kind)
    source = SimpleNamespace(signature=dict(enumerate(types)))
    metadata = compiled.metadata._replace(tensordesc_meta=None)
    return triton.runtime.driver.active.launcher_cls(source, metadata)
