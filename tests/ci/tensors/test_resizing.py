"""Copies of a call's inputs, at their own size and at others."""

import random

import pytest
import torch

from kernelwatch.measuring.calls import Call, at_size
from kernelwatch.tensors.resizing import remade, row_axes


def test_a_copy_keeps_strides_offsets_and_what_shared_memory():
    whole = torch.randn(6, 12)
    q, k = whole[:, 1:5], whole.T[8:]
    new_q, new_k, again = remade((q, k, q))
    assert again is new_q
    for old, new in ((q, new_q), (k, new_k)):
        assert torch.equal(old, new)
        assert (old.stride(), old.storage_offset()) == (new.stride(), new.storage_offset())
        assert new.data_ptr() != old.data_ptr()
    assert new_q.untyped_storage().data_ptr() == new_k.untyped_storage().data_ptr()


def test_rows_grow_with_their_labels_and_weights_stay():
    x, labels, weight = torch.randn(2, 3, 8), torch.arange(6), torch.randn(8, 8)
    layer, shared = torch.nn.Linear(2, 2), object()
    grown = remade((layer, labels, x, weight, shared), (0, 10))
    assert grown[0] is not layer
    assert isinstance(grown[0].weight, torch.nn.Parameter)
    assert torch.equal(grown[0].weight, layer.weight)
    assert torch.equal(grown[1], labels.repeat(5))
    assert torch.equal(grown[2], x.repeat(5, 1, 1))
    assert torch.equal(grown[3], weight)
    assert grown[4] is shared


def test_offsets_are_stretched_and_show_which_axis_holds_the_tokens():
    x, offsets = torch.randn(1, 100, 4), torch.tensor([0, 15, 100], dtype=torch.int32)
    assert [size for size, _ in row_axes((x, offsets))] == [(1, 100), (0, 1)]
    grown, stretched = remade((x, offsets), (1, 800))
    assert (grown.shape, stretched.tolist()) == ((1, 800, 4), [0, 120, 800])
    assert stretched.dtype == torch.int32


def test_a_width_takes_the_weights_along_but_never_shrinks_under_indices():
    layer, x = torch.nn.Linear(8, 3), torch.randn(8, 8)
    wide_layer, wide = remade((layer, x), (-1, 20))
    assert wide.shape == (8, 20)
    assert wide_layer(wide).shape == (8, 3)
    with pytest.raises(ValueError, match="indices"):
        remade((x, torch.arange(8)), (-1, 4))


@pytest.mark.parametrize("seed", range(20))
def test_every_row_of_a_resized_tensor_is_one_of_its_own_in_the_same_layout(seed):
    draw = random.Random(seed)
    shape = [draw.randint(2, 5) for _ in range(3)]
    order = draw.sample(range(3), 3)
    dtype = draw.choice([torch.float32, torch.bfloat16, torch.float8_e4m3fn])
    x = torch.randn(shape).to(dtype).permute(order)
    axis, length = draw.randrange(2), draw.randint(2, 40)
    (new,) = remade((x,), (axis, length))
    assert torch.equal(
        new.float(), x.float().index_select(axis, torch.arange(length) % x.shape[axis])
    )
    assert new.dim_order() == x.dim_order()


@pytest.mark.parametrize(
    ("view", "strides"),
    [
        (lambda x: x[:, :3], (8, 1)),
        (lambda x: x[:, ::2], (8, 2)),
        (lambda x: x[:1].expand(4, 8), (0, 1)),
        (lambda x: x[:2].T, (1, 40)),
    ],
)
def test_a_view_keeps_its_gaps_as_it_grows(view, strides):
    x = view(torch.randn(4, 8))
    (grown,) = remade((x,), (0, 40))
    assert grown.stride() == strides
    assert torch.equal(grown, x.repeat(40 // len(x), 1))


def test_the_first_factor_of_a_square_product_can_grow_alone():
    a, b = torch.randn(2, 8, 8)
    shapes = [[t.shape for t in remade((a, b), (axis, 32))] for (axis, _), _ in row_axes((a, b))]
    assert shapes == [[(32, 8), (32, 8)], [(32, 8), (8, 8)]]


def test_a_copy_of_an_optimizer_has_gradients_to_step_by():
    weight = torch.nn.Parameter(torch.zeros(3))
    weight.grad = torch.ones(3)
    (optimizer,) = remade((torch.optim.SGD([weight], lr=1),))
    optimizer.step()
    assert (optimizer.param_groups[0]["params"][0].sum(), weight.sum()) == (-3, 0)


def test_an_optimizers_weights_grow_with_their_gradients_and_its_state():
    weight = torch.nn.Parameter(torch.zeros(3, 2))
    weight.grad = torch.ones(3, 2)
    (old := torch.optim.SGD([weight], lr=1, momentum=1)).step()
    (optimizer,) = remade((old,), (0, 12))
    optimizer.step()
    assert torch.equal(optimizer.param_groups[0]["params"][0], torch.full((12, 2), -3.0))


def test_a_call_with_a_backward_pass_gives_each_gradient_at_any_size():
    layer, x = torch.nn.Linear(4, 3), torch.randn(2, 4, requires_grad=True) * 2
    workload = at_size(Call.of(layer, (), {"input": x}).workload(backward=True), (0, 6))
    inputs = workload.first_inputs()
    given = workload.call(*inputs)
    assert torch.allclose(given["forward"], layer(x).repeat(3, 1))
    assert torch.allclose(given["gradients"][-1], inputs[-1][0] @ layer.weight)
    assert layer.weight.grad is None
    # One that equals the input would cancel in a norm's backward pass.
    assert not torch.equal(inputs[-1][0], torch.manual_seed(0) and torch.randn(6, 3))
