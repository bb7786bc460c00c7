"""Sums that several programs share: each leaves its part in fp32, and a second kernel adds them.

The parts are added in a fixed order, so results still repeat bit for bit.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from lowbit.common.replay import launch
from lowbit.gemm.config import MOST_SPLITS
from lowbit.gemm.epilogues import Terms
from lowbit.gemm.sm90.store import Output, Tile

_STEP = tl.constexpr(512)
_MOST_PARTS = tl.constexpr(MOST_SPLITS)


@gluon.jit
def store_part(sums: gl.tensor, out: Output, tile: Tile, SKIPPED: gl.constexpr) -> None:
    """A piece's sums, of (columns, rows), which start SKIPPED rows into the tile."""
    layout: gl.constexpr = sums.type.layout
    columns = tile.column + gl.arange(0, sums.shape[0], gl.SliceLayout(1, layout))[:, None]
    rows = tile.row + SKIPPED + gl.arange(0, sums.shape[1], gl.SliceLayout(0, layout))[None, :]
    places = (tile.part * tile.end + rows).to(gl.int64) * out.width + columns
    gl.store(out.pointer + places, sums, (rows < tile.end) & (columns < out.width))


@triton.jit(do_not_specialize=["count", "M"])
def _add_splits_kernel(
    parts: tl.tensor,
    tensor_scale: tl.tensor,
    bias: tl.tensor | None,
    out: tl.tensor,
    count: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    EPILOGUE: tl.constexpr,
) -> None:
    gdc_wait()
    gdc_launch_dependents()
    across = tl.cdiv(N, _STEP)
    columns = tl.program_id(0) % across * _STEP + tl.arange(0, _STEP)
    row, inside = (tl.program_id(0) // across).to(tl.int64), columns < N
    sums = tl.zeros([_STEP], tl.float32)
    # Unrolled, so that all the loads fly together.
    for i in tl.static_range(_MOST_PARTS):
        sums += tl.load(parts + (i * M + row) * N + columns, inside & (i < count), other=0.0)
    terms = Terms(
        tl.load(tensor_scale), None, None if bias is None else tl.load(bias + columns, inside)
    )
    tl.store(out + row * N + columns, EPILOGUE(sums, terms).to(tl.bfloat16), inside)


def add_splits(
    parts: Tensor, tensor_scale: Tensor | None, bias: Tensor | None, out: Tensor, epilogue: Any
) -> None:
    count, m, n = parts.shape
    launch(
        _add_splits_kernel, (m * -(-n // _STEP.value),),
        parts, tensor_scale, bias, out, count, m, n, epilogue, launch_pdl=True,
    )  # fmt: skip
