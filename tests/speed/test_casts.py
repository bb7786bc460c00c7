"""The quick local loop: `pytest tests/speed --benchmark-autosave`, then `--benchmark-compare`."""

import pytest
import torch

import lowbit

PLACES = [
    pytest.param(("cpu", (64, 256)), id="cpu"),
    pytest.param(("cuda", (4096, 4096)), id="gpu", marks=pytest.mark.gpu),
]
# Each format, its options, and the error that rounding to it costs on normal data.
CASTS = {
    "fp8_tensorwise": ("fp8_tensorwise", {}, 0.0265),
    "fp8_rowwise": ("fp8_rowwise", {}, 0.026),
    "mxfp8_dim0": ("mxfp8", {}, 0.029),
    "mxfp8_dim1": ("mxfp8", {"along": "dim1"}, 0.029),
    "nvfp4": ("nvfp4", {}, 0.095),
}


@pytest.fixture(params=PLACES)
def x(request):
    device, shape = request.param
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("the GPU is timed instead")
    torch.manual_seed(0)
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def relative_error(restored, x):
    return float((restored - x).norm() / x.float().norm())


@pytest.mark.benchmark(group="quantize")
@pytest.mark.parametrize("cast", CASTS)
def test_a_cast_loses_what_its_format_must_and_no_more(kernel_benchmark, x, cast):
    kind, options, error = CASTS[cast]
    quantized = kernel_benchmark(getattr(lowbit, f"quantize_{kind}"), x, **options)
    restored = getattr(lowbit, f"dequantize_{kind}")(*quantized, **options)
    assert relative_error(restored, x) == pytest.approx(error, rel=0.1)


@pytest.mark.benchmark(group="dequantize")
@pytest.mark.parametrize("cast", ["mxfp8_dim0", "nvfp4"])
def test_dequantizing_restores_the_values_to_the_formats_precision(kernel_benchmark, x, cast):
    kind, _, error = CASTS[cast]
    quantized = getattr(lowbit, f"quantize_{kind}")(x)
    restored = kernel_benchmark(getattr(lowbit, f"dequantize_{kind}"), *quantized)
    assert relative_error(restored, x) == pytest.approx(error, rel=0.1)
