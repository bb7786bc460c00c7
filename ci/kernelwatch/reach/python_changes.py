"""The changed Python that no case reached."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import PurePosixPath

from kernelwatch.reach.python_code import Binding, Function, Statement
from kernelwatch.reach.reached import Reached
from kernelwatch.reach.settings import changed_settings
from kernelwatch.reach.tables import Entries, are_all_read, has_several
from kernelwatch.revisions.builds.recipe import NATIVE_ENDINGS
from kernelwatch_reports.comparison import Unmeasured

Miss = tuple[Unmeasured, bool]  # and whether it is worth naming
_Located = tuple[str, Function]
_Use = tuple[str, Function, list[Statement]]


class PythonChanges:
    def __init__(self, changed: Sequence[str], base: Reached, head: Reached) -> None:
        self._others = [file for file in changed if not file.endswith(".py")]
        files = [file for file in changed if file.endswith(".py")]
        self._files, self._base, self._head, self._project = files, base, head, head.project
        self._edited_modules = {PurePosixPath(file).stem for file in files}
        # What has left one file may have been moved to another, or renamed.
        self._gone: list[_Located] = []
        self._gone_bindings: dict[str, list[Binding]] = {}
        self._new_shapes: set[str] = set()
        self._arrived: set[str] = set()  # as an import names them
        for file in files:
            old, new = base.project.module(file), head.project.module(file)
            self._gone += [(file, f) for n, f in old.functions.items() if n not in new.functions]
            self._new_shapes |= {
                f.shape for n, f in new.functions.items() if n not in old.functions
            }
            fresh = new.bindings.keys() - old.bindings.keys()
            self._arrived |= {f".{name}" for name in fresh if not new.bindings[name].origin}
            for name, was in old.bindings.items():
                if not was.origin and (name not in new.bindings or new.bindings[name].origin):
                    self._gone_bindings.setdefault(name, []).append(was)
        self._gone_shapes = {function.shape for _, function in self._gone}
        self._edited_away = {f.name: (file, f) for file, f in self._gone if not self._is_moved(f)}

    def missed(self) -> Iterator[Miss]:
        for file in self._files:
            is_own, names = self._project.is_own(file), self._changed_bindings(file)
            for function in self._project.module(file).functions.values():
                old = self._base.project.module(file).functions.get(function.name)
                if function.shape == old.shape if old else function.shape in self._gone_shapes:
                    continue
                before = (file, old) if old else self._edited_away.get(function.name)
                # A script may hold its own kernel.
                counts = is_own or (function.is_kernel and file in self._head.imported)
                yield from self._of_function(before, file, function, counts=counts)
                if before and self._only_prepares(file, function):
                    names.append(function.name)
            if not (self._project.is_test(file) or self._project.is_benchmark(file)):
                misses = (*self._of_actions(file), *self._of_names(file, names))
                yield from ((entry, is_own and matters) for entry, matters in misses)
        yield from self._of_lost_overrides()
        yield from ((each, True) for each in changed_settings(self._files, self._base, self._head))

    def are_entries_read(self, table: tuple[str, str], old: Entries, new: Entries) -> bool:
        """For a table that a case with other work uses. A data file's name is empty."""
        if not has_several(old, new) or any(case.reads_all for case in self._head.cases):
            return True
        alone = [case.cases[0].words for case, causes in self._causes if causes == {table}]
        return are_all_read(old, new, alone)

    @cached_property
    def _causes(self) -> list[tuple[Reached, set[tuple[str, str]]]]:
        """For each case with other work, the changes that may explain that."""
        project, uses = self._project, dict[tuple[str, str], list[_Use]]()
        for file in (f for f in self._files if not project.is_benchmark(f)):
            old = self._base.project.module(file).functions
            for name, new in project.module(file).functions.items():
                if name not in old or old[name].shape != new.shape:
                    uses[file, name] = [(file, new, new.statements[:1])]
            for name in self._changed_bindings(file):
                made = self._with_derived(file, [name])
                uses[file, name] = [use for each in made for use in self._uses(file, each)]

        def causes(case: Reached) -> set[tuple[str, str]]:
            found = {key for key in uses if any(_has_run(case, use) for use in uses[key])}
            read = (f for f in self._others if case.opened(f) or f.endswith(NATIVE_ENDINGS))
            return found | {(file, "") for file in read if not project.is_benchmark(file)}

        return [(case, causes(case)) for case in self._head.with_other_work.one_by_one()]

    def _is_moved(self, function: Function) -> bool:
        return function.shape in self._new_shapes

    def _only_prepares(self, file: str, function: Function) -> bool:
        """What it gives on import, such as a tuner's configs, is as good as a constant."""
        if function.is_kernel or function.is_constexpr or "." in function.name:
            return False
        return self._head.function(file, function) and not self._head.called.has(
            file, *function.span
        )

    def _of_function(
        self, before: _Located | None, file: str, new: Function, *, counts: bool
    ) -> Iterator[Miss]:
        # Only a new function has nothing to be compared with.
        base, head = self._base, self._head.compared if before else self._head
        removed, added = _difference(before[1].statements if before else [], new.statements)
        if not head.function(file, new):
            matters = counts and bool(new.statements[1:]) and self._project.bears_on_gpu(file, new)
            matters = matters and not head.only_makes_inputs(file, new)
            yield _entry(file, new, "kernel" if new.is_kernel else "function", added), matters
            return
        matters = counts and (
            head.called.has(file, *new.span) or self._project.bears_on_gpu(file, new)
        )
        if missed := [each for each in added if not self._is_used(head, file, new, each)]:
            yield _entry(file, new, "compiled_out" if new.is_kernel else "branch", missed), matters
        elif before:
            home, old = before
            # Taking a fast path away shows only in the cases that used it.
            missed = [each for each in removed if not base.statement(home, old, each)]
            # No trace shows whether a call left an argument out.
            has_other_default = any(old.defaults.get(n, d) != d for n, d in new.defaults.items())
            # Nor which entries of a table were read.
            others = _choices(added) ^ _choices(removed)
            tables = [each for each in added if each.choices and others]
            if missed and base.function(home, old):
                was_timed = old.is_kernel or base.called.has(home, *old.span)
                yield _entry(file, old, "removed", missed), counts and was_timed
            elif (has_other_default or tables) and not head.with_other_work.function(file, new):
                yield _entry(file, new, "data", tables or new.statements[:1]), matters

    def _is_used(self, head: Reached, file: str, function: Function, statement: Statement) -> bool:
        """Whether it ran, and so did some statement that names a variable which it sets."""
        functions = self._project.module(file).functions
        uses = [
            (file, user, [each])
            for user in functions.values()
            if user is function or user.name.startswith(f"{function.name}.")
            for each in user.statements
            if each.names & statement.assigns and each.span[0] > statement.span[1]
        ]
        is_used = not uses or any(_has_run(head, use) for use in uses)
        return is_used and head.statement(file, function, statement)

    def _of_lost_overrides(self) -> Iterator[Miss]:
        """Whoever called such a method now gets another, with no line of theirs changed."""
        for file, old in self._gone:
            owner = old.name.rpartition(".")[0]
            is_inherited = old.bases and owner in self._project.module(file).bindings
            if is_inherited and not (self._is_moved(old) or self._base.function(file, old)):
                is_kept = self._project.mentioning(f"def {old.node.name}")
                matters = self._project.is_own(file) and self._base.project.bears_on_gpu(file, old)
                yield _entry(file, old, "removed", old.statements), matters and bool(is_kept)

    def _of_actions(self, file: str) -> Iterator[Miss]:
        old, new = self._base.project.module(file), self._project.module(file)
        added = _difference(old.actions, new.actions)[1] if file not in self._head.imported else []
        added = [each for each in added if not self._project.uses_gpu_library(file, each.sets)]
        if actions := [each for each in added if self._project.uses_gpu_library(file, each.text)]:
            yield Unmeasured(file=file, kind="function", lines=_lines(actions)), True

    def _changed_bindings(self, file: str) -> list[str]:
        old, names = self._base.project.module(file).bindings, []
        for name, new in self._project.module(file).bindings.items():
            olds = [old[name]] if name in old else []
            if not (new.origin or (olds and not olds[0].origin)):  # it may have been moved here
                olds += self._gone_bindings.get(name, [])
            if olds and all(was.text != new.text and not self._follows(was, new) for was in olds):
                names.append(name)
        return [name for name in names if name != "__version__"]

    def _follows(self, old: Binding, new: Binding) -> bool:
        """Whether a name only follows the move of what it means, as an import does."""
        if old.origin and new.origin:
            homes = {home for name in new.names for home in self._project.homes(name[1:])}
            left = old.origin.rpartition(".")[2]
            is_left_behind = any(PurePosixPath(home).stem == left for home in homes)
            return left in self._edited_modules and not (is_left_behind and len(homes) > 1)
        # What has moved out is compared where it has arrived.
        return bool(new.origin and new.names & self._arrived)

    def _of_names(self, file: str, names: list[str]) -> Iterator[Miss]:
        for name in self._with_derived(file, names):
            yield from self._of_name(file, name)

    def _with_derived(self, file: str, names: list[str]) -> list[str]:
        """And the constants that are made from these."""
        bindings = self._project.module(file).bindings
        for name in names:
            names += [n for n, each in bindings.items() if name in each.names and n not in names]
        return names

    def _uses(self, file: str, name: str) -> list[_Use]:
        project, binding = self._project, _binding(self._head, file, name)
        is_shared = not binding.origin or file.endswith("__init__.py")
        uses = [
            (user, function, [s for s in function.statements if s.names & {name, f".{name}"}])
            for user, function in project.users(file, name)
            if user == file or is_shared
        ]
        if not uses and is_shared:  # it is for the project's users, and is what it is made of
            parts = (pair for part in binding.names for pair in project.definitions(file, part))
            uses = [(home, function, function.statements[:1]) for home, function in parts]
        return uses

    def _of_name(self, file: str, name: str) -> Iterator[Miss]:
        project, head, uses = self._project, self._head.compared, self._uses(file, name)
        old, binding = _binding(self._base, file, name), _binding(head, file, name)
        # Which of a table's entries were read cannot be seen, but a change of the work can.
        reached = head.with_other_work if binding.is_table else head
        missed = [use for use in uses if not _has_run(reached, use)]
        if is_unused := bool(uses) and len(missed) == len(uses):
            matters = any(head.function(*u[:2]) or project.bears_on_gpu(*u[:2]) for u in missed)
            kind = "data" if binding.is_table else "constant"
            yield Unmeasured(file=file, name=name, kind=kind), matters
        elif uses and not self.are_entries_read((file, name), old.entries, binding.entries):
            yield Unmeasured(file=file, name=name, kind="data"), True
        for user, function, statements in missed:
            if function.is_kernel and not head.function(user, function):
                yield _entry(user, function, "kernel", statements), not is_unused


