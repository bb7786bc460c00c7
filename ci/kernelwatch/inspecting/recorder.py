"""Notes each launch on a pretended GPU. A build is compiled only when someone asks about it."""

import hashlib
import math
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from types import FrameType
from typing import Any

import torch
import triton

from kernelwatch.inspecting import gpu
from kernelwatch.inspecting.branches import steering_lines
from kernelwatch.inspecting.evidence import Compiled, KernelName, Launch, Outcome
from kernelwatch.inspecting.keys import Description
from kernelwatch.inspecting.tensors import Tensors, note_launch_on
from kernelwatch.internals import pretence as internals
from kernelwatch.internals.triton import constexprs
from kernelwatch.machine_code import listings
from kernelwatch.machine_code.architectures import Architecture
from kernelwatch.machine_code.cubin import machine_code_hash
from kernelwatch.machine_code.resources import resources
from kernelwatch.profiling.triton_kernels import build_of, describe_argument, settings_of
from kernelwatch.records.pytest_names import is_test_file
from kernelwatch.timing.workload import seed_everything
from kernelwatch.tracing.trace import Lines
from kernelwatch.tracing.tracer import TRACER

_LONGEST_MESSAGE, _LONGEST_DETAILS = 300, 4000


class Recorder:
    def __init__(self, on: Architecture, revision: str, failing: frozenset[str]) -> None:
        """The builds that are known to be `failing` raise their errors, as they would on a GPU."""
        self.outcomes: dict[str, Outcome] = {}
        self.sources: dict[str, Lines] = {}
        self._gpu, self._revision, self._failing = on, revision, failing
        self._builds: dict[str, _Deferred] = {}
        self._tensors = Tensors(self._note_guess)
        gpu.pretend(on)
        internals.around_backward(self._tensors.pretended)
        internals.defer_compiles(self._defer)

    def pretending(self) -> Any:
        return self._tensors.pretended()

    def begin(self, name: str, file: str) -> None:
        """What follows belongs to this case, which lies in that file."""
        self._outcome, self._file = self.outcomes.setdefault(name, Outcome()), file
        self._described: dict[Any, Description] = {}
        self._launched: dict[str, Launch] = {}
        # By the frame of each call from the case's file into the rest of the revision.
        self._guesses: dict[FrameType | None, str] = {}
        self._launchers: set[FrameType | None] = set()
        self._is_falling_back = False
        with TRACER.paused():
            seed_everything(0)

    def fail(self, error: BaseException) -> None:
        if self._outcome.error is None:
            self._outcome.error = _message(error)
            self._outcome.details = "".join(traceback.format_exception(error))[-_LONGEST_DETAILS:]
            self._outcome.failed_kernel = _kernel_behind(error)

    @contextmanager
    def case(self, name: str, file: str) -> Iterator[None]:
        self.begin(name, file)
        try:
            with TRACER.call():
                yield
        except BaseException as error:  # as `pytest.fail` raises
            self.fail(error)

    def compile(self, keys: dict[str, bool]) -> dict[str, Compiled]:
        known = [key for key in keys if key in self._builds]
        with ThreadPoolExecutor(len(keys)) as threads:
            return dict(
                zip(known, threads.map(self._compile, known, map(keys.get, known)), strict=True)
            )

    def _compile(self, key: str, is_listed: bool | None) -> Compiled:
        try:
            kernel = self._builds[key].loaded()
        except (OSError, MemoryError):
            raise  # the machine's fault, and not the kernel's
        except Exception as error:
            return Compiled(error=_message(error))
        build = build_of(kernel)
        assert build is not None
        sass = tuple(listings.sass(build)) if is_listed else ()
        facts = resources(build, self._gpu, kernel.metadata.num_warps, kernel.metadata.shared)
        facts["code_hash"] = machine_code_hash(build)
        facts["instructions"] = listings.instruction_counts(sass)
        return Compiled(facts, replace(build, cubin=b"", sass=sass), TRACER.lines_of(kernel))

    def _defer(self, src: Any, target: Any = None, options: Any = None, **rest: Any) -> Any:
        target = target or triton.runtime.driver.active.get_current_target()
        if not hasattr(src, "fn"):  # a file of IR
            return internals.compile_now(src, target, options, **rest)
        with TRACER.paused():
            if src.fn not in self._described:
                self._described[src.fn] = Description(src.fn, self._revision)
            function = self._described[src.fn]
            constants = Description(src.constants, self._revision)
        compiler = triton.__file__, triton.__version__, torch.__version__, target, options
        tools = sorted(pair for pair in os.environ.items() if "PTXAS" in pair[0])
        facts = function.digest, constants.digest, src.signature, src.attrs, compiler, tools
        key = hashlib.sha256(ascii([facts, internals.compiler_variables()]).encode()).hexdigest()
        self.sources[key] = Lines.union([function.lines, constants.lines])
        return self._builds.setdefault(key, _Deferred(self, key, src, target, options or {}))

    def note_launch(self, build: "_Deferred", grid: Any, values: Sequence[Any]) -> None:
        with TRACER.paused(), internals.unpretended():
            for tensor in _tensors_among(values):
                note_launch_on(tensor)
            self._launchers.add(call := self._places()[0])
            self._outcome.guess = self._outcome.guess or self._guesses.get(call)
            if build.key not in self._launched:
                self._launched[build.key] = build.describe(grid, values)
                self._outcome.launches.append(self._launched[build.key])
            # Whoever catches a failure tries another build, which must be seen to work.
            if self._is_falling_back or build.key in self._failing:
                self._is_falling_back = True
                build.loaded()
                self._is_falling_back = False
            if grid and not internals.is_tuning():
                self._launched[build.key].count += 1
                self._launched[build.key].programs += math.prod(_sizes_of(grid))

    def _note_guess(self) -> None:
        """A helper that compares outputs reads them too, but launches nothing."""
        call, place, case = self._places()
        if case and case.f_lineno in steering_lines(case.f_code.co_filename):
            file = TRACER.name_of(case.f_code.co_filename)
            self._outcome.guess = self._outcome.guess or f"{file}:{case.f_lineno}"
        elif call is not None:
            self._guesses.setdefault(call, place)
            if call in self._launchers:
                self._outcome.guess = self._outcome.guess or place

    def _places(self) -> tuple[FrameType | None, str, FrameType | None]:
        """The call from a test or the case's file, the innermost line under it, and its caller."""
        call, place = None, ""
        for frame, line in traceback.walk_stack(sys._getframe(1)):
            file = TRACER.name_of(frame.f_code.co_filename)
            if file and (file == self._file or is_test_file(file)):
                return call, place, frame
            if file:
                call, place = frame, place or f"{file}:{line}"
        return call, place, None


