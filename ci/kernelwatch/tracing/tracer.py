"""Taking a trace, in a worker. It is off but for set-up and a few untimed calls of each case."""

from __future__ import annotations

import builtins
import inspect
import io
import os
import pathlib
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any

from kernelwatch.internals import replacing
from kernelwatch.internals import torch as torch_internals
from kernelwatch.internals import triton as triton_internals
from kernelwatch.internals.triton import LAUNCH_FUNCTION, kernel_launched_in
from kernelwatch.tracing.arguments import Tally, sizes_of
from kernelwatch.tracing.events import Events, Follower
from kernelwatch.tracing.lookups import SIGNS, Lookup, belongs_to, looked_up, lookups_at, named_in
from kernelwatch.tracing.names import FileNames, is_installed
from kernelwatch.tracing.trace import PROGRAM, Lines, Part, Place, Trace

# An audit hook would see more, but it cannot be removed, and would slow the timed calls.
_OPENERS: list[tuple[object, str]] = [(builtins, "open"), (io, "open")]
_OPENERS += [(os, name) for name in ("open", "scandir", "listdir")]
# A file's presence may steer a benchmark, and numpy looks for a file before it opens it unseen.
_SEEKERS: list[tuple[object, str]] = [(os, "stat"), (os, "lstat")]
if _ACCESSOR := getattr(pathlib, "_normal_accessor", None):  # Python 3.10's has its own copies
    _OPENERS += [(_ACCESSOR, name) for name in ("open", "scandir", "listdir")]
    _SEEKERS += [(_ACCESSOR, "stat")]
_open = open  # for our own reading, which is not the project's
_BRANCHES_WITHIN = re.compile(
    rb"\b(lambda|and|or)\b|\bif\b.*\belse\b|\S\s+for\b|[<>]=? [^<>]+ [<>]"
    rb"|^\s*(if|elif|for|while|def)\b.*:\s*[^\s#]"
)
_STARTERS = ((subprocess.Popen, "__init__"), (os, "system"))
_BUILDERS = ("subprocess", "os", "torch.utils.cpp_extension")  # they start what their callers ask
_IMPORTING = ("<module>", "find_spec")  # the second is an import hook's
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")


class _Record:
    """What ran, by the project's function that ran it."""

    def __init__(self) -> None:
        self.lines: dict[CodeType, set[int]] = defaultdict(set)
        self.offsets: dict[CodeType, set[int]] = defaultdict(set)  # of some lines' instructions
        self.callees: dict[CodeType, set[CodeType]] = defaultdict(set)
        self.kernels: dict[CodeType | None, set[Any]] = defaultdict(set)
        self.wrapped: set[CodeType] = set()
        self.held: set[CodeType] = set()
        self.entered: set[CodeType] = set()
        self.handed: dict[CodeType, Tally] = defaultdict(Tally)

    def makers(self) -> set[CodeType]:
        working = {code for code in self.kernels if code}
        while new := {a for a, called in self.callees.items() if called & working} - working:
            working |= new
        # A lambda or a comprehension may start on the line of the function that holds it.
        named = (code for code in self.handed if code.co_name.isidentifier())
        return {code for code in named if not self.handed[code].elements} - working

    def reached_from(self, starts: Iterable[CodeType]) -> set[CodeType]:
        reached = set(waiting := list(starts))
        while waiting:
            waiting += (new := self.callees.get(waiting.pop(), set()) - reached)
            reached |= new
        return reached


class _Use:
    """What one case has used, or else all imports have."""

    def __init__(self) -> None:
        self.functions = Lines()  # by their first lines
        self.kernels: set[Any] = set()
        self.lookups: dict[Place, set[Lookup]] = defaultdict(set)


@dataclass
class _Function:
    """What later calls need of one that the present record has, and that is slow to look up."""

    follower: Follower | None
    tally: Tally | None
    callers: dict[int, CodeType | None] = field(default_factory=dict)  # by id


