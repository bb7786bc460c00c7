"""Copies of a commit, or of the working tree, in a scratch folder."""

from __future__ import annotations

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.revisions.git import Repository


@dataclass(frozen=True)
class Checkout:
    root: Path
    commit: str | None  # None for the working tree
    content_id: str  # equal only for equal contents


def check_out(repository: Repository, commit: str | None, folder: Path) -> Checkout:
    folder.mkdir(parents=True)
    if commit is None:
        _copy_working_tree(repository, folder)
        return Checkout(folder, None, folder_digest(folder))
    # An index of our own leaves the user's alone, and unlike `git archive` skips no file.
    index = {"GIT_INDEX_FILE": str(folder.with_name(f"{folder.name}.index"))}
    whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
    repository.git(*whole, "read-tree", commit, env=index)
    repository.git(*whole, "checkout-index", "--all", f"--prefix={folder}{os.sep}", env=index)
    return Checkout(folder, commit, repository.git("rev-parse", f"{commit}^{{tree}}"))


def changed_paths(base: Checkout, head: Checkout) -> list[str]:
    differing = _file_digests(base.root).items() ^ _file_digests(head.root).items()
    return sorted({name for name, _ in differing})


def folder_digest(folder: Path) -> str:
    return hashlib.sha256(ascii(_file_digests(folder)).encode()).hexdigest()


def _file_digests(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


def _copy_working_tree(repository: Repository, folder: Path) -> None:
    """Tracked and untracked files, so that edits made during the run change nothing."""
    names = repository.git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in set(filter(None, names.split("\0"))):
        original, copy = repository.root / name, folder / name
        if original.is_file() or original.is_symlink():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(original, copy, follow_symlinks=False)
