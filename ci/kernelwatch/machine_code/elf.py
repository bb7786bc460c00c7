"""The sections, symbols and relocations of a 64-bit ELF file, which is what a cubin is."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from kernelwatch.machine_code.tools import Unreadable

_MAGIC = b"\x7fELF\2\1"
_HEADER = struct.Struct("<IIQQQQII16x")
_ELSEWHERE = 0xFFFF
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


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (struct.error, LookupError, OverflowError, ValueError) as error:
        raise Unreadable(f"The compiled code is no sound ELF file ({error}).") from None


def size_of_elf(first_bytes: Callable[[int], bytes]) -> int | None:
    """Of a cubin in memory, which ends with one of its two tables. None for anything else."""
    if first_bytes(len(_MAGIC)) != _MAGIC:
        return None
    segments, sections, *sizes = struct.unpack_from("<QQ6xHHHH", first_bytes(0x40), 0x20)
    return int(max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]))


class Elf:
    @_parsing()
    def __init__(self, file: bytes) -> None:
        self._file, view = file, memoryview(file)
        (table,) = struct.unpack_from("<Q", file, 0x28)
        step, count, names = struct.unpack_from("<HHH", file, 0x3A)
        if not (file.startswith(_MAGIC) and table and step == _HEADER.size):
            raise ValueError("it has another header")
        # With very many sections, the first one's header holds these two numbers.
        first = _HEADER.unpack_from(file, table)
        count, names = count or first[5], first[6] if names == _ELSEWHERE else names
        self._headers = [_HEADER.unpack_from(file, table + index * step) for index in range(count)]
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
        # Code that is cut off would hash alike, whatever it had been.
        code = (s for s in self.sections if s.is_code and s.kind != _NO_CONTENT)
        if not count or any(len(section.content) < section.size for section in code):
            raise ValueError("it is cut short")

    @cached_property
    @_parsing()
    def symbols(self) -> list[Symbol]:
        return [
            Symbol(self._text(header[6], name), section, size)
            for header, table in zip(self._headers, self.sections, strict=True)
            if table.kind == _SYMBOL_TABLE
            for name, _, _, section, _, size in struct.iter_unpack("<IBBHQQ", table.content)
        ]

    @_parsing()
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
