"""Base's tree under head's benchmarks.

They cannot run where they lie: pytest puts a test's own tree on the import path, and benchmarks
find scripts and packages through `__file__`. Either would give base head's code.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelwatch.revisions.checkout import digest_of
from kernelwatch.revisions.linked_copy import link_tree


def overlay(base: Path, head: Path, paths: Sequence[Path], folder: Path) -> Path:
    """`base`; or, if any of these files and folders differs, a copy in `folder` that has head's."""
    differing = [path for path in paths if digest_of(base / path) != digest_of(head / path)]
    if not differing:
        return base
    link_tree(base, folder)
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
            shutil.copy(head / path, target)
    return folder


def link_over(root: Path, folder: Path, files: Mapping[str, bytes | None], made_at: float) -> None:
    """A copy with these files. What was built in it since `made_at` may be stale, so it goes."""
    for file in link_tree(root, folder):
        is_new = made_at < file.stat().st_mtime <= time.time()
        if ".git" not in file.parts and (is_new or file.parent.name == "__pycache__"):
            file.unlink()
    for name, content in files.items():
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        mode = target.stat().st_mode if target.exists() else 0o755
        target.unlink(missing_ok=True)
        if content is not None:
            target.write_bytes(content)
            target.chmod(mode)
