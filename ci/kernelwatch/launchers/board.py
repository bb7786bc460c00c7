"""All shards' progress in one display: a row for each on a terminal, plain lines anywhere else."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from kernelwatch_reports.render.formatting import join_words

_SECONDS_BETWEEN_LINES = 2.0


class Board:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._rows: dict[int, tuple[str, str]] = {}  # each shard's name and status
        self._drawn: dict[int, tuple[str, str]] = {}
        self._said: set[str] = set()
        self._live: Live | None = None
        self._last_line = 0.0

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not self._console.is_terminal:
            yield
            return
        self._drawn = {}
        with Live(console=self._console, auto_refresh=False, transient=True) as self._live:
            yield

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def say_once(self, line: str) -> None:
        """Shards say much the same."""
        if line not in self._said:
            self._said.add(line)
            self.say(line)

    def show(self, index: int, name: str, status: str) -> None:
        self._rows[index] = name, status

    def refresh(self) -> None:
        changed = [row for index, row in self._rows.items() if self._drawn.get(index) != row]
        if not changed:
            return
        if self._live:
            self._live.update(Text(_lines(list(self._rows.values()))), refresh=True)
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(_lines(changed))
        else:
            return
        self._drawn = dict(self._rows)


def _lines(rows: list[tuple[str, str]]) -> str:
    names = defaultdict(list)
    for name, status in rows:
        names[status].append(name)
    return "\n".join(f"  {join_words(each)}: {status}" for status, each in names.items())
