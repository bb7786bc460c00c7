"""A cubin is an ELF file with one section of instructions for each kernel."""

import hashlib
from dataclasses import dataclass

from kernelwatch.machine_code.elf import Elf, Section
from kernelwatch.machine_code.tools import Unreadable


def code_sections(cubin: bytes) -> dict[str, Section]:
    """Each function's instructions, by its mangled name."""
    return {s.name.removeprefix(".text."): s for s in Elf(cubin).sections if s.is_code}


@dataclass(frozen=True)
class Build:
    """One compiled form of a kernel, with the listings that Triton made on the way to it."""

    cubin: bytes
    function: str | None = None  # which of the cubin's functions; None is all of them
    ttgir: str | None = None
    ptx: str | None = None
    amdgcn: str | None = None  # then `cubin` is AMD's code object, which is an ELF file too
    sass: tuple[tuple[str, str], ...] | None = None  # if it has been disassembled

    def sections(self) -> dict[str, Section]:
        sections = code_sections(self.cubin)
        if self.function is not None and self.function not in sections:
            raise Unreadable(f"The compiled code has no function {self.function}.")
        return sections if self.function is None else {self.function: sections[self.function]}


def machine_code_hash(*builds: Build) -> str:
    """Hashes the instructions alone: the rest of a cubin moves with paths and line numbers."""
    digest = hashlib.sha256()
    for build in builds:
        for section in build.sections().values():
            digest.update(section.content)
    return digest.hexdigest()[:16]
