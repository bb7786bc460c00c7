"""Finding, by running them, the calls that do the project's work. This imports torch."""

from __future__ import annotations

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

import torch

from kernelwatch.internals import torch as torch_internals
from kernelwatch.internals import triton as triton_internals
from kernelwatch.measuring.calls import Call, wanting_gradients
from kernelwatch.suites.tests.counting import doubts_about
from kernelwatch.suites.tests.found import FoundCall
from kernelwatch.suites.tests.hook import Place, may_be_case, name_of_callee, unwrapped
from kernelwatch.tensors.contents import checksum, size_of
from kernelwatch.tensors.resizing import leading, row_axes
from kernelwatch.tensors.walking import ARRAYS, layouts_of, named_tensors, walk
from kernelwatch.timing.hardware import cuda_in_use, synchronise
from kernelwatch.timing.workload import Workload, keeping_random_state
from kernelwatch.tracing.trace import Lines
from kernelwatch.tracing.tracer import TRACER

_MOST_KINDS_A_SITE = 8  # a loop over ever other sizes would otherwise give a case for each
_MOST_REPEATS = 4  # of one kind, which may differ in a setting, or in what its tensors hold
_MOST_SUMMED_BYTES = 4 << 20
_SET_UP = (torch.nn.Module, torch.optim.Optimizer)
_PLAIN = (bool, int, float, str, type(None), torch.dtype)


class Observer:
    """A listener for `hook.listening`. The tracer must have been started."""

    def __init__(self, is_hooked: Callable[[str], object], *, lenient: bool = False) -> None:
        """If `lenient`, it finds any number of kinds, and also calls that show no result."""
        self._is_lenient = lenient
        self.found: list[FoundCall] = []
        self.lines = Lines()  # of the calls that it has observed, be they cases or not
        self._is_hooked, self._is_busy = is_hooked, False
        self._kinds: dict[object, Counter[str]] = defaultdict(Counter)  # by site and callee
        self._giving: set[object] = set()  # those of them that have given a case

    def __call__(self, callee: Any, place: Place) -> Any:
        if self._is_busy or not (may_be_case(callee, self._is_hooked) or self._may_pack(callee)):
            return callee
        key = place[0], name_of_callee(callee), _origin(unwrapped(callee))
        if self._kinds[key] and key not in self._giving:  # as in a reference's loop
            return callee
        return partial(self._call, callee, place, key)

    def _may_pack(self, callee: Any) -> bool:
        """Making a module is set-up, but making a quantised tensor is work."""
        if self._is_lenient or not inspect.isclass(callee) or issubclass(callee, _SET_UP):
            return False
        return self._is_projects(getattr(callee.__init__, "__code__", None))

    def _is_projects(self, code: CodeType | None) -> bool:
        file = code.co_filename if code else "<none>"
        return bool(TRACER.name_of(file)) and not self._is_hooked(file)

    def _call(self, callee: Any, place: Place, key: object, /, *args: Any, **kwargs: Any) -> Any:
        try:
            facts = facts_of_call(call := Call.of(callee, args, kwargs))
        except Exception:  # an object that is half built must not fail its test
            return callee(*args, **kwargs)
        is_set_up = inspect.isclass(call.function) or any(map(inspect.isroutine, call.inputs))
        if is_set_up and not arrays_in(call.inputs):
            return callee(*args, **kwargs)  # or it is a timer or the like, whose calls are seen
        kinds, kind = self._kinds[key], repr(facts)
        is_full = kind not in kinds and len(kinds) >= _MOST_KINDS_A_SITE
        self._is_busy = True
        try:
            if (is_full or kinds[kind] >= _MOST_REPEATS) and not self._is_lenient:
                return callee(*args, **kwargs)
            found = FoundCall(name_of_callee(callee), place, facts)
            returned, is_case = self._observe(partial(callee, *args, **kwargs), call, found)
        finally:
            self._is_busy = False
        kinds[kind] += 1
        if is_case:
            self._giving.add(key)
            self.found.append(found)
        return returned

    def _observe(self, make: partial[Any], call: Call, found: FoundCall) -> tuple[Any, bool]:
        """A call that raises is no case, and neither is one that leaves no tensor behind."""
        arrays = arrays_in(call.inputs)
        state = partial(_state_of, arrays, sums=not inspect.isbuiltin(call.function))
        before = state()
        TRACER.forget_call()
        with triton_internals.before_each_launch(partial(_note_build, found)), TRACER.call():
            try:
                given = returned = make()
                if arrays and inspect.isgenerator(returned) and self._is_projects(returned.gi_code):
                    given = _replayed(call, backward=False)
            finally:
                self.lines.add_all(ran := TRACER.lines_run())
            is_native = _is_native(unwrapped(make.func))
            is_launch = str(getattr(make.func, "__module__", "")).startswith("triton.")
            is_projects = is_launch or not all(map(self._is_hooked, ran))
            # A script may hold its own kernel, which an installed compiler runs.
            code = getattr(inspect.unwrap(unwrapped(make.func)), "__code__", None)
            if self._is_lenient and found.builds and code and self._is_hooked(code.co_filename):
                is_projects = True
            made = arrays_in([given])
            if inspect.isclass(call.function):  # many only hold what they are given
                made = [each for each in made if all(each is not old for old in arrays)]
            has_written = is_projects and not made and (found.builds or before != state())
            found.has_tensors = bool(arrays or made)
            found.has_result = found.has_tensors and bool(is_native or made or has_written)
            is_case = (is_native or is_projects) and (found.has_result or self._is_lenient)
            if not (is_case and _are_real([*arrays, *made])):
                return returned, False
            if wanting_gradients([returned]) and wanting_gradients(call.inputs):
                found.has_backward = _replayed(call, backward=True) is not None
        synchronise()
        found.waits = cuda_in_use() and _waits(call.workload(backward=found.has_backward))
        with TRACER.paused():
            found.trace, lead = TRACER.take(), leading(call.inputs)
            found.shape = tuple(lead.shape) if lead is not None else ()
            found.bytes = sum(size_of(t) for t in arrays if isinstance(t, torch.Tensor))
            # A launch is given its grid and its lengths, which would stay as they are.
            found.axes = [] if is_launch else row_axes(call.inputs)
            found.doubts = doubts_about(call) if found.axes else {}
        return returned, True


