"""The change in a kernel's mix of SASS instructions, as an engineer would say it.

The counts are of instructions in the code, not of those executed: a loop's body counts once.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

Counts = Mapping[str, int]  # by opcode, such as "LDG.E.128"


class Difference(NamedTuple):
    """One way in which head's kernel differs from base's."""

    kind: str
    words: str
    is_worse: bool | None = None  # None where it could go either way
    follows_tile: bool = False  # whether any other tile would move it too
    factor: float = math.inf  # how far a count moved, either way


LOCAL_ACCESSES = "spills or other local-memory accesses"

_WIDTHS = {"U8": 8, "S8": 8, "U16": 16, "S16": 16, "64": 64, "128": 128, "256": 256}
_WIDTHS |= {"dwordx2": 64, "dwordx3": 96, "dwordx4": 128, "short": 16, "ushort": 16, "sshort": 16}
_WIDTHS |= dict.fromkeys(("byte", "ubyte", "sbyte"), 8)
# AMD's opcodes are those in lower case.
_LOADS, _STORES = r"LDG|LD|(global|buffer)_load\w+", r"STG|ST|(global|buffer)_store\w+"
_ACCESSES = {"loads": f"{_LOADS}|LDGSTS", "stores": _STORES}
# NVIDIA's chain two halves by a carry.
_WIDE_INTEGERS = (
    r"(IADD3?|IMAD|LEA|ISETP)(\.\w+)*\.(E?X|[SU]?64)|IMAD\.WIDE\.U32"
    r"|v_\w+_[iub]64(_\w+)?|v_(addc|subb)_\w+"
)
_WARPGROUP_MMA, _WARP_MMA = "[HQIB]GMMA|UTC[A-Z]*MMA", r"[HQIBDO]MMA|v_s?mfma\w+"
# Most telling first: what they are called, their opcodes, and whether more of them is worse.
_CLASSES: list[tuple[str, str, bool]] = [
    ("tensor-core instructions", f"{_WARPGROUP_MMA}|{_WARP_MMA}", False),
    ("TMA copies", "UTMALDG|UTMASTG|UTMAREDG|UBLKCP", False),
    ("asynchronous copies", "LDGSTS", False),
    (LOCAL_ACCESSES, r"LDL|STL|scratch_\w+", True),
    ("float64 instructions", r"DADD|DMUL|DFMA|DSETP|v_\w+_f64\w*", True),
    ("atomics", r"ATOM[GS]?|REDG?|(global|buffer|flat)_atomic\w+", True),
    ("barriers", "BAR|MEMBAR|s_barrier", True),
    ("global loads", _LOADS, True),
    ("global stores", _STORES, True),
    ("shared-memory accesses", "LDSM?|STSM?", True),
    ("shuffles", "SHFL", True),
    ("special-function instructions", "MUFU", True),
    ("conversions", "[FI]2[FI]P?", True),
    ("branches", "BRA|BRX|CALL", True),
]
_STRUCTURAL = 6  # the first few appear or vanish only if the code's nature changes
_NOTABLE = 1.2  # a smaller change in a class's count is the compiler's scheduling


def mix_differences(base: Counts, head: Counts) -> list[Difference]:
    """Most telling first. Empty unless both sides were disassembled."""
    base, head = ({op: n for op, n in side.items() if 0 < n < 10**9} for side in (base, head))
    if not (base and head):
        return []
    widths = list(_width_differences(base, head))
    # Narrower accesses are more accesses too, which is no second finding.
    implied = {f"global {difference.kind}" for difference in widths}
    counts = [each for each in _count_differences(base, head) if each.kind not in implied]
    counts += _integer_difference(base, head)
    return [*_mma_difference(base, head), *widths, *counts, *_total_difference(base, head)]


def amount(old: int, new: int) -> str:
    return "no" if not new else "new" if not old else "more" if new > old else "fewer"


def factor(old: float, new: float) -> float:
    return max(old / new, new / old) if min(old, new) > 0 else math.inf


def _count(counts: Counts, opcodes: str) -> int:
    return sum(_of_class(counts, opcodes).values())


def _of_class(counts: Counts, opcodes: str) -> Counts:
    pattern = re.compile(rf"(?:{opcodes})(?:\.|$)")
    return {opcode: count for opcode, count in counts.items() if pattern.match(opcode)}


def _main_width(counts: Counts, opcodes: str) -> int | None:
    """The width that carries the most bits, so that one scalar load does not speak for a tile."""
    bits = Counter[int]()
    for opcode, count in _of_class(counts, opcodes).items():
        width = next((_WIDTHS[part] for part in re.split("[._]", opcode) if part in _WIDTHS), 32)
        bits[width] += width * count
    return max(bits, key=lambda width: (bits[width], width), default=None)


def _width_differences(base: Counts, head: Counts) -> Iterator[Difference]:
    for name, opcodes in _ACCESSES.items():
        old, new = _main_width(base, opcodes), _main_width(head, opcodes)
        if old and new and old != new:
            words = f"{'narrower' if new < old else 'wider'} {name} ({old} → {new} bits)"
            yield Difference(name, words, new < old)


def _mma_difference(base: Counts, head: Counts) -> Iterator[Difference]:
    old, new = (bool(_count(side, _WARPGROUP_MMA)) for side in (base, head))
    if old != new and _count(head if old else base, _WARP_MMA):
        kinds = "warp-wide", "asynchronous"
        words = f"{kinds[new]} tensor-core instructions in place of {kinds[old]} ones"
        yield Difference("kind of MMA", words, old)


def _count_differences(base: Counts, head: Counts) -> Iterator[Difference]:
    for rank, (name, opcodes, more_is_worse) in enumerate(_CLASSES):
        old, new = _count(base, opcodes), _count(head, opcodes)
        if max(old, new) > _NOTABLE * min(old, new):
            words = f"{amount(old, new)} {name} ({old:,} → {new:,})"
            follows_tile = bool(old and new) or rank >= _STRUCTURAL
            yield Difference(
                name, words, (new > old) == more_is_worse, follows_tile, factor(old, new)
            )


def _integer_difference(base: Counts, head: Counts) -> Iterator[Difference]:
    """Every kernel has some, for its addresses, so their share must grow too."""
    old, new = (_count(side, _WIDE_INTEGERS) for side in (base, head))
    shares = old / sum(base.values()), new / sum(head.values())
    if new >= 2 * old + 8 and shares[1] >= shares[0] + 0.05:
        words = f"{amount(old, new)} 64-bit integer arithmetic ({old:,} → {new:,} instructions)"
        yield Difference("64-bit integers", words, True)


def _total_difference(base: Counts, head: Counts) -> Iterator[Difference]:
    old, new = sum(base.values()), sum(head.values())
    if old != new:
        words = f"{amount(old, new)} instructions ({old:,} → {new:,})"
        yield Difference(
            "instructions", words, new > old, follows_tile=True, factor=factor(old, new)
        )
