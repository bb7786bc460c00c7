"""Which rows and columns a tile number stands for, worked out on the device.

Tiles are numbered group by group and never span two groups. The rows past the last offset form
one more group, numbered G or above, which the kernels fill with zeros. Plain Triton and Gluon
kernels both call these functions.
"""

import triton
import triton.language as tl


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def _total(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@triton.jit
def _smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit
def _ends(offs: tl.tensor, group: tl.tensor, G: tl.tensor, M: tl.tensor) -> tl.tensor:
    """Offsets forced to rise and to stay in [0, M], so that bad ones cannot leave the tensors."""
    given = tl.load(offs + group, mask=(group >= 0) & (group < G), other=0)
    return tl.associative_scan(tl.minimum(tl.maximum(given, 0), M), 0, _larger)


@triton.jit
def read_groups(
    offs: tl.tensor, slots: tl.tensor, G: tl.tensor, M: tl.tensor, BLOCK_M: tl.constexpr
) -> tl.tuple:
    """Each group's end, in rows and in tiles of rows, and the count of all row tiles.

    `slots` is 0, 1, 2... with at least G entries; those past G act as empty groups.
    """
    ends = _ends(offs, slots, G, M)
    sizes = ends - _ends(offs, slots - 1, G, M)
    tile_ends = tl.associative_scan((sizes + BLOCK_M - 1) // BLOCK_M, 0, _total)
    unused_rows = M - tl.reduce(ends, 0, _larger)
    row_tiles = tl.reduce(tile_ends, 0, _larger) + (unused_rows + BLOCK_M - 1) // BLOCK_M
    return ends, tile_ends, row_tiles


@triton.jit
def find_group(
    tile: tl.tensor, ends: tl.tensor, tile_ends: tl.tensor, column_tiles: tl.tensor, M: tl.tensor
) -> tl.tuple:
    """The tile's group, that group's first and end row, and the tile's number inside it."""
    passed = tile_ends * column_tiles <= tile
    group = tl.reduce(passed.to(tl.int32), 0, _total)
    start = tl.reduce(tl.where(passed, ends, 0), 0, _larger)
    end = tl.reduce(tl.where(passed, M, ends), 0, _smaller)
    earlier_row_tiles = tl.reduce(tl.where(passed, tile_ends, 0), 0, _larger)
    return group, start, end, tile - earlier_row_tiles * column_tiles


@triton.jit
def tile_corner(
    tile: tl.tensor,
    rows: tl.tensor,
    column_tiles: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BAND: tl.constexpr,
) -> tl.tuple:
    """First row and column of a tile within a group of `rows` rows.

    Tiles run down a band of BAND row tiles before moving right, so that those in flight together
    share operands in L2.
    """
    band = tile // (BAND * column_tiles)
    within = tile - band * BAND * column_tiles
    height = tl.minimum((rows + BLOCK_M - 1) // BLOCK_M - band * BAND, BAND)
    column = within // height
    return (band * BAND + within - column * height) * BLOCK_M, column * BLOCK_N
