"""Changed code and tables that choose by size, and the sizes at which their choice may turn."""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.reach.changes import Changes, Located
from kernelwatch.reach.project import Project
from kernelwatch.reach.python_code import Binding, Function
from kernelwatch.tracing.trace import Trace

_NUMBER = re.compile(r"(?<![\w.])\d{1,9}(?![\w.])")
_PRODUCT = re.compile(r"(?<![\w.])[1-9][0-9]{0,9}(?: ?(?:\*\*?|<<) ?[1-9][0-9]{0,8}){0,4}(?![\w.])")
_COMPARES = re.compile(r" [<>]=? |[=!]= \d| % | in [({[]\d")
_BOUNDS = re.compile(r"\b(min|max|bisect\w*|next_power_of_2)$")
_SETS_NUMBER = re.compile(r"(\w+)(?:: \w+)? ?= ?\(?\d.*?(?=,|$)", re.MULTILINE)
_LARGEST = 1 << 34


@dataclass(frozen=True)
class Row:
    """A changed line of a table."""

    numbers: list[int]
    words: str
    others: list[list[int]]  # the numbers of the lines that have the same words


@dataclass(frozen=True)
class Heuristic:
    file: str
    function: Function | None  # None for a data file
    numbers: list[int]  # those that the change brought or is under come first
    rows: list[Row]

    def is_used_in(self, trace: Trace) -> bool:
        if self.function is None:
            return self.file in trace.opened
        span = self.function.body
        return any(
            ran.has(self.file, *span) for ran in (trace.called, trace.compiled, trace.prepared)
        )


def heuristics_in(changes: Changes, traces: Sequence[Trace]) -> Iterator[Heuristic]:
    """`traces` are of the cases so far. What they left out may lie behind its caller's choice."""
    project = changes.project
    missed = changes.pieces.difference(*map(changes.reached_by, traces))
    renumbered = {
        found[1]
        for file in {piece[0] for piece in changes.pieces if piece[0].endswith(".py")}
        for found in _SETS_NUMBER.finditer(project.text(file))
        if not re.search(rf"{re.escape(found[0])}(?!\w)", changes.old.text(file))
    }
    for file, name in sorted({piece[:2] for piece in changes.pieces}, key=str):
        old, new = changes.old.text(file).splitlines(), project.text(file).splitlines()
        fresh, rows = _fresh_numbers(old, new), list(_fresh_rows(old, new))
        if not file.endswith(".py"):
            yield Heuristic(file, None, fresh, rows)
            continue
        own = changes.named(file, name)
        is_table = not own and bool(rows or fresh)
        callers = changes.users(file, name) if not own or (file, name, 0) in missed else []
        called = [pair for home, each in own for pair in _newly_called(changes, home, each)]
        for home, function in [*own, *callers, *called]:
            before = changes.old.module(home).functions.get(function.name)
            known = ast.unparse(before.node) if before and (home, function) not in called else ""
            choices = list(_choices_of(function, known, renumbered))
            named = list(_constants_of(project, home, function))
            if choices or (is_table and any(each.is_table for each in named)):
                numbers = _numbers_in_code(*choices, *(each.text for each in named))
                first = [n for n in fresh if n in numbers or not own]
                # A bound may also come by way of a variable.
                last = _numbers_in_code(ast.unparse(function.node))
                yield Heuristic(home, function, [*first, *numbers, *last], rows if is_table else [])


def _newly_called(changes: Changes, file: str, function: Function) -> Iterator[Located]:
    before = changes.old.module(file).functions.get(function.name)
    for name in sorted(function.names - before.names if before else ()):
        yield from changes.project.definitions(file, name)


