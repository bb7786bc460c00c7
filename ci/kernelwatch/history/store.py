"""The store: a folder of write-once files, each named after its content.

No file is ever changed, so copies of a store are merged by taking the union of their files.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.files import slug, write_atomically
from kernelwatch.formats.reading import (
    OnUnreadable,
    UnreadableFile,
    read_document,
)
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Failure

_Document = TypeVar("_Document")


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

    def records(self, on_unreadable: OnUnreadable) -> Iterator[Record]:
        return self.read_all("records", Record, on_unreadable)

    def write(self, kind: str, hardware: str, commit: str | None, document: object) -> Path:
        content = msgspec.json.encode(document) + b"\n"
        msgspec.json.decode(content, type=type(document))  # never keep what would not open
        name = f"{slug(commit or 'none')}-{hashlib.sha256(content).hexdigest()[:12]}.json"
        path = self.root / kind / slug(hardware) / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise UserError(
                f"Cannot write to the history at {path.parent}: {error.strerror}.",
                'Free some space, mend its permissions or set "history_dir".',
            ) from None
        return path

    def paths(self, kind: str = "*", hardware: str | None = None) -> list[Path]:
        folder = "*" if hardware is None else slug(hardware)
        return sorted(self.root.glob(f"{kind}/{folder}/*.json"))

    def read_all(
        self,
        kind: str,
        document: type[_Document],
        on_unreadable: OnUnreadable,
        hardware: str | None = None,
    ) -> Iterator[_Document]:
        for path in self.paths(kind, hardware):
            try:
                yield read_document(path, document)
            except UnreadableFile as error:
                on_unreadable(error)


def _finite(result: Result) -> Result:
    """JSON has no NaN or infinity. As a value they are a failure; elsewhere they are dropped."""
    result = msgspec.structs.replace(
        result,
        samples=[[s for s in process if math.isfinite(s)] for process in result.samples],
        speedups={name: x for name, x in result.speedups.items() if math.isfinite(x)},
    )
    if result.quartiles and not all(map(math.isfinite, result.quartiles)):
        result.quartiles = None
    if result.value is not None and not math.isfinite(result.value):
        result.failure = Failure(message=f"The result was {result.value}.")
        result.value = None
    return result
