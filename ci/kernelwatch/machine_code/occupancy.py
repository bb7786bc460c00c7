"""How many of a multiprocessor's warps a kernel can fill, and what keeps it from more."""

from dataclasses import dataclass

_WARP = 32
_REGISTER_UNIT = 256  # a warp's registers are allotted in multiples of this
_PARTITIONS = 4  # each has a quarter of the registers, and a warp lives in one
_SHARED_UNIT = 128
# The blocks that a multiprocessor holds, by compute capability, where that is not 32.
_MOST_BLOCKS = {
    **dict.fromkeys([(7, 5), (8, 6), (8, 7), (10, 7)], 16),
    **dict.fromkeys([(8, 9), (10, 1), (11, 0), (12, 0), (12, 1)], 24),
}


@dataclass(frozen=True)
class Multiprocessor:
    capability: tuple[int, int]
    threads: int
    registers: int
    shared_memory: int

    def occupancy(self, threads: int, registers: int, shared_memory: int) -> tuple[float, str]:
        """The theoretical occupancy of blocks with these needs, and the resource that limits it."""
        warps = -(-threads // _WARP)
        per_warp = _round_up(max(registers, 1) * _WARP, _REGISTER_UNIT)
        # Since Ampere, the driver keeps 1 KiB of each block's shared memory for itself.
        per_block = _round_up(shared_memory + 1024 * (self.capability[0] >= 8), _SHARED_UNIT)
        blocks = {
            "threads": self.threads // _WARP // warps,
            "registers": self.registers // _PARTITIONS // per_warp * _PARTITIONS // warps,
            "shared memory": self.shared_memory // max(per_block, 1),
            "block size": _MOST_BLOCKS.get(self.capability, 32),
        }
        limit = min(blocks, key=blocks.__getitem__)
        return max(blocks[limit], 1) * warps * _WARP / self.threads, limit


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