def _choices_of(function: Function, before: str, renumbered: set[str]) -> Iterator[str]:
    """What compares, bounds or rounds. A kernel's masks compare too, but only its `if` chooses.

    An assertion or other error path counts only if its limit is new.
    """
    texts = [each.text for each in function.statements[1:]]  # these leave out the error paths
    for text in map(ast.unparse, filter(_chooses, ast.walk(function.node))):
        if holding := [each for each in texts if text in each]:
            if not function.is_kernel or any(each.startswith("if ") for each in holding):
                yield text
        elif not re.search(rf"{re.escape(text)}(?!\w)", before) or renumbered & _words(text):
            yield text


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))


def _chooses(node: ast.AST) -> bool:
    match node:
        case ast.Compare() | ast.BinOp(op=ast.Mod()):
            return bool(_COMPARES.search(ast.unparse(node)))
        case ast.Call(callee):
            return bool(_BOUNDS.search(ast.unparse(callee)))
    return False


def _constants_of(project: Project, home: str, function: Function) -> Iterator[Binding]:
    """Those of its own module, and those in capitals of any other."""
    nodes = list(ast.walk(function.node))
    read = {node.id for node in nodes if isinstance(node, ast.Name)}
    own = {node.arg for node in nodes if isinstance(node, ast.keyword)} - read
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    for name in sorted(_words(ast.unparse(function.node))):
        # Every kernel has its own `BLOCK`, and reading all their files would take seconds.
        is_read = name not in own or f".{name}" in function.names
        is_shared = name.isupper() and len(name) > 2 and is_read
        for file in dict.fromkeys([home, *(project.mentioning(name) if is_shared else ())]):
            if (found := project.module(file).bindings.get(name)) and not found.origin:
                yield found


def numbers_in(text: str) -> list[int]:
    return list(map(int, _NUMBER.findall(text)))


def with_numbers(text: str, numbers: Iterator[int]) -> str:
    return _NUMBER.sub(lambda _: str(next(numbers)), text)


def _fresh_numbers(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """Those of the lines that a changed one is indented under, as keys are, and then its own."""
    keys: list[str] = []
    before = set(itertools.pairwise(["", *old]))
    changed = [at for at, pair in enumerate(itertools.pairwise(["", *new])) if pair not in before]
    for at in changed:
        depth = _indent(new[at])
        for outer in reversed(new[max(at - 50, 0) : at]):
            if outer.strip() and _indent(outer) < depth:
                keys.append(outer)
                depth = _indent(outer)
    # A long line also holds many that did not change.
    gained = Counter(_numbers_in_code(*new)) - Counter(_numbers_in_code(*old))
    values = sorted(_numbers_in_code(*(new[at] for at in changed)), key=lambda n: n not in gained)
    return list(dict.fromkeys([*_numbers_in_code(*keys), *values]))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _fresh_rows(old: Sequence[str], new: Sequence[str]) -> Iterator[Row]:
    def words(line: str) -> str:
        return " ".join(re.findall(r"[A-Za-z_]\w*", line))

    alike: dict[tuple[str, int], list[list[int]]] = {}
    for line in new:
        numbers = numbers_in(line)
        alike.setdefault((words(line), len(numbers)), []).append(numbers)
    known = {line.strip(" ,") for line in old}
    for line in new:
        if line.strip(" ,") not in known and len(numbers := numbers_in(line)) > 2:
            yield Row(numbers, words(line), alike[words(line), len(numbers)])


def _numbers_in_code(*texts: str) -> list[int]:
    """With the values of such products as `4 * 1024` and `1 << 16`."""
    text = re.sub(r"\.0\b", "", "\n".join(texts))  # as `1e6` is printed
    values = (_value(ast.parse(each, mode="eval").body) for each in _PRODUCT.findall(text))
    return [n for n in values if 1 < n < _LARGEST]


def _value(node: ast.expr) -> int:
    match node:
        case ast.BinOp(left, ast.Mult(), right):
            return _value(left) * _value(right)
        case ast.BinOp(left, operator, right):
            base, power = _value(left), min(_value(right), 40)
            return int(base**power) if isinstance(operator, ast.Pow) else base << power
    return int(ast.unparse(node))
