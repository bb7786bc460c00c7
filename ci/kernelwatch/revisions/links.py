"""Symbolic links in a checkout. One that leads out of it would give both sides the same code."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from kernelwatch.errors import UserError

_CODE_SUFFIXES = (".py", ".so", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx")


def target_of(link: Path) -> Path:
    """Where the link ends. Unlike `Path.resolve`, this accepts links that form a loop."""
    return Path(os.path.realpath(link))


def links_that_leave(root: Path, working_tree: Path) -> Iterator[Path]:
    """The links from the checkout at `root` to a folder or to code outside it, by their names."""
    inside = target_of(root)
    for link in sorted(filter(Path.is_symlink, root.rglob("*"))):
        name, target = link.relative_to(root), target_of(link)
        if target.is_relative_to(inside):
            continue
        # A relative link leads nowhere from the checkout, so look from where its author stood.
        meant = working_tree / name.parent / link.readlink()
        if link.suffix in _CODE_SUFFIXES or target.is_dir() or meant.is_dir():
            yield name


def refuse_links_that_leave(root: Path, working_tree: Path) -> None:
    for name in links_that_leave(root, working_tree):
        raise UserError(
            f"The link {name} leads to {(root / name).readlink()}, outside the checkout, so what "
            "it holds belongs to no revision.",
            "Make it a relative link to a path in the repository. If it is no part of the project, "
            "have git ignore it, and give benchmarks its path in a variable.",
        )
