"""The store: a folder of write-once files, each named after its content.

No file is ever changed, so copies of a store are merged by taking the union of their files.
"""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TypeVar

import msgspec

from kernelwatch.config import Config
from kernelwatch.errors import UserError, explaining_os_errors
from kernelwatch.files import slug, write_atomically
from kernelwatch.formats.reading import (
    NewerFormat,
    OnUnreadable,
    UnreadableFile,
    parse_document,
    read_documents,
)
from kernelwatch.history.traces import IssueLink, Trace
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Failure

FILE_NAME = re.compile(r"(records|traces|issues)/[a-z0-9-]+/[a-z0-9-]+\.json")
Stamp = tuple[int, int]  # a file's size, and when it was last written

_DOCUMENTS: dict[str, type[object]] = {"records": Record, "traces": Trace, "issues": IssueLink}
_Document = TypeVar("_Document")


class Condition(IntEnum):
    DAMAGED = 0
    EDITED = 1  # it opens, but is not the content that it was named after
    INTACT = 2


def condition_of(name: str, content: bytes) -> Condition:
    """`name` starts at the store's root."""
    if name.endswith(f"-{_digest(content)}.json"):
        return Condition.INTACT
    try:
        parse_document(Path(name), content, _DOCUMENTS[name.partition("/")[0]])
    except NewerFormat:
        pass
    except UnreadableFile:
        return Condition.DAMAGED
    return Condition.EDITED


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def of(cls, config: Config) -> Store:
        root = (config.folder / config.settings.history_dir).resolve()
        if root.is_relative_to(config.results_dir.resolve()):
            raise UserError(
                f"The history, {root}, lies inside results_dir, where asv would misread it.",
                f'Set "history_dir" under "kernelwatch" in {config.path} to a folder outside.',
            )
        return cls(root)

    def add(self, record: Record) -> Path:
        """Keep the record. Adding the same one again changes nothing."""
        finite = msgspec.structs.replace(record, results=[_finite(r) for r in record.results])
        return self.write("records", record.hardware, record.commit, finite)

    def records(self, on_unreadable: OnUnreadable, commit: str = "") -> Iterator[Record]:
        """All of them, or those of the commits whose hash starts so."""
        return read_documents(self.paths("records", commit), Record, on_unreadable)

    def write(self, kind: str, hardware: str, commit: str | None, document: object) -> Path:
        content = msgspec.json.encode(document) + b"\n"
        msgspec.json.decode(content, type=type(document))  # never keep what would not open
        name = f"{slug(commit or 'none')}-{_digest(content)}.json"
        path = self.root / kind / slug(hardware) / name
        with self.writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        return path

    def writing(self) -> AbstractContextManager[None]:
        remedy = 'Free some space, mend its permissions or set "history_dir".'
        return explaining_os_errors(f"Cannot write to the history at {self.root}", remedy)

    def put(self, name: str, content: bytes) -> None:
        """For a copy from the branch. It is not flushed to the disk, as it can be fetched again."""
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.root / name, content, flush=False)

    def set_aside(self, name: str) -> Path:
        """Moves a file to where nothing reads it."""
        target = self.root / "set-aside" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        return (self.root / name).replace(target)

    def index_file(self, name_on_branch: str) -> Path:
        return self.root / f".{name_on_branch.replace('/', '-')}"

    def stamp(self, name: str) -> Stamp:
        status = (self.root / name).stat()
        return status.st_size, status.st_mtime_ns

    def stamps(self) -> dict[str, Stamp]:
        """Of every file, by its name from the root. pathlib would take several times as long."""
        stamps = {}
        for folder in (f for kind in _DOCUMENTS for f in self.root.glob(f"{kind}/*") if f.is_dir()):
            prefix = f"{folder.parent.name}/{folder.name}/"
            for entry in os.scandir(folder):
                if entry.name.endswith(".json") and entry.is_file():
                    status = entry.stat()
                    stamps[prefix + entry.name] = status.st_size, status.st_mtime_ns
        return stamps

    def paths(self, kind: str = "*", commit: str = "") -> list[Path]:
        return sorted(self.root.glob(f"{kind}/*/{commit}*.json"))

    def read_all(
        self, kind: str, document: type[_Document], on_unreadable: OnUnreadable
    ) -> Iterator[_Document]:
        return read_documents(self.paths(kind), document, on_unreadable)


def _finite(result: Result) -> Result:
    """JSON has no NaN or infinity. As a value they are a failure; elsewhere they are dropped."""
    result = msgspec.structs.replace(
        result,
        samples=[[s for s in process if math.isfinite(s)] for process in result.samples],
        speedups={name: x for name, x in result.speedups.items() if math.isfinite(x)},
        speedup_intervals={
            name: x for name, x in result.speedup_intervals.items() if all(map(math.isfinite, x))
        },
    )
    if result.quartiles and not all(map(math.isfinite, result.quartiles)):
        result.quartiles = None
    if result.value is not None and not math.isfinite(result.value):
        result.failure = Failure(message=f"The result was {result.value}.")
        result.value = None
    return result
