"""torchao's casts behind lowbit's signatures: peers for the benchmarks, an oracle for the tests."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

E4M3 = torch.float8_e4m3fn


def load(name: str) -> Callable[..., Any] | None:
    """torchao's counterpart of the lowbit function `name`, if it has one. Imports torchao."""
    from torchao.float8.config import ScalingGranularity
    from torchao.float8.float8_utils import tensor_to_scale, to_fp8_saturated
    from torchao.prototype.mx_formats.config import ScaleCalculationMode
    from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, nvfp4_quantize
    from torchao.prototype.mx_formats.utils import to_blocked

    def fp8(x: Tensor, **scaling: Any) -> tuple[Tensor, Tensor]:
        multiplier = tensor_to_scale(x, E4M3, **scaling)
        return to_fp8_saturated(x.float() * multiplier, E4M3), multiplier.reciprocal()

    def fp8_rowwise(x: Tensor, pow2: bool = False) -> tuple[Tensor, Tensor]:
        rowwise = ScalingGranularity.AXISWISE
        return fp8(x, scaling_granularity=rowwise, axiswise_dim=-1, round_scales_to_power_of_2=pow2)

    def mxfp8(
        x: Tensor, along: str = "dim0", mode: str = "floor", swizzle: bool = False
    ) -> tuple[Tensor, Tensor]:
        rounding = ScaleCalculationMode.FLOOR if mode == "floor" else ScaleCalculationMode.RCEIL
        scales, data = to_mx(x if along == "dim0" else x.t().contiguous(), E4M3, 32, rounding)
        return data if along == "dim0" else data.t(), to_blocked(scales) if swizzle else scales

    def nvfp4(
        x: Tensor, tensor_scale: Tensor | None = None, swizzle: bool = False
    ) -> tuple[Tensor, Tensor]:
        scales, data = nvfp4_quantize(x, 16, tensor_scale)
        return data, to_blocked(scales) if swizzle else scales

    def from_mxfp8(data: Tensor, scales: Tensor, dtype: torch.dtype) -> Any:
        return to_dtype(data, scales, E4M3, 32, dtype)

    def from_nvfp4(data: Tensor, scales: Tensor, dtype: torch.dtype) -> Any:
        return NVFP4Tensor(data, scales, 16, dtype).dequantize(dtype)

    casts: dict[str, Callable[..., Any]] = {
        "quantize_fp8_tensorwise": fp8,
        "quantize_fp8_rowwise": fp8_rowwise,
        "quantize_mxfp8": mxfp8,
        "quantize_nvfp4": nvfp4,
        "dequantize_mxfp8": from_mxfp8,
        "dequantize_nvfp4": from_nvfp4,
    }
    return casts.get(name)
