"""What a Python file does on import, apart from the bodies of its functions."""

from __future__ import annotations

import ast
import copy
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from kernelwatch.reach.python_code import Module
from kernelwatch.tracing.lookups import OF_ARGUMENT, lookups_at

_CHANGES_NOTHING = re.compile(r"(triton|tl|gluon|gl|math)\..*|range|tuple|list|dict|min|max")


# The owner of a name that is mentioned is a module's dotted name, or one of these.
OWN, UNKNOWN, TEXT = "", "?", "'"  # a variable; any object's attribute; a string
# In place of a name: the owner is handed on, to code that may read any of it; or to `getattr`.
WHOLE, SEARCHED = "*", "**"


class Outline:
    def __init__(self, source: bytes) -> None:
        self._source, self.functions = source, Module(source).functions
        # By name, the statements that give it a value and, but for their `makers`, do no more.
        self.values: dict[str, list[ast.stmt]] = defaultdict(list)
        self.makers: dict[str, set[str]] = defaultdict(set)
        self.is_record: dict[str, bool] = {}  # of each name that it defines, whether it is a record
        self.actions: list[ast.stmt] = []  # all the others
        self.order: list[str] = []  # of both kinds and the functions, by their names or their text
        with suppress(SyntaxError, ValueError, RecursionError):
            tree, starts = ast.parse(source), {f.node.lineno for f in self.functions.values()}
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef) and node.lineno in starts:
                    node.body = []
                elif isinstance(node, ast.Module | ast.ClassDef) and b"__doc__" not in source:
                    node.body = node.body[ast.get_docstring(node) is not None :]
            for node in tree.body:
                self._add(node)
        self.classes = {each.name: each for each in self.actions if isinstance(each, ast.ClassDef)}

    @cached_property
    def lookups(self) -> dict[int, str]:
        """The lines that compute the names that they read, each with its innermost function."""

        def around(line: int) -> Iterator[str]:
            return (name for name, f in self.functions.items() if f.body[0] <= line <= f.body[1])

        lines = self._source.splitlines()
        numbers = (number for number in range(1, len(lines) + 1) if lookups_at(lines, number))
        return {line: max(around(line), default="") for line in numbers}

    @cached_property
    def users(self) -> dict[str, set[tuple[str, str | None]]]:
        """By name, each mention's owner, and its function or value. None stands for an action."""
        users: list[tuple[str | None, list[ast.stmt]]] = [(None, self.actions)]
        users += [(name, [each.node]) for name, each in self.functions.items()]
        # A class is made of its bases, but its statement does not run them.
        bases = {base for each in self.classes.values() for base in each.bases}
        users += [(name, [ast.Expr(b) for b in each.bases]) for name, each in self.classes.items()]
        parts = [
            (user, part)
            for user, nodes in (*users, *self.values.items())
            for node in nodes
            if not _only_exports(node)
            for part in ast.walk(node)
            if user or not (isinstance(part, ast.Import | ast.ImportFrom) or part in bases)
        ]
        nodes = [part for _, part in parts]
        origins, owners = _origins(nodes), {n.value for n in nodes if isinstance(n, ast.Attribute)}
        calls = (n for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name))
        searched = {a for n in calls if ast.unparse(n.func) in OF_ARGUMENT for a in n.args[:1]}
        found = defaultdict(set)
        for user, part in parts:
            for owner, name in _mentions(part, origins, is_owner=part in owners):
                found[SEARCHED if name == WHOLE and part in searched else name].add((owner, user))
        return dict(found)

    def _add(self, node: ast.stmt) -> None:
        names = []
        for part in (p for p in ast.walk(node) if isinstance(p, ast.Import | ast.ImportFrom)):
            for alias in part.names:
                self.order.append(name := alias.asname or alias.name.partition(".")[0])
                self.values[name].append(alone := copy.copy(part))
                alone.names = [alias]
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
        run += [part for part in ast.walk(node) if isinstance(part, ast.NamedExpr)]
        self.order += names or [ast.dump(node)]
        makers = {text for text in map(ast.unparse, run) if not _CHANGES_NOTHING.fullmatch(text)}
        is_function = isinstance(node, ast.FunctionDef)
        for name in [node.name] if isinstance(node, ast.ClassDef) else names:
            self.is_record[name] = isinstance(node, ast.ClassDef) and _is_record(node)
        if not names or (makers and is_function):
            self.actions.append(node)
        elif not is_function:
            for name in names:
                self.values[name].append(node)
                self.makers[name] |= makers


def _is_record(node: ast.ClassDef) -> bool:
    parents = " ".join(map(ast.unparse, [*node.bases, *node.keywords, *node.decorator_list]))
    hooks = (
        each for each in node.body if re.search("(init|new|attr)__$", vars(each).get("name", ""))
    )
    return bool(re.fullmatch(r"(\w+\.)?(NamedTuple|dataclass(\(\S+\))?)", parents)) and not any(
        hooks
    )


@lru_cache(maxsize=4096)
def outline_of(root: Path, file: str) -> Outline:
    """`root` is a copy that nothing edits."""
    return _parsed((root / file).read_bytes() if (root / file).is_file() else b"")


def _only_exports(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return all(map(_only_exports, [*node.body, *node.orelse]))
    is_simple = isinstance(node, ast.Assign | ast.AugAssign | ast.Expr)
    return is_simple and ast.unparse(node).startswith("__all__")


def _origins(nodes: Sequence[ast.AST]) -> dict[str, str]:
    """The dotted name behind each variable that stands for one import and nothing else."""
    found = defaultdict(set)
    for node in nodes:
        match node:
            case ast.Import(aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    found[alias.asname or top].add(alias.name if alias.asname else top)
            case ast.ImportFrom(module, aliases):
                for alias in aliases:
                    found[alias.asname or alias.name].add(f"{module or ''}.{alias.name}".strip("."))
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.ClassDef(name):
                found[name].add(UNKNOWN)
    return {name: each.pop() if len(each) == 1 else UNKNOWN for name, each in found.items()}


def _mentions(
    node: ast.AST, origins: Mapping[str, str], *, is_owner: bool
) -> Iterator[tuple[str, str]]:
    def dotted(node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):
            owner = dotted(node.value)
            return UNKNOWN if owner in (UNKNOWN, "torch.ops") else f"{owner}.{node.attr}"
        return origins.get(node.id, UNKNOWN) if isinstance(node, ast.Name) else UNKNOWN

    match node:
        case ast.Name(name):
            yield OWN, name
        case ast.Attribute(owner, name) | ast.Call(
            ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]
        ):
            yield dotted(owner), name
        case ast.ImportFrom(module, aliases):
            yield from ((module or UNKNOWN, alias.name) for alias in aliases if alias.name != "*")
        case ast.Constant(str(text)) if text.isidentifier():
            yield TEXT, text
        case ast.Constant(str(text)):  # as in "package.module:name", a format or a type
            yield from ((UNKNOWN, name) for name in re.findall(r"\w[.:[](\w+)(?![\w .(])", text))
            yield from ((module, WHOLE) for module in re.findall(r"^([\w.]+):$", text))
    if not is_owner and (handed := dotted(node)) != UNKNOWN:
        yield handed, WHOLE


_parsed = lru_cache(maxsize=2048)(Outline)
