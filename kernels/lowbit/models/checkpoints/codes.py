"""A quantised matrix as checkpoints lay it out, and the exact way to and from lowbit's layout."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lowbit.casts.api import dequantize_fp8_blockwise, dequantize_nvfp4
from lowbit.common.formats import FP8_BLOCK
from lowbit.gemm.packing import pack_nvfp4_weight, unpack_parts
from lowbit.training.stacks import build, tensors_of
from lowbit.training.weights import QuantizedWeight

ROWWISE, BLOCKWISE, NVFP4 = "fp8_weights", "fp8_blockwise_weights", "nvfp4_weights"
BLOCK = FP8_BLOCK


class Codes(NamedTuple):
    recipe: str
    data: Tensor  # e4m3 (N, K), or pairs of nvfp4 codes (N, K/2)
    scales: Tensor  # fp32 for each row or block, or e4m3 (N, K/16)
    tensor_scale: Tensor | None = None

    @classmethod
    def of(cls, weight: QuantizedWeight) -> "Codes":
        held = tensors_of(weight)
        if weight.recipe == NVFP4:
            data, scales = unpack_parts(held["codes"], held["scales"], *weight.shape)
            return cls(NVFP4, data, scales, held["tensor_scale"].view(torch.float32))
        data, scales = held["codes"].view(torch.float8_e4m3fn), held["scales"].view(torch.float32)
        return cls(weight.recipe, data, scales)

    @classmethod
    def join(cls, parts: Sequence["Codes"]) -> "Codes":
        """One's rows after another's. They must share a tensor scale, and end on whole blocks."""
        data, scales = torch.cat([p.data for p in parts]), torch.cat([p.scales for p in parts])
        return parts[0]._replace(data=data, scales=scales)

    def take(self, rows: Tensor) -> "Codes | None":
        """Those rows, or None if that would cut a block."""
        scaled = rows
        if self.recipe == BLOCKWISE:
            scaled = rows[::BLOCK] // BLOCK
            if not torch.equal(scaled.repeat_interleave(BLOCK)[: len(rows)], rows // BLOCK):
                return None
        return self._replace(data=self.data[rows], scales=self.scales[scaled])

    def hold(self) -> QuantizedWeight:
        if self.recipe != NVFP4:
            bits = {"codes": self.data.view(torch.uint8), "scales": self.scales.view(torch.int32)}
            return build(self.recipe, tuple(self.data.shape), bits)
        packed = pack_nvfp4_weight(self.data, self.scales, tensor_scale=self.tensor_scale)
        outer = packed.tensor_scale.view(torch.int32)
        bits = {"codes": packed.codes, "scales": packed.scales, "tensor_scale": outer}
        return build(NVFP4, packed.shape, bits)

    def values(self) -> Tensor:
        """In fp32, whatever the sizes are."""
        if self.recipe == NVFP4:
            return dequantize_nvfp4(self.data, self.scales, tensor_scale=self.tensor_scale)
        if self.recipe == BLOCKWISE:
            return dequantize_fp8_blockwise(self.data, self.scales, (BLOCK, BLOCK))
        return self.data.float() * self.scales
