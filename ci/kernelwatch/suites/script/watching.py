"""What a script's set-up gets from the project, and whether it reads a clock. This imports torch.

A timed closure may run none of the project's code and still do the project's work, as a model
that the project built does, or the backward pass of its forward pass.
"""

from __future__ import annotations

import builtins
import inspect
import os
import re
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import torch

from kernelwatch.internals import helion, replacing
from kernelwatch.internals import torch as torch_internals
from kernelwatch.internals import triton as triton_internals
from kernelwatch.source_hashes import watching_calls
from kernelwatch.suites.script.callers import function_of, given_to, module_of
from kernelwatch.suites.script.calls import Search
from kernelwatch.suites.script.closures import Holdings
from kernelwatch.suites.script.tree import ScriptTree
from kernelwatch.worker.import_hooks import when_imported

_MARK = "_made_by_the_project"  # it lies in the object, so that a copy of a model has it too
_CLOCKS = {
    getattr(time, name + ending)
    for name in ("time", "perf_counter", "monotonic", "process_time")
    for ending in ("", "_ns")
}
_MOST_ITEMS, _MOST_WALKS = 64, 50
_NO_TIMERS = ("torch.", "triton.", "kernelwatch.", "importlib", "_frozen", "logging", "tqdm")
_STARTS = (("subprocess", "__init__"), ("multiprocessing.process", "start"))
_STARTERS = (
    "subprocess",
    "multiprocessing",
    "concurrent.",
    "torch.multiprocessing",
    "kernelwatch.",
)


@contextmanager
def unwatched() -> Iterator[None]:
    with watching_calls(None):
        yield


