"""A script's values as text for the names of its cases."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any

from kernelwatch.closures import names_in, variables_of
from kernelwatch.suites.script.calls import digest

LONGEST_VALUE = 60
_MOST_FIELDS = 40
_MOST_DIGITS = 9  # of a float that someone typed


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
    return text if text and len(text) <= LONGEST_VALUE else None


def _attributes(value: Any) -> Mapping[str, Any]:
    slots = getattr(type(value), "__dataclass_fields__", None)
    if slots:
        return {name: getattr(value, name, None) for name in slots}
    return vars(value) if hasattr(value, "__dict__") and not inspect.ismodule(value) else {}


def is_computed(text: str) -> bool:
    """Whether it is a float that may come from a measured time, and so be another next time."""
    with suppress(ValueError):
        return "." in text and float(f"{float(text):.{_MOST_DIGITS}g}") != float(text)
    return False


def spell(value: Any) -> str:
    """Short text for any value. It says more than `describe`, and ends in a hash if it is cut."""
    is_plain = not callable(value) and describe(value)
    return is_plain or shortened(_spelt(value, 3))


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 7]}…{digest(text):.6}"


def _spelt(value: Any, depth: int) -> str:
    if isinstance(value, PurePath) or (isinstance(value, str) and value.startswith("/")):
        return repr(PurePath(value).name)  # each worker has folders of its own
    if isinstance(value, str):
        return repr(str(value))
    if not (callable(value) or isinstance(value, tuple | list)) and (text := describe(value)):
        return "float" if is_computed(text) else text
    name, parts = _parts(value)
    inner = [_spelt(part, depth - 1) for part in parts[:_MOST_FIELDS]] if depth else []
    return f"{name}({', '.join(inner)})" if inner or not name else name


def _parts(value: Any) -> tuple[str, list[Any]]:
    if isinstance(value, tuple | list | Mapping):
        return "", list(value.values() if isinstance(value, Mapping) else value)
    if isinstance(value, partial):
        return _parts(value.func)[0], [*value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return str(describe(value)), [value.__self__]
    if isinstance(value, FunctionType):
        cells, defaults, _ = variables_of(value)
        is_nested = "<" in value.__qualname__
        return describe(value) or text_of(value.__code__), [
            *(cells | defaults).values()
        ] * is_nested
    if hasattr(type(value), "shape") and hasattr(type(value), "dtype"):
        with suppress(Exception):  # a nested tensor has no shape
            return f"{value.dtype}{list(value.shape)}".removeprefix("torch."), []
    if name := describe(value) or (inspect.ismodule(value) and value.__name__):
        return name, []
    fields = _attributes(value).items()
    return type(value).__name__, [part for key, part in fields if not str(key).startswith("_")]


@cache
def text_of(code: CodeType) -> str:
    """A lambda's body. Of several on one line, it is the one with the same names and constants."""
    own = {*names_in(code), *code.co_freevars, *code.co_varnames}
    for constant in code.co_consts:
        own.update(map(str, constant if isinstance(constant, tuple) else [constant]))

    def distance(node: ast.Lambda) -> int:
        fields = ("id", "attr", "arg", "value")
        found = (getattr(part, field, None) for part in ast.walk(node) for field in fields)
        return len(own ^ {str(word) for word in found if not isinstance(word, ast.AST)})

    nodes = ast.walk(parsed(code.co_filename))
    lambdas = [n for n in nodes if isinstance(n, ast.Lambda) and n.lineno == code.co_firstlineno]
    return ast.unparse(min(lambdas, key=distance).body) if lambdas else code.co_name


@cache
def parsed(file: str) -> ast.Module:
    with suppress(OSError, SyntaxError):
        return ast.parse(Path(file).read_bytes())
    return ast.Module([], [])
