"""The Triton launchers. Each has its reference's name and arguments, and takes no empty tensor."""

from lowbit.casts.kernels.dequantize import dequantize_fp8, dequantize_mxfp8, dequantize_nvfp4
from lowbit.casts.kernels.fp8_blockwise import dequantize_fp8_blockwise, quantize_fp8_blockwise
from lowbit.casts.kernels.fp8_rowwise import quantize_fp8_rowwise
from lowbit.casts.kernels.mxfp8 import quantize_mxfp8
from lowbit.casts.kernels.nvfp4 import quantize_nvfp4
from lowbit.casts.kernels.tensorwise import nvfp4_tensor_scale, quantize_fp8_tensorwise

__all__ = [
    "dequantize_fp8",
    "dequantize_fp8_blockwise",
    "dequantize_mxfp8",
    "dequantize_nvfp4",
    "nvfp4_tensor_scale",
    "quantize_fp8_blockwise",
    "quantize_fp8_rowwise",
    "quantize_fp8_tensorwise",
    "quantize_mxfp8",
    "quantize_nvfp4",
]
