"""A revision's pytest-benchmark files."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from kernelwatch.revisions.checkout import Checkout

_TEST_NAMES = ("test_*.py", "*_test.py")  # pytest's defaults


def benchmark_files(checkout: Checkout, wanted: Sequence[str]) -> list[str]:
    """`wanted` holds files, folders and globs, from the repository's root."""
    return [
        name
        for name in checkout.digests
        if name.endswith(".py")
        and any(_is_selected(PurePosixPath(name), pattern) for pattern in wanted)
        # The others cannot name the fixture, and need not even import.
        and b"bench" in (checkout.root / name).read_bytes().lower()
    ]


def _is_selected(file: PurePosixPath, pattern: str) -> bool:
    if file.is_relative_to(pattern) and str(file) != pattern:
        return any(fnmatchcase(file.name, name) for name in _TEST_NAMES)
    is_named = str(file) == pattern or fnmatchcase(str(file), pattern)
    return is_named and file.name not in ("conftest.py", "__init__.py")
