"""What a GEMM multiplies: the formats, the sizes that decide how to run it, and the tensors."""

from typing import Literal, NamedTuple

import torch

from lowbit.common.formats import FP8_BLOCK, blocks_shape
from lowbit.common.layout import as_rows, group_slots

Op = Literal[
    "rowwise",
    "grouped_fp8",
    "grouped_bf16",
    "nvfp4",
    "grouped_nvfp4",
    "nvfp4_transposed",
    "grouped_nvfp4_transposed",
    "blockwise",
    "grouped_blockwise",
    "grouped_fp8_transposed",
]


class Granularity(NamedTuple):
    """The elements that share a scale: some rows, to a depth along K. A depth of 0 is all of K."""

    rows: int
    depth: int


ROW, STRIP, SQUARE = Granularity(1, 0), Granularity(1, FP8_BLOCK), Granularity(FP8_BLOCK, FP8_BLOCK)


class Format(NamedTuple):
    dtype: torch.dtype
    # The bytes that the main loop loads for an element.
    width: float
    # The epilogue applies the scales of whole rows, and the main loop any others.
    scales: Granularity | None
    # The least compute capability whose tensor cores take it.
    oldest: int
    # Whether it has the layout of `packing`, and is decoded in the main loop.
    packed: bool = False
    # Whether it is stored as (K, N).
    transposed: bool = False
    # Whether the main loop rounds it to e4m3, under scales that are powers of two.
    rounded: bool = False


FP8 = Format(torch.float8_e4m3fn, width=1, scales=ROW, oldest=89)
FP8_STRIPS, FP8_SQUARES = FP8._replace(scales=STRIP), FP8._replace(scales=SQUARE)
BF16 = Format(torch.bfloat16, width=2, scales=None, oldest=80)
UNROUNDED = Format(torch.bfloat16, width=2, scales=ROW, oldest=89, transposed=True, rounded=True)
NVFP4 = Format(torch.int32, width=1 / 2 + 1 / 16, scales=ROW, oldest=80, packed=True)
NVFP4_TRANSPOSED = NVFP4._replace(transposed=True)


class GemmSpec(NamedTuple):
    """One kind of GEMM. The kernels' load, accumulate and store steps all follow from it."""

    a: Format
    w: Format
    grouped: bool
    # The lengths, in elements, that a step along K may have.
    steps: tuple[int, ...]

    @property
    def blockwise(self) -> bool:
        return self.a.scales == STRIP


SPECS: dict[Op, GemmSpec] = {
    "rowwise": GemmSpec(FP8, FP8, grouped=False, steps=(128, 256, 512)),
    "grouped_fp8": GemmSpec(FP8, FP8, grouped=True, steps=(128, 256, 512)),
    "grouped_bf16": GemmSpec(BF16, BF16, grouped=True, steps=(64, 128, 256)),
    "nvfp4": GemmSpec(BF16, NVFP4, grouped=False, steps=(64, 128, 256, 512)),
    "grouped_nvfp4": GemmSpec(BF16, NVFP4, grouped=True, steps=(64, 128, 256, 512)),
    "nvfp4_transposed": GemmSpec(BF16, NVFP4_TRANSPOSED, grouped=False, steps=(64, 128, 256)),
    "grouped_nvfp4_transposed": GemmSpec(
        BF16, NVFP4_TRANSPOSED, grouped=True, steps=(64, 128, 256)
    ),
    "blockwise": GemmSpec(FP8_STRIPS, FP8_SQUARES, grouped=False, steps=(128, 256)),
    "grouped_blockwise": GemmSpec(FP8_STRIPS, FP8_SQUARES, grouped=True, steps=(128, 256)),
    "grouped_fp8_transposed": GemmSpec(FP8, UNROUNDED, grouped=True, steps=(128,)),
}
OPS = tuple(SPECS)


