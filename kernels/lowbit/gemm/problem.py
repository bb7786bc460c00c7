"""What a GEMM multiplies: the formats, the sizes that decide how to run it, and the tensors."""

import math
from typing import Literal, NamedTuple

import torch

from lowbit.common.layout import group_slots

Op = Literal["rowwise", "grouped_fp8", "grouped_bf16", "nvfp4", "grouped_nvfp4"]


class Format(NamedTuple):
    dtype: torch.dtype
    # The bytes that the main loop loads for an element.
    width: float
    # Whether the epilogue multiplies by a scale for each row.
    scaled: bool
    # The least compute capability whose tensor cores take it.
    oldest: int
    # Whether it has the layout of `packing`, and is decoded in the main loop.
    packed: bool = False


FP8 = Format(torch.float8_e4m3fn, width=1, scaled=True, oldest=89)
BF16 = Format(torch.bfloat16, width=2, scaled=False, oldest=80)
NVFP4 = Format(torch.int32, width=1 / 2 + 1 / 16, scaled=True, oldest=80, packed=True)


class GemmSpec(NamedTuple):
    """One kind of GEMM. The kernels' load, accumulate and store steps all follow from it."""

    a: Format
    w: Format
    grouped: bool
    # The lengths, in elements, that a step along K may have.
    steps: tuple[int, ...]


SPECS: dict[Op, GemmSpec] = {
    "rowwise": GemmSpec(FP8, FP8, grouped=False, steps=(128, 256, 512)),
    "grouped_fp8": GemmSpec(FP8, FP8, grouped=True, steps=(128, 256, 512)),
    "grouped_bf16": GemmSpec(BF16, BF16, grouped=True, steps=(64, 128, 256)),
    "nvfp4": GemmSpec(BF16, NVFP4, grouped=False, steps=(64, 128, 256, 512)),
    "grouped_nvfp4": GemmSpec(BF16, NVFP4, grouped=True, steps=(64, 128, 256, 512)),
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

    Scales have the shape (..., rows, 1), with strides of 0 where one scale serves many rows.
    """

    a: torch.Tensor
    w: torch.Tensor
    offs: torch.Tensor | None
    a_scale: torch.Tensor | None
    w_scale: torch.Tensor | None
    bias: torch.Tensor | None = None
    # With these, `w` holds the codes of a packed nvfp4 weight.
    block_scales: torch.Tensor | None = None

    @property
    def n(self) -> int:
        return (self.w if self.w_scale is None else self.w_scale).shape[-2]

    def problem(self, fast_accum: bool = True) -> Problem:
        m, k = self.a.shape
        grouped = self.offs is not None
        g = len(self.w) if grouped else 1
        if self.block_scales is not None:
            return Problem("grouped_nvfp4" if grouped else "nvfp4", g, self.n, k, m)
        if self.a_scale is None:
            return Problem("grouped_bf16", g, self.n, k, m)
        return Problem("grouped_fp8" if grouped else "rowwise", g, self.n, k, m, fast_accum)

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
    """From the arguments of the fp8 and bf16 GEMMs, whose scales may be tensorwise."""
    if a_scale is not None and w_scale is not None:
        a_scale, w_scale = a_scale.expand(a.shape[0], 1), w_scale.expand(*w.shape[:-1], 1)
    return Operands(a, w, offs, a_scale, w_scale, bias)


def packed_operands(
    x: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    tensor_scale: torch.Tensor,
    offs: torch.Tensor | None,
    bias: torch.Tensor | None,
    n: int,
) -> Operands:
    """From the arguments of the nvfp4 GEMMs."""
    a = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    w_scale = tensor_scale[..., None, None].expand(*tensor_scale.shape, n, 1)
    return Operands(a, codes, offs, None, w_scale, bias, scales)


def row_strides(tensor: torch.Tensor) -> list[int]:
    """Of all axes but K. One of length 1 may have any stride, aligned or not; it is never used."""
    shape, strides = tensor.shape, tensor.stride()
    return [strides[axis] if shape[axis] > 1 else 16 for axis in range(len(shape) - 1)]