class Watcher:
    def __init__(self, tree: ScriptTree) -> None:
        self.has_read_clock = False
        self.choosing: set[str] = set()  # the project's functions that have chosen what to time
        self._has_started_python = False
        self._timers: set[str] = set()
        self._known: set[str] = set()
        self._harness: set[str] = set()
        self._has_given_tensors = False  # the script itself, to the project
        self._walks: Counter[tuple[CodeType, int]] = Counter()
        self._tree = tree
        self._chosen: list[tuple[str, Any]] = []  # what each of those returned
        self._returned: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._variables: dict[int, set[str]] = {}  # of the project's modules, by their values' ids
        self._modules_seen = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        # Watching would distort a tuner's timings, and slow a compiler severalfold.
        for name, wrap in (
            (triton_internals.AUTOTUNER, triton_internals.wrap_autotuner_timing),
            (torch_internals.INDUCTOR_TIMERS, torch_internals.wrap_inductor_timer),
            (torch_internals.DYNAMO_COMPILER, torch_internals.wrap_dynamo_compile),
            (helion.TUNER_CACHE, helion.wrap_search),
        ):
            when_imported(name, partial(wrap, wrap=unwatched()))
        real_import = builtins.__import__

        def resuming_import(*args: Any, **kwargs: Any) -> ModuleType:
            with watching_calls(sys.getprofile()):
                return real_import(*args, **kwargs)

        self._import = resuming_import.__code__
        with replacing(builtins, "__import__", resuming_import), watching_calls(self._note):
            yield

    def search(self, *, is_whole: bool) -> Search:
        is_left_to_harness = is_whole and not (self._timers or self._has_given_tensors)
        files = self._harness if is_left_to_harness else set()
        return Search(is_whole, frozenset(self._timers), frozenset(files), self._has_started_python)

    def note_known_timer(self, stack: list[FrameType]) -> None:
        """A helper that leads to one is no timer of its own, whatever clock it reads."""
        self._known.update(map(function_of, stack))
        self._timers -= self._known

    def has_made_any(self, holdings: Holdings) -> bool:
        variables = self._projects_variables()
        is_imported = any(name in variables.get(id(value), ()) for name, value in holdings.globals)
        return is_imported or any(map(self._has_made, holdings.objects))

    def tuners_behind(self, holdings: Holdings) -> set[str]:
        """The functions that timed things of their own, and returned what the closure holds."""
        held = {*map(id, holdings.objects), *(id(value) for _, value in holdings.globals)}
        return {function for function, value in self._chosen if id(value) in held}

    def _has_made(self, value: Any) -> bool:
        if hasattr(type(value), "next_functions"):
            return _MARK in value.metadata
        if isinstance(value, torch.nn.Module) and _MARK in vars(value):
            return True
        is_work = isinstance(value, torch.Tensor) or (callable(value) and not _is_code(value))
        return id(value) in self._returned or (is_work and id(value) in self._variables)

    def _projects_variables(self) -> dict[int, set[str]]:
        if self._modules_seen != len(sys.modules):
            self._modules_seen, self._variables = len(sys.modules), {}
            for module in list(sys.modules.values()):
                names = vars(module) if isinstance(module, ModuleType) else {}
                for name in names if self._tree.is_project(str(names.get("__file__"))) else ():
                    if not self._shows_itself(names[name]):
                        self._variables.setdefault(id(names[name]), set()).add(name)
        return self._variables

    def _shows_itself(self, value: Any) -> bool:
        """A trace shows whether the project's own code runs."""
        if isinstance(value, FunctionType):
            return self._tree.is_project(value.__code__.co_filename)
        return inspect.isclass(value) or inspect.ismodule(value)

    def _note(self, frame: FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        if event == "return" and self._tree.is_project(code.co_filename):
            self._mark(value)
            if self.choosing and function_of(frame) in self.choosing and _may_be_choice(value):
                self._chosen.append((function_of(frame), value))
            # It may have converted a model in place.
            for name in code.co_varnames[: code.co_argcount]:
                if isinstance(given := frame.f_locals.get(name), torch.nn.Module):
                    self._mark(given)
            if frame.f_back and self._tree.is_benchmark(frame.f_back.f_code.co_filename):
                self._has_given_tensors |= any(isinstance(x, torch.Tensor) for x in given_to(frame))
        elif event == "call" and code.co_name == "<module>":
            self._skip_import(frame)
        elif event == "c_call" and value.__module__ == "time" and value in _CLOCKS:
            self.has_read_clock |= self._is_own(frame)
            self._note_clock(frame)
        elif event == "call" and code.co_name in ("elapsed_time", "timeit", "key_averages"):
            if module_of(frame).startswith(("torch.", "timeit")):
                self.has_read_clock = True
                self._note_clock(frame)
        elif event == "call" and (module_of(frame), code.co_name) in _STARTS:
            self._note_child(frame)
        elif event == "c_call" and value in (os.system, os.fork):
            self._has_started_python |= self._is_own(frame)

    def _note_clock(self, frame: FrameType) -> None:
        """What the script has called may be a timer, a whole harness, or only a kernel's tuner."""
        self._walks[place := (frame.f_code, id(frame.f_back))] += 1
        if self._walks[place] > _MOST_WALKS:
            return
        tree, below = self._tree, list[FrameType]()
        for each, _ in traceback.walk_stack(frame):
            if tree.is_benchmark(each.f_code.co_filename):
                break
            below.insert(0, each)
        else:
            return
        if not below or module_of(below[0]).startswith(_NO_TIMERS):
            return
        if any(map(callable, given_to(below[0]))):
            self._timers |= {function_of(below[0])} - self._known
            return
        for each in below:
            given = given_to(each)
            is_kernel = any(isinstance(x, torch.Tensor) for x in given)
            if each.f_code.co_name == "<module>" or (is_kernel and not any(map(callable, given))):
                return
        files = (each.f_code.co_filename for each in below)
        self._harness.update(str(tree.name_of(file)) for file in files if tree.is_project(file))

    def _note_child(self, frame: FrameType) -> None:
        """Only one that the script or the project starts, and not a data loader's or a compiler."""
        command = frame.f_locals.get("args", "python")
        frames = (each for each, _ in traceback.walk_stack(frame))
        starter = next((f for f in frames if not module_of(f).startswith(_STARTERS)), frame)
        is_python = re.search("python|torchrun|pytest|mpirun", str(command))
        self._has_started_python |= bool(is_python) and self._is_own(starter)

    def _is_own(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return self._tree.is_project(file) or self._tree.is_benchmark(file)

    def _skip_import(self, frame: FrameType) -> None:
        """Watching a library's or the project's would treble its time. It resumes afterwards."""
        for each, _ in traceback.walk_stack(frame):
            if each.f_code is self._import:
                sys.setprofile(None)
            if each.f_code is self._import or self._tree.is_benchmark(each.f_code.co_filename):
                return

    def _mark(self, value: Any, depth: int = 2) -> None:
        if isinstance(value, torch.nn.Module):
            vars(value)[_MARK] = True
        elif isinstance(value, torch.Tensor):
            # Plain inputs from a helper of the project's are what its rivals are given too.
            with suppress(Exception):  # some layouts and subclasses cannot say
                node: Any = value.grad_fn
                if node is not None:
                    node.metadata[_MARK] = True
                if not value.is_contiguous():
                    self._returned[id(value)] = value
        elif callable(value) and not self._shows_itself(value):
            with suppress(TypeError):  # it has no weak references
                self._returned[id(value)] = value
        elif depth and isinstance(value, tuple | list | dict) and len(value) <= _MOST_ITEMS:
            for part in value.values() if isinstance(value, dict) else value:
                self._mark(part, depth - 1)


def _may_be_choice(value: Any) -> bool:
    """Rather than an output, a time or an exit status."""
    is_status = isinstance(value, int) and value in (0, 1)
    return not (is_status or isinstance(value, torch.Tensor | float | None))


def _is_code(value: Any) -> bool:
    return inspect.isclass(value) or inspect.isroutine(value)
