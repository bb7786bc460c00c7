"""Naming, decoding and writing files."""

import os
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kernelwatch.errors import explaining_os_errors

DEFAULT_OUT = Path("kernelwatch-report")
OUT_REMEDY = "Give --out a folder that you can write to."
FOR_PEOPLE = (".md", ".rst", ".html", ".pdf", ".png", ".svg", ".ipynb", ".gitignore")
UNICODE = ("utf_8", "utf_16", "utf_32")  # the last two only with a byte-order mark
NOT_TEXT = "not text, or is UTF-16 without a byte-order mark"


def write_atomically(path: Path, content: bytes, *, flush: bool = True) -> None:
    """A kill never leaves half of the file. Unless it is flushed, a power cut may."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            if flush:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_reports(out: Path) -> None:
    """A run starts with this, so that even a kill leaves no earlier run's verdict behind."""
    with explaining_os_errors(f"Cannot remove the earlier report in {out}", OUT_REMEDY):
        for name in ("comparison.json", "comment.md", "report.html"):
            with suppress(FileNotFoundError, NotADirectoryError):
                (out / name).unlink()


def slug(name: str) -> str:
    """A name that is safe as part of a path, on any file system."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:64].strip("-") or "unnamed"


def decode_text(content: bytes, encodings: Sequence[str] = (*UNICODE, "cp1252")) -> str | None:
    """None if it is text in none of the encodings. Excel's plain CSV is in Windows-1252."""
    from charset_normalizer import from_bytes

    # With no sample to judge as prose, the first encoding that fits is taken. Otherwise a short
    # table's "µs" may become "Âµs".
    match = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=[*encodings], preemptive_behaviour=False
    ).best()
    return None if match is None else str(match)
