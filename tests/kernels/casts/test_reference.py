"""The references against the formats' own vectors and rules, and against torchao."""

import math
import runpy
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lowbit
from casts.samples import WIDE_DTYPES, assert_same_bits, each_cast, hard_rows, normal
from lowbit.casts import reference

E2M1 = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]


def octets(tensor):
    return tensor.view(torch.uint8).flatten().tolist()


def block(*values, length):
    return torch.tensor([*values] + [0.0] * (length - len(values)))


@pytest.mark.parametrize(
    ("amax", "mode", "scale", "byte"),
    [
        (1.0, "floor", 119, 0x78),
        (1.0, "rceil", 119, 0x78),
        (448.0, "rceil", 127, 0x7E),
        (500.0, "floor", 127, 0x7E),
        (500.0, "rceil", 128, 0x78),
        (2.0**-130, "floor", 0, 0x20),
        (2.0**-130, "rceil", 0, 0x20),
        (448 * 2.0**-127, "rceil", 0, 0x7E),
        (512 * 2.0**-127, "rceil", 1, 0x78),
        (0.0, "floor", 0, 0),
        (0.0, "rceil", 0, 0),
    ],
)
def test_mxfp8_gives_the_known_bytes(amax, mode, scale, byte):
    data, scales = lowbit.quantize_mxfp8(block(amax, length=32), mode=mode)
    assert (octets(scales), octets(data)) == ([scale], [byte] + [0] * 31)


@pytest.mark.parametrize("mode", ["floor", "rceil"])
@pytest.mark.parametrize("value", [math.nan, -math.nan, math.inf, -math.inf])
def test_a_non_finite_value_makes_its_mxfp8_block_nan_and_no_other(mode, value):
    data, scales = lowbit.quantize_mxfp8(block(1.0, value, length=64), mode=mode)
    assert (octets(scales), octets(data)) == ([255, 0], [0x7F] * 32 + [0] * 32)
    assert lowbit.dequantize_mxfp8(data, scales).isnan().tolist() == [True] * 32 + [False] * 32


def test_nvfp4_packs_its_sixteen_values_in_code_order():
    x = torch.tensor(E2M1 + [-value for value in E2M1])
    data, scales = lowbit.quantize_nvfp4(x)
    assert (octets(scales), bytes(octets(data)).hex()) == ([0x38], "1032547698badcfe")
    assert_same_bits([lowbit.dequantize_nvfp4(data, scales)], [x])


def test_nvfp4_ties_go_to_the_even_code():
    x = block(0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0, 6.0, length=16)
    restored = lowbit.dequantize_nvfp4(*lowbit.quantize_nvfp4(x))
    assert restored[:8].tolist() == [0, 1, 1, 2, 2, 4, 4, 6]


def test_nvfp4_saturates_infinity_and_marks_nan_in_the_scale():
    x = torch.stack([block(value, length=16) for value in (0.0, -math.inf, math.nan)])
    data, scales = lowbit.quantize_nvfp4(x)
    assert (octets(scales), octets(data[:, 0])) == ([0x08, 0x7E, 0x7F], [0, 0x0F, 0])


@pytest.mark.parametrize("amax", [0.0, 1e-38, 1e-34])
def test_zeros_stay_zero_under_their_own_tiny_tensor_scale(amax):
    x = block(amax, length=32)
    scale = lowbit.nvfp4_tensor_scale(x)
    data, scales = lowbit.quantize_nvfp4(x, tensor_scale=scale)
    assert (octets(data)[1:], octets(scales)[1]) == ([0] * 15, 0x08)
    assert lowbit.dequantize_nvfp4(data, scales, tensor_scale=scale)[1:].tolist() == [0] * 31


@pytest.mark.parametrize("pow2", [False, True])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_non_finite_value_makes_its_fp8_row_nan_and_no_other(pow2, value):
    quantized = lowbit.quantize_fp8_rowwise(torch.tensor([[1.0, value], [1.0, 2.0]]), pow2=pow2)
    assert lowbit.dequantize_fp8_rowwise(*quantized).isnan().tolist() == [[True] * 2, [False] * 2]


