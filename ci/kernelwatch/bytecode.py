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
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType
from typing import Any

_compile_source = SourceFileLoader.source_to_code


def cache_bytecode(folder: Path) -> None:
    """Applies to all that this process imports from now on."""
    interpreter = MAGIC_NUMBER + f"{sys.version} {sys.flags.optimize}".encode()

    def source_to_code(loader: Any, data: Any, path: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(data, bytes) or options.get("_optimize", -1) != -1:
            return _compile_source(loader, data, path, *args, **options)
        entry = folder / hashlib.sha256(interpreter + data).hexdigest()
        if (code := _read(entry)) is None:
            _write(entry, code := _compile_source(loader, data, path, *args, **options))
        _imp._fix_co_filename(code, os.fspath(path))  # type: ignore[attr-defined]
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign,assignment]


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
