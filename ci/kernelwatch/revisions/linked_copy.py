"""Copies of a checkout that take next to no space until they are written to."""

from __future__ import annotations

import builtins
import io
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

_MOST_COPIED_BYTES = 2 << 20
_BLOCK = 4096


def link_tree(source: Path, target: Path, whole: Collection[Path] = ()) -> list[Path]:
    """Returns the files, which are hard links. Each folder in `whole` gets one symbolic link."""
    return list(_linked(source, target, whole))


def copy_on_write(root: Path, files: list[Path], busiest: Path) -> None:
    """From now on, this process copies a linked file before it opens it for writing.

    Programs and native code write unseen, so small files that are not Python are copied at once,
    beginning in the folder `busiest`.
    """
    sizes = {file: file.lstat().st_size + _BLOCK for file in files if file.suffix != ".py"}
    room = _MOST_COPIED_BYTES
    for file in sorted(sizes, key=lambda file: (not file.is_relative_to(busiest), sizes[file])):
        if sizes[file] <= room:
            room -= sizes[file]
            _make_own(file, root)
    # An audit hook would slow the timed calls.
    for owner in (builtins, io, os):
        owner.open = _copying_first(owner.open, root)  # type: ignore[attr-defined]


def _linked(source: Path, target: Path, whole: Collection[Path]) -> Iterator[Path]:
    target.mkdir()
    for path in source.iterdir():
        copy = target / path.name
        if path in whole or path.is_symlink():
            copy.symlink_to(path if path in whole else path.readlink())
        elif path.is_dir():
            yield from _linked(path, copy, whole)
        else:
            try:
                copy.hardlink_to(path)
            except OSError:  # the file system has none
                shutil.copy2(path, copy)
            yield copy


def _copying_first(real: Callable[..., Any], root: Path) -> Callable[..., Any]:
    @wraps(real)
    def opener(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("file", "how"), args, strict=False)) | kwargs
        file = given.get("file", given.get("path"))
        how = given.get("how", given.get("flags", given.get("mode", "r")))
        writes = how & (os.O_WRONLY | os.O_RDWR) if isinstance(how, int) else set(how) & set("wa+")
        if writes and isinstance(file, str | bytes | os.PathLike):
            _make_own(Path(os.path.realpath(os.fsdecode(file))), root)
        return real(*args, **kwargs)

    os.supports_dir_fd.update([opener] if real in os.supports_dir_fd else [])
    return opener


def _make_own(file: Path, root: Path) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if file.is_relative_to(root) and file.is_file() and file.stat().st_nlink > 1:
            shutil.copy2(file, copy := file.with_name(f".copy-{os.getpid()}"))
            copy.replace(file)
