"""Which cases an edit reaches, by what they used before it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from kernelwatch.reach.footprint import Footprint, Name, word_of
from kernelwatch.reach.outline import Outline, outline_of
from kernelwatch.reach.ties import Tie, Ties

_TRACED_OR_APART = ("call", "inputs", "setup", "baselines", "peers")  # of a benchmark's methods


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
        is_watched: bool = False,
    ) -> None:
        """A watch passes over an edit that no case has used, and reports it as not measured."""
        self._is_benchmark, self._files = is_benchmark, set(files)
        self._edits: dict[Name, Tie] = {}
        self._whole: set[str] = set()  # the files of which any use counts
        files = [f for f in files if not (f.endswith(".py") and is_same_code(old, new, f))]
        imported = {file for each in footprints for file in each.imported} if files else ()
        judges = {file for each in footprints for file in each.judges} if files else ()
        self._modules = {file: outline_of(old, file) for file in (*imported, *judges)}
        for file in files:
            if (old / file).is_file() != (new / file).is_file():
                self._whole |= {file, str(PurePosixPath(file).parent)}
            elif file.endswith(".py") and file in imported:
                self._add(file, self._modules[file], outline_of(new, file))
            else:
                self._whole.add(file)
        self._ties = Ties(self._edits, self._modules, footprints, is_benchmark)
        if not is_watched:
            # Nothing shows what these do, nor even that their files can still be imported.
            self._whole |= {name[0] for name in self._edits if not self._ties.was_used(name)}
        self.names = set(self._ties.names)  # what was edited, and whatever may use that
        self._whole |= self._ties.acting | {n[0] for n in self.names if self._is_in_doubt(n)}
        self._judged = self._whole | {name[0] for name in self.names if self._may_judge(name)}
        timed = set[Name]().union(*(each.timed for each in footprints))
        is_apart = not (self._whole or any(is_benchmark(file) for file, _ in self._edits))
        self.leaves_cases_alone = is_apart and self._edits.keys() <= timed  # so need no listing

    def reaches(self, footprint: Footprint) -> bool:
        return bool(
            self._whole & footprint.imported
            # If its text was read, as by `exec`, nothing shows which parts matter.
            or (self._whole | self._files) & footprint.opened
            or self._judged & footprint.judges
            or ((self.names or self._whole) and footprint.is_partial)
            or self._ties.hold(footprint)
        )

    def _add(self, file: str, old: Outline, new: Outline) -> None:
        common = set(old.order) & set(new.order)
        orders = [[each for each in side.order if each in common] for side in (old, new)]
        if _differ(old.actions, new.actions) or orders[0] != orders[1]:
            self._whole.add(file)
        for name in old.functions.keys() | new.functions.keys():
            was, now = old.functions.get(name), new.functions.get(name)
            if not (was and now):  # it may hide another of its name, or have done so
                self._edits[file, name] = Tie.UNSEEN
            elif _differ([was.node], [now.node]):
                self._edits[file, name] = Tie.DIFFERS
        for name in old.values.keys() | new.values.keys():
            if _differ(old.values.get(name, []), new.values.get(name, [])):
                self._edits[file, name] = Tie.UNSEEN
                # A benchmark's attributes are read by kernelwatch.
                if self._is_benchmark(file) or not self._is_inert(new, name):
                    self._whole.add(file)

    def _is_in_doubt(self, name: Name) -> bool:
        """Whether it may be used in ways that no mention shows, as by Python or by a library."""
        (home, own), ties, module = name, self._ties, self._modules[name[0]]
        tie, has_run = ties.names[name], name in ties.ran
        if tie and (own.startswith("__") or not self._is_inert(module, own)):
            return True
        if own in module.classes:
            return tie is Tie.UNSEEN  # its base is another
        if not (function := module.functions.get(own)):
            is_own = name in self._edits or own in module.makers  # and not merely imported
            return bool(tie) and is_own and not ties.is_named(name)
        is_decorated = function.node.decorator_list and not (function.is_kernel or "." in own)
        if tie is Tie.DIFFERS and is_decorated and (name in ties.unnamed or not has_run):
            return True  # it may be registered
        if word_of(own) == "teardown" and not has_run:
            return True  # it comes after the trace, and its namesakes only seem to call it
        # Like a `reference`, a benchmark's own function may be run where no trace is taken.
        is_hook = self._is_benchmark(home) and self._may_judge(name)
        return is_hook and not (has_run or ties.is_named(name))

    def _may_judge(self, name: Name) -> bool:
        """Whether a reference in its file, which is not traced, may differ for it."""
        is_apart = word_of(name[1]) in _TRACED_OR_APART and self._is_benchmark(name[0])
        is_function = name[1] in self._modules[name[0]].functions
        return bool(self._ties.names[name]) or (is_function and not is_apart)

    def _is_inert(self, module: Outline, name: str) -> bool:
        """Whether all that is called to make the value are classes that only hold values."""
        makers, modules = module.makers.get(name, ()), self._modules.values()
        return all({m.is_record[n] for m in modules if n in m.is_record} == {True} for n in makers)


def is_same_code(old: Path, new: Path, file: str) -> bool:
    """Of a Python file that both copies have."""
    try:
        was, now = (ast.parse((root / file).read_bytes()) for root in (old, new))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return False
    return not _differ([was], [now])


def _differ(old: Sequence[ast.AST], new: Sequence[ast.AST]) -> bool:
    return list(map(ast.dump, old)) != list(map(ast.dump, new))
