"""What one case's traces show: where its benchmark ends, and the code under test begins."""

from __future__ import annotations

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from operator import add, ne
from pathlib import Path, PurePosixPath

from kernelwatch.suites.edits.definitions import words_of
from kernelwatch.suites.edits.names import Names, Part, read
from kernelwatch.suites.source import Source
from kernelwatch.tracing.trace import PROGRAM, Handed, Place, Trace
from kernelwatch.worker.protocol import CaseRef

_SHARED_FILES = ("__init__.py", "conftest.py")
_IMPORTED = re.compile(r"(?m)^\s*from +(\S+) +import|^\s*import +(.+)|(cpp_extension|\.ops\.)")
_PLAIN = sys.stdlib_module_names - {"ctypes", "importlib"} | {"torch", "numpy", "einops"}
# A label such as `<function large>` stays the same when its value is edited.
_OPAQUE = re.compile(r"<[^:<>]*>")


@dataclass(frozen=True)
class Observed:
    """One case, as it was first measured."""

    traces: Sequence[tuple[Path, Trace]]  # each with the root that it ran in
    file: str | None = None  # that holds its benchmark
    names: Set[str] | None = None  # of its benchmark there; None if that is the whole file
    home: str | None = None  # the benchmark's folder, unless that holds the project
    packages: Sequence[str] = ()  # the project's, other than the benchmark's own
    settings: Sequence[str] = ()  # files that its runner reads
    latest: Mapping[Path, Trace] = field(default_factory=dict)  # of each side under its own code
    has_inputs: bool = False  # its tensors were seen, so a change of their sizes will show
    inputs_differ: bool = False
    has_outputs: bool = False  # likewise, so a smaller task will show
    counts_params: bool = False  # its label would not show an edit of their values
    is_baseline: bool = False  # a peer, with the inputs of a call that runs the project

    @classmethod
    def of(
        cls, source: Source, case: CaseRef | None, traces: Sequence[tuple[Path, Trace]]
    ) -> Observed:
        if not (case and (files := source.files_of(case.benchmark.entry))):
            return cls(traces)
        info, is_opaque = case.benchmark, any(map(_OPAQUE.search, case.params.values()))
        names = words_of(f"{info.name} {info.member}") if case.order is None else None
        file, *settings = files
        packages = [p for p in source.packages() if not file.startswith(f"{p}/")]
        home = source.home_of(file)
        return cls(traces, file, names, home, packages, settings, counts_params=is_opaque)

    def is_near(self, file: str) -> bool:
        """Whether it is the benchmark's rather than the library's."""
        is_at_home = bool(self.home and file.startswith(f"{self.home}/"))
        return file == self.file or is_at_home or file in self._beside_the_library

    @cached_property
    def _beside_the_library(self) -> set[str]:
        """If the call ran a package's code: what was loaded that has no package or kernel."""
        traces = [trace for _, trace in self.traces]
        if not any(map(self._is_packaged, self.files)):
            return self.files if self.is_baseline else set()
        kernels = {f.partition("/")[0] for t in traces for f in (*t.compiled, *t.wrapped)}
        loaded = (file for trace in traces for file in trace.set_up)
        return {f for f in loaded if not (self._is_packaged(f) or f.partition("/")[0] in kernels)}

    @cached_property
    def files(self) -> set[str]:
        return {file for _, trace in self.traces for file in trace.called}

    @property
    def shows_project(self) -> bool:
        """Whether the call launched a kernel of the repository's, or ran a package's code."""
        has_kernel = any(t.compiled or t.wrapped or t.held for _, t in self.traces)
        return has_kernel or any(map(self._is_packaged, self.files))

    @property
    def is_plain(self) -> bool:
        """Whether the call ran other files, and those hold no kernel that a trace would miss."""
        paths = {root / file for root, _ in self.traces for file in self.files - {self.file}}
        text = b"\n".join(read(path) or b"" for path in paths).decode(errors="replace")
        used = "".join(f",{''.join(found)}" for found in _IMPORTED.findall(text))
        return bool(paths) and _PLAIN.issuperset(re.findall(r", *(\w*)", used))

    def _is_packaged(self, file: str) -> bool:
        return any(file.startswith((f"{top}/", f"{top}.py")) for top in self.packages)


