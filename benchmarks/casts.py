"""The quantisation casts on bf16 data, beside torch.compile of their references and torchao."""

import functools
import importlib.util
import math
from collections.abc import Callable
from typing import Any

import torch

import lowbit
from kernelwatch import KernelBenchmark, gpu_available
from lowbit.casts import reference

from . import _torchao_casts

Shape = tuple[int, int]
Calls = dict[str, Callable[..., Any]]

if gpu_available():
    LARGE = [(16384, 16384), (16384, 14336)]
    EVERY = [(16, 4096), (4096, 4096), *LARGE]
else:
    LARGE = EVERY = [(256, 1024)]

# Bytes an element: two of bf16, the quantised data, and its share of a block's scale.
FP8_BYTES = 2 + 1
MXFP8_BYTES = 2 + 1 + 1 / 32
NVFP4_BYTES = 2 + 1 / 2 + 1 / 16


class _Cast(KernelBenchmark):
    params = [LARGE]
    param_names = ["shape"]
    tolerance = 0.0

    kernel: str
    options: dict[str, Any] = {}
    element_bytes: float

    def inputs(self, shape: Shape) -> tuple[Any, ...]:
        return (torch.randn(shape, dtype=torch.bfloat16, device=self.device),)

    def call(self, *inputs: Any) -> Any:
        return getattr(lowbit, self.kernel)(*inputs, **self.options)

    def reference(self, *inputs: Any) -> Any:
        return getattr(reference, self.kernel)(*inputs, **self.options)

    def bytes_moved(self, shape: Shape) -> float:
        return math.prod(shape) * self.element_bytes

    def baselines(self, shape: Shape) -> Calls:
        if self.device != "cuda":
            return {}
        return {"torch.compile": _compile(self.reference)}

    def peers(self, shape: Shape) -> Calls:
        if self.device != "cuda" or not importlib.util.find_spec("torchao"):
            return {}
        peer = _torchao_casts.load(self.kernel)
        return {"torchao": _compile(functools.partial(peer, **self.options))} if peer else {}


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, fullgraph=True, dynamic=False)


class Fp8Tensorwise(_Cast):
    """Counted as one read, though the amax costs a second: 60% of the ceiling is the most."""

    params = [EVERY]
    kernel = "quantize_fp8_tensorwise"
    element_bytes = FP8_BYTES


class Fp8Rowwise(_Cast):
    params = [EVERY]
    kernel = "quantize_fp8_rowwise"
    element_bytes = FP8_BYTES


class _Blockwise(_Cast):
    kernel = "quantize_fp8_blockwise"
    rows: int

    def call(self, *inputs: Any) -> Any:
        return lowbit.quantize_fp8_blockwise(inputs[0], (self.rows, 128))

    def reference(self, *inputs: Any) -> Any:
        return reference.quantize_fp8_blockwise(inputs[0], self.rows)

    def peers(self, shape: Shape) -> Calls:
        return {}


class Fp8Strips(_Blockwise):
    params = [EVERY]
    rows = 1
    element_bytes = FP8_BYTES + 4 / 128


class Fp8Squares(_Blockwise):
    rows = 128
    element_bytes = FP8_BYTES


class Mxfp8Dim0(_Cast):
    params = [EVERY]
    kernel = "quantize_mxfp8"
    element_bytes = MXFP8_BYTES


class Mxfp8Dim0RceilSwizzled(_Cast):
    kernel = "quantize_mxfp8"
    options = {"mode": "rceil", "swizzle": True}
    element_bytes = MXFP8_BYTES


class Mxfp8Dim1(_Cast):
    # Blocks run down the columns, so 16 rows are too few.
    params = [[shape for shape in EVERY if shape[0] >= 32]]
    kernel = "quantize_mxfp8"
    options = {"along": "dim1"}
    element_bytes = MXFP8_BYTES


class Mxfp8Dim1RceilSwizzled(_Cast):
    kernel = "quantize_mxfp8"
    options = {"along": "dim1", "mode": "rceil", "swizzle": True}
    element_bytes = MXFP8_BYTES


class Nvfp4(_Cast):
    params = [EVERY]
    kernel = "quantize_nvfp4"
    element_bytes = NVFP4_BYTES


class Nvfp4Swizzled(_Cast):
    kernel = "quantize_nvfp4"
    options = {"swizzle": True}
    element_bytes = NVFP4_BYTES


class Nvfp4TensorScaleSwizzled(Nvfp4Swizzled):
    """The tensor scale is given, as it is after calibration."""

    def inputs(self, shape: Shape) -> tuple[Any, ...]:
        (x,) = super().inputs(shape)
        return x, lowbit.nvfp4_tensor_scale(x)

    def call(self, *inputs: Any) -> Any:
        x, tensor_scale = inputs
        return lowbit.quantize_nvfp4(x, tensor_scale=tensor_scale, **self.options)


class _Dequantize(_Cast):
    options = {"dtype": torch.bfloat16}

    def inputs(self, shape: Shape) -> tuple[Any, ...]:
        quantize = getattr(lowbit, self.kernel.removeprefix("de"))
        return tuple(quantize(*super().inputs(shape)))


class _DequantizeFp8(_Dequantize):
    element_bytes = FP8_BYTES

    def reference(self, *inputs: Any) -> Any:
        return reference.dequantize_fp8(*inputs, **self.options)


class DequantizeFp8Tensorwise(_DequantizeFp8):
    kernel = "dequantize_fp8_tensorwise"


class DequantizeFp8Rowwise(_DequantizeFp8):
    kernel = "dequantize_fp8_rowwise"


class DequantizeMxfp8(_Dequantize):
    kernel = "dequantize_mxfp8"
    element_bytes = MXFP8_BYTES


class DequantizeNvfp4(_Dequantize):
    kernel = "dequantize_nvfp4"
    element_bytes = NVFP4_BYTES
