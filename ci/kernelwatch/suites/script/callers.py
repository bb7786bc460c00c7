"""What the callers of a timing function know: their loop variables, arguments and statements."""

from __future__ import annotations

import ast
import inspect
import re
import threading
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
_CONTAINERS = (tuple, list, dict)
_COUNTS = re.compile(r".*\b(t?range|count)\(.*")


def frames_from_script(frame: FrameType, is_benchmark: IsOwn) -> list[FrameType]:
    """The stack from the script's top level or test down to `frame`; empty if it has neither."""
    stack = [each for each, _ in traceback.walk_stack(frame)][::-1]
    is_main = threading.current_thread() is threading.main_thread()
    starts = (n for n, each in enumerate(stack) if is_benchmark(each.f_code.co_filename))
    return stack[next(starts, len(stack)) :] if is_main else []


def frames_of(frame: FrameType, is_own: Callable[[str], object]) -> list[FrameType]:
    """Those of these files, from the outermost."""
    return [f for f, _ in traceback.walk_stack(frame) if is_own(f.f_code.co_filename)][::-1]


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def function_of(frame: FrameType) -> str:
    return f"{module_of(frame)}.{getattr(frame.f_code, 'co_qualname', frame.f_code.co_name)}"


def name_of_function(function: Any) -> str | None:
    """As `function_of` gives it for the function's frames."""
    if not isinstance(function := getattr(function, "__func__", function), FunctionType):
        return None
    code = function.__code__
    return f"{function.__globals__.get('__name__')}.{getattr(code, 'co_qualname', code.co_name)}"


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
    return any(map(callable, given_to(stack[last + 1])))


def given_to(frame: FrameType) -> list[Any]:
    return flattened([value for name, value in _arguments(frame) if name not in ("self", "cls")])


def flattened(values: list[Any], depth: int = 2) -> list[Any]:
    """With what their containers hold."""
    held = (v.values() if isinstance(v, dict) else v for v in values if isinstance(v, _CONTAINERS))
    parts = [part for each in held for part in each]
    return values + flattened(parts, depth - 1) if depth and parts else values


def swept_values(stack: list[FrameType]) -> Facts:
    """What a script may be varying from case to case, as it does not a count of turns."""
    facts: Facts = {}
    for frame in stack:
        line, variables = line_facts(frame.f_code.co_filename, frame.f_lineno), frame.f_locals
        given = [(k, v) for k, v in _arguments(frame) if isinstance(v, bool | float | str)]
        looped = [(name, variables[name]) for name in line.swept if name in variables]
        for name, value in (*looped, *given):
            if (text := describe(value)) and not is_computed(text):
                facts[Fact(Rank.LOOP, frame.f_code.co_name, name)] = text
    return facts


def statements_of(stack: list[FrameType]) -> str:
    lines = (line_facts(frame.f_code.co_filename, frame.f_lineno) for frame in stack)
    return shortened(" > ".join(f"{x.target} = " * bool(x.target) + x.source for x in lines))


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
        line, variables = line_facts(code.co_filename, frame.f_lineno), frame.f_locals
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
    swept: list[str]  # those that do not only count
    target: str | None  # the one variable that the statement assigns to
    source: str


@cache
def line_facts(file: str, line: int) -> _Line:
    loops: list[str] = []
    counts: set[str] = set()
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
            counts.update(names if _COUNTS.fullmatch(ast.unparse(loop.iter)) else ())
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
    return _Line(
        loops, [name for name in loops if name not in counts], target, timed[:LONGEST_VALUE]
    )
