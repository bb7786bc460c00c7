"""The difference between two normalised listings, as text for a person to read."""

import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from kernelwatch.machine_code.listings import LABEL, Line
from kernelwatch.machine_code.tools import Unreadable

_CONTEXT = 2


class _Row(NamedTuple):
    sign: str  # "-" for base alone, "+" for head alone, " " for both
    line: Line


def diff_listings(
    base: Sequence[Line], head: Sequence[Line], limit: int, *, scheduled: bool = False
) -> str:
    """A unified diff of at most `limit` bytes. Each hunk is headed by its source line, if known.

    In a `scheduled` listing, an instruction that only moved within its block is no change.
    """
    rows = _aligned(base, head)
    if scheduled:
        rows = [row for block in _blocks(rows) for row in _without_moves(block)]
    lines = list(_hunks(rows))
    size = 0
    for index, line in enumerate(lines):
        size += len(line.encode()) + 1
        if size > limit - 50:
            return "\n".join([*lines[:index], f"@@ {len(lines) - index:,} more lines are left out"])
    return "\n".join(lines)


def _aligned(base: Sequence[Line], head: Sequence[Line]) -> list[_Row]:
    # difflib is quadratic on lines that repeat as often as these do.
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in (("base", base), ("head", head)):
            Path(folder, name).write_text("".join(f"{line.text}\n" for line in lines), "utf-8")
        options = ("--no-index", "--no-ext-diff", "--no-color", "--text", "--histogram")
        done = subprocess.run(
            ["git", "diff", *options, f"--unified={len(base) + len(head)}", "base", "head"],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            capture_output=True,
        )
    if done.returncode > 1:
        raise Unreadable(f"git diff failed: {done.stderr.decode(errors='replace')[:200]}")
    olds, news = iter(base), iter(head)
    rows = []
    for text in done.stdout.partition(b"\n@@")[2].splitlines()[1:]:
        sign = chr(text[0])
        old = None if sign == "+" else next(olds)
        rows.append(_Row(sign, old if old and sign == "-" else next(news)))
    return rows


def _blocks(rows: list[_Row]) -> Iterator[list[_Row]]:
    """Cut at labels and branches, so that code which entered or left a loop still shows."""
    block: list[_Row] = []
    for row in rows:
        block.append(row)
        if row.line.text == LABEL or row.line.text.endswith(" label"):
            yield block
            block = []
    yield block


def _without_moves(block: list[_Row]) -> Iterator[_Row]:
    gone, new = (Counter(row.line.text for row in block if row.sign == sign) for sign in "-+")
    moved = {"-": gone & new, "+": gone & new, " ": Counter[str]()}
    for row in block:
        if moved[row.sign][row.line.text]:
            moved[row.sign][row.line.text] -= 1
            if row.sign == "+":
                yield _Row(" ", row.line)
        else:
            yield row


def _hunks(rows: list[_Row]) -> Iterator[str]:
    near = {
        index
        for changed, row in enumerate(rows)
        if row.sign != " "
        for index in range(changed - _CONTEXT, changed + _CONTEXT + 1)
    }
    for is_shown, run in groupby(enumerate(rows), lambda pair: pair[0] in near):
        if is_shown:
            hunk = [row for _, row in run]
            changed = sorted((row for row in hunk if row.sign != " "), key=lambda row: row.sign)
            yield f"@@ {changed[0].line.source}".rstrip()
            for (sign, text), repeats in groupby(hunk, lambda row: (row.sign, row.line.text)):
                count = len(list(repeats))
                yield f"{sign}{text}" + (f"   ×{count}" if count > 1 else "")
