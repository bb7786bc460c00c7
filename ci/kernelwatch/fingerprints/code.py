"""What a kernel's machine code depends on, within the cubin that holds it."""

from __future__ import annotations

import hashlib
import re
from functools import cached_property

from kernelwatch.machine_code.elf import Elf, Symbol

_PARAMETERS = ".nv.constant0."  # every kernel has such a section, and no other function does
_OF_A_FUNCTION = re.compile(r"(\.text|\.nv\.(?:constant\d+|shared|local))\.(.+)")
_VARIABLES = (".nv.global", ".nv.global.init", ".nv.constant3")


class Module:
    """It is parsed when first asked about, since most of those that torch loads never are."""

    def __init__(self, cubin: bytes) -> None:
        self._cubin = cubin
        self._digests: dict[str, str] = {}

    @cached_property
    def kernels(self) -> frozenset[str]:
        names = (section.name for section in self._elf.sections)
        return frozenset(n.removeprefix(_PARAMETERS) for n in names if n.startswith(_PARAMETERS))

    @cached_property
    def variables(self) -> list[Symbol]:
        """Its `__device__` and `__constant__` variables, which can change after it is loaded."""
        homes = {i for i, section in enumerate(self._elf.sections) if section.name in _VARIABLES}
        return [
            symbol
            for symbol in self._elf.symbols
            # The compiler's own strings and tables have names that a program cannot spell.
            if symbol.section in homes
            and symbol.size
            and symbol.name.isidentifier()
            and not symbol.name.startswith(("__unnamed_", "__cudart_"))
        ]

    def digest(self, kernel: str) -> str:
        """Of all that is loaded, less the other kernels. Names and line numbers are left out."""
        if kernel not in self._digests:
            self._digests[kernel] = self._hash(kernel, self.kernels - {kernel})
        return self._digests[kernel]

    def _hash(self, kernel: str, others: frozenset[str]) -> str:
        digest = hashlib.sha256()
        for index, section in enumerate(self._elf.sections):
            owned = _OF_A_FUNCTION.fullmatch(section.name)
            if not section.is_loaded or (owned and owned[2] in others):
                continue
            relocations = self._elf.relocations(index)
            if not others.isdisjoint(name for name, _ in relocations):  # it can launch them
                return self._hash(kernel, frozenset())
            name = owned[1] if owned and owned[2] == kernel else section.name
            facts = name, section.flags, section.size, relocations
            digest.update(ascii(facts).encode())
            digest.update(section.content)
        return digest.hexdigest()

    @cached_property
    def _elf(self) -> Elf:
        return Elf(self._cubin)
