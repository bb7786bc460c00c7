"""`merge`: one comparison from the files of its shards."""

from collections.abc import Sequence
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.formats.comparison import read_comparison
from kernelwatch.verdicts.shards import ONE_COMPARISON, merge
from kernelwatch_reports.comparison import Comparison


def comparison_files(path: Path) -> list[Path]:
    """A folder stands for every comparison.json below it."""
    return sorted(path.rglob("comparison.json")) if path.is_dir() else [path]


def merge_files(paths: Sequence[Path]) -> Comparison:
    """An unreadable file is a missing shard."""
    parts, unreadable = [], []
    for path in paths:
        files = comparison_files(path)
        if not files:
            unreadable.append(UserError(f"{path} holds no comparison.json.", ONE_COMPARISON))
        for file in files:
            try:
                parts.append(read_comparison(file))
            except UserError as error:
                unreadable.append(error)
    if not parts:
        raise unreadable[0]
    return merge(parts, [error.cause for error in unreadable])
