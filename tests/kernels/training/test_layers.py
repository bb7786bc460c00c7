"""`Linear` and `convert`, as a model's author meets them, on the CPU and on a GPU."""

import copy
import pickle
import warnings

import pytest
import torch
from safetensors.torch import load_model, save_model
from torch import nn

import lowbit
from training.cases import each_device, errors

# Each recipe, and bounds on the error of one product of normal data. The lower one shows that the
# recipe was applied.
FP8 = (0.03, 0.045)
TRAINING = {"bf16": (0, 0.006), "fp8_rowwise": FP8, "mxfp8": FP8, "fp8_blockwise": FP8}
INFERENCE = {"fp8_weights": FP8, "fp8_blockwise_weights": FP8, "nvfp4_weights": (0.08, 0.11)}
ERRORS = TRAINING | INFERENCE
each_recipe = pytest.mark.parametrize("recipe", ERRORS)
pytestmark = pytest.mark.filterwarnings("error:lowbit")


def dense(device="cpu", seed=0):
    torch.manual_seed(seed)
    return nn.Linear(96, 160, device=device)


def network(device="cpu", seed=0):
    """Its first and last layers are tied, and its middle one is used twice."""
    torch.manual_seed(seed)
    first, middle, last = nn.Linear(64, 64), nn.Linear(64, 64, bias=False), nn.Linear(64, 64)
    last.weight = first.weight
    return nn.Sequential(first, nn.ReLU(inplace=True), middle, nn.Tanh(), middle, last).to(device)


def step(layer, x):
    x = x.detach().requires_grad_()
    out = layer(x)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    return out.detach(), *torch.autograd.grad(out, [x, *layer.parameters()], grad)


@each_device
@pytest.mark.parametrize("recipe", TRAINING)
def test_a_linear_trains_fp32_master_weights_within_its_recipes_error(recipe, device):
    plain, x = dense(device), torch.randn(2, 3, 50, 96, device=device)
    ours = lowbit.Linear(96, 160, recipe=recipe, device=device)
    ours.load_state_dict(plain.state_dict())
    results, expected = step(ours, x), step(plain, x)
    assert [(t.shape, t.dtype) for t in results] == [(t.shape, t.dtype) for t in expected]
    *products, bias = errors(results, expected)
    least, most = ERRORS[recipe]
    assert all(least < error < most for error in products) and bias < 1e-5


@each_device
@pytest.mark.parametrize("recipe", INFERENCE)
def test_quantised_weights_pass_gradients_to_the_input_and_the_bias(recipe, device):
    ours, x = lowbit.convert(dense(device), recipe), torch.randn(2, 50, 96, device=device)
    out, grad_x, _, grad_bias = step(dense(device), x)
    results = step(ours, x)
    found, (least, most) = errors(results, (out, grad_x, grad_bias)), ERRORS[recipe]
    assert least < found[0] < most and found[1] < most and found[2] < 0.004
    with torch.inference_mode():
        assert torch.equal(ours(x), results[0])


@each_device
@each_recipe
@pytest.mark.parametrize("shape", [(96,), (0, 96), (2, 0, 96), (5, 3, 96)], ids=str)
def test_any_leading_dimensions_and_strides_work(recipe, shape, device):
    x = torch.randn(shape[::-1], device=device).permute(*reversed(range(len(shape))))
    out = lowbit.convert(dense(device), recipe)(x)
    torch.testing.assert_close(out, dense(device)(x), atol=0.3, rtol=0)


@each_device
@each_recipe
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_inputs_to_and_autocast_give_the_dtype_that_torch_does(recipe, dtype, device):
    ours, x = lowbit.convert(dense(), recipe).to(device), torch.randn(40, 96, device=device)
    with torch.autocast(device, dtype):
        results = [ours(x)]
    results += [ours(x.to(dtype)), ours.to(dtype)(x.to(dtype))]
    assert [out.dtype for out in results] == [dtype] * 3
    assert (
        max(errors([out.detach() for out in results], [dense().to(device)(x).detach()] * 3))
        < 1.1 * ERRORS[recipe][1]
    )


@each_device
@each_recipe
def test_a_model_comes_back_whole_from_a_state_dict_safetensors_and_a_pickle(
    recipe, device, tmp_path
):
    model, x = lowbit.convert(network(device), recipe), torch.randn(9, 64, device=device)
    loaded, from_file = (lowbit.convert(network(device, seed=1), recipe) for _ in range(2))
    assert not torch.equal(loaded(x), model(x))
    loaded.load_state_dict(model.state_dict())
    save_model(model, tmp_path / "model.safetensors")
    load_model(from_file, tmp_path / "model.safetensors")
    from_meta = lowbit.convert(network("meta"), recipe)
    from_meta.load_state_dict(model.state_dict(), assign=True)
    for other in (
        loaded,
        from_file,
        from_meta,
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
    ):
        assert torch.equal(other(x), model(x))


