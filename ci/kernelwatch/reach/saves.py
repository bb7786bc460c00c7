"""Which cases an edit of the working tree reaches, by what they ran before it."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath

from kernelwatch.reach.python_code import Function, Module
from kernelwatch.tracing.trace import Lines, Trace

_Name = tuple[str, str]  # a file, and a name in it


@dataclass(frozen=True)
class Footprint:
    """What one case ran. It goes by names, since later edits move the lines."""

    files: frozenset[str]
    imported: frozenset[str]  # those of them that were run, and not only read
    functions: frozenset[_Name]
    timed: frozenset[_Name]  # those of the call itself
    judges: frozenset[str]  # the files of its reference, which is not traced

    @classmethod
    def of(cls, traces: Sequence[Trace], root: Path, judges: Iterable[str]) -> Footprint:
        def functions(parts: Iterable[Lines]) -> frozenset[_Name]:
            lines = Lines.union(parts)
            found = ((file, f) for file in lines for f in _module(root, file).functions.values())
            return frozenset((file, f.name) for file, f in found if lines.has(file, *f.span))

        timed = functions(part for t in traces for part in (t.called, t.compiled, t.wrapped))
        ran = timed | functions(part for t in traces for part in (t.prepared, t.set_up_functions))
        imported = frozenset(file for file, _ in ran).union(*(trace.set_up for trace in traces))
        files = imported.union(*(trace.opened for trace in traces))
        return cls(files, imported, ran, timed, frozenset(judges))


class Save:
    """The edits of these files between two copies of the working tree."""

    def __init__(
        self,
        files: Sequence[str],
        old: Path,
        new: Path,
        footprints: Sequence[Footprint],
        is_benchmark: Callable[[str], bool],
        *,
        thorough: bool = False,
    ) -> None:
        """If `thorough`, an edit also counts for all that could call it, as a rare path might."""
        self._is_benchmark, self._is_thorough = is_benchmark, thorough
        self.names: set[_Name] = set()  # what was edited, and whatever uses that unseen
        self._whole: set[str] = set()  # the files of which any use counts
        self._ran = frozenset[_Name]().union(*(each.functions for each in footprints))
        used = {file for each in footprints for file in each.files if file.endswith(".py")}
        self._modules = {file: _module(old, file) for file in used}
        imported = {file for each in footprints for file in each.imported}
        for file in files:
            if file.endswith(".py") and (old / file).is_file() and (new / file).is_file():
                self._add(file, _module(old, file), _module(new, file))
                # Its text was read, as by `exec`, so nothing shows which parts matter.
                self._whole |= {file} - imported
            else:
                self._whole |= {file, str(PurePosixPath(file).parent)}
        timed = frozenset[_Name]().union(*(each.timed for each in footprints))
        self._edited = {file for file, _ in self.names}
        is_apart = not (self._whole or any(map(is_benchmark, self._edited)))
        self.leaves_cases_alone = is_apart and self.names <= timed  # so they need no listing

    def reaches(self, footprint: Footprint) -> bool:
        files = self._whole & footprint.files or self._edited & footprint.judges
        return bool(files or self.names & footprint.functions)

    def _add(self, file: str, old: Module, new: Module) -> None:
        # Importing a module for the first time, or no longer, can change anything.
        imports = [{b.origin for b in m.bindings.values() if b.origin} for m in (old, new)]
        others = (m for name, m in self._modules.items() if name != file)
        usual = {b.origin for m in others for b in m.bindings.values()} | sys.stdlib_module_names
        actions = [[each.text for each in m.actions] for m in (old, new)]
        if actions[0] != actions[1] or (imports[0] ^ imports[1]) - usual:
            self._whole.add(file)
        texts = [{(name, each.text) for name, each in m.bindings.items()} for m in (old, new)]
        for name, _ in texts[0] ^ texts[1]:
            self._spread(file, name)
            if self._is_benchmark(file):  # its attributes are read by kernelwatch
                self._whole.add(file)
        for name in old.functions.keys() | new.functions.keys():
            was, now = old.functions.get(name), new.functions.get(name)
            if not (was and now):  # it may hide an inherited method, or have done so
                self._spread(file, name)
            elif was is not now and ast.dump(was.node) != ast.dump(now.node):
                if self._is_thorough:
                    self._spread(file, name, is_sure=(file, name) in self._ran)
                self._add_function(file, was)

    def _add_function(self, file: str, function: Function) -> None:
        # A compiler may use one without running it, and leave no line of it.
        if (function.is_kernel or function.is_constexpr) and (file, function.name) not in self._ran:
            self._spread(file, function.name)
        elif self._is_thorough:
            self._spread(file, function.name, is_sure=True)
        self.names.add((file, function.name))

    def _spread(self, home: str, name: str, *, is_sure: bool = False) -> None:
        """To what mentions the name. If nothing does, a library may still look it up."""
        if (home, name) in self.names:
            return
        self.names.add((home, name))
        word, is_used = name.rpartition(".")[2], is_sure
        for file, module in self._modules.items():
            is_known = file == home or (word in module.bindings and module.bindings[word].origin)
            spellings = {f".{word}", word} if is_known else {f".{word}"}
            for function in (f for f in module.functions.values() if f.names & spellings):
                self._add_function(file, function)
                is_used = True
            for other in (n for n, b in module.bindings.items() if b.names & spellings):
                if other != word:
                    self._spread(file, other)
                    is_used = True
            if any(action.names & spellings for action in module.actions):
                self._whole.add(file)
        if not is_used:
            self._whole.add(home)


def _module(root: Path, file: str) -> Module:
    return _parsed((root / file).read_bytes() if (root / file).is_file() else b"")


_parsed = lru_cache(maxsize=2048)(Module)
