"""What the callers of a timing function know: their loop variables, arguments and statements."""

from __future__ import annotations

import ast
import inspect
import traceback
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from kernelwatch.closures import variables_of
from kernelwatch.internals import torch as torch_internals
from kernelwatch.internals import triton as triton_internals
from kernelwatch.suites.script.calls import SHAPES, TIMED, Fact, Facts, Rank
from kernelwatch.suites.script.values import (
    LONGEST_VALUE,
    describe,
    fields_of,
    is_computed,
    parsed,
    shortened,
    spell,
    text_of,
)

IsOwn = Callable[[str], bool]  # of a file

# The modules in which libraries time the candidates for one kernel.
_TUNERS = (triton_internals.AUTOTUNER, *torch_internals.TUNERS, "helion.autotuner")


def frames_from_script(frame: FrameType, script_file: str) -> list[FrameType]:
    """The stack from the script's top level down to `frame`; empty if the script is not on it."""
    stack = []
    for each, _ in traceback.walk_stack(frame):
        stack.append(each)
        if (each.f_code.co_filename, each.f_code.co_name) == (script_file, "<module>"):
            return stack[::-1]
    return []


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def function_of(frame: FrameType) -> str:
    return f"{module_of(frame)}.{getattr(frame.f_code, 'co_qualname', frame.f_code.co_name)}"


def is_in_librarys_tuner(frame: FrameType) -> bool:
    return any(module_of(each).startswith(_TUNERS) for each, _ in traceback.walk_stack(frame))


def is_in_thread_of_pythons(frame: FrameType) -> bool:
    return any(module_of(each) == "threading" for each, _ in traceback.walk_stack(frame))


def projects_functions(stack: list[FrameType], is_project: IsOwn) -> tuple[str, ...]:
    """Without lambdas and decorators' wrappers, whose names stand for many functions."""
    own = (frame for frame in stack if is_project(frame.f_code.co_filename))
    return tuple(
        function_of(frame)
        for frame in own
        if frame.f_code.co_name.isidentifier()
        if frame.f_code.co_argcount or not frame.f_code.co_flags & inspect.CO_VARARGS
    )


def is_scripts_choice(stack: list[FrameType], is_benchmark: IsOwn) -> bool:
    """Whether the script said what to time: itself, or by handing a function to a helper."""
    last = max(n for n, frame in enumerate(stack) if is_benchmark(frame.f_code.co_filename))
    if last == len(stack) - 1:
        return True
    given = [value for name, value in _arguments(stack[last + 1]) if name not in ("self", "cls")]
    for value in list(given):
        given += value.values() if isinstance(value, dict) else ()
        given += value if isinstance(value, tuple | list) else ()
    return any(map(callable, given))


def facts_of(stack: list[FrameType], is_benchmark: IsOwn, is_project: IsOwn) -> Facts:
    facts: Facts = {}
    for frame in stack:
        code, place = frame.f_code, frame.f_code.co_name
        if is_benchmark(code.co_filename):
            loop, caller, source = Rank.LOOP, Rank.CALLER, Rank.SOURCE
        elif is_project(code.co_filename):
            loop, caller, source = Rank.PROJECTS_LOOP, Rank.PROJECTS_CALLER, Rank.DETAIL
        else:
            continue
        line, variables = _line_facts(code.co_filename, frame.f_lineno), frame.f_locals
        looped = [(name, variables[name]) for name in line.loop_variables if name in variables]
        for rank, named in ((loop, looped), (caller, _arguments(frame))):
            for field, text in (pair for name, value in named for pair in fields_of(name, value)):
                if rank == loop or not is_computed(text):
                    facts.setdefault(Fact(rank, place, field), text)
        facts |= {Fact(Rank.HELD, place, name): spell(value) for name, value in looped}
        if line.target:
            facts[Fact(caller, f"{place}'s statement", "result")] = repr(line.target)
        facts[Fact(source, place, "call")] = repr(line.source)
    return facts


def facts_of_closure(closure: Callable[[], Any], tensors: list[Any]) -> Facts:
    facts: Facts = {Fact(Rank.CLOSURE, "function", "function"): describe(closure)}
    facts[SHAPES] = ", ".join("x".join(map(str, tensor.shape)) for tensor in tensors[:3])
    held: dict[str, Any] = {}
    if isinstance(closure, partial):
        held = {f"args[{n}]": value for n, value in enumerate(closure.args)} | closure.keywords
        closure = closure.func
    if isinstance(closure, FunctionType):
        cells, defaults, named = variables_of(closure)
        facts[TIMED] = repr(shortened(text_of(closure.__code__)))
        held = named | defaults | cells | held
    else:
        held["callable"] = closure
    # A closure may fill a list, and is not run equally often in every worker.
    fixed = {name: value for name, value in held.items() if not isinstance(value, list | dict)}
    return facts | {Fact(Rank.HELD, "closure", name): spell(v) for name, v in fixed.items()}


def _arguments(frame: FrameType) -> Iterator[tuple[str, Any]]:
    names, rest, keywords, variables = inspect.getargvalues(frame)
    return ((n, variables[n]) for n in (*names, rest, keywords) if n and n in variables)


class _Line(NamedTuple):
    loop_variables: list[str]
    target: str | None  # the one variable that the statement assigns to
    source: str


@cache
def _line_facts(file: str, line: int) -> _Line:
    loops: list[str] = []
    statement: ast.AST = parsed(file)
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
    return _Line(loops, target, timed[:LONGEST_VALUE])
