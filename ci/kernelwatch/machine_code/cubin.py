"""A cubin is an ELF file with one section of instructions for each kernel."""

import hashlib
import struct
from dataclasses import dataclass

_EXECUTABLE = 0x4  # ELF's SHF_EXECINSTR


@dataclass(frozen=True)
class CodeSection:
    instructions: bytes
    symbol: int  # the function's index in the symbol table


def code_sections(cubin: bytes) -> dict[str, CodeSection]:
    """Each function's instructions, by its mangled name."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    entry_size, count, names_index = struct.unpack_from("<HHH", cubin, 0x3A)
    headers = [struct.unpack_from("<IIQQQQII", cubin, table + i * entry_size) for i in range(count)]
    names = headers[names_index][4]
    sections = {}
    for name_offset, _, flags, _, offset, size, _, info in headers:
        if flags & _EXECUTABLE:
            start = names + name_offset
            name = cubin[start : cubin.index(0, start)].decode().removeprefix(".text.")
            # Older toolkits keep the number of registers in the top byte.
            sections[name] = CodeSection(cubin[offset : offset + size], info & 0xFFFFFF)
    return sections


@dataclass(frozen=True)
class Build:
    """One compiled form of a kernel, with the listings that Triton made on the way to it."""

    cubin: bytes
    function: str | None = None  # which of the cubin's functions; None is all of them
    ttgir: str | None = None
    ptx: str | None = None

    def sections(self) -> dict[str, CodeSection]:
        sections = code_sections(self.cubin)
        return sections if self.function is None else {self.function: sections[self.function]}


def machine_code_hash(*builds: Build) -> str:
    """Hashes the instructions alone: the rest of a cubin moves with paths and line numbers."""
    digest = hashlib.sha256()
    for build in builds:
        for section in build.sections().values():
            digest.update(section.instructions)
    return digest.hexdigest()[:16]
