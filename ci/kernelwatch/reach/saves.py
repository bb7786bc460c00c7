"""Which cases an edit reaches, by what they ran before it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kernelwatch.reach.outline import ANY_NAME, Outline, outline_of
from kernelwatch.tracing.trace import Lines, Place, Trace

_Name = tuple[str, str]  # a file, and a name in it


@dataclass(frozen=True)
class Footprint:
    """What one case ran. It goes by names, since later edits move the lines."""

    files: frozenset[str]
    imported: frozenset[str]  # those of them that were run, and not only read
    functions: frozenset[_Name]
    timed: frozenset[_Name]  # those of the call itself
    judges: frozenset[str]  # the files of its reference, which is not traced
    calls: frozenset[tuple[_Name, _Name]]  # within the call. A module's own code has no name

    @classmethod
    def of(cls, traces: Sequence[Trace], root: Path, judges: Iterable[str]) -> Footprint:
        def functions(parts: Iterable[Lines]) -> frozenset[_Name]:
            lines = Lines.union(parts)
            found = ((file, f) for file in lines for f in outline_of(root, file).functions.values())
            return frozenset((file, f.name) for file, f in found if lines.has(file, *f.span))

        def innermost(place: Place) -> _Name:
            return max(functions([Lines({place[0]: 1 << place[1]})]), default=(place[0], ""))

        timed = functions(part for t in traces for part in (t.called, t.compiled, t.wrapped))
        ran = timed | functions(part for t in traces for part in (t.prepared, t.set_up_functions))
        imported = frozenset(f for t in traces for f in (*t.set_up, *t.called, *t.compiled))
        files = imported.union(*(trace.opened for trace in traces))
        places = {call for trace in traces for call in trace.calls}
        calls = frozenset((innermost(caller), innermost(callee)) for caller, callee in places)
        return cls(files, imported, ran, timed, frozenset(judges), calls)


class Save:
    """The edits of these files between two copies of the project."""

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
        self._followed: set[_Name] = set()
        self._ran = frozenset[_Name]().union(*(each.functions for each in footprints))
        self._calls = {call for each in footprints for call in each.calls}
        imported = {file for each in footprints for file in each.imported if file.endswith(".py")}
        self._modules = {file: outline_of(old, file) for file in imported}
        for file in files:
            if file in imported and (new / file).is_file():
                self._add(file, self._modules[file], outline_of(new, file))
            else:  # if its text was read, as by `exec`, nothing shows which parts matter
                is_listed_anew = (old / file).is_file() != (new / file).is_file()
                self._whole |= {file, *[str(PurePosixPath(file).parent)] * is_listed_anew}
        timed = frozenset[_Name]().union(*(each.timed for each in footprints))
        self._edited = {file for file, _ in self.names}
        is_apart = not (self._whole or any(map(is_benchmark, self._edited)))
        self.leaves_cases_alone = is_apart and self.names <= timed  # so they need no listing

    def reaches(self, footprint: Footprint) -> bool:
        files = self._whole & footprint.files or (self._edited | self._whole) & footprint.judges
        return bool(files or self.names & footprint.functions)

    def _add(self, file: str, old: Outline, new: Outline) -> None:
        if _differ(old.actions, new.actions):
            self._whole.add(file)
        for name in old.values.keys() | new.values.keys():
            if _differ(old.values.get(name, []), new.values.get(name, [])):
                self._spread(file, name, is_seen=False)
                if self._is_benchmark(file):  # its attributes are read by kernelwatch
                    self._whole.add(file)
        for name in old.functions.keys() | new.functions.keys():
            was, now = old.functions.get(name), new.functions.get(name)
            if not (was and now):  # it may hide another of its name, or have done so
                self._spread(file, name, is_seen=False)
            elif _differ([was.node], [now.node]):
                self._add_function(file, name, is_edited=True)

    def _add_function(self, file: str, name: str, *, is_edited: bool = False) -> None:
        function, has_run = self._modules[file].functions[name], (file, name) in self._ran
        # A compiler may use one without running it, and leave no line of it.
        is_compiled = function.is_kernel or function.is_constexpr
        if self._is_thorough or (is_compiled and not has_run):
            # Like a `teardown`, a benchmark's own function may be run where no trace is taken.
            is_sure = has_run or not (is_edited or self._is_benchmark(file))
            self._spread(file, name, is_seen=has_run or not is_compiled, is_sure=is_sure)
        if self._is_thorough and "." in name:  # a library calls methods, given only their class
            self._spread(file, name.partition(".")[0], is_seen=True, is_sure=True)
        may_be_registered = function.node.decorator_list and not (is_compiled or "." in name)
        if self._is_thorough and may_be_registered and not has_run:
            self._whole.add(file)
        self.names.add((file, name))

    def _spread(self, home: str, name: str, *, is_seen: bool, is_sure: bool = False) -> None:
        """To what mentions the name. If nothing does, a library may still look it up."""
        if (home, name) in self._followed:
            return
        self._followed.add((home, name))
        self.names.add((home, name))
        word, is_used = name.rpartition(".")[2].rstrip("'"), is_sure
        if self._is_thorough:
            self._add_callers((home, name), set())
        for file, module in self._modules.items():
            is_known = file == home or ANY_NAME in module.values
            spellings = {f".{word}", word} if is_known else {f".{word}"}
            spellings |= {ANY_NAME} if self._is_thorough and not is_seen else set()
            for user in [user for user, words in module.mentions.items() if words & spellings]:
                is_used |= user != word and module.mentions[user] & spellings != {ANY_NAME}
                if user is None:
                    self._whole.add(file)
                elif user in module.functions:
                    self._add_function(file, user)
                else:
                    self._spread(file, user, is_seen=is_seen, is_sure=is_sure or user == word)
        if not is_used:
            self._whole.add(home)

    def _add_callers(self, callee: _Name, found: set[_Name]) -> None:
        """A case may have found in a cache what an earlier one called, however it was reached."""
        file, name = callee
        functions = self._modules[file].functions if file in self._modules else {}
        decorators = functions[name].node.decorator_list if name in functions else []
        if not name or any("cache" in ast.unparse(each).partition("(")[0] for each in decorators):
            self._whole.add(file)
        # One decorator's wrapper would tie together all that it wraps.
        elif name.rpartition(".")[0] not in functions:
            self.names.add(callee)
        for caller in {caller for caller, other in self._calls if other == callee} - found:
            found.add(caller)
            self._add_callers(caller, found)


def _differ(old: Sequence[ast.AST], new: Sequence[ast.AST]) -> bool:
    return list(map(ast.dump, old)) != list(map(ast.dump, new))
