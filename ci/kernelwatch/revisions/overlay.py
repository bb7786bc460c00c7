"""Base's tree under head's benchmarks and tests.

They cannot run where they lie: pytest puts a test's own tree on the import path, and benchmarks
find scripts and packages through `__file__`. Either would give base head's code.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.revisions.checkout import Checkout, folder_digest


def overlay(
    base: Checkout, head: Checkout, tests: Sequence[str], benchmarks: Path | None, folder: Path
) -> Path:
    """Base's root; or, if any of these differs, a copy in `folder`. Paths are from the root."""
    conftests = {(above / "conftest.py").as_posix() for f in tests for above in Path(f).parents}
    names = [*tests, *(conftests & head.digests.keys())]
    differing = [name for name in names if base.digests.get(name) != head.digests[name]]
    if benchmarks and _same(base.root / benchmarks, head.root / benchmarks):
        benchmarks = None
    if not differing and not benchmarks:
        return base.root
    shutil.copytree(base.root, folder, symlinks=True, copy_function=os.link)
    if benchmarks:
        _remove(folder / benchmarks)
        shutil.copytree(head.root / benchmarks, folder / benchmarks, symlinks=True)
    for name in differing:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _remove(folder / name)  # writing through the link would change base's
        shutil.copyfile(head.root / name, folder / name)
    return folder


def _same(one: Path, other: Path) -> bool:
    return one.is_dir() and folder_digest(one) == folder_digest(other)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
