"""`import`: bringing other tools' results into the history."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.formats.reading import UnreadableFile
from kernelwatch.formats.result_files import read_result_file, with_hints
from kernelwatch.formats.tables.columns import Hints
from kernelwatch.history.store import Store
from kernelwatch.records.result import Record, Result
from kernelwatch.verdicts.stored import direction_notices, lacks_direction
from kernelwatch_reports.comparison import Notice
from kernelwatch_reports.render.formatting import count_of

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_ASV_INDEXES = ("machine.json", "benchmarks.json")


def import_paths(
    config: Config, paths: Sequence[Path], revision: str | None, machine: str | None, hints: Hints
) -> int:
    """Returns the exit status. A file that cannot be read costs only itself."""
    store, known = Store.of(config), 0
    commit = config.repository.resolve(revision) if revision else None
    added: list[tuple[str | None, int]] = []  # each run's commit, and its number of results
    undirected: list[Result] = []
    notices: list[Notice] = []
    unreadable = []
    present = set(store.paths("records"))
    for path in [found for named in paths for found in _files(named)]:
        try:
            file = read_result_file(path, hints)
        except UnreadableFile as error:
            unreadable.append(error)
            continue
        # The history reads asv's files in results_dir where they lie.
        if file.records[0].source == "asv" and path.resolve().is_relative_to(
            config.results_dir.resolve()
        ):
            known += 1
            continue
        notices += [notice for notice in file.notices if notice not in notices]
        for record in file.records:
            record.results = [
                replace(with_hints(result, hints), centres={}, calls=None, beside={})
                for result in record.results
            ]
            undirected += [r for r in record.results if lacks_direction(record, r, config.settings)]
            if machine and machine != record.hardware:
                # One file may hold several GPUs.
                if record.source == "nvbench" or len(file.records) > 1:
                    record.environment = f"{record.hardware} {record.environment}".strip()
                record.hardware = machine
            _place(record, config, path, commit)
            if (stored := store.add(record)) in present:
                known += 1
            else:
                present.add(stored)
                added.append((record.commit, len(record.results)))
    results = count_of(sum(count for _, count in added), "result")
    print(f"Imported {count_of(len(added), 'run')} with {results}.")
    if known:
        print(f"The history already had {count_of(known, 'run')}.")
    if without_commit := sum(commit is None for commit, _ in added):
        runs = count_of(without_commit, "run")
        print(f"{runs} named no commit and will be placed by date; --commit gives one.")
    for notice in notices + direction_notices([(r.label, r.unit) for r in undirected]):
        print(f"kernelwatch: {notice.message}\n{notice.remedy}", file=sys.stderr)
    for problem in unreadable:
        print(f"kernelwatch: {problem.cause}\n{problem.remedy}", file=sys.stderr)
    return 2 if unreadable else 0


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


def _place(record: Record, config: Config, path: Path, commit: str | None) -> None:
    """Gives the record its place in time."""
    if commit:
        record.commit = commit
        record.committed_at = config.repository.committed_at(commit)
    if record.measured_at is None and record.committed_at is None:
        record.measured_at = float(int(path.stat().st_mtime))
