"""From a word on the command line to stored results: a file's, or a commit's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.files import slug
from kernelwatch.formats.reading import UnreadableFile, read_documents
from kernelwatch.formats.result_files import read_result_file
from kernelwatch.formats.tables.columns import Hints
from kernelwatch.history.branch import pull_or_warn
from kernelwatch.history.loading import stored_records
from kernelwatch.history.store import Store
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Notice, Revision
from kernelwatch_reports.render.formatting import join_words

_ASV_HASH_LENGTH = 8  # in the names of its files
_NAMING_RECORDS = 8
CallNames = dict[str, tuple[str, dict[str, str]]]


@dataclass(frozen=True)
class Stored:
    revision: Revision
    records: list[Record]
    notices: list[Notice] = field(default_factory=list)
    keyed: list[Record] | None = None  # as in `ResultFile`
    is_table: bool = False

    def on_machine(self, machine: str) -> Stored:
        records = self.keyed or self.records
        kept = [r for r in records if slug(machine) in (slug(r.hardware), slug(r.host or ""))]
        if not kept:
            machines = join_words(sorted({repr(record.hardware) for record in records}))
            raise UserError(
                f"{self.revision.label} has no results from the machine {machine!r}.",
                f"It has results from {machines}.",
            )
        return self if kept == records else replace(self, records=kept, keyed=self.keyed and kept)


def find_stored(name: str, config: Config | None, hints: Hints) -> Stored:
    """A file wins over a commit of the same name."""
    path = Path(name)
    if _is_file(path):
        file = read_result_file(path, hints)
        revision = Revision(commit=file.records[0].commit, label=name)
        return Stored(revision, file.records, file.notices, file.keyed, file.is_table)
    if config is None:
        raise UserError(
            f"{name} is not a file, and there is no asv.conf.json to say where results are kept.",
            "Name a result file, or give the project's config with --config.",
        )
    commit, subject = _ask_git(config, name)
    if commit is None and not re.fullmatch("[0-9a-fA-F]{4,64}", name):
        raise UserError(
            f"{name} is neither a file nor a commit that git knows.",
            "Name a result file, or a commit, branch or tag that has stored results.",
        )
    records = _records_of(config, commit or name.lower())
    commits = {record.commit or "" for record in records}
    if not commits:
        raise UserError(
            f"Neither the history nor {config.results_dir} has results of {name}.",
            f"Measure it with `kernelwatch run {name}^!` or `asv run {name}^!`.",
        )
    longest = max(commits, key=len)
    if not all(longest.startswith(other) for other in commits):
        raise UserError(f"{name} begins more than one commit's hash.", "Give more of the hash.")
    return Stored(Revision(commit=commit or longest, label=name, subject=subject), records)


def recorded_names(config: Config) -> CallNames:
    """Those of scripts' calls, by their identities, in the newest records on this machine."""
    paths = sorted(Store.of(config).paths("records"), key=lambda path: path.stat().st_mtime)
    records = read_documents(paths[-_NAMING_RECORDS:], Record, lambda _: None)
    return names_of(result for record in records for result in record.results)


def names_of(results: Iterable[Result]) -> CallNames:
    return {result.identity: (result.name, result.params) for result in results if result.identity}


def _is_file(path: Path) -> bool:
    try:
        return path.exists() and not path.is_dir()
    except (OSError, ValueError):  # too long to be a path
        return False


def _ask_git(config: Config, name: str) -> tuple[str | None, str | None]:
    try:
        repository = config.repository
    except UserError:  # results are often kept apart from their project's history
        return None, None
    commit = repository.find_commit(name)
    return commit, repository.subject(commit) if commit else None


def _refuse(error: UnreadableFile) -> None:
    raise error


def _records_of(config: Config, commit: str) -> list[Record]:
    pull_or_warn(config, [commit])
    records = stored_records(config, _refuse, commit[:_ASV_HASH_LENGTH])
    return [r for r in records if r.commit and r.commit[: len(commit)] == commit[: len(r.commit)]]
