"""`import`: bringing other tools' results into the history."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.formats.reading import UnreadableFile
from kernelwatch.formats.result_files import read_records
from kernelwatch.history.store import Store
from kernelwatch.records.result import Record
from kernelwatch.records.units import converted

_SUFFIXES = (".json", ".csv", ".tsv")
_ASV_INDEXES = ("machine.json", "benchmarks.json")


@dataclass
class Imported:
    runs: int = 0
    results: int = 0
    known: int = 0  # runs that the history already had
    without_commit: int = 0
    unreadable: list[UnreadableFile] = field(default_factory=list)


def import_paths(
    config: Config, paths: Sequence[Path], revision: str | None, machine: str | None
) -> Imported:
    """A file that cannot be read costs only itself."""
    store, outcome = Store.of(config), Imported()
    commit = config.repository.resolve(revision) if revision else None
    present = set(store.paths("records"))
    for path in [file for named in paths for file in _files(named)]:
        try:
            records = read_records(path)
        except UnreadableFile as error:
            outcome.unreadable.append(error)
            continue
        # The history reads asv's files in results_dir where they lie.
        if records[0].source == "asv" and path.resolve().is_relative_to(
            config.results_dir.resolve()
        ):
            outcome.known += 1
            continue
        for record in records:
            record.results = [converted(result) for result in record.results]
            _place(record, config, path, commit, machine)
            if (stored := store.add(record)) in present:
                outcome.known += 1
                continue
            present.add(stored)
            outcome.runs += 1
            outcome.results += len(record.results)
            outcome.without_commit += record.commit is None
    return outcome


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    found = [f for f in sorted(path.rglob("*")) if f.suffix.lower() in _SUFFIXES and f.is_file()]
    is_asv = any(file.name == "machine.json" for file in found)
    if not (results := [file for file in found if not (is_asv and file.name in _ASV_INDEXES)]):
        raise UserError(
            f"{path} holds no result files.", "Name JSON or CSV files, or their folder."
        )
    yield from results


def _place(
    record: Record, config: Config, path: Path, commit: str | None, machine: str | None
) -> None:
    """Gives the record its series, and its place in time."""
    if machine and machine != record.hardware:
        if record.source == "nvbench":  # one file may hold several GPUs
            record.environment = f"{record.hardware} {record.environment}".strip()
        record.hardware = machine
    if commit:
        record.commit = commit
        record.committed_at = config.repository.committed_at(commit)
    if record.measured_at is None and record.committed_at is None:
        record.measured_at = float(int(path.stat().st_mtime))
