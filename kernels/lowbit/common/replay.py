"""Makes a repeated eager call cheap, by doing again only what it did to the GPU.

A call's checks, its choice of kernel and its grids depend only on its arguments' metadata.
So the first call with given metadata runs in full, and is recorded. A later one allocates the
results, and starts the same kernels on its own addresses. Arguments that differ in anything that a
check reads have other metadata, and meet the checks.

A call is replayed only if every tensor that its kernels touched is an argument, a result or
`scratch`, as the results of a replayed function that it calls are. So a launcher may copy an
argument, but it must write results only through `launch`.
"""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from lowbit.common import torch_internals
from lowbit.common.formats import round_up

P = ParamSpec("P")
R = TypeVar("R")

_MOST_KEYS, _MOST_A_KEY = 4096, 16
# That of torch's allocator.
_ALIGNMENT = 512
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_SIMPLE = frozenset({type(None), bool, int, str})


class _Recording(NamedTuple):
    launches: list[tuple[Any, Sequence[int], Sequence[Any]]]
    scratch: list[Tensor]


class _Replay(NamedTuple):
    # The shape, strides and dtype of each result, and whether they come in a tuple.
    results: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]
    in_tuple: bool
    # The scratch tensors share one allocation: its size, and where each starts.
    scratch_bytes: int
    scratch_starts: list[int]
    # Takes the addresses of the arguments, the results and the scratch, and a stream.
    start: Callable[[list[int], int], None]


class _State(threading.local):
    """Each thread has its own, so that its first call gives it a CUDA context."""

    def __init__(self) -> None:
        # A key holds what is quick to read, and its entries' tests tell the rest apart. None stands
        # for a call that touches other tensors, so that it is not recorded again and again.
        self.replays: dict[
            tuple[object, ...], list[tuple[Callable[..., bool], _Replay | None]]
        ] = {}
        self.recording: _Recording | None = None


_state = _State()


def replayed(function: Callable[P, R]) -> Callable[P, R]:
    """For a function that takes a tensor first, and returns one or a tuple of them."""

    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        if torch.compiler.is_compiling() or not (args and type(args[0]) in _PLAIN_TENSORS):
            return function(*args, **kwargs)
        first: Any = args[0]
        if not first.is_cuda:
            return function(*args, **kwargs)
        if _state.recording:
            return _call_within(functools.partial(function, *args, **kwargs), _state.recording)
        device = torch_internals.current_device()
        parts: list[object] = [function, device, torch.is_grad_enabled(), *kwargs]
        tensors: list[Tensor] = []
        try:
            _describe((*args, *kwargs.values()) if kwargs else args, parts, tensors)
            addresses = list(map(Tensor.data_ptr, tensors))
            if functools.reduce(operator.or_, addresses) & 15:
                parts += [address & 15 for address in addresses]
            key = (*parts, first.shape, tensors[len(tensors) > 1].shape)
            entries = _state.replays.get(key, ())
        except (RuntimeError, TypeError):
            # A sparse tensor has no address, and a list no hash. The checks say what is wrong.
            return function(*args, **kwargs)
        for matches, replay in entries:  # noqa: B007
            if matches(*tensors):
                break
        else:
            return _record(functools.partial(function, *args, **kwargs), key, tensors, device)
        if replay is None:
            return function(*args, **kwargs)
        results, in_tuple, scratch_bytes, scratch_starts, start = replay
        fresh = []
        for each in results:
            fresh.append(torch_internals.empty_on_gpu(*each))
            addresses.append(fresh[-1].data_ptr())
        if scratch_bytes:
            held = torch_internals.empty_on_gpu((scratch_bytes,), (1,), torch.uint8)
            addresses += map(held.data_ptr().__add__, scratch_starts)
        start(addresses, torch_internals.current_stream(device))
        return tuple(fresh) if in_tuple else fresh[0]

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


def _describe(values: Sequence[Any], parts: list[object], tensors: list[Tensor]) -> None:
    for x in values:
        kind = type(x)
        parts.append(kind)
        if kind in _PLAIN_TENSORS:
            tensors.append(x)
        elif kind in _SIMPLE:
            parts.append(x)
        elif isinstance(x, tuple):
            parts.append(len(x))
            _describe(x, parts, tensors)
        elif isinstance(x, Tensor):
            raise TypeError("a subclass may do anything")
        else:
            parts.append(x)


def _call_within(call: Callable[[], Any], recording: _Recording) -> Any:
    launched = len(recording.launches)
    result = call()
    # Otherwise torch made it, and a replay would not.
    if len(recording.launches) > launched:
        recording.scratch.extend(result if isinstance(result, tuple) else [result])
    return result


def _record(
    call: Callable[[], Any], key: tuple[object, ...], tensors: list[Tensor], device: int
) -> Any:
    recording = _state.recording = _Recording([], [])
    try:
        result = call()
    finally:
        _state.recording = None
    results = list(result) if isinstance(result, tuple) else [result]
    if not recording.launches:
        return result
    if any(x.requires_grad or x.get_device() != device for x in (*results, *recording.scratch)):
        return result
    # Imported late, like the launchers, which have loaded Triton by now.
    from lowbit.common.triton_internals import relaunch

    addresses = [tensor.data_ptr() for tensor in (*tensors, *results)]
    # Two arguments at one address cannot be told apart, and the next call's may differ. A tensor
    # of no elements has no address.
    places = {address: place for place, address in enumerate(addresses) if address}
    if len(places) < len(addresses) - addresses.count(0):
        return result
    starts: list[int] = []
    size = 0
    for tensor in recording.scratch:
        if tensor.data_ptr() not in places:
            places[tensor.data_ptr()] = len(addresses) + len(starts)
            starts.append(size)
            size += round_up(tensor.untyped_storage().nbytes(), _ALIGNMENT)
    allocations = [(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in results]
    try:
        start = relaunch(recording.launches, places, len(addresses) + len(starts))
        replay = _Replay(allocations, isinstance(result, tuple), size, starts, start)
    except KeyError:
        replay = None
    if len(_state.replays) >= _MOST_KEYS:
        forget()
    entries = _state.replays.get(key, [])[: _MOST_A_KEY - 1]
    _state.replays[key] = [(torch_internals.matcher(tensors), replay), *entries]
    return result
