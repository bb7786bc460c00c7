"""The quick local loop: `pytest tests/speed --benchmark-autosave`, then `--benchmark-compare`."""

import pytest
import torch

import lowbit
from lowbit.casts import reference

PLACES = [
    pytest.param(("cpu", (64, 256)), id="cpu"),
    pytest.param(("cuda", (4096, 4096)), id="gpu", marks=pytest.mark.gpu),
]
CASTS = {
    "fp8_tensorwise": ("quantize_fp8_tensorwise", {}),
    "fp8_rowwise": ("quantize_fp8_rowwise", {}),
    "mxfp8_dim0": ("quantize_mxfp8", {}),
    "mxfp8_dim1": ("quantize_mxfp8", {"along": "dim1"}),
    "nvfp4": ("quantize_nvfp4", {}),
}


@pytest.fixture(params=PLACES)
def x(request):
    device, shape = request.param
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("the GPU is timed instead")
    torch.manual_seed(0)
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def bits(tensor):
    return tensor.contiguous().reshape(-1).view(torch.uint8)


@pytest.mark.benchmark(group="quantize")
@pytest.mark.parametrize("cast", CASTS)
def test_a_cast_gives_its_references_bits(kernel_benchmark, x, cast):
    name, options = CASTS[cast]
    outputs = kernel_benchmark(getattr(lowbit, name), x, **options)
    for actual, expected in zip(outputs, getattr(reference, name)(x, **options), strict=True):
        assert torch.equal(bits(actual), bits(expected))


@pytest.mark.benchmark(group="dequantize")
@pytest.mark.parametrize(("kind", "error"), [("mxfp8", 0.05), ("nvfp4", 0.12)])
def test_dequantizing_restores_the_values_to_the_formats_precision(
    kernel_benchmark, x, kind, error
):
    quantized = getattr(lowbit, f"quantize_{kind}")(x)
    dequantize = getattr(lowbit, f"dequantize_{kind}")
    restored = kernel_benchmark(dequantize, *quantized, dtype=torch.float32)
    assert (restored - x).norm() < error * x.float().norm()
