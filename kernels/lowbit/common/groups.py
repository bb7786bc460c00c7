"""Which group and rows a tile stands for, worked out on the device, in plain Triton or in Gluon.

Tiles are numbered group by group and never span two groups. The rows past the last offset form
one more group, numbered G or above. A `Plan` holds the answers for tiles of 128 rows.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.common import layout
from lowbit.common.replay import launch, replayed

TILE_ROWS = tl.constexpr(layout.TILE_ROWS)


class Plan(NamedTuple):
    # For each tile: its group, its first row, and its group's end. A spare tile starts past that.
    tiles: Tensor
    # For each group, and then for the end of the last: the first row and the first tile.
    starts: Tensor

    @property
    def groups(self) -> int:
        return len(self.starts) - 1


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
    real = (group >= 0) & (group < G)
    given = tl.where(real, M, 0) if offs is None else tl.load(offs + group, mask=real, other=0)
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


@triton.jit(do_not_specialize=["G", "M"], do_not_specialize_on_alignment=["offs"])
def _plan_kernel(
    offs: tl.tensor,
    tiles: tl.tensor,
    starts: tl.tensor,
    G: tl.tensor,
    M: tl.tensor,
    SLOTS: tl.constexpr,
) -> None:
    tile = tl.program_id(0)
    slots = tl.arange(0, SLOTS)
    ends, tile_ends, _ = read_groups(offs, slots, G, M, TILE_ROWS)
    group, start, end, within = find_group(tile, ends, tile_ends, 1, M)
    tl.store(tiles + 3 * tile, tl.minimum(group, G))
    tl.store(tiles + 3 * tile + 1, start + within * TILE_ROWS)
    tl.store(tiles + 3 * tile + 2, end)
    if tile == 0:
        tl.store(starts + tl.arange(0, 2), 0)
        tl.store(starts + 2 * slots + 2, ends, slots < G)
        tl.store(starts + 2 * slots + 3, tile_ends, slots < G)


@triton.jit
def read_tile(tiles: tl.tensor, tile: tl.tensor) -> tl.tuple:
    entry = tiles + 3 * tile
    return tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)


@triton.jit
def read_group(starts: tl.tensor, group: tl.tensor) -> tl.tuple:
    """The group's first row, its number of rows, and its first tile."""
    entry = starts + 2 * group
    start = tl.load(entry)
    return start, tl.load(entry + 2) - start, tl.load(entry + 1)


@triton.jit
def rows_of_tile(
    tiles: tl.tensor | None, tile: tl.tensor, G: tl.tensor, group_rows: tl.tensor
) -> tl.tuple:
    """A tile's group, its first row, and how many rows from there on are in that group, if any.

    Without `tiles`, every group has `group_rows` rows, as in a stack of weights.
    """
    if tiles is None:
        each = tl.cdiv(group_rows, TILE_ROWS)
        group, within = tile // each, tile % each * TILE_ROWS
        return group.to(tl.int64), group.to(tl.int64) * group_rows + within, group_rows - within
    else:
        group, first, end = read_tile(tiles, tile)
        return group.to(tl.int64), first.to(tl.int64), tl.where(group < G, end - first, 0)


def tiling_of(x: Tensor, plan: Plan | None) -> tuple[int, tuple[Tensor | None, int, int]]:
    """How many tiles x has, and `rows_of_tile`'s arguments. With no plan, x is (G, N, K)."""
    if plan is None:
        groups, rows, _ = x.shape
        return groups * -(-rows // layout.TILE_ROWS), (None, groups, rows)
    return len(plan.tiles), (plan.tiles, plan.groups, 0)


def make_plan(offs: Tensor, rows: int) -> Plan:
    return Plan(*_fill_plan(offs, rows, False))


def whole_plan(x: Tensor) -> Plan:
    """For one group that has all of x's rows."""
    return Plan(*_fill_plan(x, len(x), True))


@replayed
def _fill_plan(source: Tensor, rows: int, whole: bool) -> tuple[Tensor, Tensor]:
    offs, groups = (None, 1) if whole else (source, len(source))
    tiles = source.new_empty((layout.most_tiles(rows, groups), 3), dtype=torch.int32)
    starts = source.new_empty((groups + 1, 2), dtype=torch.int32)
    slots = layout.group_slots(groups)
    launch(_plan_kernel, (len(tiles),), offs, tiles, starts, groups, rows, slots, num_warps=1)
    return tiles, starts
