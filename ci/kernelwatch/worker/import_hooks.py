"""Acting on a module as soon as it is imported, without importing it ourselves."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = {}


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
        return
    if _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)
    _waiting.setdefault(name, []).append(action)


def around_imports(
    around: Callable[[], AbstractContextManager[None]], *, unless_below: Sequence[str]
) -> None:
    execute, folders = SourceFileLoader.exec_module, tuple(unless_below)

    def execute_module(loader: SourceFileLoader, module: ModuleType) -> None:
        with nullcontext() if str(loader.path).startswith(folders) else around():
            execute(loader, module)

    SourceFileLoader.exec_module = execute_module  # type: ignore[method-assign,assignment]


class _Watcher:
    _looking = False

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting or cls._looking:
            return None
        cls._looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            cls._looking = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            for action in _waiting.pop(name, []):
                action(sys.modules[name])

        spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec
