"""The sections, symbols and relocations of a 64-bit ELF file, which is what a cubin is."""

import struct
from dataclasses import dataclass
from functools import cached_property

_SYMBOL_TABLE, _RELOCATIONS_WITH_ADDENDS, _NO_CONTENT, _RELOCATIONS = 2, 4, 8, 9


@dataclass(frozen=True)
class Section:
    name: str
    kind: int
    flags: int
    size: int
    info: int
    content: memoryview

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & 0x2)

    @property
    def is_code(self) -> bool:
        return bool(self.flags & 0x4)


@dataclass(frozen=True)
class Symbol:
    name: str
    section: int
    size: int


class Elf:
    def __init__(self, file: bytes) -> None:
        self._file, view = file, memoryview(file)
        (table,) = struct.unpack_from("<Q", file, 0x28)
        step, count, names = struct.unpack_from("<HHH", file, 0x3A)
        self._headers = [
            struct.unpack_from("<IIQQQQII", file, table + index * step) for index in range(count)
        ]
        self.sections = [
            Section(
                self._text(names, name),
                kind,
                flags,
                size,
                info,
                view[offset : offset + size * (kind != _NO_CONTENT)],
            )
            for name, kind, flags, _, offset, size, _, info in self._headers
        ]

    @cached_property
    def symbols(self) -> list[Symbol]:
        return [
            Symbol(self._text(header[6], name), section, size)
            for header, table in zip(self._headers, self.sections, strict=True)
            if table.kind == _SYMBOL_TABLE
            for name, _, _, section, _, size in struct.iter_unpack("<IBBHQQ", table.content)
        ]

    def relocations(self, index: int) -> list[tuple[str, tuple[int, ...]]]:
        """What the loader fills in to a section: a symbol's name, then where and how."""
        layouts = {_RELOCATIONS: "<QII", _RELOCATIONS_WITH_ADDENDS: "<QIIq"}
        return [
            (self.symbols[symbol].name, (place, how, *addend))
            for table in self.sections
            if table.kind in layouts and table.info == index
            for place, how, symbol, *addend in struct.iter_unpack(
                layouts[table.kind], table.content
            )
        ]

    def _text(self, table: int, offset: int) -> str:
        start = self._headers[table][4] + offset
        return self._file[start : self._file.index(0, start)].decode()
