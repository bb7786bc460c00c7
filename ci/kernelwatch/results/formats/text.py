"""A file's text, whichever encoding its editor or shell chose."""

import json
from pathlib import Path

from kernelwatch.history.reading import UnreadableFile, read_bytes

_NOT_TEXT = {
    b"PK\x03\x04": ("a spreadsheet or a zip archive", "Save the sheet as CSV, or unpack it."),
    b"\xd0\xcf\x11\xe0": ("a spreadsheet", "Save the sheet as CSV."),
    b"\x1f\x8b": ("compressed with gzip", "Unpack it."),
    b"version https://git-lfs": ("a Git LFS pointer", "Fetch the file with `git lfs pull`."),
}


def read_text(path: Path) -> str:
    content = read_bytes(path)
    for signature, (kind, remedy) in _NOT_TEXT.items():
        if content.startswith(signature):
            raise UnreadableFile(path, f"it is {kind}", remedy)
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise UnreadableFile(path, f"it is not valid {encoding}", "Save it as UTF-8.") from None
        text = content.decode("cp1252", errors="replace")  # Excel's plain "CSV"
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text:
        raise UnreadableFile(path, "it is not text", "Give a JSON or CSV file.")
    if not text.strip():
        raise UnreadableFile(path, "it is empty", "Check that the run that wrote it finished.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
