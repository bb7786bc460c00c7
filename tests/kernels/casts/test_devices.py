"""GPUs that lowbit's kernels cannot run on. CPU tensors stand in for tensors on them."""

from types import SimpleNamespace

import pytest
import torch

import lowbit
from lowbit.common import torch_internals
from lowbit.common.device import gpu_of

X = torch.ones(32, 32, dtype=torch.bfloat16)
OFFS = torch.tensor([32], dtype=torch.int32)
TENSORWISE, ROWWISE = lowbit.quantize_fp8_tensorwise(X), lowbit.quantize_fp8_rowwise(X)
MXFP8, NVFP4 = lowbit.quantize_mxfp8(X), lowbit.quantize_nvfp4(X)
BLOCK = lowbit.MoeBlock(32, 32, 2, recipe="bf16")
LAYER = lowbit.Linear(32, 32, recipe="bf16")
PACKED, STACK = (
    lowbit.pack_nvfp4_weight(*NVFP4),
    lowbit.pack_nvfp4_weight(*(t[None] for t in NVFP4)),
)

LAUNCH_NOTHING = {"LowbitConfig", "Nvfp4Weight", "export"}
CALLS = {
    "Linear": lambda: LAYER(X),
    "convert": lambda: lowbit.convert(LAYER, "bf16"),
    "nvfp4_gemm": lambda: lowbit.nvfp4_gemm(X, PACKED),
    "nvfp4_grouped_gemm": lambda: lowbit.nvfp4_grouped_gemm(X, STACK, OFFS),
    "pack_nvfp4_weight": lambda: lowbit.pack_nvfp4_weight(*NVFP4),
    "warm_up": lambda: lowbit.warm_up(LAYER, 4),
    "MoeBlock": lambda: BLOCK(X),
    "dequantize_fp8_blockwise": lambda: lowbit.dequantize_fp8_blockwise(*ROWWISE),
    "dequantize_fp8_rowwise": lambda: lowbit.dequantize_fp8_rowwise(*ROWWISE),
    "dequantize_fp8_tensorwise": lambda: lowbit.dequantize_fp8_tensorwise(*TENSORWISE),
    "dequantize_mxfp8": lambda: lowbit.dequantize_mxfp8(*MXFP8),
    "dequantize_nvfp4": lambda: lowbit.dequantize_nvfp4(*NVFP4),
    "fp8_gemm": lambda: lowbit.fp8_gemm(ROWWISE[0], ROWWISE[0], ROWWISE[1], ROWWISE[1]),
    "grouped_gemm": lambda: lowbit.grouped_gemm(X, X[None], OFFS),
    "grouped_linear": lambda: lowbit.grouped_linear(X, X[None], OFFS, recipe="bf16"),
    "nvfp4_tensor_scale": lambda: lowbit.nvfp4_tensor_scale(X),
    "quantize_fp8_blockwise": lambda: lowbit.quantize_fp8_blockwise(X),
    "quantize_fp8_rowwise": lambda: lowbit.quantize_fp8_rowwise(X),
    "quantize_fp8_tensorwise": lambda: lowbit.quantize_fp8_tensorwise(X),
    "quantize_mxfp8": lambda: lowbit.quantize_mxfp8(X),
    "quantize_nvfp4": lambda: lowbit.quantize_nvfp4(X),
}


@pytest.fixture
def pretend(monkeypatch):
    def pretend(name, major, minor, hip=None):
        found = SimpleNamespace(name=name, major=major, minor=minor, multi_processor_count=104)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: found)
        monkeypatch.setattr(torch_internals, "current_device", lambda: 0)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)

    gpu_of.cache_clear()
    yield pretend
    gpu_of.cache_clear()


@pytest.mark.parametrize("name", sorted({*lowbit.__all__} - LAUNCH_NOTHING))
def test_on_rocm_everything_public_refuses_though_the_gpu_claims_hoppers_capability(name, pretend):
    pretend("AMD Instinct MI250X", 9, 0, hip="7.0")
    with pytest.raises(ValueError, match=r"NVIDIA GPU, and cannot run on ROCm \(AMD Instinct"):
        CALLS[name]()


@pytest.mark.parametrize("name", ["quantize_nvfp4", "grouped_linear"])
def test_a_gpu_older_than_hopper_is_refused_by_name(name, pretend):
    pretend("NVIDIA L4", 8, 9)
    with pytest.raises(ValueError, match=rf"{name} needs .* 9\.0 or later, and the NVIDIA L4 has"):
        CALLS[name]()
