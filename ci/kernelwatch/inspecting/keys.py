"""All that Triton's front end could read for a kernel, so that equal keys spare a compile.

Triton's own key has line numbers, and misses constants that come through a module, a class or a
default. This one may tell builds apart that are alike, which only costs their compiles.
"""

import ast
import dis
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cache
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from kernelwatch.closures import names_in, variables_of
from kernelwatch.tracing.trace import Lines
from kernelwatch.tracing.tracer import TRACER

# Their versions are part of every key.
_LIBRARIES = frozenset({"triton", "torch", "numpy", *sys.stdlib_module_names})
_MOST_OBJECTS = 2000
_WHOLE = " as a whole"


class Description:
    def __init__(self, value: Any, revision: str) -> None:
        """`revision` stands for whatever cannot be described."""
        self.lines, self._revision = Lines(), revision
        self._seen: dict[Any, tuple[int, Any]] = {}
        self.digest = hashlib.sha256(ascii(self._of(value, ())).encode()).hexdigest()

    def _of(self, value: Any, names: tuple[str, ...]) -> Any:
        """`names` are the attributes that the code which uses the value could ask for."""
        if isinstance(value, Enum):
            return [repr(value), self._of(type(value), ())]
        if isinstance(value, int | float | str | bytes | None):
            return repr(value)
        if isinstance(value, tuple | list):
            return [self._of(type(value), ()), *(self._of(each, names) for each in value)]
        if isinstance(value, dict):
            modules = (k for k, each in value.items() if _is_projects_module(each))
            is_open = any(f"{name}{_WHOLE}" in names for name in modules)
            return [self._of(list(value.items()), names), is_open and self._revision]
        if isinstance(value, set | frozenset):
            return sorted(ascii(self._of(each, names)) for each in value)
        if (identity := (id(value), names)) in self._seen:
            return self._seen[identity][0]
        if len(self._seen) > _MOST_OBJECTS:
            return self._revision
        self._seen[identity] = len(self._seen), value
        return self._of_object(value, names)

    def _of_object(self, value: Any, names: tuple[str, ...]) -> Any:
        if isinstance(value, ModuleType):
            used = {name: vars(value)[name] for name in names if name in vars(value)}
            is_open = "getattr" in names or not used  # then it is passed on, to code that reads it
            is_open &= _is_projects_module(value)
            return [value.__name__, self._of(used, names), is_open and self._revision]
        is_kernel = hasattr(type(value), "cache_key") and hasattr(value, "fn")
        named = value.fn if is_kernel else value
        if isinstance(named, type) or inspect.isroutine(named):
            home = str(getattr(named, "__module__", None) or "builtins")
            if home.partition(".")[0] in _LIBRARIES and not hasattr(named, "__triton_aggregate__"):
                wrapped = getattr(named, "__wrapped__", None), getattr(named, "__self__", None)
                return [home, getattr(named, "__qualname__", ""), self._of(wrapped, ())]
        if is_kernel:
            text = _without_layout(value.src)
            return [text, getattr(value, "noinline", None), self._of_uses(value.fn)]
        if isinstance(value, FunctionType):
            return [_instructions(value.__code__), self._of_uses(value)]
        if isinstance(value, type):
            members = {k: v for k, v in vars(value).items() if callable(v) or k[:2] != "__"}
            return self._of([value.__name__, value.__bases__, members], ())
        if isinstance(value, property | staticmethod | classmethod):
            return self._of(value.fget if isinstance(value, property) else value.__func__, ())
        if isinstance(value, _FIELDS) or type(value).__name__ in ("dtype", "_tuplegetter"):
            return str(value)
        if not hasattr(value, "data_ptr"):
            with suppress(Exception):  # what pickle would keep: slots, and a partial's arguments
                state = [value.__reduce_ex__(2), getattr(value, "__dict__", None)]
                return self._of([type(value), state], names)
        return self._revision

    def _of_uses(self, function: FunctionType) -> Any:
        code = function.__code__
        if file := TRACER.name_of(code.co_filename):
            for line in {code.co_firstlineno, *(line for *_, line in code.co_lines() if line)}:
                self.lines.add(file, line)
        names = dict.fromkeys([*names_in(code), *_used_whole(code)])
        cells, defaults, named = variables_of(function)
        # `tl.sigmoid` does not read the `sigmoid` beside a kernel, which may lead anywhere.
        read = {name: named[name] for name in _globals_read(code) if name in named}
        return self._of([cells, defaults, read], tuple(names))


_FIELDS = (type(FunctionType.__code__), type(FunctionType.__globals__))


def _is_projects_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in _LIBRARIES


def _globals_read(code: CodeType) -> Iterator[str]:
    steps = dis.get_instructions(code)
    yield from (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for inner in code.co_consts:
        yield from _globals_read(inner) if isinstance(inner, CodeType) else ()


def _used_whole(code: CodeType) -> Iterator[str]:
    """The names whose values it hands on or keeps, rather than asks for an attribute."""
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for step, following in pairwise(steps):
        if step.opname.startswith("LOAD_") and following.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            yield f"{step.argval}{_WHOLE}"


@cache
def _without_layout(source: str) -> str:
    return ast.dump(ast.parse(textwrap.dedent(source)))


def _instructions(code: CodeType) -> list[Any]:
    constants = [_instructions(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return [code.co_code, code.co_names, code.co_varnames, constants]