class TracedParts:
    """One case's traces, as parts."""

    def __init__(self, case: Observed, names: Names) -> None:
        self.case, self._names = case, names
        self.called = self._parts(lambda trace: trace.called.places())
        self.kernels = self._parts(lambda t: (*t.compiled.places(), *t.wrapped.places()))
        if self._imports_project or not self._timed:  # or else the whole closure is under test
            self.kernels |= self._parts(lambda trace: trace.held.places())
        self.given_tensors = self._parts(lambda t: (at for at in t.handed if t.handed[at].elements))
        self._kernel_files = {kernel.file for kernel in self.kernels}
        calls = ((root, *call) for root, trace in case.traces for call in trace.calls)
        self._calls = {(names.at(root, a), names.at(root, b)) for root, a, b in calls}
        self.starts_program = any(PROGRAM in trace.readers for _, trace in case.traces)

    @cached_property
    def own(self) -> set[Part]:
        """Where the benchmark starts, before any name is followed."""
        file, wanted = self.case.file, self.case.names
        if file is None:
            return set()
        above = {str(f / name) for f in PurePosixPath(file).parents for name in _SHARED_FILES}
        shared = {name for name in above if self.case.is_near(name) or "conftest" in name}
        return self._timed | {
            Part(name, key)
            for name in {file, *shared}
            for key, definition in self._names.in_file(name)
            if (name == file and (wanted is None or not definition.binds.isdisjoint(wanted)))
            or definition.is_implicit
        }

    @cached_property
    def tested(self) -> set[Part]:
        builders = self._parts(lambda trace: trace.readers.get(PROGRAM, ()))
        roots = {part for part in self.called if self._is_under_test(part)}
        # A function of the benchmark's that starts a program may do much else besides.
        for part in builders:
            is_function = any(d.has(ast.FunctionDef) for d in self._names.definitions(part))
            roots.update(() if is_function and part.file == self.case.file else [part])
        roots |= self.kernels

        def may_matter(part: Part) -> bool:
            """Following the library's functions that never ran would read all of it."""
            if part in roots or self.case.is_near(part.file):
                return part not in self._timed
            definitions = self._names.definitions(part)
            return not any(d.has(ast.FunctionDef) for d in definitions) or self._names.has_run(part)

        return self._names.reached(roots, may_matter)

    @cached_property
    def constants(self) -> set[Part]:
        """Functions that only give the timed one a value, which it passes to the project's code."""
        called = {callee for caller, callee in self._calls if caller in self._timed} - self._timed
        found = set(filter(self._gives_value, called - {caller for caller, _ in self._calls}))
        files = {part.file for part in self._leading_to_project - self._timed - found}
        files = {file for file in files if not self.case.is_near(file)}
        others = {part.file for part in self.called - self._timed - found}
        # Wherever the files lie, a value that is handed to another file's code is its input.
        handed = {part for part in found if others and part.file not in others}
        handed = set(filter(self._is_passed, handed))
        return handed | {part for part in found if files and part.file not in files}

    @cached_property
    def wrappers(self) -> set[Part]:
        """What the timed function runs on its way to the project's code."""
        on_the_way = self.called if self.case.is_baseline else self._leading_to_project
        return (on_the_way | self.outer) - self._timed - self.constants

    @cached_property
    def outer(self) -> set[Part]:
        """Wherever they lie, the wrappers that choose the task as well as do it.

        The benchmark gives them nothing, their files only pass the call on, and no other file
        imports them.
        """
        found = self._callers({a for a, b in self._calls if b.file not in (a.file, self.case.file)})
        found -= self._timed
        calls, made = self._calls_of(found), [d for p in found for d in self._names.definitions(p)]
        is_given = self.case.has_inputs or any(call.args or call.keywords for call in calls)
        if is_given or not calls or any(d.has(ast.ClassDef) for d in made):  # an object holds some
            return set()
        working = {part.file for part in self.called - found - self._timed - self.constants}
        files = {part.file for part in found} - working - self._kernel_files
        files -= self._names.imported_apart_from(files)
        return {part for part in found if part.file in files}

    def given_otherwise(self, head: Path) -> set[Part]:
        """Where outputs are seen, only fewer of the same calls can leave them as they were."""
        new, old = (defaultdict[Part, Handed](Handed) for _ in range(2))
        for root, trace in self.case.latest.items():
            for place, amounts in trace.handed.items():
                side, part = new if root == head else old, self._names.at(root, place)
                side[part] = Handed(*map(add, side[part], amounts))
        differs = Handed.repeats_less if self.case.has_outputs else ne
        return {part for part in new if differs(new[part], old[part])}

    def below(self, part: Part) -> set[Part]:
        """It, and all that it calls or names among the code under test."""
        found = {part}
        while more := {callee for caller, callee in self._calls if caller in found} - found:
            found |= more
        return self._names.reached(found, (self.tested | found).__contains__)

    def take_closure_for_kernel(self) -> None:
        """For a script that has nothing else to test."""
        if self.case.names is None and not self._imports_project:
            self.tested = self._names.reached(self._timed, lambda _: True)

    @cached_property
    def _timed(self) -> set[Part]:
        """The benchmark's own part of the call: the closure or the method that is timed."""
        timed = set()
        for root, trace in self.case.traces:
            for place in trace.entered:
                part, is_nested = self._names.at(root, place), self._names.is_nested(root, place)
                is_named = part.name in (self.case.names or ())
                is_kernel = not (is_named or self._imports_project or self.called - {part})
                if self.case.is_near(part.file) and (
                    is_nested or (part.file == self.case.file and not is_kernel)
                ):
                    timed.add(part)
        return timed

    @cached_property
    def _imports_project(self) -> bool:
        loaded = (file for _, trace in self.case.traces for file in trace.set_up)
        return any(not self.case.is_near(f) and "conftest" not in f for f in loaded)

    @cached_property
    def _leading_to_project(self) -> set[Part]:
        """The parts of the call that are the project's, or that call it."""
        return self._callers({part for part in self.called if not self.case.is_near(part.file)})

    def _callers(self, found: set[Part]) -> set[Part]:
        while new := {caller for caller, callee in self._calls if callee in found} - found:
            found |= new
        return found

    def _gives_value(self, part: Part) -> bool:
        """One that both takes arguments and calls something may work on tensors."""
        found = self._names.definitions(part)
        kinds = sum(any(d.has(kind) for d in found) for kind in (ast.Call, ast.arg))
        if kinds == 2 or any(d.has(ast.ClassDef) for d in found):
            return False
        return not kinds or (self._is_passed(part) and self._names.differs_only_in_values(part))

    def _is_passed(self, part: Part) -> bool:
        """Whether the timed function names it among the arguments of a call that ran."""
        calls = self._calls_of(self.called)
        return any(part.name in words_of(ast.unparse(arg)) for c in calls for arg in c.args)

    def _calls_of(self, parts: Set[Part]) -> list[ast.Call]:
        """Those that the timed function spells out."""
        timed = (n for p in self._timed for d in self._names.definitions(p) for n in d.nodes())
        names, calls = {p.name for p in parts}, (n for n in timed if isinstance(n, ast.Call))
        return [call for call in calls if words_of(ast.unparse(call.func)) & names]

    def _is_under_test(self, part: Part) -> bool:
        if part in self._timed:
            return False
        if part.file in self._kernel_files:
            return True
        is_sizing = part in self.outer and self._names.differs_only_in_values(part)
        if part in self.constants or self.case.is_baseline or is_sizing:
            return False
        if part.file == self.case.file:  # a wrapper or a baseline, if the kernels are elsewhere
            is_wrapper = any(a == part and b.file != part.file for a, b in self._calls)
            return not (self._imports_project or is_wrapper)
        if not (self.case.is_near(part.file) and self._leading_to_project):
            return True
        # It makes the project's arguments, or wraps its call. Only a kernel's launcher does more.
        return part in self._leading_to_project and any(map(self.case.is_near, self._kernel_files))

    def _parts(self, places: Callable[[Trace], Iterable[Place]]) -> set[Part]:
        return {self._names.at(root, p) for root, trace in self.case.traces for p in places(trace)}
