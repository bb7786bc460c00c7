"""A Python file as statements that can be compared and traced, without its comments or layout."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kernelwatch.reach.tables import Entries, entries_of
from kernelwatch.tracing.trace import Part

Span = tuple[int, int]  # its first line and its last
_Definition = ast.FunctionDef | ast.AsyncFunctionDef

_MAKES_KERNEL = re.compile(r"\b(jit|kernel|prim_func)$")
_TRITONS_JIT = re.compile(r"(.*\b(triton|gluon|gl|tl)\b.*\.)?(triton_|gluon_)?jit")
_ONLY_SPEAKS = re.compile(
    r"print|(.*\.)?(warn\w*|print_exc\w*|static_print|static_assert|device_assert)"
    r"|(?i:.*log.*)\.(debug|info|error|critical|exception|log)\w*(?<!_)"
)
_SETTER = re.compile(  # a name that ends in an underscore writes to a tensor
    r"(^|[._])(set|unset|put|pop|update|use|enable|disable|allow(?!_in_graph)|prefer)\w*(?<!_)$"
)
_EXITS = re.compile(r"(sys\.|os\._)?exit\(")
_NOTHING = re.compile(
    r"None|True|False|f?(['\"]).*\1|[\[({][])}]|-?(math\.|float\(')(inf|nan)('\))?"
)
# A check that reads a tensor's values waits for the GPU, so it is more than an error path.
_READS_VALUES = frozenset({"item", "all", "any", "max", "min", "sum", "cpu", "tolist", "equal"})


@dataclass(frozen=True)
class Statement:
    """A simple statement, the head of a compound one, or a function's signature."""

    text: str  # with the heads of the statements around it
    span: Span
    # Code that cannot run without its branch. If that calls nothing, it may leave no line in a
    # kernel's machine code, so this is the branch around it.
    stretch: Span
    names: frozenset[str]
    is_signature: bool = False
    # For a branch on the line of its condition: its own columns, and code that runs if it does not.
    part: Part | None = None
    instead: Part | None = None
    sets: str = ""  # the attribute or entry that it changes, or the function by which it does
    assigns: frozenset[str] = frozenset()  # variables
    choices: frozenset[str] = frozenset()  # the entries of its tables. Only some may be read


@dataclass(eq=False)
class Function:
    name: str  # with its classes and outer functions
    node: _Definition
    bases: Sequence[ast.expr] = ()  # of its class
    statements: list[Statement] = field(default_factory=list)  # without error paths

    @property
    def span(self) -> Span:
        return _span(self.node)

    @property
    def body(self) -> Span:
        """The lines before it run where the function is defined."""
        return self.node.body[0].lineno, self.span[1]

    @property
    def parts(self) -> tuple[Part | None, Part | None]:
        """If it is all on one line: its body, and the `def` that runs where it is defined."""
        return _part(self.node.body[0], self.node.body[-1]), _part(self.node)

    @cached_property
    def defaults(self) -> dict[str, str]:
        args = self.node.args
        pairs = [
            *zip(reversed([*args.posonlyargs, *args.args]), reversed(args.defaults), strict=False),
            *zip(args.kwonlyargs, args.kw_defaults, strict=True),
        ]
        return {parameter.arg: ast.unparse(value) for parameter, value in pairs if value}

    @cached_property
    def _decorators(self) -> list[str]:
        found = (d.func if isinstance(d, ast.Call) else d for d in self.node.decorator_list)
        return [name for name in map(ast.unparse, found) if not name.startswith("torch.")]

    @property
    def is_kernel(self) -> bool:
        return any(map(_MAKES_KERNEL.search, self._decorators))

    @property
    def is_constexpr(self) -> bool:
        """Whether it runs only while a kernel is compiled, which a cache may skip."""
        return any(name.endswith("constexpr_function") for name in self._decorators)

    @property
    def is_triton(self) -> bool:
        return any(map(_TRITONS_JIT.fullmatch, self._decorators))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(statement.names for statement in self.statements))

    @cached_property
    def shape(self) -> str:
        """The same for two functions that differ only in their names and their variables'."""
        nodes = list(ast.walk(self.node))
        own = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        numbers: dict[str, int] = {}
        return re.sub(
            r"(?<![\w.'\"])\w+",
            lambda w: f"${numbers.setdefault(w[0], len(numbers))}" if w[0] in own else w[0],
            "\n".join(statement.text for statement in self.statements),
        )


