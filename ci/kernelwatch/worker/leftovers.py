"""Noticing what a case leaves behind that cannot be undone, so that its worker is replaced.

A changed global is such a thing, because the next case would run differently. A global that a
library fills in on first use is not: the next case would only fill in the same.
"""

import ast
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

_MISSING = object()
# The globals that appeared in this process while cases ran, each with its module's file.
_added_lazily: set[tuple[str, str]] = set()


def modules_below(folders: Sequence[str]) -> list[ModuleType]:
    prefixes = tuple(f"{folder}/" for folder in folders if folder)
    # cffi's libraries pass `isinstance`, but have no globals.
    modules = [m for m in list(sys.modules.values()) if issubclass(type(m), ModuleType)]
    return [module for module in dict.fromkeys(modules) if _file_of(module).startswith(prefixes)]


class LeftoverCheck:
    """Make it before a case, and ask it afterwards."""

    def __init__(self, own_code: Sequence[str], benchmark_dir: str = "") -> None:
        self._own_code, self._benchmark_dir = tuple(own_code), benchmark_dir
        self._streams = sys.stdout, sys.stderr
        self._threads = set(threading.enumerate())
        self._globals = {module: dict(_globals_of(module)) for module in modules_below(own_code)}

    def found_any(self) -> bool:
        streams = sys.stdout, sys.stderr
        return (
            streams != self._streams
            or any(stream.closed for stream in streams)
            or any(map(self._runs_own_code, set(threading.enumerate()) - self._threads))
            or any(self._was_changed(module, before) for module, before in self._globals.items())
        )

    def _runs_own_code(self, thread: threading.Thread) -> bool:
        # Libraries keep idle pools and monitors, which do no harm.
        frame = sys._current_frames().get(thread.ident or 0)
        while frame and not frame.f_code.co_filename.startswith(self._own_code):
            frame = frame.f_back
        return frame is not None or isinstance(thread, threading.Timer)

    def _was_changed(self, module: ModuleType, before: dict[str, Any]) -> bool:
        file = _file_of(module)
        for name, old in _rebound(before, _globals_of(module)):
            if old is _MISSING:
                _added_lazily.add((file, name))
            is_unset = old is None or old is False
            is_lazy = (file, name) in _added_lazily or (is_unset and name in _filled_once(file))
            if not is_lazy or self._is_set_by_a_benchmark(name):
                return True
        return False

    def _is_set_by_a_benchmark(self, name: str) -> bool:
        files = map(_file_of, modules_below([self._benchmark_dir]))
        return any(name in _assigned_attributes(file) for file in files)


def _globals_of(module: ModuleType) -> dict[str, Any]:
    # A lazy module would answer an ordinary lookup by importing something.
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


def _file_of(module: ModuleType) -> str:
    return os.path.normpath(str(_globals_of(module).get("__file__")))


def _rebound(before: dict[str, Any], after: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each name that was added, deleted or given another value, with its earlier value."""
    for name in before.keys() | after.keys():
        old, new = before.get(name, _MISSING), after.get(name, _MISSING)
        # A late import adds a submodule, and `warnings` keeps its registry under a special name.
        if old is not new and not name.startswith("__") and not isinstance(new, ModuleType):
            yield name, old


def _nodes(file: str) -> Iterator[ast.AST]:
    try:
        yield from ast.walk(ast.parse(Path(file).read_bytes()))
    except (OSError, SyntaxError, ValueError):  # a compiled extension has no source
        return


@cache
def _filled_once(file: str) -> frozenset[str]:
    """The globals that a function without arguments sets after asking whether they are set."""
    names: set[str] = set()
    for function in _nodes(file):
        # One that takes arguments may be a setter, whose value depends on the case.
        if isinstance(function, ast.FunctionDef) and not list(ast.iter_child_nodes(function.args)):
            inside = list(ast.walk(function))
            declared = {n for node in inside if isinstance(node, ast.Global) for n in node.names}
            tests = (node.test for node in inside if isinstance(node, ast.If))
            asked = {n.id for test in tests for n in ast.walk(test) if isinstance(n, ast.Name)}
            names |= declared if declared & asked else set()
    return frozenset(names)


@cache
def _assigned_attributes(file: str) -> frozenset[str]:
    """The names that the file sets on another object, as in `library.FAST = True`."""
    names = set()
    for node in _nodes(file):
        match node:
            case ast.Attribute(value=ast.Name(id="self" | "cls")):
                pass
            case ast.Attribute(attr=name, ctx=ast.Store()):
                names.add(name)
            case ast.Call(func=ast.Name(id="setattr"), args=[_, ast.Constant(value=str(text)), _]):
                names.add(text)
    return frozenset(names)
