"""Progress on standard error: a bar on a terminal, plain lines anywhere else."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich import progress
from rich.console import Console

from kernelwatch.runner.options import RunOptions

_SECONDS_BETWEEN_LINES = 5.0


class Progress:
    def __init__(self, *, silent: bool = False) -> None:
        self._silent = silent
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)

    def say(self, line: str) -> None:
        if not self._silent:
            self._console.print(line, soft_wrap=True)

    @contextmanager
    def stage(self, title: str, steps: int) -> Iterator[Callable[[int], None]]:
        """Yields the function to tell how many more steps are done."""
        clock = _Clock(steps)
        if self._silent or not sys.stderr.isatty():
            self.say(title)
            yield lambda count: self._step_in_lines(clock, count)
            return
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[status]}"),
        )
        # No refresh thread: it would compete with the samples.
        bar = progress.Progress(*columns, console=self._console, auto_refresh=False, transient=True)
        with bar:
            task = bar.add_task(title, total=steps, status="")

            def step(count: int) -> None:
                clock.step(count)
                bar.update(task, advance=count, status=clock.status(), refresh=True)

            bar.refresh()
            yield step

    def _step_in_lines(self, clock: _Clock, count: int) -> None:
        clock.step(count)
        due = clock.done == count or time.monotonic() - clock.last_line >= _SECONDS_BETWEEN_LINES
        if due and clock.done < clock.steps:
            clock.last_line = time.monotonic()
            self.say(f"  {clock.status()}")


class _ProgressLog(Progress):
    """A launched shard's progress, as lines of JSON for a `ProgressReader`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def say(self, line: str) -> None:
        self._write("line", line)

    @contextmanager
    def stage(self, title: str, steps: int) -> Iterator[Callable[[int], None]]:
        clock = _Clock(steps)

        def step(count: int) -> None:
            clock.step(count)
            self._write("status", f"{title}: {clock.status()}")

        self._write("status", title)
        yield step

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


class _Clock:
    def __init__(self, steps: int) -> None:
        self.steps, self.done = steps, 0
        self._started = self._first_done = self.last_line = time.monotonic()
        self._first_count = 0

    def step(self, count: int) -> None:
        if not self.done:
            self._first_done, self._first_count = time.monotonic(), count
        self.done += count

    def status(self) -> str:
        # The first steps also start the workers, so their pace is only an upper estimate.
        if later := self.done - self._first_count:
            how, pace = "about", (time.monotonic() - self._first_done) / later
        else:
            how, pace = "up to", (self._first_done - self._started) / self.done
        left = max(round(pace * (self.steps - self.done)), 1)
        estimate = f"{left} s" if left < 120 else f"{round(left / 60)} min"
        return f"{self.done}/{self.steps}, {how} {estimate} left"
