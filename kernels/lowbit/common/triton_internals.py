"""Every name of Triton's that is private, or that differs between the versions we support."""

import copy
import functools
import inspect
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
from triton.experimental.gluon.language.nvidia.hopper import tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.runtime.jit import mangle_type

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
    compiled: Any, grid: Sequence[int], arguments: Sequence[Any], places: dict[int, int]
) -> Callable[[list[int], int], None]:
    """A function that repeats this launch on other addresses and a stream, and holds no tensor.

    `places` says where, among those addresses, to find what stands for each of this launch's.
    Raises KeyError if the launch has an address that is not there.
    """
    template: list[Any] = []
    pointers, maps = [], []
    formats = iter(getattr(compiled.metadata, "tensordesc_meta", None) or ())
    for value in arguments:
        if isinstance(value, TensorDescriptor):
            place = places[value.base.data_ptr()]
            maps.append((len(template), place, _tensor_maps(value, next(formats))))
            template += [None, *value.shape, *value.strides]
        elif isinstance(value, Tensor):
            pointers.append((len(template), places[value.data_ptr()]))
            template.append(None)
        else:
            template.append(value)
    launch, fixed = _shortest_way(_flat_launcher(compiled) if maps else compiled.run, compiled)
    size = (*grid, 1, 1)[:3]
    # What profilers are told of the arguments: all but the tensors, each in its own position.
    told = [0 if isinstance(x, Tensor | TensorDescriptor) else x for x in arguments]
    runtime = triton.knobs.runtime

    def start(addresses: list[int], stream: int) -> None:
        values = template.copy()
        for slot, place in pointers:
            values[slot] = addresses[place]
        for slot, place, tensor_map in maps:
            values[slot] = tensor_map(addresses[place])
        # Profilers learn of a launch through Triton's hooks, which are chains that may be empty, or
        # by wrapping `launch_metadata`, as kernelwatch does.
        seen = enter = leave = None
        hooks = runtime.launch_enter_hook, runtime.launch_exit_hook
        hooked = getattr(hooks[0], "calls", hooks[0]) or getattr(hooks[1], "calls", hooks[1])
        if hooked or getattr(compiled.launch_metadata, "__globals__", None) is not _COMPILER:
            seen, (enter, leave) = compiled.launch_metadata(size, stream, *told), hooks
        launch(*size, stream, *fixed, seen, enter, leave, *values)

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
