"""The kernels against the references: on a GPU, or on the CPU under TRITON_INTERPRET=1."""

import math
import os

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime import interpreter

from casts.quick_interpreter import hasten_interpreter
from casts.samples import (
    WIDE_DTYPES,
    Cast,
    assert_same_bits,
    assert_same_values,
    each_cast,
    hard_rows,
    normal,
)
from lowbit.casts import kernels, reference

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
pytestmark = (
    pytest.mark.filterwarnings("ignore::RuntimeWarning") if INTERPRETED else pytest.mark.gpu
)


def convert_as_hardware_does(array, source, target, rounding):
    types = {
        tl.float8e4nv: (torch.float8_e4m3fn, torch.uint8),
        tl.bfloat16: (torch.bfloat16, torch.int16),
        tl.float32: (torch.float32, torch.int32),
    }
    values = torch.from_numpy(np.array(array)).view(types[source][0]).float()
    if target == tl.float8e4nv:
        values = values.clamp(-448, 448).masked_fill(values.isnan(), math.nan)
    return values.to(types[target][0]).view(types[target][1]).numpy()


@pytest.fixture(autouse=True)
def faithful_interpreter(monkeypatch):
    """The interpreter's own conversions round wrongly; all else in the kernels runs as written."""
    monkeypatch.setattr(interpreter, "_convert_float", convert_as_hardware_does)
    if INTERPRETED:
        hasten_interpreter(monkeypatch)


@pytest.fixture(autouse=True)
def poisoned_outputs(monkeypatch):
    """Fresh outputs hold 0x7F, so that a byte which no kernel wrote cannot pass for a zero."""
    new_empty = torch.Tensor.new_empty

    def poisoned(*args, **kwargs):
        tensor = new_empty(*args, **kwargs)
        tensor.view(-1).view(torch.uint8).fill_(0x7F)
        return tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


def check(cast, x, dtype=torch.float32):
    """Quantise and dequantise x, which is on DEVICE, and compare with the CPU's answers."""
    expected = cast.quantize(reference, x.cpu())
    actual = cast.quantize(kernels, x)
    assert_same_bits(actual, expected)
    assert actual[0].stride() == expected[0].stride() or 1 in x.shape
    restored = cast.dequantize(kernels, *actual, dtype)
    assert_same_values(restored, cast.dequantize(reference, *expected, dtype))


@each_cast()
@pytest.mark.parametrize("dtype", WIDE_DTYPES, ids=str)
def test_every_value_tie_zero_nan_and_infinity_matches(cast, dtype):
    x = hard_rows(dtype)
    if INTERPRETED and dtype != torch.bfloat16:
        x = torch.cat([x[:-32:16], x[-32:]])  # a sample, to keep the interpreter quick
    check(cast, cast.orient(x).to(DEVICE), dtype)


@pytest.mark.parametrize("amax", [0.0, 1e-40, 1e-13, 1e-12, 1.1e-12, 448.0, 3e38, math.inf])
def test_whole_tensor_scales_match_at_any_amax(amax):
    x = hard_rows(torch.float32)[::8].nan_to_num(0).clamp(-amax, amax)
    x[-1, -1] = -amax
    check(Cast("tensorwise"), x.to(DEVICE))
    scale = kernels.nvfp4_tensor_scale(x.to(DEVICE))
    assert_same_bits([scale], [reference.nvfp4_tensor_scale(x)])


@pytest.mark.parametrize(
    "limits", [{}, {"_SMALL": 0}, {"_SMALL": 0, "_MOST_PARTS": 2}], ids=["1", "2", "3"]
)
def test_a_whole_tensors_amax_is_found_in_any_number_of_launches(limits, monkeypatch):
    for name, limit in limits.items():
        monkeypatch.setattr(kernels.tensorwise, name, limit)
    x = normal(3, 16000)
    x[-1, -1] = -100
    check(Cast("tensorwise"), x.to(DEVICE))
    assert_same_bits([kernels.nvfp4_tensor_scale(x.to(DEVICE))], [reference.nvfp4_tensor_scale(x)])


@pytest.mark.parametrize("scale", [0.0, 1e-44, 1e-38, 3.0, 3e38, -1.0, math.inf, math.nan])
def test_nvfp4_matches_under_any_tensor_scale(scale):
    cast = Cast("nvfp4")
    cast.options = {"tensor_scale": scale}
    check(cast, hard_rows(torch.bfloat16)[::8].contiguous().to(DEVICE))


@each_cast()
@pytest.mark.parametrize("shape", [(1, 32), (130, 96), (3, 5, 1056), (2, 1, 48, 160)], ids=str)
def test_ragged_tiles_leading_dimensions_and_scale_padding_are_all_written(cast, shape):
    check(cast, cast.orient(normal(*shape)).to(DEVICE))


@each_cast("strips", "squares")
@pytest.mark.parametrize("width", [1, 7, 130])
def test_blockwise_fp8_takes_any_width(cast, width):
    check(cast, normal(2, 19, width).to(DEVICE))


@each_cast("rowwise-pow2")
@pytest.mark.parametrize("width", [1, 7, 1025, 5000, 5120, 14336, 32768, 32769, 50000])
def test_a_row_of_any_width_finds_an_amax_at_either_end(cast, width):
    x = normal(3, width)
    x[0, 0], x[1, -1], x[2, -1] = 100.0, -100.0, math.nan
    check(cast, x.to(DEVICE))


VIEWS = {
    "transposed": lambda x: x[0].mT,
    "batch-transposed": lambda x: x.mT,
    "column-slice": lambda x: x[0, :, 32:96],
    "misaligned": lambda x: x[:, 1:33, 3:35],
    "every-other": lambda x: x[:, ::2, ::2],
    "broadcast": lambda x: x[0, :1].expand(32, -1),
    "permuted": lambda x: x.view(2, 2, 32, 128).transpose(0, 1),
}


@each_cast()
@pytest.mark.parametrize("view", VIEWS)
def test_strided_input_is_read_as_it_is_laid_out(cast, view):
    x = VIEWS[view](normal(2, 64, 128).to(DEVICE))
    assert_same_bits(cast.quantize(kernels, x), cast.quantize(reference, x.cpu().contiguous()))


@each_cast()
def test_strided_data_and_scales_dequantise_as_they_are_laid_out(cast):
    quantized = cast.quantize(reference, normal(64, 96))
    spread = [torch.stack([t.to(DEVICE)] * 2, dim=-1)[..., 1] for t in quantized]
    assert_same_values(cast.dequantize(kernels, *spread), cast.dequantize(reference, *quantized))


@each_cast("dim0", "nvfp4")
def test_every_data_byte_dequantises_under_every_scale_byte(cast):
    data, scales = cast.quantize(reference, normal(256, 256 if cast.format == "mxfp8" else 512))
    data = torch.arange(256, dtype=torch.uint8).repeat(256, 1).view(data.dtype)
    linear = torch.arange(256, dtype=torch.uint8)[:, None].repeat(1, scales.numel() // 256)
    scales = (reference.swizzle_scales(linear) if scales.dim() == 1 else linear).view(scales.dtype)
    restored = cast.dequantize(kernels, data.to(DEVICE), scales.to(DEVICE))
    assert_same_values(restored, cast.dequantize(reference, data, scales))
