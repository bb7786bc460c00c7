"""What the callers of a timing function know: their loop variables, arguments and statements."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from numbers import Number
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from kernelwatch.suites.script.calls import Fact, Facts, Rank

_LONGEST_VALUE = 60
_MOST_FIELDS = 40
_TUNES = re.compile(r"autotun|(?<![a-z])tun(e|ing)", re.IGNORECASE)
_TIMES = re.compile(r"bench|tim(e|ing)|profil|perf|measur|test", re.IGNORECASE)


def frames_from_script(frame: FrameType | None, script_file: str) -> list[FrameType]:
    """The stack from the script's top level down to `frame`; empty if the script is not on it."""
    stack = []
    while frame is not None:
        stack.append(frame)
        if (frame.f_code.co_filename, frame.f_code.co_name) == (script_file, "<module>"):
            return stack[::-1]
        frame = frame.f_back
    return []


def is_scripts_own_call(stack: list[FrameType], is_benchmark: Callable[[str], bool]) -> bool:
    """A library may time a call for the script, or for its own ends, as an autotuner does."""
    if not stack:
        return False
    last = max(n for n, frame in enumerate(stack) if is_benchmark(frame.f_code.co_filename))
    names = [f"{f.f_globals.get('__name__')}.{f.f_code.co_name}" for f in stack]
    tuners = (
        name
        for frame, name in zip(stack, names, strict=True)
        # A script may hand Triton's autotuner a timing function of its own.
        if _TUNES.search(name) and not is_benchmark(frame.f_code.co_filename)
    )
    return not any(tuners) and all(map(_TIMES.search, names[last + 1 : last + 2]))


def facts_of(stack: list[FrameType], is_benchmark: Callable[[str], bool]) -> Facts:
    facts: Facts = {}
    for frame in stack:
        code = frame.f_code
        if not is_benchmark(code.co_filename):
            continue
        line, variables = _line_facts(code.co_filename, frame.f_lineno), frame.f_locals
        arguments = inspect.getargvalues(frame)
        for rank, names in (
            (Rank.LOOP, line.loop_variables),
            (Rank.CALLER, [*arguments.args, arguments.varargs, arguments.keywords]),
        ):
            for name in names:
                for field, text in fields_of(name, variables[name]) if name in variables else ():
                    facts.setdefault(Fact(rank, code.co_name, field), text)
        if line.target:
            facts[Fact(Rank.CALLER, f"{code.co_name}'s statement", "result")] = repr(line.target)
        facts[Fact(Rank.SOURCE, code.co_name, "call")] = repr(line.source)
    return facts


def fields_of(name: str | None, value: Any, depth: int = 2) -> Iterator[tuple[str, str]]:
    """The value itself if it is simple; or else its simple fields, under their own names."""
    if (text := describe(value)) is not None:
        yield str(name), text
    elif depth and not callable(value):
        fields = value._asdict() if hasattr(type(value), "_asdict") else value
        fields = fields if isinstance(fields, Mapping) else _attributes(value)
        if len(fields) <= _MOST_FIELDS:
            for field, part in fields.items():
                if isinstance(field, str) and not field.startswith("_"):
                    yield from fields_of(field, part, depth - 1)


def describe(value: Any) -> str | None:
    """Text that is the same in every process, or None if the value has no short one."""
    text = None
    if isinstance(value, Enum):
        text = str(value.name)
    elif isinstance(value, str):
        text = None if value.startswith("/") else repr(str(value))
    elif value is None or isinstance(value, Number) or type(value).__name__ in ("dtype", "device"):
        text = str(value)
    elif isinstance(value, tuple | list) and not hasattr(value, "_asdict") and len(value) <= 8:
        parts = [None if part is value else describe(part) for part in value]
        text = None if None in parts else f"({', '.join(map(str, parts))})"
    elif isinstance(value, partial):
        text = describe(value.func)
    elif inspect.isroutine(value) or inspect.isclass(value):
        text = value.__name__ if value.__name__.isidentifier() else None
    return text if text and len(text) <= _LONGEST_VALUE else None


def _attributes(value: Any) -> Mapping[str, Any]:
    slots = getattr(type(value), "__dataclass_fields__", None)
    if slots:
        return {name: getattr(value, name, None) for name in slots}
    return vars(value) if hasattr(value, "__dict__") and not inspect.ismodule(value) else {}


class _Line(NamedTuple):
    loop_variables: list[str]
    target: str | None  # the one variable that the statement assigns to
    source: str


@cache
def _line_facts(file: str, line: int) -> _Line:
    loops: list[str] = []
    statement: ast.AST = _parsed(file)
    nodes = [statement]
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.FunctionDef):
            loops.clear()
        statement = node if isinstance(node, ast.stmt) else statement
        for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", []):
            names = [n.id for n in ast.walk(loop.target) if isinstance(n, ast.Name)]
            # A count shifts whenever an item is put in before it.
            loops += names[ast.unparse(loop.iter).startswith("enumerate(") :]
        nodes += [
            child
            for child in ast.iter_child_nodes(node)
            if getattr(child, "lineno", line) <= line <= getattr(child, "end_lineno", line)
        ]
    target = None
    if isinstance(statement, ast.Assign):
        first = statement.targets[0]
        first = first.elts[0] if isinstance(first, ast.Tuple) and first.elts else first
        target = ast.unparse(first)
    source = ast.unparse(getattr(statement, "value", None) or statement).partition("\n")[0]
    timed = source.partition("lambda: ")[2].removesuffix(")") or source
    return _Line(loops, target, timed[:_LONGEST_VALUE])


@cache
def _parsed(file: str) -> ast.Module:
    with suppress(OSError, SyntaxError):
        return ast.parse(Path(file).read_bytes())
    return ast.Module([], [])
