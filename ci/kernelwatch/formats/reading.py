"""What the readers of result files share: a size limit, and one error that names the file."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kernelwatch.errors import UserError
from kernelwatch.files import NOT_TEXT, decode_text
from kernelwatch.records.result import FORMAT
from kernelwatch_reports.render.formatting import clip, one_line

# A run of 10,000 cases that keeps 300 samples of each is about 60 MiB.
MAX_FILE_BYTES = 128 * 1024 * 1024
MAX_CASES = 100_000  # in one file
# Python writes one for each byte of a name that is not UTF-8, and nothing else can encode it.
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_RESTORE = "Restore the file, or delete it."

_Document = TypeVar("_Document")


class UnreadableFile(UserError):
    def __init__(self, path: Path, problem: str, remedy: str = _RESTORE) -> None:
        super().__init__(f"Cannot read {path}: {problem}.", remedy)
        self.path = path
        self.problem = problem


class NewerFormat(UnreadableFile):
    """The file is sound, but a later release wrote it."""


# Readers of a whole folder hand each bad file to one of these, and go on.
OnUnreadable = Callable[[UnreadableFile], None]


def check_count(path: Path, count: int, what: str = "cases", most: int = MAX_CASES) -> None:
    if count > most:
        raise UnreadableFile(path, f"it has more than {most:,} {what}", "Split it.")


@contextmanager
def laid_out_by(tool: str, path: Path) -> Iterator[None]:
    """Whatever goes wrong in picking a tool's file apart is taken for a fault of the file."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        csv.Error,
    ) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        problem = f"it is not laid out as {tool} writes it ({clip(one_line(why), 200)})"
        raise UnreadableFile(path, problem, f"Give the file as {tool} saved it.") from None


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UnreadableFile(
                path,
                f"it is larger than {MAX_FILE_BYTES >> 20} MiB",
                "Check that it is a results file, and keep fewer samples.",
            )
        return path.read_bytes()
    except OSError as error:
        raise UnreadableFile(path, str(error.strerror), "Check the path.") from None


def read_json(path: Path) -> Any:
    return _parse_json(path, read_bytes(path))


@contextmanager
def parsing_json(path: Path, remedy: str = _RESTORE) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnreadableFile(path, "it is nested too deeply", remedy) from None
    except ValueError as error:
        raise UnreadableFile(path, f"it is cut short or is not JSON ({error})", remedy) from None


def _parse_json(path: Path, content: bytes) -> Any:
    """JSON in any Unicode encoding, with the bare NaN and Infinity that Python writes."""
    with parsing_json(path):
        try:
            return msgspec.json.decode(content)
        except ValueError:
            return without_surrogates(json.loads(content), content)


def without_surrogates(raw: Any, content: bytes) -> Any:
    if _SURROGATE.search(content):
        return json.loads(json.dumps(raw, ensure_ascii=False).encode(errors="replace"))
    return raw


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
    text = (decode_text(content) or "").lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text or (content.strip() and not text):
        raise UnreadableFile(path, f"it is {NOT_TEXT}", "Give a JSON or CSV file, saved as UTF-8.")
    if not text.strip():
        raise UnreadableFile(path, "it is empty", "Check that the run that wrote it finished.")
    text = _COLOUR.sub("", text).replace("\u00a0", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_documents(
    paths: Iterable[Path], document: type[_Document], on_unreadable: OnUnreadable
) -> Iterator[_Document]:
    for path in paths:
        try:
            yield parse_document(path, read_bytes(path), document)
        except UnreadableFile as error:
            on_unreadable(error)


def parse_document(path: Path, content: bytes, document: type[_Document]) -> _Document:
    try:
        return msgspec.json.decode(content, type=document)
    except (ValueError, RecursionError):
        return convert_document(path, _parse_json(path, content), document)


def convert_document(path: Path, raw: Any, document: type[_Document]) -> _Document:
    version = raw.get("format") if isinstance(raw, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise NewerFormat(
            path,
            f"it has format {version}, and this kernelwatch reads format {FORMAT}",
            "Upgrade kernelwatch.",
        )
    try:
        return msgspec.convert(raw, document)
    except msgspec.ValidationError as error:
        raise UnreadableFile(path, f"it is not a file of the history ({error})") from None
