"""Base's tree under head's benchmarks.

They cannot run where they lie: pytest puts a test's own tree on the import path, and benchmarks
find scripts and packages through `__file__`. Either would give base head's code.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.revisions.checkout import digest_of


def overlay(base: Path, head: Path, paths: Sequence[Path], folder: Path) -> Path:
    """`base`; or, if any of these files and folders differs, a copy in `folder` that has head's."""
    differing = [path for path in paths if digest_of(base / path) != digest_of(head / path)]
    if not differing:
        return base
    shutil.copytree(base, folder, symlinks=True, copy_function=os.link)
    for path in differing:
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(target)
        else:
            target.unlink(missing_ok=True)  # writing through the link would change base's
        if (head / path).is_dir():
            shutil.copytree(head / path, target, symlinks=True)
        elif (head / path).exists():
            shutil.copyfile(head / path, target)
    return folder
