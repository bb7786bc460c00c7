"""What only a GPU can show: huge inputs, exhaustive pairs, CUDA graphs."""

import random

import pytest
import torch

import lowbit
from casts.samples import (
    WIDE_DTYPES,
    assert_same_bits,
    assert_same_values,
    each_cast,
    every_value,
    hard_rows,
    normal,
)
from lowbit.casts import reference

pytestmark = pytest.mark.gpu


@each_cast()
@pytest.mark.parametrize("dtype", WIDE_DTYPES, ids=str)
def test_the_reference_gives_the_same_bits_on_the_gpu_as_on_the_cpu(cast, dtype):
    x = cast.orient(hard_rows(dtype))
    assert_same_bits(cast.quantize(reference, x.cuda()), cast.quantize(reference, x))


@each_cast("rowwise", "dim", "nvfp4")
def test_every_bf16_value_matches_under_every_bf16_amax(cast):
    values = every_value(torch.bfloat16).cuda()
    # Fifteen values to a block of 16, whose first place is kept for the amax.
    row = values[torch.arange(4384 * 15) % len(values)].view(-1, 15)
    for amax in values[: 2**15].view(-1, 512, 1, 1):
        x = amax.repeat(1, len(row), 16)
        x[..., 1:] = torch.where(row.abs() > amax, amax, torch.where(row.isnan(), amax, row))
        x = cast.orient(x.flatten(1))
        assert_same_bits(cast.quantize(lowbit, x), cast.quantize(reference, x))


@each_cast()
def test_rows_past_two_to_the_31_elements_are_right(cast):
    rows, tail = 524416, 128
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB of free GPU memory")
    x = torch.zeros(rows, 4096, dtype=torch.bfloat16, device="cuda")
    x[-tail:] = normal(tail, 4096)
    data, scales = cast.quantize(lowbit, x)
    expected = cast.quantize(reference, x[-tail:].cpu())
    del x
    assert_same_bits([data[-tail:]], expected[:1])
    restored = cast.dequantize(lowbit, data, scales, torch.bfloat16)
    assert_same_values(restored[-tail:], cast.dequantize(reference, *expected, torch.bfloat16))
    del data, scales, restored
    torch.cuda.empty_cache()


@each_cast()
def test_a_cuda_graph_replays_on_new_data(cast):
    def round_trip(x):
        quantized = cast.quantize(lowbit, x)
        return *quantized, cast.dequantize(lowbit, *quantized)

    x = normal(160, 96).cuda() * 100
    round_trip(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = round_trip(x)
    graph.replay()
    x.copy_(normal(160, 96))
    graph.replay()
    assert_same_bits(outputs, round_trip(x.cpu()))


def test_scales_on_another_device_are_refused():
    data, scale = lowbit.quantize_fp8_rowwise(normal(4, 32).cuda())
    with pytest.raises(ValueError, match="scale must be on cuda:0 with the data, not on cpu"):
        lowbit.dequantize_fp8_rowwise(data, scale.cpu())


@each_cast()
@pytest.mark.parametrize("seed", range(8))
def test_random_shapes_dtypes_and_offsets_match(cast, seed):
    # The compiler picks layouts from sizes and alignments, and each layout is different code.
    pick = random.Random(f"{cast.name} {seed}").choice
    shape = pick([1, 2, 3]), pick([1, 2, 5, 6, 16, 48, 67, 200]), 32 * pick([1, 3, 16, 33, 130])
    x = cast.orient(normal(*shape, dtype=pick(WIDE_DTYPES))).cuda()
    margin = pick([0, 0, 1, 8, 16])
    x = torch.nn.functional.pad(x, (margin, 0))[..., margin:]
    actual, expected = cast.quantize(lowbit, x), cast.quantize(reference, x.cpu())
    assert_same_bits(actual, expected)
    dtype = pick(WIDE_DTYPES)
    assert_same_values(
        cast.dequantize(lowbit, *actual, dtype), cast.dequantize(reference, *expected, dtype)
    )
