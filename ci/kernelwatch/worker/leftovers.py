"""Noticing what a case leaves behind that cannot be undone, so that its worker is replaced."""

import os
import sys
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import Any


def modules_below(folders: Sequence[str]) -> list[ModuleType]:
    prefixes = tuple(f"{folder}/" for folder in folders if folder)
    modules = [m for m in list(sys.modules.values()) if isinstance(m, ModuleType)]
    files = {module: str(_globals_of(module).get("__file__")) for module in modules}
    return [m for m, file in files.items() if os.path.normpath(file).startswith(prefixes)]


class LeftoverCheck:
    """Make it before a case, and ask it afterwards."""

    def __init__(self, own_code: Sequence[str]) -> None:
        self._own_code = tuple(own_code)
        self._streams = sys.stdout, sys.stderr
        self._threads = set(threading.enumerate())
        self._bindings = {module: _bindings(module) for module in modules_below(own_code)}

    def found_any(self) -> bool:
        streams = sys.stdout, sys.stderr
        return (
            streams != self._streams
            or any(stream.closed for stream in streams)
            or any(map(self._runs_own_code, set(threading.enumerate()) - self._threads))
            or any(_differ(before, _bindings(m)) for m, before in self._bindings.items())
        )

    def _runs_own_code(self, thread: threading.Thread) -> bool:
        # Libraries keep idle pools and monitors, which do no harm.
        frame = sys._current_frames().get(thread.ident or 0)
        while frame and not frame.f_code.co_filename.startswith(self._own_code):
            frame = frame.f_back
        return frame is not None or isinstance(thread, threading.Timer)


def _globals_of(module: ModuleType) -> dict[str, Any]:
    # A lazy module would answer an ordinary lookup by importing something.
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


def _bindings(module: ModuleType) -> dict[str, Any]:
    # A late import adds a submodule; Dynamo and `warnings` add private names.
    return {
        name: value
        for name, value in _globals_of(module).items()
        if not name.startswith("__") and not isinstance(value, ModuleType)
    }


def _differ(before: dict[str, Any], after: dict[str, Any]) -> bool:
    added = (name for name in after.keys() - before.keys() if not name.startswith("_"))
    return any(added) or any(after.get(name, after) is not before[name] for name in before)
