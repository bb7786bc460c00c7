"""The results of a timed function that returns nothing, as many benchmarks' functions do."""

import dis
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from numbers import Number
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from kernelwatch.internals.torch import base_of, is_compiled_frame, uncompiled
from kernelwatch.source_hashes import watching_calls
from kernelwatch.tensors.walking import ARRAYS, arrays_in

_MOST_A_PLACE = 16
_BEFORE_A_STATEMENT = ("POP_TOP", "STORE_FAST", "STORE_DEREF", "STORE_ATTR", "FOR_ITER")

_Place = tuple[CodeType, int]  # of a call


@dataclass
class Dropped:
    results: Any
    unused: list[Any]  # the other parts of those that were handed on
    is_cut: bool  # there were too many to keep
    # The places that call native code, whose results cannot be seen, or that get an input back.
    unclear_calls: int


class _Result(NamedTuple):
    value: Any
    arrays: list[Any]
    is_whole: bool = True


def dropped_results(
    call: Callable[[], Any],
    is_benchmark: Callable[[str], bool],
    inputs: Any,
    written: Iterable[torch.Tensor] = (),
) -> Dropped:
    """What the benchmark's own lines got back from their calls, and handed to no other.

    One that is handed on may be a plan or a packed weight, whose layout is the project's affair.
    A function may or may not give back an input that it has `written`, so that is no result.
    """
    watch = _Watch(is_benchmark, _identities(arrays_in(*inputs)), _identities(written))
    with watching_calls(uncompiled(watch.note)):
        call()
    found = watch.results[0].values()
    kept = [each.value for each in found if each.is_whole]
    unused = [array for each in found if not each.is_whole for array in each.arrays]
    results = kept if len(kept) > 1 else next(iter(kept), None)
    return Dropped(results, unused, watch.is_cut, len(watch.unclear))


class _Watch:
    def __init__(
        self, is_benchmark: Callable[[str], bool], inputs: set[int], written: set[int]
    ) -> None:
        self._is_benchmark, self._inputs, self._written = is_benchmark, inputs, written
        self._running: list[FrameType] = []  # the benchmark's, as far as each called the next
        self._alive: dict[int, object] = {}  # so that no other object gets one's id
        # All told, and for each that is running. They go by the call's place, and by its task.
        self.results: list[dict[tuple[_Place, object], _Result]] = [{}]
        self.unclear: set[_Place] = set()
        self.is_cut = False

    def note(self, frame: FrameType, event: str, value: Any) -> None:
        if event == "call":
            self._enter(frame)
        elif event == "return":
            self._leave(frame, value)
        elif event == "c_call" and self._running[-1:] == [frame]:
            self.unclear.add((frame.f_code, frame.f_lasti))

    def _enter(self, frame: FrameType) -> None:
        is_direct = self._is_direct(frame)
        if is_direct and self.results[-1] and frame.f_code.co_name not in ("backward", "grad"):
            given = arrays_in(*frame.f_locals.values())
            left = {at: _without(each, given) for at, each in self.results[-1].items()}
            self.results[-1] = {at: each for at, each in left.items() if each.arrays}
        is_own = self._is_benchmark(frame.f_code.co_filename) and not is_compiled_frame(frame)
        if is_own and (is_direct or not self._running):
            self._running.append(frame)
            self.results.append({})

    def _leave(self, frame: FrameType, returned: Any) -> None:
        found = {}
        if self._running[-1:] == [frame]:
            self._running.pop()
            found = self.results.pop()
        arrays = arrays_in(returned) if self._is_direct(frame) else []
        if _identities(arrays) - self._written:
            caller = self._running[-1]
            place = caller.f_code, caller.f_lasti
            task = tuple(self._mark(caller.f_locals.get(name)) for name in _variables_at(*place))
            found = {(place, task): _Result(returned, arrays)}
            self.unclear.update([place] if _identities(arrays) <= self._inputs else [])
        for key, result in found.items():
            kept = self.results[-1]
            if key in kept or sum(place == key[0] for place, _ in kept) < _MOST_A_PLACE:
                kept[key] = result
            else:
                self.is_cut = True

    def _is_direct(self, frame: FrameType) -> bool:
        if self._running[-1:] != [frame.f_back] or frame.f_code.co_name == "__torch_function__":
            return False
        return not str(frame.f_globals.get("__name__")).startswith("kernelwatch.")  # an allocator

    def _mark(self, value: Any) -> object:
        """Of a variable that the call names. A loop that repeats one task keeps its last result."""
        if isinstance(value, Number | str):
            return value
        if isinstance(value, ARRAYS) and _identity(value) not in self._inputs:
            return value.shape, value.dtype
        self._alive[id(value)] = value
        return id(value)


@lru_cache(maxsize=256)
def _variables_at(code: CodeType, offset: int) -> list[str]:
    """The benchmark's own are the same on both sides, as the project's parameters may not be."""
    names: list[str] = []
    for step in dis.get_instructions(code):
        if step.offset > offset:
            break
        if step.opname.startswith(_BEFORE_A_STATEMENT):
            names.clear()
        if "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
            # From Python 3.13 on, one instruction may load two, or store one and load another.
            pair = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            names += pair[step.opname.startswith("STORE") :]
    return names


def _without(result: _Result, given: list[Any]) -> _Result:
    """A slice does not stand for the whole."""

    def is_given(array: Any) -> bool:
        return any(_identity(g) == _identity(array) and _size(g) >= _size(array) for g in given)

    rest = [array for array in result.arrays if not is_given(array)]
    return result if len(rest) == len(result.arrays) else _Result(None, rest, is_whole=False)


def _identities(arrays: Iterable[Any]) -> set[int]:
    return set(map(_identity, arrays))


def _identity(array: Any) -> int:
    """A view has that of its tensor."""
    return id(base_of(array) if isinstance(array, torch.Tensor) else array)


def _size(array: Any) -> int:
    return int(array.numel() if isinstance(array, torch.Tensor) else array.size)
