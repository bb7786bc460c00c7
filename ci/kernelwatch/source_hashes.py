"""Hashes of source code that ignore layout and comments, to tell when a benchmark was edited."""

from __future__ import annotations

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any

# These choose cases or judge them; they do not change what one case measures.
NOT_MEASURED = frozenset(
    {"params", "param_names", "timeout", "factor", "advisory", "baselines", "peers", "renamed_from"}
)


def source_hash(classes: Iterable[type], salt: str) -> str:
    return _digest([salt, *map(_source_of_class, classes)])


@cache  # asv-runner asks for every case, and finding a class's source parses its whole file
def _source_of_class(definition: type) -> str:
    return _normal_source(definition) or definition.__qualname__


class CodeTrace:
    """The Python functions below some folders that ran, and the constants they name."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = tuple(folders)
        self._ran: dict[CodeType, dict[str, Any]] = {}

    def recording(self) -> AbstractContextManager[None]:
        return watching_calls(self._note_call)

    def hash(self) -> str:
        parts = set()
        for code, names in self._ran.items():
            constants = [(name, names.get(name)) for name in code.co_names]
            plain = [pair for pair in constants if isinstance(pair[1], int | float)]
            parts.add(f"{_normal_source(code)} {plain}")
        return _digest(sorted(parts))

    def files(self) -> list[str]:
        return sorted({code.co_filename for code in self._ran})

    def _note_call(self, frame: FrameType, event: str, _: object) -> None:
        code = frame.f_code
        # Modules and class bodies run on a first import only, so they depend on earlier cases.
        is_function = code.co_flags & inspect.CO_NEWLOCALS and not code.co_name.startswith("<")
        if event == "call" and is_function and code.co_filename.startswith(self._folders):
            self._ran[code] = frame.f_globals


@contextmanager
def watching_calls(note: Callable[[FrameType, Any, Any], object] | None) -> Iterator[None]:
    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(previous)


def _normal_source(definition: type | CodeType) -> str | None:
    try:
        source = textwrap.dedent(inspect.getsource(definition))
    except (OSError, TypeError):
        return None
    try:
        node = ast.parse(source).body[0]
    except SyntaxError:  # an unindented string inside it defeats dedent
        return source
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        node.body = node.body[ast.get_docstring(node) is not None :]
    if isinstance(node, ast.ClassDef):
        node.body = [member for member in node.body if name_of_member(member) not in NOT_MEASURED]
    return ast.unparse(node)


def name_of_member(member: ast.stmt) -> str | None:
    if isinstance(member, ast.Assign):
        return ast.unparse(member.targets[0])
    if isinstance(member, ast.AnnAssign):
        return ast.unparse(member.target)
    return member.name if isinstance(member, ast.FunctionDef) else None


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()