def _binding(side: Reached, file: str, name: str) -> Binding:
    return side.project.module(file).bindings.get(name, Binding("", frozenset(), False))


def _has_run(reached: Reached, use: _Use) -> bool:
    file, function, statements = use
    return any(reached.statement(file, function, each) for each in statements)


def _difference(
    old: Sequence[Statement], new: Sequence[Statement]
) -> tuple[list[Statement], list[Statement]]:
    """The statements that were removed or changed, as each side has them."""
    matcher = SequenceMatcher(None, [s.text for s in old], [s.text for s in new], autojunk=False)
    changes = [spans for kind, *spans in matcher.get_opcodes() if kind != "equal"]
    return (
        [each for start, end, _, _ in changes for each in old[start:end]],
        [each for _, _, start, end in changes for each in new[start:end]],
    )


def _choices(statements: Iterable[Statement]) -> set[str]:
    return {choice for each in statements for choice in each.choices}


def _entry(file: str, function: Function, kind: str, missed: Sequence[Statement]) -> Unmeasured:
    lines = _lines(missed) or [function.node.lineno]
    return Unmeasured(file=file, name=function.name.replace("'", ""), kind=kind, lines=lines)


def _lines(statements: Iterable[Statement]) -> list[int]:
    return sorted({n for each in statements for n in range(each.span[0], each.span[1] + 1)})
