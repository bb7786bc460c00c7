"""A cache of compiled Python, for the files that Python's own cache does not cover.

Images built by uv, and read-only ones, have no `.pyc` files, so every process would compile torch
again. A checkout has none either, and its path is new in each run. So entries are found by the
source's content. Unlike PYTHONPYCACHEPREFIX, this leaves the `.pyc` files that exist in use.
"""

import _imp
import hashlib
import marshal
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, cache_from_source, find_spec
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any

from kernelwatch.forks import in_forks

_compile_source = SourceFileLoader.source_to_code
_INTERPRETER = MAGIC_NUMBER + f"{sys.version} {sys.flags.optimize}".encode()
_SELDOM_IMPORTED = {"testing", "tests"}


def cache_bytecode(folder: Path) -> None:
    """Applies to all that this process imports from now on."""

    def source_to_code(loader: Any, data: Any, path: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(data, bytes) or options.get("_optimize", -1) != -1:
            return _compile_source(loader, data, path, *args, **options)
        entry = _entry(folder, data)
        if (code := _read(entry)) is None:
            _write(entry, code := _compile_source(loader, data, path, *args, **options))
        _imp._fix_co_filename(code, os.fspath(path))  # type: ignore[attr-defined]
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign,assignment]


@contextmanager
def compiling_ahead(folder: Path, packages: Sequence[str], processes: int) -> Iterator[None]:
    """Other processes fill the cache with those of the packages that are new to it, meanwhile."""
    starts = [Path(spec.origin) for spec in map(find_spec, packages) if spec and spec.origin]
    new = [
        start.parent
        for start in starts
        if not Path(cache_from_source(str(start))).exists()
        if not _entry(folder, start.read_bytes()).exists()
    ]

    def compile_share(number: int) -> None:
        files = (
            file
            for root in new
            for file in sorted(root.rglob("*.py"))
            if _SELDOM_IMPORTED.isdisjoint(file.relative_to(root).parts)
        )
        for file in islice(files, number, None, processes):
            if not (entry := _entry(folder, data := file.read_bytes())).exists():
                with suppress(SyntaxError):
                    _write(entry, compile(data, file, "exec", dont_inherit=True))

    with in_forks(compile_share, processes if new else 0):
        yield


def _entry(folder: Path, source: bytes) -> Path:
    return folder / hashlib.sha256(_INTERPRETER + source).hexdigest()


def _read(entry: Path) -> CodeType | None:
    with suppress(OSError, EOFError, ValueError, TypeError):
        if isinstance(code := marshal.loads(entry.read_bytes()), CodeType):
            return code
    return None


def _write(entry: Path, code: CodeType) -> None:
    # Waiting for the disk would cost more than compiling, and a damaged entry is only a miss.
    partial = entry.with_suffix(f".{os.getpid()}")
    with suppress(OSError):
        partial.write_bytes(marshal.dumps(code))
        partial.replace(entry)
