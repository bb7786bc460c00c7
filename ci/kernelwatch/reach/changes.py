"""What a change consists of, and which parts of it one trace reaches. This chooses among tests."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache, cached_property, partial
from pathlib import PurePosixPath

from kernelwatch.reach.outline import Outline
from kernelwatch.reach.project import Project
from kernelwatch.reach.python_code import Function
from kernelwatch.reach.reached import Reached, Seen
from kernelwatch.reach.unmeasured import missed_changes
from kernelwatch.revisions.builds.recipe import NATIVE_ENDINGS
from kernelwatch.tracing.trace import Lines, Trace
from kernelwatch_reports.comparison import Unmeasured

Piece = tuple[str, str | None, int]  # a file, a name in it, and a line or 0 for the name itself
Located = tuple[str, Function]
_PARTLY_REACHED = ("branch", "compiled_out")
# The other side's `Changes` has what was removed. No call can measure a pin or a setting.
_NO_CODES = ("pin", "removed", "setting")


class Changes:
    """As `new` has them. With the revisions swapped, it has the lines that were removed."""

    def __init__(self, files: Sequence[str], old: Project, new: Project) -> None:
        self.project, self.old, self._files = new, old, files
        named, rest = self._missed(new, [])
        may_be_tested = cache(partial(_may_be_tested, new))
        found = [e for e in (*named, *rest) if may_be_tested(e.file)]
        self.important = _pieces(named)  # these turn a report amber
        edited = [f for f in files if f.endswith(".py") and new.is_own(f)]
        # Nothing shows who uses these, so any call that has imported them will do.
        self._unexplained = {f for f in edited if _outline(old, f) != _outline(new, f)}
        self._unexplained -= {each.file for each in found if each.kind != "setting"}
        self.pieces = self.important | _pieces(found) | {(f, None, 0) for f in self._unexplained}
        # These do the same work, but may refuse other inputs.
        self._checking = {
            piece: function
            for file, function in _edited_functions(edited, old, new)
            if (piece := (file, function.name.replace("'", ""), 0)) not in self.pieces
        }
        self.pieces |= self._checking.keys()
        # Whether a piece is worth naming is costly to find, and already known.
        self._quick = copy.copy(new)
        vars(self._quick)["bears_on_gpu"] = lambda *_: True
        self._reached: dict[object, frozenset[Piece]] = {}

    def reached_by(self, trace: Trace) -> frozenset[Piece]:
        ran = (trace.called, trace.prepared, trace.compiled, trace.wrapped)
        read = frozenset({*trace.set_up, *trace.opened}.intersection(self._files))
        key = *(frozenset(lines.items()) for lines in ran), read, trace.parts
        if key not in self._reached:
            named, rest = self._missed(
                self._quick, [Seen([trace], has_other_work=True, reads_all=True)]
            )
            idle: set[Piece] = {(file, None, 0) for file in self._unexplained - trace.set_up}
            lines = Lines.union(ran)
            idle |= {p for p, each in self._checking.items() if not lines.has(p[0], *each.span)}
            self._reached[key] = frozenset(self.pieces - _pieces([*named, *rest]) - idle)
        return self._reached[key]

    def within(self, lines: Lines) -> frozenset[tuple[str, int]]:
        """By file, those that lie in `functions`."""
        kept = ((file, lines.get(file, 0) & bits) for file, bits in self.functions.items())
        return frozenset((file, bits) for file, bits in kept if bits)

    @cached_property
    def functions(self) -> Lines:
        """The lines of the functions that changed, or that use a function or a name which did."""
        names = {piece[:2] for piece in self.pieces}
        return lines_of(pair for n in names for pair in (*self.named(*n), *self.users(*n)))

    @cached_property
    def lies_in_functions(self) -> bool:
        """If not, code may be affected that runs none of `functions`, and opens no changed file."""
        files = {file for file, _, _ in self.pieces if file.endswith((".py", *NATIVE_ENDINGS))}
        files |= {file for file, _, _ in self.important if file not in self.old.files}
        return not self._unexplained and all(
            file.endswith(".py") and _outline(self.old, file) == _outline(self.project, file)
            for file in files
        )

    def named(self, file: str, name: str | None) -> list[Located]:
        functions = self.project.module(file).functions if file.endswith(".py") else {}
        return [(file, each) for each in functions.values() if each.name.replace("'", "") == name]

    def users(self, file: str, name: str | None) -> list[Located]:
        """None for a method, as too many classes have one of each name."""
        is_plain = name and "." not in name and file.endswith(".py")
        return list(self.project.users(file, str(name))) if is_plain else []

    @cached_property
    def words(self) -> set[str]:
        """They only say which tests to try first."""
        names = (f"{PurePosixPath(file).with_suffix('')} {name}" for file, name, _ in self.pieces)
        return words_in(" ".join(names))

    def _missed(self, new: Project, cases: Sequence[Seen]) -> tuple[list[Unmeasured], ...]:
        base, head = Reached(self.old, []), Reached(new, cases)
        return missed_changes(self._files, base, head, lambda: ({}, {}), is_built=True)


def lines_of(functions: Iterable[Located]) -> Lines:
    spans = ((file, *function.span) for file, function in functions)
    return Lines.union(Lines({file: (2 << last) - (1 << first)}) for file, first, last in spans)


def words_in(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]{2,}|[A-Z]{2,}", text)}


def likeness(file: str, words: Set[str]) -> tuple[int, int]:
    """A file that has nothing but the change's words in its name is the likeliest of all."""
    own = words_in(file.rpartition("/")[2])
    return len(own & words), -len(own)


def _pieces(found: Iterable[Unmeasured]) -> set[Piece]:
    return {
        (each.file, each.name, line)
        for each in found
        if each.kind not in _NO_CODES
        for line in (*each.lines, *[0] * (each.kind not in _PARTLY_REACHED))
    }


def _may_be_tested(project: Project, file: str) -> bool:
    """Some projects keep kernels among their examples, and test those."""
    if not project.is_beside_the_library(file):
        return True
    tests = (each for each in project.files if each.endswith(".py") and project.is_test(each))
    folder = PurePosixPath(file).parts[0].lower()
    return not project.is_benchmark(file) and any(folder in project.text(t).lower() for t in tests)


def _outline(project: Project, file: str) -> object:
    """What a module does on import, and which methods its classes override."""
    outline = Outline(project.read(file))
    values = {name: list(map(ast.dump, nodes)) for name, nodes in outline.values.items()}
    return values, list(map(ast.dump, outline.actions))


def _edited_functions(files: Sequence[str], old: Project, new: Project) -> Iterator[Located]:
    """Those that differ in more than a docstring, or whose checks alone use a changed constant."""
    for file in files:
        before, after = old.module(file), new.module(file)
        for name, function in after.functions.items():
            if name not in before.functions or _code(before.functions[name]) != _code(function):
                yield file, function
        for name, was in before.bindings.items():
            now = after.bindings.get(name, was)
            for home in new.mentioning(name) if now.text != was.text and not now.origin else ():
                for each in new.module(home).functions.values():
                    if f"'{name}'" in _code(each) and each.names.isdisjoint([name, f".{name}"]):
                        yield home, each


def _code(function: Function) -> str:
    node = copy.copy(function.node)
    node.body = node.body[ast.get_docstring(node) is not None :]
    return ast.dump(node)
