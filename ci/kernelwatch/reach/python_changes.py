"""The changed Python that no case reached."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from kernelwatch.reach.python_code import Function, Statement
from kernelwatch.reach.reached import Reached
from kernelwatch_reports.comparison import Unmeasured


def unmeasured_python(files: Sequence[str], base: Reached, head: Reached) -> Iterator[Unmeasured]:
    # A function that was only moved or renamed is the same code.
    gone = {
        function.shape
        for file in files
        for name, function in base.project.module(file).functions.items()
        if name not in head.project.module(file).functions
    }
    for file in files:
        old, new = base.project.module(file), head.project.module(file)
        is_own = head.project.is_own(file)
        for name, function in new.functions.items():
            before = old.functions.get(name)
            is_same = function.shape == before.shape if before else function.shape in gone
            # A script may hold its own kernel.
            if not is_same and (is_own or (function.is_kernel and file in head.imported)):
                # Only a new function has nothing to be compared with.
                reached = head.compared if before else head
                yield from _of_function(file, before, function, base, reached)
        if is_own:
            yield from _of_module(file, files, base, head)


def _of_function(
    file: str, old: Function | None, new: Function, base: Reached, head: Reached
) -> Iterator[Unmeasured]:
    removed, added = _difference(old.statements if old else [], new.statements)
    if not head.function(file, new):
        if new.statements[1:] and head.project.bears_on_gpu(file, new):
            yield _entry(file, new, "kernel" if new.is_kernel else "function", added)
    elif missed := [each for each in added if not head.statement(file, new, each)]:
        if (
            new.is_kernel
            or head.called.has(file, *new.span)
            or head.project.bears_on_gpu(file, new)
        ):
            yield _entry(file, new, "compiled_out" if new.is_kernel else "branch", missed)
    elif old and base.function(file, old) and (base.called.has(file, *old.span) or old.is_kernel):
        # Taking a fast path away shows only in the cases that used it.
        missed = [each for each in removed if not base.statement(file, old, each)]
        yield from [_entry(file, old, "removed", missed)] if missed else ()


def _of_module(
    file: str, changed: Sequence[str], base: Reached, head: Reached
) -> Iterator[Unmeasured]:
    project, old, new = head.project, base.project.module(file), head.project.module(file)
    actions = _difference(old.actions, new.actions)[1] if file not in head.imported else []
    if actions := [each for each in actions if project.uses_gpu_library(file, each.text)]:
        yield Unmeasured(file=file, kind="function", lines=_lines(actions))
    edited_modules = {PurePosixPath(name).stem for name in changed}
    names = [
        name
        for name, binding in new.bindings.items()
        if name in old.bindings and (was := old.bindings[name]).text != binding.text
        # An import that follows a move of its function changes nothing.
        if not (was.origin and binding.origin and was.origin.split(".")[-1] in edited_modules)
    ]
    for name in names:  # and then the constants that are made from these
        names += [n for n, each in new.bindings.items() if name in each.names and n not in names]
    for name in names:
        uses = [
            (user, function, [s for s in function.statements if s.names & {name, f".{name}"}])
            for user, function in project.users(file, name)
            if user == file or not new.bindings[name].origin
        ]
        # Which of a table's entries were read cannot be seen, but a change of the work can.
        is_table = new.bindings[name].is_table
        reached = head.with_other_work if is_table else head
        missed = [
            (user, function, statements)
            for user, function, statements in uses
            if not any(reached.statement(user, function, each) for each in statements)
        ]
        relevant = [
            use for use in missed if project.bears_on_gpu(*use[:2]) or head.function(*use[:2])
        ]
        if relevant and len(missed) == len(uses):
            yield Unmeasured(file=file, name=name, kind="data" if is_table else "constant")
        else:
            kernels = (use for use in relevant if use[1].is_kernel and not head.function(*use[:2]))
            yield from (_entry(user, kernel, "kernel", lines) for user, kernel, lines in kernels)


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


def _entry(file: str, function: Function, kind: str, missed: Sequence[Statement]) -> Unmeasured:
    lines = _lines(missed) or [function.node.lineno]
    return Unmeasured(file=file, name=function.name.replace("'", ""), kind=kind, lines=lines)


def _lines(statements: Iterable[Statement]) -> list[int]:
    return sorted({n for each in statements for n in range(each.span[0], each.span[1] + 1)})