@dataclass(frozen=True)
class Binding:
    """A name that a module or a class sets outside any function."""

    text: str
    names: frozenset[str]
    is_table: bool  # it holds or chooses among several values, and no trace shows which were read
    origin: str | None = None  # the module that it is imported from
    entries: Entries = field(default_factory=dict)


class Module:
    """One that cannot be parsed is empty. Whatever imports it is broken, and is reported so."""

    def __init__(self, source: bytes) -> None:
        self.functions: dict[str, Function] = {}
        self.bindings: dict[str, Binding] = {}
        self.actions: list[Statement] = []  # whatever else it does on import
        try:
            self._add(ast.parse(source).body, "", (), "")
        except (SyntaxError, ValueError, RecursionError):
            self.functions.clear()

    def _add(
        self, body: Sequence[ast.stmt], prefix: str, bases: Sequence[ast.expr], within: str
    ) -> None:
        for node in filter(_does_work, body):
            if isinstance(node, _Definition):
                self._add_function(node, prefix, bases)
            elif isinstance(node, ast.ClassDef):
                parents = " ".join(map(ast.unparse, node.bases))
                self._bind(node.name, parents, frozenset({node.name}))
                self._add(node.body, f"{prefix}{node.name}.", node.bases, within)
            elif blocks := _blocks(node):
                if not re.search(r"TYPE_CHECKING|__main__", head := _text(node)):
                    for number, block in enumerate(blocks):
                        self._add(block, prefix, bases, f"{within}{head} {number} ")
            else:
                self._add_simple(node, within)

    def _add_simple(self, node: ast.stmt, within: str) -> None:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                meant = alias.name if alias.asname else name
                origin = getattr(node, "module", meant) or "."
                self._bind(name, f"{origin} {meant}", frozenset({f".{meant}"}), origin=origin)
            return
        match node:  # as when a list of configs is extended
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as owner))) if (
                name in self.bindings and not self.bindings[name].origin
            ):
                targets: list[Any] = [owner]
            case _:
                targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        parts = [part for target in targets for part in getattr(target, "elts", [target])]
        owners = [part.value if isinstance(part, ast.Subscript) else part for part in parts]
        is_environ = any(getattr(owner, "id", None) == "environ" for owner in owners)
        if is_environ or not all(isinstance(owner, ast.Name) for owner in owners):
            self.actions.append(_statement(node, within, _span(node)))
            return
        is_table = any(isinstance(n, ast.Dict | ast.List | ast.IfExp) for n in ast.walk(node))
        value = getattr(node, "value", node)
        place = within + " ".join(map(ast.unparse, parts))
        entries = {(place, *keys): entry for keys, entry in entries_of(value)}
        for name in map(ast.unparse, owners):
            text, names = within + _text(node), _names(node) - {name}
            self._bind(name, text, names, is_table=is_table, entries=entries)

    def _bind(
        self,
        name: str,
        text: str,
        names: frozenset[str],
        *,
        is_table: bool = False,
        origin: str | None = None,
        entries: Entries | None = None,
    ) -> None:
        """A name may be set once for each platform, or for each class."""
        entries = {("",): text} if entries is None else entries
        if earlier := self.bindings.get(name):
            if origin and text in earlier.text.splitlines():
                return
            text, names, is_table = f"{earlier.text}\n{text}", earlier.names | names, True
            number = str(len(earlier.text.splitlines()))
            entries = {**earlier.entries, **{(number, *k): v for k, v in entries.items()}}
        self.bindings[name] = Binding(text, names, is_table, origin, entries)

    def _add_function(self, node: _Definition, prefix: str, bases: Sequence[ast.expr]) -> None:
        name = f"{prefix}{node.name}"
        while name in self.functions:  # as for each of two platforms, or a property's setter
            name += "'"
        function = self.functions[name] = Function(name, node, bases)
        arguments = copy.deepcopy(node.args)
        for argument in ast.walk(arguments):
            # An annotation changes a kernel's code, and no other function's.
            if isinstance(argument, ast.arg) and not function.is_kernel:
                argument.annotation = None
        parts = [*node.decorator_list, arguments]
        text, names = " ".join(map(ast.unparse, parts)), frozenset().union(*map(_names, parts))
        signature = (function.span[0], node.lineno)
        function.statements.append(Statement(text, signature, function.span, names, True))
        function.statements += self._statements(function, node.body, "", function.span)

    def _statements(
        self, function: Function, body: Sequence[ast.stmt], within: str, outer: Span
    ) -> Iterator[Statement]:
        for nodes in _until_each_return(body):
            calls = any(isinstance(part, ast.Call) for node in nodes for part in ast.walk(node))
            is_start = not within and nodes[0] is body[0]
            stretch = (_span(nodes[0])[0], _span(body[-1])[1]) if calls and not is_start else outer
            for node in filter(_does_work, nodes):
                if isinstance(node, _Definition):
                    self._add_function(node, f"{function.name}.", ())
                elif isinstance(node, ast.ClassDef):
                    self._add(node.body, f"{function.name}.{node.name}.", node.bases, "")
                elif isinstance(node, ast.Import | ast.ImportFrom):
                    self._add_simple(node, "")
                else:
                    if not isinstance(node, ast.Try):
                        yield _statement(node, within, stretch)
                        yield from _arms(node, stretch)
                    for number, block in enumerate(_blocks(node)):
                        # A changed condition sends other inputs into each of its branches.
                        head = _text(node) if isinstance(node, ast.If) else type(node).__name__
                        inside = f"{within}{head} {number} "
                        found = self._statements(function, block, inside, stretch)
                        condition = getattr(node, "test", None) or getattr(node, "iter", None)
                        if block and condition and block[0].lineno == node.lineno:
                            part, instead = _part(block[0], block[-1]), _part(condition)
                            found = (replace(each, part=part, instead=instead) for each in found)
                        yield from found


