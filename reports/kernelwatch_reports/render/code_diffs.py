"""Where report.html shows each diff of a kernel's code, and that diff in runs of like lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from kernelwatch_reports.render.formatting import clip
from kernelwatch_reports.render.kernel_changes import KernelChange
from kernelwatch_reports.render.rows import Row

# kernelwatch writes less than these. A fork's file may hold anything.
_MAX_LANGUAGES = 4
_MAX_OPCODES = 200
_MAX_CHARACTERS = 2**17
_MAX_CHARACTERS_OF_ALL = 2**23
_KINDS = {"+": "added", "-": "deleted", "@": "place"}

_Builds = tuple[str | None, str | None]


@dataclass(frozen=True)
class Diff:
    language: str
    runs: list[tuple[str, str]]  # each is its kind, or "" for context, and its lines


class CodeDiffs:
    """Cases that share two builds share their diffs, which the first row to need them shows."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._texts: dict[_Builds, dict[str, str]] = {}
        self._holders: dict[_Builds, Row] = {}
        self._room = _MAX_CHARACTERS_OF_ALL
        for row in rows:
            for change in row.kernels.changes:
                if change.has_same_code is False:
                    self._holders.setdefault(_builds(change), row)
                    if change.kernel.code_diffs:
                        self._texts[_builds(change)] = change.kernel.code_diffs

    def holder(self, change: KernelChange) -> Row | None:
        return self._holders[_builds(change)] if _builds(change) in self._texts else None

    def diffs(self, change: KernelChange) -> list[Diff]:
        diffs = _opcodes(change)
        texts = change.kernel.code_diffs or self._texts.get(_builds(change), {})
        for language, text in list(texts.items())[:_MAX_LANGUAGES]:
            kept = text[: min(_MAX_CHARACTERS, self._room)]
            self._room -= len(kept)
            lines = kept.split("\n") if kept else []
            lines += ["@@ The rest is left out"] * (len(kept) < len(text))
            runs = groupby(lines, lambda line: _KINDS.get(line[:1], ""))
            diffs.append(Diff(language, [(kind, "\n".join(run)) for kind, run in runs]))
        return diffs


def _opcodes(change: KernelChange) -> list[Diff]:
    """How often each opcode stands in the code, where that changed. The largest change leads."""
    old, new = change.base.instructions if change.base else {}, change.kernel.instructions
    moves = {opcode: new.get(opcode, 0) - old.get(opcode, 0) for opcode in old | new}
    moved = sorted(filter(moves.get, moves), key=lambda opcode: -abs(moves[opcode]))
    runs = [
        (
            "added" if moves[opcode] > 0 else "deleted",
            f"{old.get(opcode, 0):>5} → {new.get(opcode, 0):<5} {clip(opcode, 60)}",
        )
        for opcode in moved[:_MAX_OPCODES]
    ]
    return [Diff("Counts of opcodes", runs)] if runs else []


def _builds(change: KernelChange) -> _Builds:
    return change.base.code_hash if change.base else None, change.kernel.code_hash