class Problem(NamedTuple):
    """M rows in all, in G groups, each times its own (N, K) weight. An ungrouped one has G = 1."""

    op: Op
    g: int
    n: int
    k: int
    m: int
    fast_accum: bool = True

    @property
    def spec(self) -> GemmSpec:
        return SPECS[self.op]

    @property
    def grouped(self) -> bool:
        return self.spec.grouped

    @property
    def exact(self) -> bool:
        """Whether the sum moves to float32 every 128 products, as it must under block scales."""
        return self.spec.blockwise or not self.fast_accum

    @property
    def group_slots(self) -> int:
        return group_slots(self.g) if self.grouped else 0

    def bytes_moved(self, weights: float) -> float:
        """When this many of the groups have rows."""
        row = self.k * self.spec.a.width + 2 * self.n
        return weights * self.n * self.k * self.spec.w.width + self.m * row

    def __str__(self) -> str:
        groups = f" G={self.g}" if self.grouped else ""
        return f"{self.op}{groups} N={self.n} K={self.k} M={self.m}"


class Operands(NamedTuple):
    """Checked inputs. Without `offs`, the weight's tensors have no group axis.

    Scales have the shape that the op's formats give them, with strides of 0 where one serves many.
    """

    op: Op
    a: torch.Tensor
    w: torch.Tensor
    offs: torch.Tensor | None
    a_scale: torch.Tensor | None
    w_scale: torch.Tensor | None
    bias: torch.Tensor | None = None
    # With these, `w` holds the codes of a packed nvfp4 weight.
    block_scales: torch.Tensor | None = None
    # One row of bf16, which Hopper's rowwise kernel first casts into `a` and `a_scale`.
    uncast: torch.Tensor | None = None

    @property
    def n(self) -> int:
        by_row = SPECS[self.op].w.scales == ROW
        return (self.w_scale if by_row and self.w_scale is not None else self.w).shape[-2]

    def problem(self, fast_accum: bool = True) -> Problem:
        m, k = self.a.shape
        spec = SPECS[self.op]
        g = len(self.w) if spec.grouped else 1
        return Problem(self.op, g, self.n, k, m, fast_accum or spec.a != FP8)

    def new_output(self) -> torch.Tensor:
        return self.a.new_empty((self.a.shape[0], self.n), dtype=torch.bfloat16)


def dense_operands(
    a: torch.Tensor,
    w: torch.Tensor,
    offs: torch.Tensor | None,
    a_scale: torch.Tensor | None,
    w_scale: torch.Tensor | None,
    bias: torch.Tensor | None,
) -> Operands:
    """From the arguments of the fp8 and bf16 GEMMs. The weight's scales say which one it is."""
    op: Op = "grouped_bf16"
    if a_scale is not None and w_scale is not None:
        if has_block_scales(w, w_scale):
            op = "blockwise" if offs is None else "grouped_blockwise"
            a_scale = a_scale.expand(blocks_shape(a.shape, 1))
        else:
            op = "rowwise" if offs is None else "grouped_fp8"
            a_scale, w_scale = a_scale.expand(a.shape[0], 1), w_scale.expand(*w.shape[:-1], 1)
    return Operands(op, a, w, offs, a_scale, w_scale, bias)


def has_block_scales(w: torch.Tensor, w_scale: torch.Tensor) -> bool:
    """N is a multiple of 16, so it never has as many blocks as rows."""
    return w_scale.ndim == w.ndim and w_scale.shape[-2] != w.shape[-2]


def packed_operands(
    x: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    tensor_scale: torch.Tensor,
    offs: torch.Tensor | None,
    bias: torch.Tensor | None,
    n: int,
    transposed: bool = False,
) -> Operands:
    """From the arguments of the nvfp4 GEMMs. `n` is the result's width."""
    op: Op = "nvfp4" if offs is None else "grouped_nvfp4"
    if transposed:
        op = "nvfp4_transposed" if offs is None else "grouped_nvfp4_transposed"
    w_scale = tensor_scale[..., None, None].expand(*tensor_scale.shape, n, 1)
    return Operands(op, as_rows(x), codes, offs, None, w_scale, bias, scales)


def row_strides(tensor: torch.Tensor) -> list[int]:
    """Of all axes but K. One of length 1 may have any stride, aligned or not; it is never used."""
    shape, strides = tensor.shape, tensor.stride()
    return [strides[axis] if shape[axis] > 1 else 16 for axis in range(len(shape) - 1)]
