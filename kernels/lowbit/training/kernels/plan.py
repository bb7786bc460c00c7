"""Which rows each tile of 128 holds, worked out once on the device for the other kernels to read.

Tiles run group by group. The rows past the last offset form one more group, numbered G.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.gemm.schedule import find_group, read_groups
from lowbit.training import layout

TILE_ROWS = tl.constexpr(layout.TILE_ROWS)


class Plan(NamedTuple):
    # For each tile: its group, its first row, and its group's end. A spare tile starts past that.
    tiles: Tensor
    # For each group, and then for the end of the last: the first row and the first tile.
    starts: Tensor

    @property
    def groups(self) -> int:
        return len(self.starts) - 1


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
    groups = len(offs)
    tiles = offs.new_empty((layout.most_tiles(rows, groups), 3), dtype=torch.int32)
    starts = offs.new_empty((groups + 1, 2), dtype=torch.int32)
    slots = max(32, 1 << (groups - 1).bit_length())
    _plan_kernel[(len(tiles),)](offs, tiles, starts, groups, rows, slots, num_warps=1)
    return Plan(tiles, starts)