class _Deferred:
    """Stands in for Triton's compiled kernel."""

    function = packed_metadata = None
    run = gpu.Inert()

    def __init__(self, recorder: Recorder, key: str, src: Any, target: Any, options: Any) -> None:
        self._recorder, self.key, self.src = recorder, key, src
        self._target, self._options = target, options

    def launch_metadata(self, grid: Any, stream: Any, *values: Any) -> None:
        self._recorder.note_launch(self, grid, values)

    def __getitem__(self, grid: Any) -> Any:
        return lambda *values, stream=None: self.launch_metadata(grid, stream, *values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "result":  # Triton asks whether it is a future
            raise AttributeError(name)
        self.launch_metadata(None, None)  # who asks so much may launch it by other means
        with TRACER.paused():
            return getattr(self._compiled, name)

    @cached_property
    def _compiled(self) -> Any:
        return internals.compile_now(self.src, self._target, self._options)

    def loaded(self) -> Any:
        internals.load(kernel := _Deferred._compiled.__get__(self))
        return kernel

    def describe(self, grid: Any, values: Sequence[Any]) -> Launch:
        parameters, fixed = self.src.fn.params, constexprs(self)
        types = {k: str(v) for k, v in self.src.signature.items() if k not in fixed}
        given = zip((p.name for p in parameters), values, strict=False)
        return Launch(
            self.key,
            _name_of(self.src.fn),
            {k: _text(v) for k, v in settings_of(fixed, self._options).items()},
            types,
            {name: describe_argument(value) for name, value in given if name in types},
            grid and _sizes_of(grid),
            internals.is_tuning(),
        )


def _sizes_of(grid: Any) -> list[int]:
    return [size for size in grid if isinstance(size, int)]


def _text(constant: Any) -> str:
    return str(getattr(constant, "__name__", None) or getattr(constant, "value", constant))


def _tensors_among(values: Sequence[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors_among(value)
        elif isinstance(tensor := getattr(value, "base", value), torch.Tensor):  # of a descriptor
            yield tensor


def _name_of(function: Any) -> KernelName:
    file = TRACER.name_of(function.fn.__code__.co_filename)
    return file or function.fn.__module__, function.fn.__name__


def _kernel_behind(error: BaseException | None) -> KernelName | None:
    """The one that Triton was asked to compile or to launch, if Triton raised the error."""
    while error:
        kernel = None
        for frame, _ in traceback.walk_tb(error.__traceback__):
            owner = frame.f_locals.get("self")
            if isinstance(owner, _Deferred):
                return _name_of(owner.src.fn)
            is_projects = TRACER.name_of(frame.f_code.co_filename)  # such as a grid's function
            kernel = None if is_projects else internals.kernel_run_in(frame) or kernel
        if kernel:
            return _name_of(kernel)
        error = error.__cause__
    return None


def _message(error: BaseException) -> str:
    """Triton's front end puts the kernel's source first, and the cause in the innermost error."""
    while error.__cause__ and hasattr(error, "error_message"):
        error = error.__cause__
    text = " ".join(str(getattr(error, "error_message", None) or error).split())
    return f"{type(error).__name__}: {text}"[:_LONGEST_MESSAGE].removesuffix(": ")
