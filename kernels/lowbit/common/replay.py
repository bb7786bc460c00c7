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
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling

from lowbit.common import torch_internals
from lowbit.common.formats import round_up
from lowbit.common.script import Script

P = ParamSpec("P")
R = TypeVar("R")

_MOST_KEYS, _MOST_A_KEY = 4096, 32
# That of torch's allocator.
_ALIGNMENT = 512
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)

# Takes a call's values and its device. Returns the results; or None if it was recorded for other
# metadata; or NotImplemented if the call touches other tensors, so must always run in full.
_Replay = Callable[[Sequence[Any], int], Any]


class _Recording(NamedTuple):
    launches: list[tuple[Any, Sequence[int], Sequence[Any]]]
    scratch: list[Tensor]


class _State(threading.local):
    """Each thread has its own, so that its first call gives it a CUDA context."""

    def __init__(self) -> None:
        # A key holds what is quick to read, and its replays tell the rest apart.
        self.replays: dict[tuple[object, ...], list[_Replay]] = {}
        self.recording: _Recording | None = None


_state = _State()


def replayed(function: Callable[P, R], otherwise: Callable[P, R] | None = None) -> Callable[P, R]:
    """For a function that takes a tensor first, and returns one or a tuple of them.

    `otherwise` takes the calls that are traced, or whose first tensor is no plain one on a GPU.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not (args and type(args[0]) in _PLAIN_TENSORS and args[0].is_cuda):
            return (otherwise or function)(*args, **kwargs)
        if recording := _state.recording:
            return _call_within(functools.partial(function, *args, **kwargs), recording)
        device, values = torch_internals.current_device(), args
        try:
            shapes = args[0].shape, getattr(args[len(args) > 1], "shape", None)
            key: tuple[object, ...] = function, device, torch.is_grad_enabled(), len(args), shapes
            if kwargs:
                key, values = (key, *kwargs), (*args, *kwargs.values())
            replays = _state.replays.get(key, ())
        except (RuntimeError, TypeError):
            # A nested tensor has no shape. The checks say what is wrong.
            return function(*args, **kwargs)
        for replay in replays:
            if (result := replay(values, device)) is not None:
                return function(*args, **kwargs) if result is NotImplemented else result
        return _record(functools.partial(function, *args, **kwargs), key, values, device)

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
    if not is_compiling() and _state.recording:
        _state.recording.scratch.append(tensor)
    return tensor


def forget() -> None:
    """Makes this thread's next calls run in full."""
    _state.replays.clear()


def _call_within(call: Callable[[], Any], recording: _Recording) -> Any:
    launched = len(recording.launches)
    result = call()
    # Otherwise torch made it, and a replay would not.
    if len(recording.launches) > launched:
        recording.scratch.extend(result if isinstance(result, tuple) else [result])
    return result


def _record(
    call: Callable[[], Any], key: tuple[object, ...], values: Sequence[Any], device: int
) -> Any:
    recording = _state.recording = _Recording([], [])
    try:
        result = call()
    finally:
        _state.recording = None
    if recording.launches and (replay := _write_replay(values, recording, result, device)):
        if len(_state.replays) >= _MOST_KEYS:
            forget()
        _state.replays[key] = [replay, *_state.replays.get(key, [])[: _MOST_A_KEY - 1]]
    return result


def _write_replay(
    values: Sequence[Any], recording: _Recording, result: Any, device: int
) -> _Replay | None:
    # Imported late, like the launchers, which have loaded Triton by now.
    from lowbit.common.triton_internals import relaunch

    results = list(result) if isinstance(result, tuple) else [result]
    if any(x.requires_grad or x.get_device() != device for x in (*results, *recording.scratch)):
        return None
    script = Script()
    try:
        tensors = _write_tests(script, values)
    except (RuntimeError, TypeError):
        # A sparse tensor has no address, and a value without a hash may change.
        return None
    tested = len(script.lines)
    empty = script.name(torch_internals.empty_on_gpu)
    for i, x in enumerate(results):
        tensors[f"result{i}"] = x
        layout = ", ".join(map(script.name, (tuple(x.shape), x.stride(), x.dtype)))
        script.lines += f"result{i} = {empty}({layout})", f"result{i}_at = result{i}.data_ptr()"
    # Two arguments at one address cannot be told apart, and the next call's may differ. A tensor
    # of no elements has no address.
    places = {x.data_ptr(): f"{name}_at" for name, x in tensors.items() if x.data_ptr()}
    if len(places) < sum(bool(x.data_ptr()) for x in tensors.values()):
        return None
    size = 0
    for x in recording.scratch:
        if x.data_ptr() not in places:
            places[x.data_ptr()] = f"scratch_at + {script.name(size)}"
            size += round_up(x.untyped_storage().nbytes(), _ALIGNMENT)
    if len(places) > sum(bool(x.data_ptr()) for x in tensors.values()):
        # They share one allocation.
        held = f"{empty}({script.name((size,))}, (1,), {script.name(torch.uint8)})"
        script.lines += f"scratch = {held}", "scratch_at = scratch.data_ptr()"
    script.lines.append(f"stream = {script.name(torch_internals.current_stream)}(device)")
    try:
        relaunch(script, recording.launches, places)
        names = "".join(f"result{i}, " for i in range(len(results)))
        script.lines.append(f"return {names if isinstance(result, tuple) else 'result0'}")
    except KeyError:
        script.lines[tested:] = ["return NotImplemented"]
    return script.function("values, device")


def _write_tests(script: Script, values: Sequence[Any]) -> dict[str, Tensor]:
    """Lines that return unless the call is like this one. Gives its tensors, by their names."""
    tensors = _take_apart(script, "values", values)
    matches = script.name(torch_internals.matcher(list(tensors.values())))
    script.lines.append(f"if not {matches}({', '.join(tensors)}): return")
    for name, x in tensors.items():
        script.lines.append(
            f"if ({name}_at := {name}.data_ptr()) & 15 != {x.data_ptr() & 15}: return"
        )
    return tensors


def _take_apart(script: Script, whole: str, parts: Sequence[Any]) -> dict[str, Tensor]:
    """Names each part, and tests those that are not tensors."""
    tensors: dict[str, Tensor] = {}
    names = [f"{whole}_{i}" for i in range(len(parts))]
    script.lines.append(f"[{', '.join(names)}] = {whole}")
    for name, x in zip(names, parts, strict=True):
        if type(x) in _PLAIN_TENSORS:
            tensors[name] = x
        elif isinstance(x, Tensor):
            raise TypeError("a subclass may do anything")
        elif x is None or isinstance(x, bool):
            script.lines.append(f"if {name} is not {x}: return")
        else:
            differs = f"if type({name}) is not {script.name(type(x))} or"
            if isinstance(x, tuple):
                script.lines.append(f"{differs} len({name}) != {len(x)}: return")
                tensors |= _take_apart(script, name, x)
            else:
                hash(x)
                script.lines.append(f"{differs} {name} != {script.name(x)}: return")
    return tensors
