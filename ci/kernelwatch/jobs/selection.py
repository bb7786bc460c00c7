"""Which cases a pull request measures: those its paths can affect, and one shard of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from kernelwatch.measuring.trial import Trial


def affected_patterns(paths: Mapping[str, list[str]], changed: Sequence[str]) -> list[str] | None:
    """Patterns for the benchmarks that these changes can affect; None if that may be any."""
    if not changed:
        return None
    patterns: list[str] = []
    for path in changed:
        globs = [glob for glob in paths if _covers(glob, path)]
        if not globs:
            return None
        patterns += [pattern for glob in globs for pattern in paths[glob]]
    return list(dict.fromkeys(patterns))


def shard_of(trials: Sequence[Trial], index: int, count: int) -> list[Trial]:
    """Dealt in turn, so that the shards get a like share of each benchmark."""
    return list(trials[index - 1 :: count])


def _covers(glob: str, path: str) -> bool:
    folder = f"{glob.rstrip('/')}/*"
    return any(fnmatchcase(path, form) for form in (glob, folder, glob.removeprefix("**/")))