def facts_of_call(call: Call) -> dict[str, str]:
    named = dict(zip(call.names, call.inputs, strict=True))
    facts = {name: repr(value) for name, value in named.items() if isinstance(value, _PLAIN)}
    return facts | {str(path): layout for path, layout in layouts_of(named).items()}


def _origin(callee: Any) -> object:
    """A test's helper is often given a reference, and then the project's function of that name."""
    if isinstance(callee, torch.nn.Module):
        return frozenset(map(type, callee.modules()))
    return str(getattr(callee, "__module__", None))


def _state_of(arrays: list[Any], *, sums: bool) -> object:
    """Not every write raises a version: those through `data` do not, nor does native code's."""
    with suppress(Exception):
        tensors = named_tensors({"": arrays if sums else []}).values()
        if tensors and _are_real(arrays) and sum(map(size_of, tensors)) <= _MOST_SUMMED_BYTES:
            return torch_internals.versions_of(arrays), checksum(tensors)
    return torch_internals.versions_of(arrays)


def _replayed(call: Call, *, backward: bool) -> Any:
    """What it returns on copies of its inputs, or None if it fails."""
    with keeping_random_state(), suppress(Exception):
        workload = call.workload(backward=backward)
        return workload.run(workload.next_inputs())
    return None


def _waits(workload: Workload) -> bool:
    """Whether it syncs. Finding that out by a failed capture would cost each case its workers."""
    with keeping_random_state(), TRACER.paused(), suppress(Exception):
        inputs = workload.next_inputs()
        workload.run(inputs)  # a first call may, for a cache that goes by these tensors
        torch.cuda.set_sync_debug_mode("error")
        try:
            workload.call(*inputs)
        except RuntimeError as error:
            return "synchronizing" in str(error)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return False


def _note_build(found: FoundCall, kernel: Any, _: object) -> None:
    found.builds.setdefault(kernel.name, set()).add(triton_internals.build_of(kernel))


def arrays_in(values: Any) -> list[Any]:
    parts = walk(dict(zip(map(str, range(len(values))), values, strict=True)), into_tensors=False)
    return [part for _, part in parts if isinstance(part, ARRAYS)]


def _are_real(arrays: list[Any]) -> bool:
    is_capturing = cuda_in_use() and torch.cuda.is_current_stream_capturing()
    return not (is_capturing or any(map(torch_internals.is_unreal, arrays)))


def _is_native(callee: Any) -> bool:
    """An operator that is not torch's own, or a function of the revision's compiled modules."""
    module = inspect.getmodule(callee) if inspect.isbuiltin(callee) else None
    is_own = module and TRACER.name_of(getattr(module, "__file__", "<none>"))
    return bool(is_own) or torch_internals.is_custom_operator(callee)
