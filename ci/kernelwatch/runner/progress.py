"""Progress on standard error: rows redrawn in place on a terminal, plain lines anywhere else."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from kernelwatch.runner.options import RunOptions

_SECONDS_BETWEEN_LINES = 3.0


class Progress:
    def __init__(self, *, silent: bool = False) -> None:
        self._console = Console(
            stderr=True, markup=False, emoji=False, highlight=False, quiet=silent
        )
        self._live: Live | None = None
        self._drawn: list[str] = []
        self._next_line_at = 0.0

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Within it, a terminal shows only the latest rows, and afterwards none."""
        self._drawn, self._next_line_at = [], 0.0
        if not self._console.is_terminal or self._console.quiet:
            yield
            return
        # No refresh thread: it would compete with the samples.
        with Live(console=self._console, auto_refresh=False, transient=True) as self._live:
            yield

    def show(self, rows: list[str]) -> None:
        if rows == self._drawn:
            return
        if self._live:
            self._live.update(Text("\n".join(rows)), refresh=True)
        elif time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
            for row in rows:
                if row not in self._drawn:
                    self.say(row)
        else:
            return
        self._drawn = rows

    @contextmanager
    def stage(self, title: str, steps: int) -> Iterator[Callable[[int], None]]:
        """Yields the function to tell how many more steps are done."""
        estimate = _Estimate(steps)

        def step(count: int) -> None:
            estimate.step(count)
            if 0 < estimate.done < steps:
                self.show([f"{title}: {estimate}"])

        with self.showing():
            self.show([title])
            self._next_line_at = 0.0  # the first estimate is worth a line at once
            yield step


class _ProgressLog(Progress):
    """A launched shard's progress, as lines of JSON for a `ProgressReader`."""

    def __init__(self, path: Path) -> None:
        super().__init__(silent=True)
        self._path = path

    def say(self, line: str) -> None:
        self._write("line", line)

    def show(self, rows: list[str]) -> None:
        self._write("status", " ".join(rows))

    def _write(self, kind: str, text: str) -> None:
        with self._path.open("a") as log:
            print(json.dumps([kind, text]), file=log)


class ProgressReader:
    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0
        self.status = "Starting"

    def read(self) -> list[str]:
        """The lines that were said since the last call. One that is half written waits."""
        lines = []
        with suppress(OSError, ValueError), self._path.open("rb") as log:
            log.seek(self._position)
            while (entry := log.readline()).endswith(b"\n"):
                kind, text = json.loads(entry)
                self._position += len(entry)
                if kind == "line":
                    lines.append(text)
                else:
                    self.status = text
        return lines


def progress_for(options: RunOptions) -> Progress:
    log = options.progress_log
    return _ProgressLog(log) if log else Progress(silent=options.silent)


class _Estimate:
    def __init__(self, steps: int) -> None:
        self.steps, self.done = steps, 0
        self._started = self._first_done = time.monotonic()
        self._first_count = 0

    def step(self, count: int) -> None:
        if not self.done:
            self._first_done, self._first_count = time.monotonic(), count
        self.done += count

    def __str__(self) -> str:
        # The first steps also start the workers, so their pace is only an upper estimate.
        if later := self.done - self._first_count:
            how, pace = "about", (time.monotonic() - self._first_done) / later
        else:
            how, pace = "up to", (self._first_done - self._started) / self.done
        left = max(round(pace * (self.steps - self.done)), 1)
        estimate = f"{left} s" if left < 120 else f"{round(left / 60)} min"
        return f"{self.done}/{self.steps}, {how} {estimate} left"
