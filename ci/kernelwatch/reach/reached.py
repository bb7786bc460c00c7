"""What one side's cases reached, all together."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelwatch.reach.project import Project
from kernelwatch.reach.python_code import Function, Span, Statement
from kernelwatch.tracing.trace import PROGRAM, Lines, Part, Trace

_NATIVE_KERNEL = re.compile(r"__global__[^;{]*?(\w+)\s*\((?:[^(){};]|\([^()]*\))*\)\s*\{")


@dataclass(frozen=True)
class Seen:
    """One case, on one side."""

    traces: Sequence[Trace]
    kernels: frozenset[str] | None = None  # their symbols, if it has a fingerprint
    has_other_work: bool = False  # whether anything shows that the sides did not do the same
    is_new: bool = False  # base did not run it, so it was timed but not compared
    words: frozenset[str] = frozenset()  # of its label, and the sizes of its inputs
    rebuilt: frozenset[str] = frozenset()  # the symbols whose machine code the sides differ in
    reads_all: bool = False  # it is taken to read every entry of the tables that it uses


def imported_by(cases: Iterable[Seen]) -> set[str]:
    traces = [trace for case in cases for trace in case.traces]
    return {file for t in traces for file in (*t.set_up, *t.called, *t.compiled)}


def native_kernels(source: str) -> list[str]:
    return _NATIVE_KERNEL.findall(source)


class Reached:
    def __init__(self, project: Project, cases: Sequence[Seen]) -> None:
        self.project, self.cases = project, cases
        self._traces = [trace for case in cases for trace in case.traces]
        self.called = Lines.union(trace.called for trace in self._traces)
        self._ran = Lines.union([self.called, *(trace.prepared for trace in self._traces)])
        self._compiled = Lines.union(trace.compiled for trace in self._traces)
        self.imported = imported_by(cases)
        self.starts_program = any(PROGRAM in trace.readers for trace in self._traces)

    @cached_property
    def with_other_work(self) -> Reached:
        return Reached(self.project, [case for case in self.cases if case.has_other_work])

    @cached_property
    def compared(self) -> Reached:
        return Reached(self.project, [case for case in self.cases if not case.is_new])

    def one_by_one(self) -> list[Reached]:
        return [Reached(self.project, [case]) for case in self.cases]

    def opened(self, file: str) -> bool:
        return any(file in trace.opened for trace in self._traces)

    def library_read(self, file: str) -> bool:
        readers = {name for trace in self._traces for name, _ in trace.readers.get(file, ())}
        return any(map(self.project.is_own, readers))

    def may_launch(self, names: Sequence[str]) -> bool:
        """Whether a case launched one of these native kernels, as far as fingerprints can tell."""
        return any(
            case.kernels is None or any(name in symbol for symbol in case.kernels for name in names)
            for case in self.cases
        )

    def has_rebuilt(self, names: Iterable[str]) -> bool:
        """Whether one of these native kernels ran on both sides, with different machine code."""
        return any(name in symbol for name in names for c in self.cases for symbol in c.rebuilt)

    def function(self, file: str, function: Function) -> bool:
        if function.is_constexpr:
            return self._serves_a_launched_kernel(file, function)
        return self._runs(file, function, function.span)

    def only_makes_inputs(self, file: str, function: Function) -> bool:
        """Whether it only made values for cases, apart from all that their calls ran or name."""
        start = file, function.span[0]
        makers = [t.makers for t in self._traces if t.set_up_functions.has(*start)]
        if not (makers and all(each.has(*start) for each in makers)):
            return False
        top, ran = self.project.top_of, [*self.called, *self._compiled]
        users = self.project.mentioning(function.name.partition(".")[0])
        is_apart = top(file) not in map(top, ran) and all(top(f) == top(file) for f in users)
        return bool(ran) and is_apart and not self.project.may_ship(file)

    def statement(self, file: str, function: Function, statement: Statement) -> bool:
        if statement.is_signature or function.is_constexpr:
            return self.function(file, function)
        if function.is_kernel or self._is_compiled(file, function):
            # Arithmetic on constants leaves no line in machine code, so neighbours speak for it.
            return self._runs(file, function, statement.stretch)
        is_left_out = self._left_out(file, statement.part, statement.instead)
        return self._ran.has(file, *statement.span) and not is_left_out

    def _left_out(self, file: str, part: Part | None, instead: Part | None) -> bool:
        """Whether a line ran without this part of it."""
        if not (part and instead and part[0] == instead[0]):
            return False
        return self._ran_part(file, instead) and not self._ran_part(file, part)

    def _runs(self, file: str, function: Function, span: Span) -> bool:
        has_line = self._ran.has(file, max(span[0], function.body[0]), span[1])
        if has_line and not self._left_out(file, *function.parts):
            return True
        if self._is_compiled(file, function):
            return self._compiled.has(file, *span) or function in self._wrapped
        return function.is_kernel and self._is_whole(file, function)

    def _is_compiled(self, file: str, function: Function) -> bool:
        """Whether a launched kernel has its lines, whatever its decorators are called."""
        if not self._compiled.has(file, *function.span):
            return False
        names = self.project.module(file).functions
        return function.is_kernel or not any(n.startswith(f"{function.name}.") for n in names)

    def _serves_a_launched_kernel(self, file: str, function: Function) -> bool:
        found = [(file, function)]
        for home, used in found:
            # A constructor goes by its class's name.
            name = used.name.removesuffix(".__init__").rpartition(".")[2]
            for user in self.project.users(home, name):
                if not user[1].is_constexpr and self.function(*user):
                    return True
                found += [user] if user[1].is_constexpr and user not in found else []
        return False

    def _ran_part(self, file: str, part: Part) -> bool:
        line, start, end = part
        return any(start <= a and b <= end for a, b in self._parts.get((file, line), ()))

    @cached_property
    def _parts(self) -> dict[tuple[str, int], list[tuple[int, int]]]:
        parts: dict[tuple[str, int], list[tuple[int, int]]] = {}
        for file, (line, start, end) in frozenset().union(*(t.parts for t in self._traces)):
            parts.setdefault((file, line), []).append((start, end))
        return parts

    def _is_whole(self, file: str, function: Function) -> bool:
        """Whether it is a kernel that was launched, but whose lines cannot be seen."""
        if function in self._wrapped:
            return True
        if function.is_triton or self._ran.has(file, *function.body):
            return False
        # Other compilers read a kernel without running it. Code that ran must have named it.
        moved = self.with_other_work
        held = Lines.union([moved._ran, *(trace.held for trace in moved._traces)])
        is_made = held.has(file, *function.span)  # as a closure is, or a script's own kernel
        return is_made or bool(self.project.mentioning(function.node.name, moved.called))

    @cached_property
    def _wrapped(self) -> set[Function]:
        """The kernels that torch.compile was given, and all that they call."""
        project, lines = self.project, Lines.union(trace.wrapped for trace in self._traces)
        found = [
            (file, function)
            for file in lines
            for function in project.module(file).functions.values()
            if lines.has(file, *function.span)
        ]
        for file, function in found:
            used = (pair for name in function.names for pair in project.definitions(file, name))
            found += {pair for pair in used if pair[1].is_kernel}.difference(found)
        return {function for _, function in found}