class Tracer:
    """A process has one, `TRACER`, which does nothing until it is started."""

    def __init__(self) -> None:
        self._names = FileNames()
        self.name_of, self.lines_of = self._names.name_of, self._names.lines_of
        self._set_up, self._call = _Record(), _Record()
        self._record: _Record | None = None  # the one that is being added to
        self._watching, self._events = ExitStack(), Events(self._on_call, LAUNCH_FUNCTION)
        self._readers: dict[str, set[Place]] = defaultdict(set)
        self._seekers: dict[str, set[Place]] = defaultdict(set)
        self._sizes_of = sizes_of
        self._functions: dict[tuple[int, _Use], _Function] = {}  # by their code's id
        self._case, self._imports, self._may_be_importing = _Use(), _Use(), False
        self._earlier: set[str] = set()  # the files whose functions earlier cases ran
        self._branching_lines, text = cache(_find_branching_lines), cache(_read_lines)
        self._lookups_at = cache(lambda file, number: lookups_at(text(file), number))

    def start(self, root: str, import_path: Sequence[str]) -> None:
        self._names.start(root, import_path)

    def spare_libraries(self) -> None:
        """From now on. It would make their imports, and each `triton.jit`, three times as slow."""
        execute = SourceFileLoader.exec_module

        def execute_module(loader: SourceFileLoader, module: ModuleType) -> None:
            with self.set_up() if self.name_of(str(loader.path)) else self.paused():
                execute(loader, module)

        SourceFileLoader.exec_module = execute_module  # type: ignore[method-assign,assignment]
        inspect.getblock = self.paused()(inspect.getblock)

    def add_root(self, root: str) -> None:
        """For a further copy of the revision."""
        if self._names.roots:
            self._names.add_root(root)

    def set_up(self) -> AbstractContextManager[None]:
        """Inside a call, it is still the call."""
        return self._recording(self._record or self._set_up)

    @contextmanager
    def call(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._names.roots and (torch := sys.modules.get("torch")):
                # A backward pass otherwise runs on a thread of its own, which no trace sees.
                stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(self._recording(self._call))
            yield

    @contextmanager
    def set_up_apart(self) -> Iterator[None]:
        """What runs within it is forgotten afterwards, as one test says nothing of the next."""
        lasting, self._set_up = self._set_up, _Record()
        for name, part in vars(lasting).items():
            copied = {k: copy(v) for k, v in part.items()} if isinstance(part, dict) else part
            vars(self._set_up)[name].update(copied)
        try:
            with self._recording(self._set_up):
                yield
        finally:
            self._set_up = lasting

    def lines_run(self) -> Lines:
        """Those of the call, or else of the set-up, whichever is being recorded."""
        return self._named((self._record or _Record()).lines.items())

    def first_call_of(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Traces the first call that is made of it, which may fill caches that later ones use."""
        first = [self.call()(function)]
        once = wraps(function)(lambda *args: (first.pop() if first else function)(*args))
        return once if self._names.roots else function

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._recording(None):
            yield

    def note_kernels(self, held: Iterable[CodeType]) -> None:
        self._call.held.update(held)

    def forget_call(self) -> None:
        """Ends a case. What its worker has set up stays, since it may serve the next one too."""
        self._set_up.lines.update((c, set()) for c in self._call.lines if c.co_name == "<module>")
        self._earlier.update(self._case.functions, *map(self.lines_of, self._case.kernels))
        self._call, self._case, self._functions = _Record(), _Use(), {}

    def take(self) -> Trace:
        call, before = self._call, self._set_up
        earlier_calls = before.reached_from(call.lines)
        prepared = earlier_calls | before.reached_from(filter(self._prepares, before.lines))
        # A function that made one of the call's closures has chosen what that holds.
        prepared |= {code for code in before.lines if call.lines.keys() & code.co_consts}
        traced = [*call.offsets.items(), *((c, before.offsets.get(c, set())) for c in prepared)]
        # A library may replay the launches of an earlier call, out of Triton's sight.
        launches = call.kernels.values() or [before.kernels.get(c, ()) for c in earlier_calls]
        wrapped = call.wrapped | (before.wrapped if call.lines.keys() & earlier_calls else set())
        functions = (code for code in before.lines if code.co_name != "<module>")

        def place(code: CodeType) -> Place:
            return self.name_of(code.co_filename) or "", code.co_firstlineno

        # Whoever looks for a file and starts a program is likely to leave the reading to that.
        sought = {} if PROGRAM in self._readers else self._seekers
        readers = {
            f: {*self._readers.get(f, ()), *sought.get(f, ())} for f in self._readers | sought
        }
        own, imports = self._case.lookups, self._imports.lookups
        launched = map(self.lines_of, self._imports.kernels)
        return Trace(
            called=self._named((code, call.lines[code]) for code in call.lines),
            prepared=self._named((code, before.lines.get(code, ())) for code in prepared),
            parts=frozenset(part for pair in traced for part in self._parts(*pair)),
            compiled=Lines.union(self.lines_of(k) for kernels in launches for k in kernels),
            wrapped=self._first_lines(wrapped),
            held=self._first_lines(call.held),
            set_up=frozenset(filter(None, (self.name_of(c.co_filename) for c in before.lines))),
            opened=frozenset(self._readers) - {PROGRAM},
            readers={file: places for file, places in readers.items() if places},
            entered=set(map(place, call.entered)),
            calls={(place(a), place(b)) for a in call.lines for b in call.callees.get(a, ())},
            handed={place(c): tally.handed() for c, tally in call.handed.items() if place(c)[0]},
            makers=self._first_lines(before.makers()),
            set_up_functions=self._first_lines(functions),
            used=Lines(self._case.functions),
            on_import=Lines.union([self._imports.functions, *launched]),
            earlier=frozenset(self._earlier),
            lookups={at: {*own.get(at, ()), *imports.get(at, ())} for at in own | imports},
        )

    def watch_dynamo(self, compiler: Any) -> None:
        """It reads the lines that it compiles instead of running them, and tracing slows it."""

        def untraced(compile_frame: Callable[..., Any]) -> Callable[..., Any]:
            @wraps(compile_frame)
            def compile_untraced(*args: Any, **kwargs: Any) -> Any:
                self._sizes_of = torch_internals.uncompiled(sizes_of)
                record = self._record or _Record()
                read, use = _Record(), self._use_of(sys._getframe())
                try:
                    with self.paused(), torch_internals.reading_of_dynamo(read.lines, read.wrapped):
                        return compile_frame(*args, **kwargs)
                finally:
                    record.wrapped |= read.wrapped
                    for code, lines in read.lines.items():
                        record.lines[code] |= lines
                    use.functions.add_all(self._first_lines([*read.lines, *read.wrapped]))

            return compile_untraced

        torch_internals.wrap_dynamo_compile(compiler, untraced)

    @contextmanager
    def _recording(self, record: _Record | None) -> Iterator[None]:
        if not self._names.roots:
            yield
            return
        before = self._record
        self._switch(record)
        try:
            yield
        finally:
            self._switch(before)

    def _switch(self, record: _Record | None) -> None:
        if record is self._record:
            return
        self._functions = {}
        if record is None:
            self._watching.close()
        elif self._record is None:
            for owner, name in (*_OPENERS, *_SEEKERS):
                self._watching.enter_context(replacing(owner, name, self._noting(owner, name)))
            for starter, name in _STARTERS:
                noting = self._noting_program(getattr(starter, name))
                self._watching.enter_context(replacing(starter, name, noting))
            self._watching.callback(self._events.stop)
            self._events.start()
        else:
            self._events.renew()
        self._record = record

    def _noting(self, owner: object, name: str) -> Callable[..., Any]:
        real, seeks = getattr(owner, name), (owner, name) in _SEEKERS
        noted = self._seekers if seeks else self._readers

        def opener(*args: Any, **kwargs: Any) -> Any:
            path = next(iter([*args, *kwargs.values()]), ".")
            is_path = isinstance(path, str | bytes | os.PathLike)
            file = self._names.find_name(path := os.fsdecode(path)) if is_path else None
            if file and not (seeks and os.access(f"{path}/", os.F_OK)):  # a folder, not yet listed
                noted[file].update(self._places(sys._getframe(1)))
            return real(*args, **kwargs)

        # shutil asks these sets whether a function takes file descriptors.
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.update([opener] if real in supported else [])
        return opener

    def _noting_program(self, real: Callable[..., Any]) -> Callable[..., Any]:
        """Only those that the project starts itself, and not a compiler that Triton does."""

        def starter(*args: Any, **kwargs: Any) -> Any:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") in _BUILDERS:
                frame = frame.f_back
            command = kwargs.get("args", args[-1] if len(args) < 2 else args[1])
            words = command.split() if isinstance(command, str) else command
            is_git = isinstance(words, list | tuple) and list(words[:1]) == ["git"]
            if self.name_of(frame.f_code.co_filename) and not is_git:
                self._readers[PROGRAM].add(next(self._places(frame)))
            return real(*args, **kwargs)

        return starter

    def _places(self, frame: FrameType | None) -> Iterator[Place]:
        while frame:
            if name := self.name_of(frame.f_code.co_filename):
                yield name, frame.f_lineno
            frame = None if frame.f_code.co_name == "<module>" else frame.f_back

    def _on_call(self, frame: FrameType) -> Follower | None:
        code, record = frame.f_code, self._record
        if record is None:
            return None
        if code.co_name == LAUNCH_FUNCTION and (kernel := kernel_launched_in(frame)):
            caller = self._caller(frame)
            record.kernels[caller and _key_of(caller)].add(kernel)
            self._use_of(frame).kernels.add(kernel)
            if record is self._call and (source := triton_internals.code_of(kernel)):
                record.handed[source].add(self._sizes_of, frame, kernel)
        runner = self._runner_of(frame) if code.co_name == "<module>" else None
        if runner and (file := self.name_of(runner.f_code.co_filename)):
            self._use_of(runner).lookups[file, runner.f_lineno] |= named_in(code)
        file = self.name_of(code.co_filename)
        return self._follow(frame, file, record) if file else None

    def _runner_of(self, module: FrameType) -> FrameType | None:
        """Generated code may be run from a file of its own, through Python's loaders."""
        file, runner = module.f_code.co_filename, module.f_back
        if not (self.name_of(file) or is_installed(file) or file.startswith("<")):
            while runner and runner.f_code.co_name != "<module>":
                if self.name_of(runner.f_code.co_filename):
                    break
                runner = runner.f_back
        return runner

    def _follow(self, frame: FrameType, file: str, record: _Record) -> Follower | None:
        code = frame.f_code
        self._may_be_importing |= code.co_name in _IMPORTING
        use, caller = self._use_of(frame), self._caller(frame)
        function = self._functions.get((id(code), use))
        if not (function and id(caller) in function.callers):
            if caller_key := caller and _key_of(caller):
                record.callees[caller_key].add(_key_of(code))
            if caller_key not in record.lines:
                record.entered.add(_key_of(code))
            function = function or self._meet(code, file, record, use)
            function.callers[id(caller)] = caller
        if function.tally:
            function.tally.add(self._sizes_of, frame)
        return function.follower

    def _meet(self, code: CodeType, file: str, record: _Record, use: _Use) -> _Function:
        lines = record.lines[key := _key_of(code)]
        watch = None if SIGNS.isdisjoint(code.co_names) else partial(self._look_up, file, use)
        if not code.co_flags & inspect.CO_OPTIMIZED:
            # Running a module's `def` is not running that function.
            watcher = Follower(code, set(), set(), frozenset(), watch) if watch else None
            return _Function(watcher, None)
        use.functions.add(file, code.co_firstlineno)
        branching = self._branching_lines(code.co_filename)
        follower = Follower(code, lines, record.offsets[key], branching, watch)
        function = self._functions[id(code), use] = _Function(follower, record.handed[key])
        return function

    def _look_up(self, file: str, use: _Use, frame: FrameType) -> bool:
        """Notes the computed names that the line looks up, and returns whether it has any."""
        found = self._lookups_at(frame.f_code.co_filename, number := frame.f_lineno or 0)
        for lookup in found:
            if belongs_to(lookup, frame.f_code):
                use.lookups[file, number] |= looked_up(lookup, frame, self.name_of)
        return bool(found)

    def _parts(self, code: CodeType, offsets: set[int]) -> Iterator[tuple[str, Part]]:
        name = self.name_of(code.co_filename)
        # Python 3.10 has no columns.
        positions = list(getattr(code, "co_positions", list)()) if name and offsets else []
        for line, last, start, end in (positions[at // 2] for at in offsets if positions):
            if line == last and start is not None:
                yield str(name), (line, start, end)

    def _caller(self, frame: FrameType) -> CodeType | None:
        """The nearest of the project's functions that has led to this frame."""
        caller = frame.f_back
        while caller and not self._leads(caller.f_code):
            caller = caller.f_back
        return caller.f_code if caller else None

    def _use_of(self, frame: FrameType | None) -> _Use:
        while frame and self._may_be_importing:
            if frame.f_code.co_name in _IMPORTING and self.name_of(frame.f_code.co_filename):
                return self._imports
            frame = frame.f_back
        self._may_be_importing = False
        return self._case

    def _leads(self, code: CodeType) -> bool:
        # One decorator's wrapper would tie the timed functions to all others that it wraps.
        is_wrapper = code.co_freevars and code.co_flags & inspect.CO_VARARGS
        is_passed_over = is_wrapper and self._record is self._set_up
        return bool(self.name_of(code.co_filename)) and not is_passed_over

    def _prepares(self, code: CodeType) -> bool:
        # The outermost module is the benchmark's own, which makes its inputs.
        is_imported = code.co_name == "<module>" and code not in self._set_up.entered
        return is_imported or code.co_name in _CONSTRUCTORS

    def _first_lines(self, codes: Iterable[CodeType]) -> Lines:
        return self._named((code, [code.co_firstlineno]) for code in codes)

    def _named(self, found: Iterable[tuple[CodeType, Iterable[int]]]) -> Lines:
        lines = Lines()
        for code, numbers in found:
            if name := self.name_of(code.co_filename):
                lines.add_all(Lines({name: sum(1 << number for number in numbers if number)}))
        return lines


def _key_of(code: CodeType) -> CodeType:
    """The code of a module or a class holds all its functions, and so is slow to hash."""
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    return code if is_function else _empty(code.co_filename, code.co_name, code.co_firstlineno)


@cache
def _empty(file: str, name: str, line: int) -> CodeType:
    return compile("", file, "exec").replace(co_name=name, co_firstlineno=line, co_consts=(file,))


def _find_branching_lines(file: str) -> frozenset[int]:
    """The lines that may run only in part. Tracing by the instruction is slow."""
    lines = enumerate(_read_lines(file), 1)
    return frozenset(n for n, text in lines if _BRANCHES_WITHIN.search(text))


def _read_lines(file: str) -> list[bytes]:
    with suppress(OSError), _open(file, "rb") as stream:
        return stream.read().splitlines()
    return []


TRACER = Tracer()
