"""Which cases a pull request measures: those its paths can affect, and one shard of them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase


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


def affected_by(patterns: list[str] | None, labels: Sequence[str]) -> bool:
    """Whether a result of `affected_patterns` selects a case that has one of these labels."""
    return patterns is None or any(re.search(p, label) for p in patterns for label in labels)


def _covers(glob: str, path: str) -> bool:
    folder = f"{glob.rstrip('/')}/*"
    return any(fnmatchcase(path, form) for form in (glob, folder, glob.removeprefix("**/")))
