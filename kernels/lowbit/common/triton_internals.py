"""Every name of Triton's that is private, or that differs between the versions we support."""

import copy
import functools
import inspect
import operator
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

async_load = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
thread_barrier = getattr(gl, "barrier", None) or gl.thread_barrier
# Later versions take a third argument, and ignore it.
_UNUSED = (None,) * (len(inspect.signature(make_tensordesc_arg).parameters) - 2)
_COMPILER = vars(compiler)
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
    launches: Sequence[tuple[Any, Sequence[int], Sequence[Any]]], places: dict[int, int], count: int
) -> Callable[[list[Any], int], None]:
    """A function that repeats these launches on `count` other addresses and a stream.

    `places` says where, among those addresses, to find what stands for each of the launches' own.
    Raises KeyError if they have an address that is not there. The function holds no tensor.
    """
    # Every argument is picked from one list: the addresses, the stream, the constants, and then
    # the tensor maps, which are counted from the end.
    constants: list[Any] = []
    maps: list[tuple[int, Callable[[int], Any]]] = []
    starts, profiled = [], []

    def constant(*values: Any) -> range:
        constants.extend(values)
        return range(count + 1 + len(constants) - len(values), count + 1 + len(constants))

    for compiled, grid, arguments in launches:
        formats = getattr(compiled.metadata, "tensordesc_meta", None)
        launcher, fixed = _shortest_way(
            _flat_launcher(compiled) if formats else compiled.run, compiled
        )
        size, forms = (*grid, 1, 1)[:3], iter(formats or ())
        picks = [*constant(*size), count, *constant(*fixed), *(hooks := constant(None, None, None))]
        for value in arguments:
            if isinstance(value, TensorDescriptor):
                maps.insert(0, (places[value.base.data_ptr()], _tensor_maps(value, next(forms))))
                picks += -len(maps), *constant(*value.shape, *value.strides)
            elif isinstance(value, Tensor):
                picks.append(places[value.data_ptr()])
            else:
                picks += constant(value)
        starts.append((launcher, operator.itemgetter(*picks)))
        # What profilers are told of the arguments: all but the tensors, each in its own position.
        told = [0 if isinstance(x, Tensor | TensorDescriptor) else x for x in arguments]
        profiled.append((compiled, size, told, slice(hooks.start, hooks.stop)))
    runtime, first = triton.knobs.runtime, launches[0][0]

    def start(values: list[Any], stream: int) -> None:
        values.append(stream)
        values += constants
        for place, tensor_map in maps:
            values.append(tensor_map(values[place]))
        # Profilers learn of a launch through Triton's hooks, which are chains that may be empty, or
        # by wrapping `launch_metadata`, as kernelwatch does.
        enter, leave = runtime.launch_enter_hook, runtime.launch_exit_hook
        hooked = getattr(enter, "calls", enter) or getattr(leave, "calls", leave)
        if hooked or getattr(first.launch_metadata, "__globals__", None) is not _COMPILER:
            for (launcher, pick), (kernel, size, told, slots) in zip(starts, profiled, strict=True):
                values[slots] = kernel.launch_metadata(size, stream, *told), enter, leave
                launcher(*pick(values))
        else:
            for launcher, pick in starts:
                launcher(*pick(values))

    return start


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
