"""Reading a `comparison.json` that anyone may have written, such as a fork's workflow."""

from __future__ import annotations

import json
from pathlib import Path

import msgspec
import numpy as np

from kernelwatch.errors import UserError
from kernelwatch_reports.comparison import Comparison
from kernelwatch_reports.formatting import clip, one_line

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 32
MAX_CONTAINERS = 1_000_000  # objects and arrays
MAX_CASES = 50_000
MAX_SHARDS = 256  # the most jobs in a GitHub Actions matrix

_GIVE_THE_REAL_FILE = "Give the comparison.json that kernelwatch wrote to its --out folder."
_MEASURE_LESS = "Measure fewer cases at once, with -b or the `paths` setting."
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class _Version(msgspec.Struct):
    schema: int = 1


def read_comparison(path: Path) -> Comparison:
    content = _read_utf8(path)
    _check_nesting(path, content)
    try:
        if (schema := msgspec.json.decode(content, type=_Version).schema) > 1:
            raise UserError(
                f"{path} has schema {clip(str(schema), 12)}, and this kernelwatch reads schema 1.",
                "Upgrade kernelwatch.",
            )
        comparison = msgspec.json.decode(content, type=Comparison)
    except msgspec.ValidationError as error:
        problem = clip(one_line(str(error)), 200)
        raise UserError(f"{path} is not a comparison: {problem}.", _GIVE_THE_REAL_FILE) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not strict JSON: {error}.", _GIVE_THE_REAL_FILE) from None
    if len(comparison.cases) > MAX_CASES:
        raise UserError(f"{path} has more than {MAX_CASES:,} cases.", _MEASURE_LESS)
    shard = comparison.shard
    if shard and not (1 <= shard.index <= shard.count <= MAX_SHARDS and shard.total_cases >= 0):
        raise UserError(
            f"{path} does not name a shard I of N with 1 ≤ I ≤ N ≤ {MAX_SHARDS}.",
            _GIVE_THE_REAL_FILE,
        )
    return comparison


def _read_utf8(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", _GIVE_THE_REAL_FILE) from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES // 2**20} MiB.", _MEASURE_LESS)
    encoding = json.detect_encoding(content)
    try:
        return content if encoding == "utf-8" else content.decode(encoding).encode()
    except UnicodeError:
        raise UserError(f"{path} is not Unicode text.", _GIVE_THE_REAL_FILE) from None


def _check_nesting(path: Path, content: bytes) -> None:
    """Count the brackets outside strings, in linear time and before any parser recurses."""
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), dtype=np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(quotes) | quotes)][: 2 * MAX_CONTAINERS + 2]
    opening = (brackets == ord("[")) | (brackets == ord("{"))
    if np.where(opening, 1, -1).cumsum().max(initial=0) > MAX_DEPTH:
        raise UserError(f"{path} is nested more than {MAX_DEPTH} deep.", _GIVE_THE_REAL_FILE)
    if opening.sum() > MAX_CONTAINERS:
        raise UserError(
            f"{path} holds more than {MAX_CONTAINERS:,} objects and arrays.", _MEASURE_LESS
        )
