"""A trace as the controller sees it. Files are named by their paths from the revision's root."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from math import isclose
from typing import NamedTuple

Part = tuple[int, int, int]  # a line, and its columns from the first to just past the last
Place = tuple[str, int]  # a file and a line
PROGRAM = ""  # stands among the files that were read, for whatever a started program reads


class Lines(dict[str, int]):
    """Line numbers by file. Each file's are the bits of one number, which travels cheaply."""

    def add(self, file: str, line: int) -> None:
        self[file] = self.get(file, 0) | 1 << line

    def add_all(self, other: Lines) -> None:
        for file, bits in other.items():
            self[file] = self.get(file, 0) | bits

    def has(self, file: str, first: int, last: int | None = None) -> bool:
        """Whether it has that line, or any from there to the last."""
        return bool(self.get(file, 0) >> first & (1 << (last or first) - first + 1) - 1)

    def places(self) -> Iterator[Place]:
        for file, bits in self.items():
            yield from ((file, n) for n, bit in enumerate(f"{bits:b}"[::-1]) if bit == "1")

    @classmethod
    def union(cls, parts: Iterable[Lines]) -> Lines:
        lines = cls()
        for part in parts:
            lines.add_all(part)
        return lines


class Handed(NamedTuple):
    """How often a function or a kernel ran, and the sizes that it was handed in all."""

    calls: float = 0
    elements: float = 0  # of tensors and arrays
    forms: float = 0  # a checksum of plain values, and of lengths, shapes, strides and widths

    def repeats_less(self, other: Handed) -> bool:
        is_alike = isclose(self.forms * other.calls, other.forms * self.calls)
        return is_alike and self.calls < other.calls


@dataclass(frozen=True)
class Trace:
    """What one process saw of one case, outside its timed samples."""

    called: Lines = field(default_factory=Lines)  # the Python lines that the timed call ran
    # Those that ran beforehand on its behalf: on import, in a constructor, or in an earlier call
    # of one of its functions, which may have cached what they did.
    prepared: Lines = field(default_factory=Lines)
    # Of both kinds, the parts that ran of each line that holds a condition and its branch.
    parts: frozenset[tuple[str, Part]] = frozenset()
    compiled: Lines = field(default_factory=Lines)  # those in the code of its Triton kernels
    # The first lines of the Triton kernels that it gave to torch.compile, which hides their lines.
    wrapped: Lines = field(default_factory=Lines)
    held: Lines = field(default_factory=Lines)  # likewise a script's own kernels, in any language
    set_up: frozenset[str] = frozenset()  # the files of any code that its worker has run to set up
    opened: frozenset[str] = frozenset()  # the files that its worker has opened or listed
    # For those and any that it only looked for, the lines that led there from a module's top level.
    readers: Mapping[str, Set[Place]] = field(default_factory=dict)
    # Functions go by their first lines.
    entered: Set[Place] = frozenset()  # the outermost of the call
    calls: Set[tuple[Place, Place]] = frozenset()  # within it
    handed: Mapping[Place, Handed] = field(default_factory=dict)  # likewise
    # The functions of any set-up that were handed no tensor, and that led to no kernel's launch.
    makers: Lines = field(default_factory=Lines)
    set_up_functions: Lines = field(default_factory=Lines)  # for this case or an earlier one
    used: Lines = field(default_factory=Lines)  # by this case or its set-up, outside any import
    on_import: Lines = field(default_factory=Lines)  # functions and kernels, whoever imported
    earlier: frozenset[str] = frozenset()  # the files whose functions its worker's other cases ran
    # For each line that looked up a computed name, here or on import, the files and the names.
    lookups: Mapping[Place, Set[tuple[str, str]]] = field(default_factory=dict)
