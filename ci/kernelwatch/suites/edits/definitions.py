"""A file as its top-level definitions, which is the grain at which an edit is judged."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from kernelwatch.source_hashes import name_of_member

_HOOK = re.compile(r"(setup|teardown|pytest)\w*", re.IGNORECASE)  # of asv's or pytest's
_NAMED = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(eq=False)
class Definition:
    """The statements that make or change one name, or that call one function for its effect."""

    statements: list[ast.stmt] = field(default_factory=list)
    binds: set[str] = field(default_factory=set)

    def holds(self, line: int) -> bool:
        return any(line in lines_of(statement) for statement in self.statements)

    def has(self, *kinds: type[ast.AST]) -> bool:
        return not self._kinds.isdisjoint(kinds)

    @cached_property
    def is_implicit(self) -> bool:
        """Whether it takes effect without any benchmark naming it."""
        is_autouse = any(getattr(node, "arg", None) == "autouse" for node in self.nodes())
        return is_autouse or not self.binds or any(map(_HOOK.fullmatch, self.binds))

    @cached_property
    def _kinds(self) -> set[type[ast.AST]]:
        return set(map(type, self.nodes()))

    def nodes(self, ignored: Set[str] = frozenset()) -> Iterator[ast.AST]:
        return (node for statement in self._without(ignored) for node in ast.walk(statement))

    def text(self, ignored: Set[str] = frozenset()) -> list[str]:
        """Without comments, layout, or the attributes of these names."""
        return list(map(ast.dump, self._without(ignored)))

    def _without(self, ignored: Set[str]) -> Iterator[ast.stmt]:
        for statement in map(copy, self.statements):
            if isinstance(statement, _NAMED):
                statement.body = statement.body[ast.get_docstring(statement) is not None :]
            if isinstance(statement, ast.ClassDef):
                statement.body = [m for m in statement.body if name_of_member(m) not in ignored]
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement]
            attributes = [a for target in targets for a in getattr(target, "elts", [target])]
            if not all(getattr(attribute, "attr", None) in ignored for attribute in attributes):
                yield statement


@lru_cache(maxsize=4096)
def definitions_in(source: bytes | None) -> dict[str, Definition]:
    """By name. Source that does not parse has none."""
    found: dict[str, Definition] = {}
    made: set[str] = set()
    with suppress(SyntaxError, ValueError, RecursionError):
        for statement in _statements(ast.parse(source or b"")):
            binds = list(_bound_by(statement, made))
            made.update(() if isinstance(statement, ast.Import | ast.ImportFrom) else binds)
            called = getattr(getattr(statement, "value", None), "func", None)
            name = binds[0] if binds else f"{ast.unparse(called) if called else ''}()"
            found.setdefault(name, Definition()).statements.append(statement)
            found[name].binds.update(binds)
    return found


def lines_of(statement: ast.stmt) -> range:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)


def grafted(stock: bytes | None, donor: bytes | None, names: Set[str]) -> bytes | None:
    """`stock` with these definitions as `donor` has them."""
    own, other = definitions_in(stock), definitions_in(donor)
    texts = {n: [found[n].text() if n in found else None for found in (own, other)] for n in names}
    names = {name for name, (one, another) in texts.items() if one != another}
    if not (names and stock is not None):
        return donor if names else stock
    pieces = _pieces(stock)
    places = {key: at for at, key in enumerate(pieces)}
    result = [[] if name in names else [text] for (name, _), text in pieces.items()] + [[]]
    at = len(pieces)
    for key, text in reversed(_pieces(donor).items()):
        # One that the stock lacks goes before all that follows it, which may use it.
        at = min(at, places.get(key, at))
        if key[0] in names:
            result[places.get(key, at)].insert(0, text)
    return "".join(f"{text}\n" for texts in result for text in texts).encode()


def words_of(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _pieces(source: bytes | None) -> dict[tuple[str, int], str]:
    """The statements in their order, each by its definition and its place in that."""
    found = definitions_in(source).items()
    pieces = [((name, n), s) for name, each in found for n, s in enumerate(each.statements)]
    pieces.sort(key=lambda piece: (piece[1].lineno, piece[1].col_offset))
    return {key: ast.unparse(statement) for key, statement in pieces}


def _statements(module: ast.Module) -> Iterator[ast.stmt]:
    for statement in module.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                (single := copy(statement)).names = [alias]
                yield single
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            yield statement


def _bound_by(node: ast.AST, made: Set[str]) -> Iterator[str]:
    """`table[k] = v` and `table.update(v)` count, if this file made the table."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            yield name
        case ast.alias(name, other):
            yield (other or name).partition(".")[0]
        case ast.Name(name, ast.Store()):
            yield name
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            yield from made & {re.split(r"\W", ast.unparse(node))[0]}
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) if name in made:
            yield name
        case ast.Lambda() | ast.comprehension():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _bound_by(child, made)