def _arms(node: ast.stmt, stretch: Span) -> Iterator[Statement]:
    """The parts of its expressions that may be left out when it runs."""
    arms: list[tuple[str, ast.expr, ast.expr]] = []
    for part in ast.walk(_head(node)):
        if isinstance(part, ast.IfExp):
            arms += [("if", part.body, part.orelse), ("else", part.orelse, part.body)]
        elif isinstance(part, ast.Lambda):
            arms.append(("lambda", part.body, part))
        elif isinstance(part, ast.BoolOp):
            arms += [(type(part.op).__name__, each, part.values[0]) for each in part.values[1:]]
        elif isinstance(part, ast.Compare):
            arms += [("compared", each, part.left) for each in part.comparators[1:]]
        elif loops := getattr(part, "generators", None):
            made = part.value if isinstance(part, ast.DictComp) else vars(part)["elt"]
            arms.append(("for", made, loops[0].iter))
    for kind, arm, other in arms:
        text, span = f"{kind} {ast.unparse(arm)}", (arm.lineno, arm.end_lineno or arm.lineno)
        yield Statement(text, span, stretch, _names(arm), False, _part(arm), _part(other))


def _part(first: ast.expr | ast.stmt, last: ast.stmt | None = None) -> Part | None:
    end = last or first
    is_on_one_line = first.lineno == end.end_lineno
    return (first.lineno, first.col_offset, end.end_col_offset or 0) if is_on_one_line else None


def _until_each_return(body: Sequence[ast.stmt]) -> Iterator[list[ast.stmt]]:
    nodes = []
    for node in body:
        nodes.append(node)
        if node is body[-1] or any(isinstance(part, ast.Return) for part in ast.walk(node)):
            yield nodes
            nodes = []


def _blocks(node: ast.stmt) -> list[list[ast.stmt]]:
    """Those of a compound statement, without their error paths."""
    cases = [case.body for case in getattr(node, "cases", ())]
    for handler in getattr(node, "handlers", ()):
        cases.append([each for each in handler.body if not _gives_up(each, handler.name)])
    blocks = [
        getattr(node, name) for name in ("body", "orelse", "finalbody") if hasattr(node, name)
    ]
    return [[] if _fails(block) else block for block in (*blocks, *cases)]


def _fails(block: Sequence[ast.stmt]) -> bool:
    parts = (part for node in block for part in ast.walk(node))
    ways_out = (part for part in parts if isinstance(part, ast.Return | ast.Continue | ast.Break))
    ends = block and (isinstance(block[-1], ast.Raise) or _EXITS.match(ast.unparse(block[-1])))
    return bool(ends) and not any(ways_out)


