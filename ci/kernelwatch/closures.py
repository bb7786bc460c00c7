"""The values that a Python function holds, rather than takes."""

from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple


class Variables(NamedTuple):
    """Each by its name."""

    cells: dict[str, Any]
    defaults: dict[str, Any]
    globals: dict[str, Any]  # those that its code names


def variables_of(function: FunctionType) -> Variables:
    code, cells = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not bound yet
            cells[name] = cell.cell_contents
    values = function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    defaults = dict(zip(names, values, strict=False)) | (function.__kwdefaults__ or {})
    scope = function.__globals__
    return Variables(cells, defaults, {n: scope[n] for n in names_in(code) if n in scope})


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that the code names, in its lambdas and comprehensions too."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner)
