"""What a GEMM multiplies: the formats, the sizes that decide how to run it, and the tensors."""

from typing import Literal, NamedTuple

import torch

from lowbit.common.layout import group_slots

Op = Literal["rowwise", "grouped_fp8", "grouped_bf16"]


class Format(NamedTuple):
    dtype: torch.dtype
    # The bytes that the main loop loads for an element.
    width: float
    # Whether the epilogue multiplies by a scale for each row.
    scaled: bool
    # The least compute capability whose tensor cores take it.
    oldest: int


FP8 = Format(torch.float8_e4m3fn, width=1, scaled=True, oldest=89)
BF16 = Format(torch.bfloat16, width=2, scaled=False, oldest=80)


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
}
OPS = tuple(SPECS)


class Problem(NamedTuple):
    """M rows in all, in G groups, each times its own (N, K) weight. Rowwise has G = 1."""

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
    """Checked inputs. Rowwise has no `offs`, and its `w` and `w_scale` have no group axis."""

    a: torch.Tensor
    w: torch.Tensor
    offs: torch.Tensor | None
    a_scale: torch.Tensor | None
    w_scale: torch.Tensor | None

    def problem(self, fast_accum: bool = True) -> Problem:
        m, k = self.a.shape
        if self.offs is None:
            return Problem("rowwise", 1, self.w.shape[0], k, m, fast_accum)
        g, n, _ = self.w.shape
        if self.a_scale is None:
            return Problem("grouped_bf16", g, n, k, m)
        return Problem("grouped_fp8", g, n, k, m, fast_accum)

    def new_output(self) -> torch.Tensor:
        return self.a.new_empty((self.a.shape[0], self.w.shape[-2]), dtype=torch.bfloat16)


def row_strides(tensor: torch.Tensor) -> list[int]:
    """Of all axes but K. One of length 1 may have any stride, aligned or not; it is never used."""
    shape, strides = tensor.shape, tensor.stride()
    return [strides[axis] if shape[axis] > 1 else 16 for axis in range(len(shape) - 1)]