def _gives_up(node: ast.stmt, error: str | None) -> bool:
    """Whether a handler's statement only records the failure, and so is no fallback."""
    if isinstance(node, ast.Continue | ast.Break):
        return True
    value = getattr(node, "value", node)
    is_simple = not (hasattr(node, "body") or isinstance(node, ast.Raise))
    return is_simple and (
        value is None or error in _names(node) or bool(_NOTHING.fullmatch(ast.unparse(value)))
    )


def _does_work(node: ast.stmt) -> bool:
    """False for docstrings, messages and error paths."""
    match node:
        case ast.Raise() | ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
            return False
        case ast.Expr(value=ast.Call(func)):
            return not _ONLY_SPEAKS.fullmatch(ast.unparse(func)) or _reads_values(node)
        case ast.Expr(value=ast.Constant()):
            return False
        case ast.Assert(test):
            return _reads_values(test)
        case ast.If(test):
            return _reads_values(test) or any(_does_work(n) for b in _blocks(node) for n in b)
    return True


def _reads_values(node: ast.AST) -> bool:
    methods = (part.func for part in ast.walk(node) if isinstance(part, ast.Call))
    return any(isinstance(each, ast.Attribute) and each.attr in _READS_VALUES for each in methods)


def _statement(node: ast.stmt, within: str, stretch: Span) -> Statement:
    head, (first, last) = _head(node), _span(node)
    if inner := getattr(node, "body", None) or [c.pattern for c in getattr(node, "cases", ())]:
        last = max(first, inner[0].lineno - 1)
    targets = [t for each in getattr(head, "targets", ()) for t in getattr(each, "elts", [each])]
    is_plain = all(isinstance(target, ast.Name) for target in targets)
    return Statement(
        within + _text(node),
        (first, last),
        stretch,
        _names(head),
        sets=_sets(node),
        assigns=frozenset(map(ast.unparse, targets if is_plain else ())),
        choices=frozenset(_choices(head)),
    )


def _choices(node: ast.AST) -> Iterator[str]:
    """Keys that are words name a record's fields, which are all used unless one is picked."""
    for part in ast.walk(node):
        match part:
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[table]):
                yield from _items(table)
            case ast.Subscript(table, key) | ast.Call(ast.Attribute(table, "get"), [key, *_]) if (
                not isinstance(key, ast.Constant)
            ):
                yield from _items(table)
            case ast.Dict(keys) if not all(key is None or _is_word(key) for key in keys):
                yield from _items(part)


def _items(table: ast.expr) -> Iterator[str]:
    if not isinstance(table, ast.Dict):
        return map(ast.unparse, getattr(table, "elts", ()))
    pairs = zip(table.keys, table.values, strict=True)
    return (f"{key and ast.unparse(key)}: {ast.unparse(value)}" for key, value in pairs)


def _is_word(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _sets(node: ast.stmt) -> str:
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    found: list[ast.expr] = [t for t in targets if isinstance(t, ast.Attribute | ast.Subscript)]
    match node:
        case ast.Expr(ast.Call(ast.Name("setattr"), [owner, *_])):
            found = [owner]
        case ast.Expr(ast.Call(func)) if _SETTER.search(ast.unparse(func)):
            found = [func]
    # Neither an index nor what a call gives says whose setting it is.
    named = (re.fullmatch(r"([\w.]*environ\[.*)|([\w.]+)(\[.*)?", ast.unparse(t)) for t in found)
    return next((name[1] or name[2] for name in named if name), "")


def _head(node: ast.stmt) -> ast.AST:
    """The statement without its blocks, an assertion's message, or an annotation."""
    if isinstance(node, ast.AnnAssign) and node.value:
        return ast.copy_location(ast.Assign([node.target], node.value), node)
    if isinstance(node, ast.Assert | ast.Match):
        return node.test if isinstance(node, ast.Assert) else node.subject
    head = copy.copy(node)
    for name in ("body", "orelse", "finalbody", "handlers"):
        if hasattr(head, name):
            setattr(head, name, [])
    return head


def _text(node: ast.stmt) -> str:
    return ast.unparse(_head(node))


def _names(node: ast.AST) -> frozenset[str]:
    """The variables that it reads or sets, and the attributes, which begin with a dot."""
    parts = list(ast.walk(node))
    attributes = (f".{part.attr}" for part in parts if isinstance(part, ast.Attribute))
    return frozenset([*(part.id for part in parts if isinstance(part, ast.Name)), *attributes])


def _span(node: ast.stmt) -> Span:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return first, node.end_lineno or first
