"""Changed code and tables that choose by size, and the sizes at which their choice may turn."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.reach.changes import Changes
from kernelwatch.reach.python_code import Function
from kernelwatch.tracing.trace import Trace

_NUMBER = re.compile(r"(?<![\w.])\d{1,9}(?![\w.])")
_CHOOSES = re.compile(r" [<>]=? |[=!]= \d| % | in [({[]\d|\b(min|max|bisect\w*|next_power_of_2)\(")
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
    for file, name in sorted({piece[:2] for piece in changes.pieces}, key=str):
        old, new = changes.old.text(file).splitlines(), project.text(file).splitlines()
        fresh, rows = _fresh_numbers(old, new), list(_fresh_rows(old, new))
        if not file.endswith(".py"):
            yield Heuristic(file, None, fresh, rows)
            continue
        own = changes.named(file, name)
        is_table = not own and bool(rows or fresh)
        callers = changes.users(file, name) if not own or (file, name, 0) in missed else []
        for home, function in [*own, *callers]:
            # A kernel's masks compare too, but only its `if` chooses.
            texts = [each.text for each in function.statements[1:]]
            texts = [text for text in texts if text.startswith("if ") or not function.is_kernel]
            choices = list(filter(_CHOOSES.search, texts))
            bindings = project.module(home).bindings
            named = [bindings[n] for n in sorted(function.names) if n in bindings]
            if choices or (is_table and any(each.is_table for each in named)):
                lasting = (each.text for each in named if not each.origin)
                numbers = [n for text in (*choices, *lasting) for n in _numbers_in_code(text)]
                first = [n for n in fresh if n in numbers or not own]
                yield Heuristic(home, function, [*first, *numbers], rows if is_table else [])


def numbers_in(text: str) -> list[int]:
    return list(map(int, _NUMBER.findall(text)))


def with_numbers(text: str, numbers: Iterator[int]) -> str:
    return _NUMBER.sub(lambda _: str(next(numbers)), text)


def _fresh_numbers(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """Those of each changed line, and of the lines that it is indented under, as a key is."""
    found: list[int] = []
    before = set(zip(["", *old], old, strict=False))
    for at, (above, line) in enumerate(zip(["", *new], new, strict=False)):
        depth = len(line) + 1
        for outer in reversed(new[max(at - 50, 0) : at + 1]) if (above, line) not in before else ():
            if outer.strip() and (indent := len(outer) - len(outer.lstrip())) < depth:
                found, depth = found + _numbers_in_code(outer), indent
    return found


def _fresh_rows(old: Sequence[str], new: Sequence[str]) -> Iterator[Row]:
    def words(line: str) -> str:
        return " ".join(re.findall(r"[A-Za-z_]\w*", line))

    alike: dict[str, list[list[int]]] = {}
    for line in new:
        alike.setdefault(words(line), []).append(numbers_in(line))
    known = {line.strip(" ,") for line in old}
    for line in new:
        if line.strip(" ,") not in known and len(numbers := numbers_in(line)) > 2:
            others = [row for row in alike[words(line)] if len(row) == len(numbers)]
            yield Row(numbers, words(line), others)


def _numbers_in_code(text: str) -> list[int]:
    """With the values of such products as `4 * 1024` and `1 << 16`."""
    made = re.findall(r"(?<![\w.])\d{1,9}(?: ?(?:\*\*?|<<) ?\d{1,9})+", text)
    values = [_value(ast.parse(each, mode="eval").body) for each in made if each[0] != "0"]
    return [n for n in (*values, *numbers_in(text)) if 1 < n < _LARGEST]


def _value(node: ast.expr) -> int:
    match node:
        case ast.BinOp(left, ast.Mult(), right):
            return _value(left) * _value(right)
        case ast.BinOp(left, operator, right):
            base, power = _value(left), min(_value(right), 40)
            return int(base**power) if isinstance(operator, ast.Pow) else base << power
    return int(ast.unparse(node))
