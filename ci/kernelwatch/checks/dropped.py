"""The results of a timed function that returns nothing, as many benchmarks' functions do."""

from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from kernelwatch.internals.torch import base_of, is_compiled_frame, uncompiled
from kernelwatch.source_hashes import watching_calls
from kernelwatch.tensors.walking import ARRAYS, map_tensors, walk

_MOST_RESULTS = 64


@dataclass
class Dropped:
    results: Any = None
    is_cut: bool = False  # there were too many to keep
    native_calls: int = 0  # the places that call native code, whose results cannot be seen


def dropped_results(
    call: Callable[[], Any], is_benchmark: Callable[[str], bool], inputs: Any
) -> Dropped:
    """What the benchmark's own lines got back from their calls, and handed to no other.

    One that is handed on may be a plan or a packed weight, whose layout is the project's affair.
    """
    watch = _Watch(is_benchmark, _identities(*inputs))
    with watching_calls(uncompiled(watch.note)):
        call()
    kept = list(watch.results[0].values())
    results = kept[:_MOST_RESULTS] if len(kept) > 1 else next(iter(kept), None)
    return Dropped(results, len(kept) > _MOST_RESULTS, len(watch.native_places))


class _Watch:
    def __init__(self, is_benchmark: Callable[[str], bool], held: set[int]) -> None:
        self._is_benchmark = is_benchmark
        self._held = held  # a function may or may not give back the input that it writes
        self._running: list[FrameType] = []  # the benchmark's, as far as each called the next
        self._tasks: dict[FrameType, object] = {}  # of the calls that they are making
        self.results: list[dict[object, Any]] = [{}]  # all told, and for each that is running
        self.native_places: set[object] = set()

    def note(self, frame: FrameType, event: str, value: Any) -> None:
        if event == "call":
            self._enter(frame)
        elif event == "return":
            self._leave(frame, value)
        elif event == "c_call" and self._running[-1:] == [frame]:
            self.native_places.add((frame.f_code, frame.f_lasti))

    def _enter(self, frame: FrameType) -> None:
        if is_direct := self._is_direct(frame):
            arguments = list(frame.f_locals.values())
            self._tasks[frame] = self._task_of(arguments)
            if self.results[-1] and frame.f_code.co_name not in ("backward", "grad"):
                given = _identities(*arguments)
                left = {at: _without(x, given) for at, x in self.results[-1].items()}
                self.results[-1] = {at: x for at, x in left.items() if _identities(x) - self._held}
        is_own = self._is_benchmark(frame.f_code.co_filename) and not is_compiled_frame(frame)
        if is_own and (is_direct or not self._running):
            self._running.append(frame)
            self.results.append({})

    def _leave(self, frame: FrameType, returned: Any) -> None:
        found = {}
        if self._running[-1:] == [frame]:
            self._running.pop()
            found = self.results.pop()
        task = self._tasks.pop(frame, None)
        if task and _identities(returned) - self._held:
            found = {(task, *(array.shape for array in _arrays_in(returned))): returned}
        self.results[-1].update(found)

    def _is_direct(self, frame: FrameType) -> bool:
        if self._running[-1:] != [frame.f_back] or frame.f_code.co_name == "__torch_function__":
            return False
        return not str(frame.f_globals.get("__name__")).startswith("kernelwatch.")  # an allocator

    def _task_of(self, arguments: list[Any]) -> object:
        """A loop that repeats one task keeps only its last result."""
        caller, options = self._running[-1], (str, bool, torch.dtype)
        given = [a for a in _arrays_in(*arguments) if _identity(a) in self._held]
        parts = [(_identity(a), isinstance(a, torch.Tensor) and a.storage_offset()) for a in given]
        chosen = [value for value in arguments if isinstance(value, options)]
        return caller.f_code, caller.f_lasti, *parts, *chosen


def _without(result: Any, given: set[int]) -> Any:
    if not _identities(result) & given:
        return result
    rest = map_tensors(lambda tensor: None if _identity(tensor) in given else tensor, result)
    return None if _identities(rest) & given else rest


def _arrays_in(*values: Any) -> list[Any]:
    """A layer, such as `train()` gives back, is neither a result nor given one."""
    walked = (walk({"": value}, into_tensors=False) for value in values if not callable(value))
    return [part for parts in walked for _, part in parts if isinstance(part, ARRAYS)]


def _identities(*values: Any) -> set[int]:
    return set(map(_identity, _arrays_in(*values)))


def _identity(array: Any) -> int:
    """A view has that of its tensor."""
    return id(base_of(array) if isinstance(array, torch.Tensor) else array)
