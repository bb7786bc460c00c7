"""nvfp4 inputs, and an oracle that knows nothing of the packed layout."""

import itertools
from typing import NamedTuple

import torch

import lowbit
from gemm.cases import FP8
from lowbit.gemm.problem import packed_operands


class Case(NamedTuple):
    x: torch.Tensor
    weight: lowbit.Nvfp4Weight
    offs: torch.Tensor | None
    # The weight's values in float64.
    values: torch.Tensor

    def call(self, **options):
        if self.offs is None:
            return lowbit.nvfp4_gemm(self.x, self.weight, **options)
        return lowbit.nvfp4_grouped_gemm(self.x, self.weight, self.offs)

    def operands(self, bias=None):
        return packed_operands(self.x, *self.weight[:3], self.offs, bias, self.weight.shape[-2])

    def transposed(self):
        """The operands of the input's gradient, and its value."""
        grad = make(len(self.x), 16, self.values.shape[-2], self.x.device).x
        operands = packed_operands(grad, *self.weight[:3], self.offs, None, self.x.shape[1], True)
        return operands, self._replace(x=grad, values=self.values.mT).oracle()

    def oracle(self, ends=None):
        x = self.x.double()
        if self.offs is None:
            return x @ self.values.T
        out = x.new_zeros(len(x), self.values.shape[1])
        for values, rows in zip(
            self.values, itertools.pairwise([0, *(ends or self.offs.tolist())]), strict=True
        ):
            out[slice(*rows)] = x[slice(*rows)] @ values.T
        return out


def make(sizes, n, k, device="cpu", *, unused=0):
    """A list of sizes gives groups. Every code occurs, and any order of summing agrees."""
    grouped = isinstance(sizes, list)
    groups, m = ((len(sizes),), sum(sizes) + unused) if grouped else ((), sizes)
    source = torch.Generator().manual_seed(m + n + k)
    x = torch.randint(-2, 3, (m, k), generator=source).bfloat16()
    data = torch.randint(256, (*groups, n, k // 2), generator=source, dtype=torch.uint8)
    scales = (torch.randint(1, 16, (*groups, n, k // 16), generator=source) / 4).to(FP8)
    outer = 2.0 ** torch.randint(-3, 4, groups, generator=source)
    values = lowbit.dequantize_nvfp4(data, scales).double() * outer[..., None, None]
    data, scales, outer = data.to(device), scales.to(device), outer.to(device)
    weight = lowbit.pack_nvfp4_weight(data, scales, tensor_scale=outer)
    offs = torch.tensor(sizes).cumsum(0).to(device, torch.int32) if grouped else None
    return Case(x.to(device), weight, offs, values.to(device))


def every_code_under_every_scale(device="cpu"):
    """Row r has the scale byte r, and each code in each place. x picks out the values."""
    codes = (torch.arange(16)[:, None] + torch.arange(16)).flatten() % 16
    data = (codes[0::2] | codes[1::2] << 4).to(torch.uint8).repeat(256, 1)
    scales = torch.arange(256, dtype=torch.uint8)[:, None].repeat(1, 16).view(FP8)
    weight = lowbit.pack_nvfp4_weight(data.to(device), scales.to(device))
    values = lowbit.dequantize_nvfp4(data, scales, dtype=torch.bfloat16).double()
    return Case(torch.eye(256, device=device).bfloat16(), weight, None, values.to(device))
