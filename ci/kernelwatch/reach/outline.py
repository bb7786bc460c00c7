"""What a Python file does on import, apart from the bodies of its functions."""

from __future__ import annotations

import ast
import re
import sys
from collections import defaultdict
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from kernelwatch.reach.python_code import Module

ANY_NAME = "*"  # stands for a name that is only known when the code runs
_LOOKS_UP = frozenset({"vars", "globals", "eval", "exec", ".__dict__", ".attrgetter"})
_CHANGES_NOTHING = re.compile(r"(triton|tl|gluon|gl|math)\..*|range|tuple|list|dict|min|max")


class Outline:
    def __init__(self, source: bytes) -> None:
        self.functions = Module(source).functions
        # By name, the statements that give it a value and can do nothing else.
        self.values: dict[str, list[ast.stmt]] = defaultdict(list)
        self.actions: list[ast.stmt] = []  # all the others
        with suppress(SyntaxError, ValueError, RecursionError):
            tree, starts = ast.parse(source), {f.node.lineno for f in self.functions.values()}
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef) and node.lineno in starts:
                    node.body = []
                elif isinstance(node, ast.Module | ast.ClassDef):
                    node.body = node.body[ast.get_docstring(node) is not None :]
            for node in tree.body:
                self._add(node)

    @cached_property
    def mentions(self) -> dict[str | None, set[str]]:
        """Those of each function and each value, and under None those of the actions."""
        found: dict[str | None, set[str]] = defaultdict(set)
        owners: list[tuple[str | None, list[ast.stmt]]] = [(None, self.actions)]
        owners += [(name, [each.node]) for name, each in self.functions.items()]
        # A class is made of its bases, but its statement does not run them.
        classes = [each for each in self.actions if isinstance(each, ast.ClassDef)]
        bases = {base for each in classes for base in each.bases}
        owners += [(each.name, [ast.Expr(b) for b in each.bases]) for each in classes]
        for name, nodes in (*owners, *self.values.items()):
            parts = [part for n in nodes if not _only_exports(n) for part in ast.walk(n)]
            parts = [p for p in parts if name or not (isinstance(p, ast.alias) or p in bases)]
            found[name].update(filter(None, map(_word, parts)))
        return found

    def _add(self, node: ast.stmt) -> None:
        names = []
        for alias in (part for part in ast.walk(node) if isinstance(part, ast.alias)):
            self.values[alias.asname or alias.name.partition(".")[0]].append(ast.Import([alias]))
        match node:
            case ast.Assign(targets) if all(isinstance(each, ast.Name) for each in targets):
                names = list(map(ast.unparse, targets))
            case ast.AnnAssign(ast.Name(name)) | ast.FunctionDef(name):
                names = [name]
            case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                origins = [vars(node).get("module") or alias.name for alias in aliases]
                if sys.stdlib_module_names.issuperset(origins) and not vars(node).get("level"):
                    return
        run = [part.func for part in ast.walk(node) if isinstance(part, ast.Call)]
        run += [d for d in vars(node).get("decorator_list", ()) if not isinstance(d, ast.Call)]
        if not (names and all(_CHANGES_NOTHING.fullmatch(ast.unparse(each)) for each in run)):
            self.actions.append(node)
        elif not isinstance(node, ast.FunctionDef):
            for name in names:
                self.values[name].append(node)


def outline_of(root: Path, file: str) -> Outline:
    return _parsed((root / file).read_bytes() if (root / file).is_file() else b"")


def _only_exports(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return all(map(_only_exports, [*node.body, *node.orelse]))
    is_simple = isinstance(node, ast.Assign | ast.AugAssign | ast.Expr)
    return is_simple and ast.unparse(node).startswith("__all__")


def _word(node: ast.AST) -> str | None:
    """Those that may be another module's begin with a dot."""
    match node:
        case ast.Name(name):
            word = name
        case ast.Attribute(attr=name) | ast.alias(name):
            word = f".{name}"
        case ast.Constant(str(text)):
            word = f".{re.split('[.:]', text)[-1]}"
        case ast.Call(ast.Name("getattr"), [_, key, *_]) if not isinstance(key, ast.Constant):
            word = ANY_NAME
        case _:
            return None
    return ANY_NAME if word in _LOOKS_UP else word


_parsed = lru_cache(maxsize=2048)(Outline)
