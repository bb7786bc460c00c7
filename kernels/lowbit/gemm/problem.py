"""The tensors of one GEMM, and the sizes that decide how to run it."""

from typing import Literal, NamedTuple

import torch

Op = Literal["rowwise", "grouped_fp8", "grouped_bf16"]
OPS: tuple[Op, ...] = ("rowwise", "grouped_fp8", "grouped_bf16")


class Problem(NamedTuple):
    """M rows in all, in G groups, each times its own (N, K) weight. Rowwise has G = 1."""

    op: Op
    g: int
    n: int
    k: int
    m: int
    fast_accum: bool = True

    @property
    def grouped(self) -> bool:
        return self.op != "rowwise"

    @property
    def itemsize(self) -> int:
        return 2 if self.op == "grouped_bf16" else 1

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
