"""One file of cases, run by one revision on one pretended GPU, and the builds that it asks for.

Both are remembered. A recording serves every revision that has the same bytes in the files that it
used, so a change elsewhere starts no worker.
"""

from __future__ import annotations

import hashlib
import math
import pickle
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from kernelwatch.caches import Memo, surroundings
from kernelwatch.errors import MachineFault
from kernelwatch.inspecting.evidence import Compiled, Outcome, Recording
from kernelwatch.revisions.checkout import digest_of
from kernelwatch.runner.execute.processes import Worker, ask_all, dismiss
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.faults import refuse_fault_of_machine, refuse_outside_code
from kernelwatch.suites.source import Source
from kernelwatch.suites.tests.suite import Tests
from kernelwatch.worker.protocol import CompileBuilds, Entry, Exercise, Failed
from kernelwatch_reports.render.formatting import join_words

_TIMEOUT = 300.0  # for one test, or one compile
_MOST_CRASHES = 3
_LISTS_KEPT = 4
_PROSE = (".md", ".rst", ".png", ".svg")


@dataclass(eq=False)
class Rehearsal:
    workers: Workers
    source: Source
    architecture: str
    entry: Entry
    seconds: float
    left: frozenset[str] = frozenset()  # the tests for which either side had no time
    failing: frozenset[str] = frozenset()
    recording: Recording = field(default_factory=lambda: Recording({}))
    worker: Worker | None = None  # which can compile the recording's builds
    fatal: dict[str, Failed] = field(default_factory=dict)  # the cases that killed a worker

    def recall(self) -> bool:
        for files in self._lists.read() or ():
            if (recording := _read(self._memo(files))) is not None:
                self.recording = recording.without(self.left)
                return True
        return False

    def remember(self) -> None:
        """A failure may have been the machine's, such as a download's."""
        outcomes, used = self.recording.outcomes.values(), self.recording.files
        if used is None or self.left:
            return
        if not any(o.error and not o.failed_kernel for o in outcomes):
            others = [files for files in self._lists.read() or () if files != sorted(used)]
            self._lists.write([sorted(used), *others][:_LISTS_KEPT])
            _write(self._memo(sorted(used)), self.recording)

    def start(self) -> tuple[Worker, Exercise]:
        self.close()
        self.worker = self.workers.start_pretending(self.source, self.architecture)
        facts = self.entry, self.architecture, self.source.content_id, *self._wanted
        return self.worker, Exercise(
            *facts, self.failing, self.left.union(self.fatal), self.seconds
        )

    def leave(self, tests: frozenset[str]) -> None:
        """Whatever it runs from now on, it runs the same tests, however long they take."""
        self.left, self.seconds = self.left | tests, math.inf
        self.recording = self.recording.without(self.left)

    def close(self) -> None:
        if self.worker:
            dismiss([self.worker])
            self.worker = None

    @property
    def _wanted(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        suites = (suite for suite in self.source.suites if isinstance(suite, Tests))
        named = (
            n for suite in suites for n in suite.wanted if n.startswith(f"{self.entry.name}::")
        )
        starts = (rf"^{re.escape(name)}($|::|\[)" for name in named)
        return tuple(self.workers.run.options.patterns), tuple(starts)

    @cached_property
    def _key(self) -> list[object]:
        """Python files count only if they are used. Native code may read any other file unseen."""
        source, files = self.source, self.source.checkout.digests
        listed = [(n, n.endswith(".py") or files[n]) for n in files if not n.endswith(_PROSE)]
        is_built = any(not Path(p).is_relative_to(source.root) for p in source.rules.import_path)
        return [
            *(_own_code(), source.python, surroundings(source.python), source.variables),
            *(is_built and source.content_id, listed, _digests_of_cases(source)),
            [
                Path(folder).name
                for folder in source.rules.import_path
                if folder != str(source.root)
            ],
            *(self.entry, self.architecture, self._wanted),
        ]

    @property
    def _lists(self) -> Memo[list[list[str]]]:
        return Memo("inspected-files", list[list[str]], *self._key)

    def _memo(self, files: list[str]) -> Memo[bytes]:
        contents = [(name, _digest_of_file(self.source.root / name)) for name in files]
        return Memo("recordings", bytes, *self._key, contents, sorted(self.failing))


def record(rehearsals: Sequence[Rehearsal]) -> None:
    """All at once. A case that kills its worker is noted, and left out of the next try."""
    if not rehearsals:
        return
    again, names = [], join_words([*dict.fromkeys(each.architecture for each in rehearsals)])
    rehearsals[0].workers.run.progress.say(f"Running {rehearsals[0].entry.label} for {names}")
    replies = ask_all([each.start() for each in rehearsals], _TIMEOUT)
    for each, reply in zip(rehearsals, replies, strict=True):
        assert each.worker is not None
        if each.workers.run.options.show_stderr and (output := each.worker.take_output().strip()):
            each.workers.run.progress.say(f"{each.entry.label} printed:\n{output}")
        if isinstance(reply, Failed):
            refuse_outside_code(reply)
            refuse_fault_of_machine(reply, each.workers.run.scratch)
            name = next(reversed(each.worker.found), None)
            if name is None:
                raise MachineFault(
                    f"A GPU cannot be pretended here: {reply.message}\n{reply.details}",
                    "Install torch and triton. A CPU build of torch will do.",
                )
            each.close()
            if name != each.entry.label and len(each.fatal) < _MOST_CRASHES:
                again.append(each)
            each.fatal[name if each in again else each.entry.label] = reply
            reply = Recording({})
        lost = {name: Outcome([], f.message, f.details) for name, f in each.fatal.items()}
        each.recording = replace(reply, outcomes=reply.outcomes | lost)
        if each not in again:
            each.leave(reply.left)
        each.remember()
    if again:
        record(again)


class Builds(dict[str, Compiled]):
    """By key, those that have been compiled."""

    def __init__(self) -> None:
        self.fatal: set[str] = set()  # they killed the compiler

    def recall(self, key: str, *, is_listed: bool) -> bool:
        """Disassembling takes as long as compiling, so only what is compared is listed."""
        if key not in self and (compiled := _read(_memo_of_build(key))) is not None:
            self[key] = compiled
        build = self[key].build if key in self else None
        return key in self and not (is_listed and build and not build.sass)

    def compile(self, wanted: dict[Rehearsal, dict[str, bool]]) -> None:
        record([each for each in wanted if each.worker is None])
        jobs = [(each, each.worker, keys) for each, keys in wanted.items() if each.worker]
        replies = ask_all([(worker, CompileBuilds(keys)) for _, worker, keys in jobs], _TIMEOUT)
        for (each, _, keys), reply in zip(jobs, replies, strict=True):
            if not isinstance(reply, Failed):
                self.update(reply)
                # ptxas also fails if it runs out of memory.
                for key in (key for key in reply if "PTXAS" not in (reply[key].error or "")):
                    _write(_memo_of_build(key), reply[key])
                continue
            refuse_fault_of_machine(reply, each.workers.run.scratch)
            if reply.kind not in ("crash", "timeout"):
                raise MachineFault(
                    f"A kernel could not be inspected for {each.architecture}: {reply.message}",
                    "Check the machine's memory, and that Triton is installed whole.",
                )
            each.close()
            if len(keys) == 1:
                error = f"The compiler did not finish. {reply.message}"
                self.update(dict.fromkeys(keys, Compiled(error=error)))
                self.fatal.update(keys)
            for key in keys if len(keys) > 1 else ():
                self.compile({each: {key: keys[key]}})


def _memo_of_build(key: str) -> Memo[bytes]:
    return Memo("builds", bytes, _own_code(), key)


def _read(memo: Memo[bytes]) -> Any:
    packed = memo.read()
    return pickle.loads(zlib.decompress(packed)) if packed else None


def _write(memo: Memo[bytes], value: object) -> None:
    memo.write(zlib.compress(pickle.dumps(value), 1))


def _digest_of_file(path: Path) -> str | None:
    """A folder that was listed counts by its names, which the key holds."""
    return None if path.is_dir() else digest_of(path)


@cache
def _digests_of_cases(source: Source) -> list[str | None]:
    return list(map(digest_of, source.benchmark_paths()))


@cache
def _own_code() -> str:
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
