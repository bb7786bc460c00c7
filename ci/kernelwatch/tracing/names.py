"""What a trace calls a revision's files: their paths from its root, wherever they were loaded."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from kernelwatch.internals import triton as triton_internals
from kernelwatch.tracing.trace import Lines


def is_installed(file: str) -> bool:
    return file.startswith((sys.prefix, sys.base_prefix)) or "-packages/" in file


class FileNames:
    def __init__(self) -> None:
        self.roots: list[str] = []
        self._installed: list[str] = []
        self._source_folders: list[str] = []
        self.name_of = cache(self.find_name)
        self.lines_of, self._in_source = cache(self._find_lines), cache(self._find_in_source)

    def start(self, root: str, import_path: Sequence[str]) -> None:
        """Folders of the import path that lie outside the root hold what its build installed."""
        inside = [folder for folder in import_path if PurePosixPath(folder).is_relative_to(root)]
        self._source_folders = [os.path.relpath(folder, root) for folder in inside]
        self._installed = [os.path.normpath(f) for f in import_path if f not in inside]
        self.roots = [os.path.normpath(root)]
        self.name_of.cache_clear()

    def add_root(self, root: str) -> None:
        self.roots.append(os.path.normpath(root))
        self.name_of.cache_clear()

    def find_name(self, file: str) -> str | None:
        """None unless it is the revision's."""
        if file.startswith("<"):
            return None
        # Every file that a library opens comes through here, and pathlib is slow.
        path = f"{os.path.abspath(file)}/"  # noqa: PTH100, as links must not be followed
        for folder in (*self.roots, *self._installed):
            if path.startswith(start := f"{folder}/"):
                below = path[len(start) : -1] or "."
                return below if folder in self.roots else self._in_source(below) or below
        return None

    def _find_in_source(self, name: str) -> str | None:
        names = (os.path.normpath(f"{folder}/{name}") for folder in (".", *self._source_folders))
        return next((n for n in names if os.access(f"{self.roots[0]}/{n}", os.F_OK)), None)

    def _find_lines(self, kernel: Any) -> Lines:
        """A cached kernel names the files of whichever checkout first compiled it."""
        lines = Lines()
        for file, numbers in triton_internals.source_lines(kernel).items():
            parts = PurePosixPath(file).parts
            endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
            is_tritons = file.startswith(triton_internals.folder())
            name = self.name_of(file) or next(filter(None, map(self._in_source, endings)), None)
            for number in numbers if name and not is_tritons else ():
                lines.add(str(name), number)
        return lines
