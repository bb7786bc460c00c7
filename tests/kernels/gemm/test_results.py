import pytest
import torch

from gemm.cases import (
    BAD_OFFSETS,
    BLOCKWISE,
    GROUPED,
    OPS,
    RAGGED_SIZES,
    assert_exact,
    call,
    make,
    oracle,
    relative_error,
)


@pytest.mark.parametrize("op", ["rowwise", "blockwise"])
@pytest.mark.parametrize("m, n, k", RAGGED_SIZES)
def test_a_dense_product_is_exact_at_ragged_sizes(device, op, m, n, k):
    x = make(op, [m], n, k, device)
    assert_exact(call(x), oracle(x))


@pytest.mark.parametrize("op", GROUPED)
@pytest.mark.parametrize(
    "sizes, unused",
    [
        ([1], 0),
        ([0, 0], 0),
        ([0, 0, 0], 37),
        ([], 5),
        ([0, 17, 0, 0, 1, 130, 0], 0),
        ([64, 16, 32], 0),
        ([3, 45, 15], 150),
        ([i % 3 for i in range(32)], 9),
        ([i % 5 for i in range(131)], 2),
    ],
)
def test_grouped_is_exact_for_empty_and_ragged_groups(device, op, sizes, unused):
    x = make(op, sizes, 80, 144, device, unused=unused)
    assert_exact(call(x), oracle(x))


def test_the_largest_number_of_groups_works(device):
    x = make("grouped_bf16", [int(i % 97 == 21) for i in range(1024)], 16, 16, device, unused=3)
    assert_exact(call(x), oracle(x))


@pytest.mark.parametrize("op", GROUPED)
@pytest.mark.parametrize("offsets, ends", BAD_OFFSETS)
def test_bad_offsets_are_clamped(device, op, offsets, ends):
    x = make(op, [25] * 4, 48, 32, device)
    x.offs.copy_(torch.tensor(offsets))
    assert_exact(call(x), oracle(x, ends))


@pytest.mark.parametrize("op", GROUPED)
def test_nan_in_unused_rows_and_empty_experts_reaches_nothing(device, op):
    x = make(op, [5, 0, 20], 48, 32, device, unused=30)
    expected = oracle(x)
    for rows, weights in ((x.a, x.w), (x.a_scale, x.w_scale)):
        if rows is not None:
            rows[25:] = weights[1] = float("nan")
    assert_exact(call(x), expected)


@pytest.mark.parametrize("op", OPS)
def test_a_nan_spoils_its_own_row_alone(device, op):
    x = make(op, [5, 20], 48, 32, device)
    expected = oracle(x)
    x.a[5, 3] = expected[5] = float("nan")
    assert_exact(call(x), expected)


@pytest.mark.parametrize("op", BLOCKWISE)
def test_block_scales_may_have_any_strides_and_a_may_have_coarser_ones(device, op):
    x = make(op, [9, 150], 272, 400, device)
    by_column = {name: getattr(x, name).mT.contiguous().mT for name in ("a_scale", "w_scale")}
    for changes in (by_column, {"a_scale": x.a_scale[:, :1]}, {"a_scale": x.a_scale[0, 0]}):
        assert_exact(call(x._replace(**changes)), oracle(x._replace(**changes)))


@pytest.mark.parametrize("op", OPS[:3])
def test_slices_of_larger_tensors_are_read_in_place(device, op):
    x = make(op, [9, 30], 96, 128, device, unused=41)
    x = x._replace(a=x.a[::2, 16:96], w=x.w[..., 32:80, 48:])
    if x.a_scale is not None:
        x = x._replace(a_scale=x.a_scale[::2], w_scale=x.w_scale[..., ::2, :])
    assert_exact(call(x), oracle(x))


@pytest.mark.parametrize("op", OPS[:2])
def test_one_scale_expanded_serves_as_a_tensorwise_scale(device, op):
    x = make(op, [9, 30], 48, 32, device)
    scale = torch.tensor(0.25, device=device)
    x = x._replace(a_scale=scale.expand_as(x.a_scale), w_scale=scale.expand_as(x.w_scale))
    assert_exact(call(x), oracle(x))


@pytest.mark.parametrize("op", OPS[:2])
def test_a_tensorwise_scale_is_taken_as_its_cast_returns_it(device, op):
    x = make(op, [9, 30], 48, 32, device)
    scale = torch.tensor(0.25, device=device)
    for changes in ({"a_scale": scale}, {"w_scale": scale}, {"a_scale": scale, "w_scale": scale}):
        assert_exact(call(x._replace(**changes)), oracle(x._replace(**changes)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("m, n, k", [(7, 48, 144), (300, 272, 32), (3, 16, 0)])
@pytest.mark.parametrize("op", ["rowwise", "blockwise"])
def test_a_bias_is_added_before_the_result_is_rounded(device, op, dtype, m, n, k):
    x = make(op, [m], n, k, device)
    x = x._replace(bias=(torch.arange(n, device=device) / 8 - 3).to(dtype))
    assert_exact(call(x), oracle(x))


def test_weights_may_be_shared_or_interleaved(device):
    x = make("grouped_bf16", [9, 30], 48, 32, device)
    for w in (x.w[:1].expand_as(x.w), x.w.transpose(0, 1).contiguous().transpose(0, 1)):
        assert_exact(call(x._replace(w=w)), oracle(x._replace(w=w)))


def test_a_single_row_may_have_any_stride(device):
    x = make("rowwise", [1], 16, 32, device)
    x = x._replace(a=x.a.as_strided((1, 32), (1, 1)))
    assert_exact(call(x), oracle(x))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("fast_accum", [True, False])
def test_normal_data_is_within_the_documented_error(device, op, fast_accum):
    x = make(op, [40, 23], 128, 5120, device, exact=False)
    # Rounding to bfloat16 alone costs 0.17%.
    bound = 0.005 if fast_accum and op in OPS[:2] else 0.0018
    assert relative_error(call(x, fast_accum=fast_accum), oracle(x)) < bound


@pytest.mark.parametrize("op", OPS)
def test_autocast_changes_nothing(device, op):
    x = make(op, [9, 30], 48, 32, device, exact=False)
    with torch.autocast(device):
        out = call(x)
    assert torch.equal(out, call(x))
