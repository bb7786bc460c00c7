"""The fp8 rowwise cast: x (M, K) to e4m3 data (M, K) and fp32 scales (M, 1).

A row that fits in registers is read once. A longer one is read twice, the second time from L2.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels.tiles import Tile, as_matrix
from lowbit.common.formats import next_power_of_two
from lowbit.common.numerics import fp8_scaling, magnitude_bits, to_e4m3
from lowbit.common.replay import launch

_LONGEST_RESIDENT_ROW = 32768
# Lets two programs of 16 warps share a multiprocessor, so one loads while the other stores.
_MAX_REGISTERS = 64
_STREAMED_TILE = Tile(1, 16384, 32)


def row_pieces(cols: int, least_head: int = 1024) -> tuple[int, int]:
    """Two powers of two hold a row such as 5120 with no idle registers. The second may be 0."""
    whole = next_power_of_two(cols)
    if cols <= least_head or cols > whole * 3 // 4:
        return whole, 0
    return whole // 2, max(next_power_of_two(cols - whole // 2), whole // 8)


@triton.jit
def cast_pieces(
    pieces: tl.tuple, data_ptr: tl.tensor, places: tl.tuple, masks: tl.tuple, POW2: tl.constexpr
) -> tl.tensor:
    """Casts rows that are held in pieces, and stores each at its places. Returns the scales."""
    amax = tl.max(magnitude_bits(pieces[0]), axis=1, keep_dims=True)
    for i in tl.static_range(1, len(pieces)):
        amax = tl.maximum(amax, tl.max(magnitude_bits(pieces[i]), axis=1, keep_dims=True))
    multiplier, scale = fp8_scaling(amax, POW2)
    for i in tl.static_range(len(pieces)):
        tl.store(data_ptr + places[i], to_e4m3(pieces[i], multiplier), masks[i])
    return scale


@triton.jit(do_not_specialize=["rows"])
def _resident_rows_kernel(
    x_ptr: tl.tensor,
    data_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    row_stride: tl.tensor,
    ROWS: tl.constexpr,
    HEAD: tl.constexpr,
    TAIL: tl.constexpr,
    ALIGN: tl.constexpr,
    POW2: tl.constexpr,
) -> None:
    # Triton learns only of multiples of 16 by itself, and vectorises no access without knowing.
    cols = cols // ALIGN * ALIGN
    row_stride = row_stride // ALIGN * ALIGN
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    x_ptr += row * row_stride
    data_ptr += row * cols
    columns: tl.tuple = (tl.arange(0, HEAD)[None, :],)
    if TAIL:
        columns += (HEAD + tl.arange(0, TAIL)[None, :],)
    inside = row < rows
    pieces = [tl.load(x_ptr + col, inside & (col < cols), other=0.0) for col in columns]
    masks = [inside & (col < cols) for col in columns]
    tl.store(scale_ptr + row, cast_pieces(pieces, data_ptr, columns, masks, POW2), inside)


@triton.jit
def _streamed_row_kernel(
    x_ptr: tl.tensor,
    data_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    cols: tl.tensor,
    row_stride: tl.tensor,
    COLS: tl.constexpr,
    ALIGN: tl.constexpr,
    POW2: tl.constexpr,
) -> None:
    cols = cols // ALIGN * ALIGN
    row = tl.program_id(0).to(tl.int64)
    x_ptr += row * (row_stride // ALIGN * ALIGN)
    data_ptr += row * cols

    largest = tl.zeros((COLS,), tl.int32)
    chunk = tl.zeros((), tl.int64)
    while chunk * COLS < cols:
        col = chunk * COLS + tl.arange(0, COLS)
        x = tl.load(x_ptr + col, col < cols, other=0.0, eviction_policy="evict_last")
        largest = tl.maximum(largest, magnitude_bits(x))
        chunk += 1

    multiplier, scale = fp8_scaling(tl.max(largest), POW2)
    tl.store(scale_ptr + row, scale)
    # Backwards, since the row's end is the likeliest part to be in the cache still.
    while chunk > 0:
        chunk -= 1
        col = chunk * COLS + tl.arange(0, COLS)
        x = tl.load(x_ptr + col, col < cols, eviction_policy="evict_first")
        tl.store(data_ptr + col, to_e4m3(x, multiplier), col < cols)


def quantize_fp8_rowwise(x: Tensor, pow2: bool = False) -> tuple[Tensor, Tensor]:
    matrix = as_matrix(x)
    rows, cols = matrix.shape
    stride = matrix.stride(0)
    align = math.gcd(cols, stride, 16)
    data, scale = outputs.quantize_fp8_rowwise(x)
    if cols <= _LONGEST_RESIDENT_ROW:
        head, tail = row_pieces(cols)
        height, warps = max(2048 // head, 1), max(head // 1024, 4)
        launch(
            _resident_rows_kernel, (-(-rows // height),),
            matrix, data, scale, rows, cols, stride, height, head, tail, align, pow2,
            num_warps=warps, maxnreg=_MAX_REGISTERS if tail else None,
        )  # fmt: skip
    else:
        tile = _STREAMED_TILE
        launch(
            _streamed_row_kernel, (rows,),
            matrix, data, scale, cols, stride, tile.cols, align, pow2, num_warps=tile.warps,
        )  # fmt: skip
    return data, scale
