"""`merge`: one comparison from the files of its shards."""

import re
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.formats.comparison import MAX_CASES, MEASURE_LESS, read_comparison
from kernelwatch.verdicts.shards import ONE_COMPARISON, merge
from kernelwatch_reports.comparison import Comparison

_ATTEMPT = re.compile(r"(.+\.attempt)-(\d+)")  # as the workflow names what it uploads


def comparison_files(path: Path) -> list[Path]:
    """A folder stands for every comparison.json below it, but those that a later attempt redid."""
    if not path.is_dir():
        return [path]
    latest: dict[Path, tuple[int, Path]] = {}
    for file in path.rglob("comparison.json"):
        named = _ATTEMPT.fullmatch(file.parent.name)
        shard, attempt = (file.parent.with_name(named[1]), int(named[2])) if named else (file, 0)
        latest[shard] = max(latest.get(shard, (attempt, file)), (attempt, file))
    return sorted(file for _, file in latest.values())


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
    if (cases := sum(len(part.cases) for part in parts)) > MAX_CASES:
        cause = f"The shards have {cases:,} cases, and a comparison holds {MAX_CASES:,} at most."
        raise UserError(cause, MEASURE_LESS)
    return merge(parts, [error.cause for error in unreadable])
