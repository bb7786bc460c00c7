"""A revision's pytest-benchmark files, and base's code under head's."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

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


def with_heads_tests(base: Checkout, head: Checkout, files: Sequence[str], folder: Path) -> Path:
    """Base's tree with head's test files and conftests; a copy in `folder` if any differs.

    pytest puts a test's own tree on the import path, so head's files cannot run where they lie.
    """
    conftests = {(above / "conftest.py").as_posix() for f in files for above in Path(f).parents}
    names = [*files, *(conftests & head.digests.keys())]
    differing = [name for name in names if base.digests.get(name) != head.digests[name]]
    if not differing:
        return base.root
    shutil.copytree(base.root, folder, symlinks=True, copy_function=os.link)
    for name in differing:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True)  # writing through the link would change base's
        shutil.copyfile(head.root / name, folder / name)
    return folder


def _is_selected(file: PurePosixPath, pattern: str) -> bool:
    if file.is_relative_to(pattern) and str(file) != pattern:
        return any(fnmatchcase(file.name, name) for name in _TEST_NAMES)
    is_named = str(file) == pattern or fnmatchcase(str(file), pattern)
    return is_named and file.name not in ("conftest.py", "__init__.py")