@each_cast()
def test_an_all_zero_tensor_comes_back_as_zeros(cast):
    x = torch.zeros(32, 64)
    assert_same_bits([cast.dequantize(lowbit, *cast.quantize(lowbit, x))], [x])


@each_cast()
def test_a_round_trip_loses_only_the_formats_precision(cast):
    x = normal(2, 96, 160, dtype=torch.float32)
    error = (cast.dequantize(lowbit, *cast.quantize(lowbit, x)) - x).norm() / x.norm()
    assert error < (0.11 if cast.format == "nvfp4" else 0.035)


@pytest.mark.parametrize("rows", [1, 128])
def test_each_block_is_cast_as_it_would_be_alone_even_at_a_ragged_edge(rows):
    x = normal(2, 130, 300) * torch.arange(1, 301)
    data, scales = lowbit.quantize_fp8_blockwise(x, [rows, 128])
    restored = lowbit.dequantize_fp8_blockwise(data, scales, (rows, 128))
    assert scales.shape == (2, math.ceil(130 / rows), 3)
    for down, across in (0, 0), (0, 2), (scales.shape[1] - 1, 1):
        block = 1, slice(down * rows, (down + 1) * rows), slice(across * 128, (across + 1) * 128)
        alone = lowbit.quantize_fp8_tensorwise(x[block])
        assert_same_bits((data[block], scales[1, down, across]), alone)
        assert torch.equal(restored[block], lowbit.dequantize_fp8_tensorwise(*alone))


@pytest.mark.parametrize("block", [128, (128, 1), (1, 32), None], ids=str)
def test_any_other_block_is_refused(block):
    with pytest.raises(ValueError, match=r"block must be \(1, 128\) or \(128, 128\)"):
        lowbit.quantize_fp8_blockwise(normal(4, 256), block)


@given(rows=st.integers(1, 300), cols=st.integers(1, 9))
def test_swizzled_scales_lie_at_their_documented_offsets_among_zeros(rows, cols):
    scales = (torch.arange(rows * cols) % 251 + 1).to(torch.uint8).view(rows, cols)
    r, c = torch.arange(rows)[:, None], torch.arange(cols)
    groups = math.ceil(cols / 4)
    expected = torch.zeros(math.ceil(rows / 128) * groups * 512, dtype=torch.uint8)
    expected[(r // 128 * groups + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = scales
    assert torch.equal(reference.swizzle_scales(scales), expected)


@pytest.fixture(scope="module")
def torchao_cast():
    pytest.importorskip("torchao")
    return runpy.run_path(Path(__file__).parents[3] / "benchmarks/_torchao_casts.py")["load"]


@each_cast("tensorwise", "rowwise", "dim", "nvfp4")
@pytest.mark.parametrize("dtype", WIDE_DTYPES, ids=str)
def test_finite_data_quantises_as_in_torchao(cast, dtype, torchao_cast):
    x = torch.cat([hard_rows(dtype), normal(256, 128, dtype=dtype)])
    x = x[x.isfinite().all(dim=1)]
    if cast.format == "mxfp8":
        # Where the scale byte is 0, torchao's multiplier is not 2^127.
        x = x[(x.view(-1, 4, 32).abs().amax(dim=2).float() >= 2.0**-118).all(dim=1)]
    x = cast.orient(x)

    class Torchao:
        def __getattr__(self, name):
            return torchao_cast(name)

    # torchao refuses fp16, which widens exactly.
    expected = cast.quantize(Torchao(), x.float() if dtype == torch.float16 else x)
    assert_same_bits(cast.quantize(lowbit, x), expected)


@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_finite_data_dequantises_as_in_torchao(name, torchao_cast):
    quantized = getattr(lowbit, f"quantize_{name}")(normal(64, 128))
    expected = torchao_cast(f"dequantize_{name}")(*quantized, torch.float32)
    assert torch.equal(getattr(lowbit, f"dequantize_{name}")(*quantized), expected)
