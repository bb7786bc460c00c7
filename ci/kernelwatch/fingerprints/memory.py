"""Addresses in a form that two processes can agree on: which allocation, and where in it."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kernelwatch.fingerprints.fingerprint import NotUnderstood

_LOWEST_ADDRESS, _HIGHEST_ADDRESS = 1 << 32, 1 << 57
_BLOCK_ALIGNMENT = 512


@dataclass(frozen=True)
class Region:
    """A live allocation, or a whole segment of the pool that holds a graph's temporaries."""

    start: int
    size: int  # as it was asked for


class MemoryMap:
    """Numbers the regions in the order in which they are first pointed to."""

    def __init__(
        self,
        segments: Iterable[Mapping[str, Any]],
        pool: tuple[int, int],
        foreign: Callable[[int], str | None],
        *,
        is_laid_out: bool = True,
    ) -> None:
        """`segments` is torch's memory snapshot. `foreign` names any other memory at an address.

        Unless the pool is laid out alike in every process, a temporary has only its alignment.
        """
        self._foreign, self._is_laid_out = foreign, is_laid_out
        self._spans: list[tuple[int, int, Region | None, bool]] = []
        for segment in sorted(segments, key=lambda segment: segment["address"]):
            start = segment["address"]
            if tuple(segment["segment_pool_id"]) == tuple(pool):
                size = segment["total_size"]
                self._spans.append((start, start + size, Region(start, size), True))
                continue
            for block in segment["blocks"]:
                is_live = block["state"] == "active_allocated"
                region = Region(start, block["requested_size"]) if is_live else None
                self._spans.append((start, start + block["size"], region, False))
                start += block["size"]
        self._starts = [span[0] for span in self._spans]
        self._numbers: dict[Region, int] = {}
        self._names: dict[int, str | None] = {}
        self.lasting: list[Region] = []  # those pointed to that the graph did not allocate

    def pointer(self, address: int) -> str:
        """For a value that is known to be an address."""
        if address and (name := self._name(address)):
            return name
        if address:
            raise NotUnderstood("it uses memory that torch did not allocate")
        return "null"

    def argument(self, content: bytes) -> list[int | str | bytes]:
        """Any aligned word may be a pointer, in a struct or a TMA descriptor as well."""
        whole = len(content) // 8
        words = struct.unpack_from(f"<{whole}Q", content)
        named = [
            self._name(word) or word if _LOWEST_ADDRESS <= word < _HIGHEST_ADDRESS else word
            for word in words
        ]
        return [*named, content[8 * whole :]]

    def _name(self, address: int) -> str | None:
        if address not in self._names:
            self._names[address] = self._look_up(address)
        return self._names[address]

    def _look_up(self, address: int) -> str | None:
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address >= self._spans[index][1]:
            if kind := self._foreign(address):
                raise NotUnderstood(f"a kernel or a copy is given {kind}")
            return None
        _, _, region, is_temporary = self._spans[index]
        if region is None:
            raise NotUnderstood("a kernel is given memory that has since been freed")
        if is_temporary and not self._is_laid_out:
            return f"temporary + {address % _BLOCK_ALIGNMENT}"
        if region not in self._numbers:
            self._numbers[region] = len(self._numbers)
            if not is_temporary:
                self.lasting.append(region)
        kind = "temporary" if is_temporary else "lasting"
        return f"{kind} {self._numbers[region]} + {address - region.start}"
