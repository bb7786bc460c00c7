"""Makes a repeated eager call cheap, by doing again only what it did to the GPU.

A call's checks, its choice of kernel and its grids depend only on its arguments' metadata.
So the first call with given metadata runs in full, and is recorded. A later one allocates the
results, and starts the same kernels on its own addresses. Arguments that differ in anything that a
check reads have other metadata, and meet the checks.

A call is replayed only if every tensor that its kernels touched is an argument, a result or
`scratch`. So a launcher may copy an argument, but it must write results only through `launch`.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from lowbit.common import torch_internals

P = ParamSpec("P")
R = TypeVar("R")

_MOST_REPLAYS = 4096
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


class _Recording(NamedTuple):
    launches: list[tuple[Any, Sequence[int], Sequence[Any]]]
    scratch: list[Tensor]


class _Replay(NamedTuple):
    # The shape, strides and dtype of each result, and then of each scratch tensor.
    allocations: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]
    # Each takes the addresses of the arguments and the allocations, and a stream.
    launches: list[Callable[[list[int], int], None]]
    # How many results there are; 0 stands for one that is not in a tuple.
    results: int


class _State(threading.local):
    """Each thread has its own, so that its first call gives it a CUDA context."""

    def __init__(self) -> None:
        self.replays: dict[tuple[object, ...], _Replay] = {}
        self.recording: _Recording | None = None


_state = _State()
# Stands for a call that touches other tensors, so that it is not recorded again and again.
_NEVER = _Replay([], [], 0)


def replayed(function: Callable[P, R]) -> Callable[P, R]:
    """For a function that takes a tensor first, and returns one or a tuple of them."""

    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        if torch.compiler.is_compiling() or _state.recording or not (args and _on_gpu(args[0])):
            return function(*args, **kwargs)
        device = torch_internals.current_device()
        parts: list[object] = [function, device, torch.is_grad_enabled(), *kwargs]
        addresses: list[int] = []
        try:
            _describe((*args, *kwargs.values()), parts, addresses)
            key: Any = tuple(parts)
            replay = _state.replays.get(key)
        except (RuntimeError, TypeError):
            # A sparse tensor has no address, and a list no hash. The checks say what is wrong.
            key = replay = None
        if replay is _NEVER:
            return function(*args, **kwargs)
        if replay is None:
            return _record(functools.partial(function, *args, **kwargs), key, addresses, device)
        fresh = [torch_internals.empty_on_gpu(*each) for each in replay.allocations]
        for tensor in fresh:
            addresses.append(tensor.data_ptr())
        stream = torch_internals.current_stream(device)
        for start in replay.launches:
            start(addresses, stream)
        return tuple(fresh[: replay.results]) if replay.results else fresh[0]

    # torch.compile counts its recompilations for each code object, so these must not share one.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call)


def launch(kernel: Any, grid: Sequence[int], *arguments: Any, **options: Any) -> None:
    """Starts a Triton kernel. Every one of its arguments must be positional."""
    note_launch(kernel[grid](*arguments, **options), grid, arguments)


def note_launch(compiled: Any, grid: Sequence[int], arguments: Sequence[Any]) -> None:
    if _state.recording:
        _state.recording.launches.append((compiled, grid, arguments))


def scratch(tensor: Tensor) -> Tensor:
    """Declares a new tensor that only `launch` writes, for a later kernel of the call to read."""
    if not torch.compiler.is_compiling() and _state.recording:
        _state.recording.scratch.append(tensor)
    return tensor


def forget() -> None:
    """Makes this thread's next calls run in full."""
    _state.replays.clear()


def _on_gpu(x: Any) -> bool:
    return type(x) in _PLAIN_TENSORS and bool(x.is_cuda)


def _describe(values: Sequence[Any], parts: list[object], addresses: list[int]) -> None:
    for x in values:
        kind = type(x)
        if kind in _PLAIN_TENSORS:
            address = x.data_ptr()
            addresses.append(address)
            parts += x.shape, x.stride(), x.dtype, x.get_device(), x.requires_grad, address & 15
        elif kind is not tuple and isinstance(x, tuple):
            parts.append(kind)
            _describe(x, parts, addresses)
        elif isinstance(x, Tensor):
            raise TypeError("a subclass may do anything")
        else:
            parts += kind, x


def _record(
    call: Callable[[], Any], key: tuple[object, ...] | None, addresses: list[int], device: int
) -> Any:
    recording = _state.recording = _Recording([], [])
    try:
        result = call()
    finally:
        _state.recording = None
    fresh = [*(result if isinstance(result, tuple) else [result]), *recording.scratch]
    if key is None or not recording.launches:
        return result
    if any(tensor.requires_grad or tensor.get_device() != device for tensor in fresh):
        return result
    # Imported late, like the launchers, which have loaded Triton by now.
    from lowbit.common.triton_internals import relaunch

    addresses = addresses + [tensor.data_ptr() for tensor in fresh]
    # Two arguments at one address cannot be told apart, and the next call's may differ.
    places = {address: place for place, address in enumerate(addresses)}
    if len(places) < len(addresses):
        return result
    allocations = [(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in fresh]
    results = len(result) if isinstance(result, tuple) else 0
    if len(_state.replays) >= _MOST_REPLAYS:
        forget()
    try:
        launches = [relaunch(*each, places) for each in recording.launches]
        _state.replays[key] = _Replay(allocations, launches, results)
    except KeyError:
        _state.replays[key] = _NEVER
    return result
