"""Builds a function line by line, for work so short that looping over its parts would double it."""

import functools
from collections.abc import Callable
from types import CodeType
from typing import Any


class Script:
    """Values enter only by name, so scripts that differ only in those are compiled once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._values: dict[str, Any] = {}

    def name(self, value: object) -> str:
        name = f"constant{len(self._values)}"
        self._values[name] = value
        return name

    def function(self, parameters: str) -> Callable[..., Any]:
        exec(_compiled("\n    ".join([f"def run({parameters}):", *self.lines])), self._values)
        function: Callable[..., Any] = self._values.pop("run")
        return function


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<lowbit replay>", "exec")
