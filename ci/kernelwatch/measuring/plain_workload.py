"""A function that another tool times, as a workload. Importing this module imports torch."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from kernelwatch.checks.dropped import dropped_results
from kernelwatch.checks.hidden import in_objects
from kernelwatch.observations import OUTPUT, TensorPath
from kernelwatch.tensors.contents import MOST_COPIED_BYTES, Copies
from kernelwatch.tensors.walking import ARRAYS, held_by, is_nothing, named_tensors
from kernelwatch.timing.workload import Inputs, Workload


class Look(NamedTuple):
    workload: Workload
    has_tensors: bool
    is_quick: bool


class PlainCall:
    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        file: str,
        set_up: Callable[[], object] | None,
    ) -> None:
        self._call, self._arguments = partial(function, *args, **kwargs), (args, kwargs)
        self._file, self._set_up = file, set_up
        self._own = own = inspect.unwrap(function, stop=inspect.ismethod)
        # The globals of a project's own function are its workings, and not its inputs.
        is_own = inspect.ismethod(own) or "<" in getattr(own, "__qualname__", "")
        self._holder = own if is_own else None

    def first_look(self, longest_seconds: float) -> Look:
        """Makes up to three calls, to learn whether it has anything to check."""
        unwritten = self._buffers()
        returned = self._call()
        has_tensors = bool(named_tensors({OUTPUT: returned})) or isinstance(returned, float)
        is_silent = is_nothing(returned) and self._can_leave_result()
        del returned
        workload = self._workload(self._set_up if is_silent else None)
        started = time.perf_counter()  # the first call may have compiled something
        if has_tensors or is_silent:
            workload.next_inputs()
            self._call()
        is_quick = time.perf_counter() - started <= longest_seconds
        if is_silent:
            has_tensors = self._leaves_tensors(workload, is_quick=is_quick)
            unwritten.put_back()
        return Look(workload, has_tensors, is_quick)

    def _buffers(self) -> Copies:
        """One that already held the result would not show that the call writes it."""
        buffers = self._arguments if inspect.ismethod(self._own) else self._inputs()
        loose = (t for name, t in named_tensors({"": buffers}).items() if not name.is_attribute)
        return Copies(loose, MOST_COPIED_BYTES)

    def _can_leave_result(self) -> bool:
        is_python = inspect.isfunction(self._own) or self._holder is not None
        return is_python or bool(named_tensors({"": self._inputs()}))

    def _leaves_tensors(self, workload: Workload, *, is_quick: bool) -> bool:
        given = workload.next_inputs() if is_quick else self._inputs()
        dropped = is_quick and dropped_results(self._call, self._file.__eq__, given).results
        found = named_tensors({OUTPUT: (dropped, given)})
        return bool(found or in_objects(workload.objects(), given))

    def _workload(self, set_up: Callable[[], object] | None) -> Workload:
        fixed = () if set_up else self._inputs()

        def inputs() -> Inputs:
            if set_up:
                set_up()
            return fixed or self._inputs()

        return Workload(
            inputs,
            lambda *_: self._call(),
            fixed_inputs=not set_up,
            objects=partial(self._held, object),
            is_benchmark=self._file.__eq__,
            input_names=("args", "kwargs", *map(str, self._held(ARRAYS))),
        )

    def _inputs(self) -> Inputs:
        return *self._arguments, *self._held(ARRAYS).values()

    def _held(self, kinds: Any) -> dict[TensorPath, Any]:
        """By the function, and by those of the benchmark's file that it wraps."""
        found: dict[TensorPath, Any] = {}
        waiting: list[tuple[tuple[str, ...], Any]] = [((), self._holder)]
        for way, holder in waiting:
            for name, value in held_by(holder, object).items():
                is_new = not way or all(value is not other for other in found.values())
                if isinstance(value, kinds) and is_new:
                    found[TensorPath([*way, *name])] = value
                file = isinstance(value, FunctionType) and value.__code__.co_filename
                if file == self._file and all(value is not other for _, other in waiting):
                    waiting.append(((f"{name}'s ",), value))
        return found
