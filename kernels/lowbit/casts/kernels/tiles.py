"""How kernels cut a matrix into tiles, and where a tile's block scales live.

Rows may be strided; columns are adjacent. Indices are int64, since tensors pass 2^31 elements.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_wait

from lowbit.common.formats import MX_BLOCK, SWIZZLE_COLS, SWIZZLE_ROWS, round_up

# Wide enough for a swizzled group of scales in every format, so tiles cover the padding too.
_MIN_COLS = SWIZZLE_COLS * MX_BLOCK


class Tile(NamedTuple):
    rows: int
    cols: int
    warps: int

    def grid(self, rows: int, cols: int, swizzle: bool = False) -> tuple[int]:
        """One dimension, because CUDA's others stop at 65,535."""
        height = round_up(rows, SWIZZLE_ROWS) if swizzle else rows
        return (-(-height // self.rows) * -(-cols // self.cols),)

    def fitted(self, cols: int) -> "Tile":
        """The same area, made narrower and taller until little of it overhangs the rows' end."""
        width = self.cols
        while width > _MIN_COLS and round_up(cols, width) - cols > cols // 8:
            width //= 2
        return Tile(self.rows * self.cols // width, width, self.warps)


def as_matrix(x: Tensor, *, keep_rows: bool = True) -> Tensor:
    """x with its leading dimensions as rows, copied only if no such view has adjacent columns.

    Without `keep_rows`, contiguous data becomes one long row, which tiles cover with no overhang.
    """
    if x.is_contiguous() and not keep_rows:
        return x.view(1, -1)
    matrix = x.reshape(-1, x.shape[-1])
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


@triton.jit
def await_earlier_launch() -> None:
    """For a kernel that may start while the one before it runs, if that one allows it.

    The earlier one must write none of its inputs, and its outputs must have been allocated before
    the earlier one's launch. One program waits, so whatever follows has waited for both kernels.
    """
    if tl.program_id(0) == tl.num_programs(0) - 1:
        gdc_wait()


@triton.jit
def locate_tile(
    units: tl.tensor, ROWS: tl.constexpr, UNITS: tl.constexpr, SWIZZLE: tl.constexpr
) -> tl.tuple:
    """The row and the column of each unit of this program's tile, as two flat vectors.

    A unit is a run of elements, such as a block. A row of the matrix holds `units` of them.
    """
    # Unsigned, which shortens the division that every load waits for.
    program, across = tl.program_id(0).to(tl.uint32), tl.cast((units - 1) // UNITS + 1, tl.uint32)
    index = tl.arange(0, ROWS * UNITS)
    row = (program // across).to(tl.int64) * ROWS + index // UNITS
    if SWIZZLE:
        # Take rows in the order that their scales are stored, so a tile's scales are neighbours.
        row = (row & -128) + (row & 3) * 32 + ((row & 127) >> 2)
    # The hint stops Triton from regrouping units among threads for the sake of wider stores.
    return row, tl.max_contiguous((program % across).to(tl.int64) * UNITS + index % UNITS, 1)


@triton.jit
def runs(starts: tl.tensor, LENGTH: tl.constexpr) -> tl.tensor:
    """A row of LENGTH consecutive offsets from each start."""
    return starts[:, None] + tl.arange(0, LENGTH)[None, :]


@triton.jit
def scale_offsets(
    row: tl.tensor, block: tl.tensor, blocks: tl.tensor, SWIZZLE: tl.constexpr
) -> tl.tensor:
    if SWIZZLE:
        band = (row >> 7) * ((blocks + 3) // 4) * 512 + (row & 31) * 16 + ((row & 127) >> 5) * 4
        return band + (block >> 2) * 512 + (block & 3)
    else:
        return row * blocks + block


@triton.jit
def store_scales(
    scales_ptr: tl.tensor,
    scales: tl.tensor,
    row: tl.tensor,
    block: tl.tensor,
    rows: tl.tensor,
    blocks: tl.tensor,
    SWIZZLE: tl.constexpr,
) -> None:
    """Store a tile's scale bytes, and zeros in whatever swizzle padding it covers."""
    mask = (row < rows) & (block < blocks)
    if SWIZZLE:
        scales = tl.where(mask, scales, 0)
        mask = ((row >> 7) * 128 < rows) & (block < (blocks + 3) // 4 * 4)
    tl.store(scales_ptr + scale_offsets(row, block, blocks, SWIZZLE), scales, mask)
