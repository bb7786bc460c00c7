"""Triton kernels for fp8, mxfp8 and nvfp4. CPU tensors take a plain-torch path instead."""

from lowbit.casts.api import (
    dequantize_fp8_blockwise,
    dequantize_fp8_rowwise,
    dequantize_fp8_tensorwise,
    dequantize_mxfp8,
    dequantize_nvfp4,
    nvfp4_tensor_scale,
    quantize_fp8_blockwise,
    quantize_fp8_rowwise,
    quantize_fp8_tensorwise,
    quantize_mxfp8,
    quantize_nvfp4,
)
from lowbit.gemm.api import fp8_gemm, grouped_gemm, nvfp4_gemm, nvfp4_grouped_gemm
from lowbit.gemm.packing import Nvfp4Weight, pack_nvfp4_weight
from lowbit.models.checkpoints.config import LowbitConfig
from lowbit.models.checkpoints.export import export
from lowbit.models.conversion import convert
from lowbit.models.libraries import extend_libraries
from lowbit.models.warming import warm_up
from lowbit.training.api import grouped_linear
from lowbit.training.linear import Linear
from lowbit.training.moe import MoeBlock

__all__ = [
    "Linear",
    "LowbitConfig",
    "MoeBlock",
    "Nvfp4Weight",
    "convert",
    "dequantize_fp8_blockwise",
    "dequantize_fp8_rowwise",
    "dequantize_fp8_tensorwise",
    "dequantize_mxfp8",
    "dequantize_nvfp4",
    "export",
    "fp8_gemm",
    "grouped_gemm",
    "grouped_linear",
    "nvfp4_gemm",
    "nvfp4_grouped_gemm",
    "nvfp4_tensor_scale",
    "pack_nvfp4_weight",
    "quantize_fp8_blockwise",
    "quantize_fp8_rowwise",
    "quantize_fp8_tensorwise",
    "quantize_mxfp8",
    "quantize_nvfp4",
    "warm_up",
]

extend_libraries()
