"""Triton kernels for fp8, mxfp8 and nvfp4. CPU tensors take a plain-torch path instead."""

from lowbit.casts.api import (
    dequantize_fp8_rowwise,
    dequantize_fp8_tensorwise,
    dequantize_mxfp8,
    dequantize_nvfp4,
    nvfp4_tensor_scale,
    quantize_fp8_rowwise,
    quantize_fp8_tensorwise,
    quantize_mxfp8,
    quantize_nvfp4,
)
from lowbit.gemm.api import fp8_gemm, grouped_gemm
from lowbit.training.api import grouped_linear
from lowbit.training.moe import MoeBlock

__all__ = [
    "MoeBlock",
    "dequantize_fp8_rowwise",
    "dequantize_fp8_tensorwise",
    "dequantize_mxfp8",
    "dequantize_nvfp4",
    "fp8_gemm",
    "grouped_gemm",
    "grouped_linear",
    "nvfp4_tensor_scale",
    "quantize_fp8_rowwise",
    "quantize_fp8_tensorwise",
    "quantize_mxfp8",
    "quantize_nvfp4",
]
