"""Groups of rows, and how a quantised matrix is laid out for the weight gradient to sum them.

Each group's rows are cut into tiles of 128, the last one padded with zeros, and each tile is stored
transposed: (tiles, columns, 128). So the contracted axis is contiguous, as fp8 tensor cores need,
and a group starts on a tile however its rows are aligned. The host cannot see the offsets, so it
makes room for as many tiles as any offsets could need; the spare ones are never written or read.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lowbit.common.formats import MX_BLOCK, next_power_of_two

TILE_ROWS = 128


class Scaled(NamedTuple):
    """An operand: e4m3 data and its scales, or bf16 data and none."""

    data: Tensor
    scales: Tensor | None = None


def aligned(x: Tensor) -> Tensor:
    """Contiguous, and starting on 16 bytes, as TMA needs."""
    x = x.contiguous()
    return x.clone() if x.data_ptr() % 16 else x


def as_rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def group_rows(offs: Tensor, rows: int) -> Iterator[tuple[int, slice]]:
    """The groups that have rows. Offsets are forced to rise and to stay inside, as on the GPU."""
    start = 0
    for group, offset in enumerate(offs.tolist()):
        end = min(max(offset, start), rows)
        if end > start:
            yield group, slice(start, end)
        start = end


def group_slots(groups: int) -> int:
    """The length of a kernel's vector of offsets: a power of two, and at least a warp."""
    return max(32, next_power_of_two(groups))


def most_tiles(rows: int, groups: int) -> int:
    """Each group, and the rows after the last, may end in a partial tile."""
    return rows // TILE_ROWS + groups + 1


def new_tiled(
    x: Tensor,
    groups: int,
    shape: Sequence[int] | None = None,
    dtype: torch.dtype = torch.float8_e4m3fn,
) -> Tensor:
    """For a matrix of that shape, or else of x's."""
    rows, columns = shape or x.shape
    return x.new_empty((most_tiles(rows, groups), columns, TILE_ROWS), dtype=dtype)


def new_transposed(w: Tensor) -> Tensor:
    return w.new_empty(w.mT.shape, dtype=torch.float8_e4m3fn)


def new_block_scales(tiled: Tensor) -> Tensor:
    """mxfp8's scale bytes, one for each 32 rows of a tile's column."""
    return tiled.new_empty((*tiled.shape[:2], TILE_ROWS // MX_BLOCK), dtype=torch.uint8)


def new_tile_scales(tiled: Tensor) -> Tensor:
    """Blockwise fp8's scales, one for each column of each tile."""
    return tiled.new_empty(tiled.shape[:2], dtype=torch.float32)


def new_column_scales(x: Tensor, groups: int, columns: int) -> Tensor:
    """fp8's scales, one for each column of each group."""
    return x.new_empty((groups, columns), dtype=torch.float32)
