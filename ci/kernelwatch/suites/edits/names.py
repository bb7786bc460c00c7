"""Following names from one definition to the next, through the files that a run loaded or read."""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kernelwatch.suites.edits.definitions import Definition, definitions_in, lines_of, words_of
from kernelwatch.tracing.trace import Lines, Place, Trace

_VALUE = re.compile(r"Constant\([^()]*\)|Name\(id='[A-Z\d_]+', ctx=Load\(\)\)")


class Part(NamedTuple):
    file: str
    name: str = ""  # of a top-level definition; empty for a file that is not run


def read(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


class Names:
    """A part uses what it uses in any of the revisions."""

    def __init__(
        self,
        roots: Sequence[Path],
        traces: Sequence[tuple[Path, Trace]],
        entries: Set[str],
        changed: Set[str],
    ) -> None:
        self._roots, self._set_up = roots, Lines.union(t.set_up_functions for _, t in traces)
        self._entries = entries
        self._parsed = cache(lambda root, file: definitions_in(read(root / file)))
        self._text = cache(lambda file: b"\n".join(read(root / file) or b"" for root in roots))
        self._words = cache(lambda file: words_of(self._text(file).decode(errors="replace")))
        self.at, self.used_by = cache(self._find_part), cache(self._find_uses)
        self._modules_of = cache(self._find_modules)
        ran = {file for _, t in traces for file in (*t.set_up, *t.called, *t.compiled)}
        self.loaded = {file for file in ran | entries if file.endswith(".py")}
        self._by_module: dict[str, set[str]] = defaultdict(set)
        for path in map(PurePosixPath, self.loaded):
            self._by_module[path.parent.name if path.stem == "__init__" else path.stem].add(
                str(path)
            )
        self._reads: dict[Part, set[Part]] = defaultdict(set)
        readers, target = defaultdict[str, set[Part]](set), cache(_target_of)
        for root, trace in traces:
            for name, places in trace.readers.items():
                for each in {name, target(root, name)}:
                    readers[each].update(self.at(root, place) for place in places)
        for file in changed - self.loaded:
            # A glob finds a file on one side only, so there the folder was read.
            is_on_one_side = not all((root / file).exists() for root in roots)
            folders = [str(PurePosixPath(file).parent)] * is_on_one_side
            for part in (part for name in (file, *folders) for part in readers[name]):
                self._reads[part].add(Part(file))
        self.read_files = {part.file for parts in self._reads.values() for part in parts}

    def has_run(self, part: Part) -> bool:
        spans = (
            lines_of(s) for definition in self.definitions(part) for s in definition.statements
        )
        return any(self._set_up.has(part.file, span[0], span[-1]) for span in spans)

    def imported_apart_from(self, files: Set[str]) -> set[str]:
        """Those of them that come in through any other file but a benchmark's."""
        stems = {PurePosixPath(file).stem for file in files}
        others = (f for f in self.loaded - files - self._entries if stems & self._words(f))
        named = set[str]().union(*(self._modules_of(file)[0] for file in others))
        return {file for file in files if file in named or file.endswith("__init__.py")}

    def in_file(self, file: str) -> Iterator[tuple[str, Definition]]:
        for root in self._roots if file.endswith(".py") else ():
            yield from self._parsed(root, file).items()

    def definitions(self, part: Part) -> list[Definition]:
        found = (self._parsed(root, part.file).get(part.name) for root in self._roots if part.name)
        return list(filter(None, found))

    def differs_only_in_values(self, part: Part) -> bool:
        """Whether its edit may be no more than another size."""
        found = self.definitions(part)
        if not any(d.has(ast.Call, ast.FunctionDef, ast.ClassDef, ast.Lambda) for d in found):
            return True
        return len(found) > 1 and len({_VALUE.sub("", "".join(d.text())) for d in found}) == 1

    def is_nested(self, root: Path, place: Place) -> bool:
        """Whether the function that starts there is a closure or a method."""
        file, line = place
        statements = (s for d in self._parsed(root, file).values() for s in d.statements)
        return not any(
            isinstance(s, ast.FunctionDef) and lines_of(s)[0] == line for s in statements
        )

    def reached(
        self,
        starts: Iterable[Part],
        is_wanted: Callable[[Part], bool],
        ignored: Set[str] = frozenset(),
        *,
        loosely: bool = False,
    ) -> set[Part]:
        """`loosely` also follows arguments and strings, which may name fixtures."""
        seen, found = set(waiting := list(starts)), set()
        for part in filter(is_wanted, waiting):
            found.add(part)
            waiting += (new := self.used_by(part, ignored, loosely) - seen)
            seen |= new
        return found

    def _find_part(self, root: Path, place: Place) -> Part:
        file, line = place
        holding = (name for name, found in self._parsed(root, file).items() if found.holds(line))
        return Part(file, next(holding, "()"))

    def _find_uses(
        self, part: Part, ignored: Set[str] = frozenset(), loosely: bool = False
    ) -> set[Part]:
        loaded, local, foreign, imported, taken = (set[str]() for _ in range(5))
        for definition in self.definitions(part):
            for node in definition.nodes(ignored):
                match node:
                    case ast.Name(name, context):
                        (loaded if isinstance(context, ast.Load) else local).add(name)
                    case ast.arg(name):
                        local.add(name)
                    case ast.Attribute(attr=name):
                        foreign.add(name)
                    case ast.Import() | ast.ImportFrom():
                        is_from = isinstance(node, ast.ImportFrom)
                        taken |= {alias.name for alias in node.names if is_from}
                        imported |= _imported_words(node, part.file)
                    case ast.Constant(str(text)) if loosely or text.isidentifier():
                        foreign |= words_of(text)
                        loaded |= words_of(text) if loosely else set()
            local -= definition.binds
        names = loaded | local if loosely else loaded - local
        modules, starred = self._modules_of(part.file)
        above = {str(folder / "conftest.py") for folder in PurePosixPath(part.file).parents}
        used = self._binding({part.file} | starred | (above if loosely else set()), names)
        origins = {file for word in imported for file in self._by_module.get(word, ())}
        used |= self._binding(modules, foreign)
        used |= self._binding(origins.union(*map(self._starred_by, origins)), taken)
        # A module's statements that bind no name may affect all that it holds.
        effects = {part.file, *origins}
        if loosely:
            used |= {Part(f, name) for f in effects for name, d in self.in_file(f) if not d.binds}
        return used | self._reads.get(part, set())

    def _binding(self, files: Set[str], names: Set[str]) -> set[Part]:
        found = (
            (file, *pair)
            for file in files
            if names & self._words(file)
            for pair in self.in_file(file)
        )
        return {Part(file, key) for file, key, d in found if not d.binds.isdisjoint(names)}

    def _find_modules(self, file: str) -> tuple[set[str], set[str]]:
        """The files that it may name, and those of which it imports every name."""
        words = set()
        for _, definition in self.in_file(file):
            for node in definition.nodes():
                if isinstance(node, ast.Attribute):
                    words.add(node.attr)
                elif isinstance(node, ast.Import | ast.ImportFrom):
                    words |= _imported_words(node, file)
                elif isinstance(node, ast.Constant) and " " not in str(node.value):
                    words |= words_of(str(node.value))  # a module may be loaded by name or path
        named = {name for word in words for name in self._by_module.get(word, ())}
        # A package may hand on all the names of another module.
        return named.union(*map(self._starred_by, named)), set(self._starred_by(file))

    def _starred_by(self, file: str) -> Iterator[str]:
        if b"import *" not in self._text(file):
            return
        for statement in (s for name, d in self.in_file(file) if name == "*" for s in d.statements):
            for word in words_of(ast.unparse(statement)):
                yield from self._by_module.get(word, ())


def _target_of(root: Path, name: str) -> str:
    """A change shows under a file's own path, though it was read through a link."""
    return name and os.path.relpath(os.path.realpath(root / name), os.path.realpath(root))


def _imported_words(node: ast.Import | ast.ImportFrom, file: str) -> set[str]:
    """Among them are the names of the modules that it imports."""
    level = getattr(node, "level", 0)
    packages = PurePosixPath(file).parents[level - 1 : level] if level else ()
    return words_of(ast.unparse(node)) | {package.name for package in packages}