def test_a_training_recipe_keeps_the_parameters_their_ties_and_the_hooks():
    model, calls = network(), []
    parameters, keys = list(model.parameters()), list(model.state_dict())
    model[0].register_forward_hook(lambda *_: calls.append(1))
    assert lowbit.convert(model, "fp8_rowwise") is model
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    assert list(model.state_dict()) == keys and model[0].weight is model[5].weight
    model(torch.randn(4, 64)).sum().backward()
    assert calls == [1] and all(parameter.grad.any() for parameter in parameters)
    assert (
        repr(model[2])
        == "Linear(in_features=64, out_features=64, bias=False, recipe='fp8_rowwise')"
    )


@each_device
@pytest.mark.parametrize(("recipe", "size"), [("fp8_weights", 4352), ("nvfp4_weights", 2308)])
def test_tied_layers_hold_one_quantised_weight_wherever_they_move(recipe, size, device):
    model = lowbit.convert(network(), recipe).to(device, torch.float16)
    assert sum(buffer.nbytes for buffer in model.buffers()) == 2 * size
    assert [name for name, _ in model.named_parameters()] == ["0.bias", "5.bias"]


@pytest.mark.parametrize("recipe", INFERENCE)
def test_a_head_that_is_tied_to_the_embedding_stays_tied_and_is_named(recipe):
    model = nn.ModuleDict({"head": nn.Linear(32, 64), "embed": nn.Embedding(64, 32)})
    model.head.weight = model.embed.weight
    with pytest.warns(UserWarning, match="head: its weight is tied to embed.weight"):
        lowbit.convert(model, recipe)
    assert model.head.weight is model.embed.weight


def test_layers_that_cannot_be_converted_are_left_alone_and_named():
    layers = {
        "good": nn.Linear(32, 64),
        "odd": nn.Linear(48, 32),
        "wide": nn.Linear(32, 32).double(),
    }
    layers["normed"] = nn.utils.parametrizations.weight_norm(nn.Linear(32, 32))
    layers["frozen"] = lowbit.convert(nn.Linear(32, 32), "fp8_weights")
    with pytest.warns(UserWarning) as caught:
        lowbit.convert(nn.ModuleDict(layers), "mxfp8")
    assert str(caught[0].message).splitlines() == [
        "lowbit left 4 of 5 linear layers as they were:",
        "  odd: its weight is (32, 48), not in multiples of 32",
        "  wide: its weight is torch.float64",
        "  normed: it is a ParametrizedLinear, which may compute something else",
        "  frozen: it is already fp8_weights",
    ]
    assert [name for name, layer in layers.items() if isinstance(layer, lowbit.Linear)] == ["good"]


def test_a_filter_chooses_by_name_and_layer_and_choosing_nothing_is_said():
    model = lowbit.convert(
        network(), "bf16", filter=lambda name, layer: name != "0" and layer.bias is not None
    )
    assert [type(model[i]) for i in (0, 2, 5)] == [nn.Linear, nn.Linear, lowbit.Linear]
    with pytest.warns(UserWarning, match="found no nn.Linear"):
        lowbit.convert(model, "bf16", filter=lambda name, layer: False)


@pytest.mark.parametrize("recipe", ["fp8_rowwise", "nvfp4_weights"])
def test_torchs_encoder_uses_the_converted_layers_in_evaluation_too(recipe):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = lowbit.convert(nn.TransformerEncoder(layer, 1), recipe)
    assert "self_attn.out_proj" in str(caught[0].message)
    x, padding = torch.randn(2, 5, 32), torch.zeros(2, 5, dtype=torch.bool)
    expected = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        assert (
            errors([model.eval()(x, src_key_padding_mask=padding)], [expected.detach()])[0] < 0.002
        )


@each_device
@pytest.mark.parametrize("recipe", ["fp8_rowwise", *INFERENCE])
def test_a_converted_layer_compiles_as_one_graph_with_and_without_gradients(recipe, device):
    torch.compiler.reset()
    layer = lowbit.convert(dense(device), recipe)
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    x = torch.randn(2, 20, 96, device=device)
    assert max(errors(step(compiled, x), step(layer, x))) < 0.004
    with torch.no_grad():
        assert errors([compiled(x[:, :7])], [layer(x[:, :7])])[0] < 0.004


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lowbit.Linear(40, 32, recipe="bf16"), "in_features must be a multiple of 16"),
        (lambda: lowbit.Linear(32, 32, recipe="fp8_weights"), "recipe must be 'bf16' or"),
        (lambda: lowbit.convert(dense(), "int4"), "or 'nvfp4_weights', not 'int4'"),
        (lambda: lowbit.convert(dense().state_dict(), "bf16"), "must be a torch.nn.Module"),
        (lambda: lowbit.convert(dense(), "bf16")(torch.ones(4, 48)), r"shape \(\.\.\., 96\)"),
        (lambda: lowbit.convert(dense(), "fp8_weights")(torch.ones(96).int()), "not torch.int32"),
    ],
)
def test_bad_arguments_are_refused_with_the_rule(call, message):
    with pytest.raises(ValueError, match=message):
        call()
