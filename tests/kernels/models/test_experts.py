"""The experts of transformers' MoE models, once converted."""

import copy
import pickle

import pytest
import torch
from torch import nn

import lowbit
from models.families import (
    FROZEN,
    IDS,
    MOES,
    error,
    logits,
    make,
    only_experts,
    transformers,
    values,
    with_values,
)
from training.cases import each_device

pytestmark = pytest.mark.filterwarnings("error:lowbit")
each_moe = pytest.mark.parametrize("family", MOES)


def gradients(model):
    ids = IDS.to(model.device)
    loss = model(ids, labels=ids).loss
    loss.backward()
    return loss, {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


@each_device
@each_moe
@pytest.mark.parametrize(
    ("recipe", "least", "most"),
    [("bf16", 0, 0.015), ("fp8_rowwise", 0.02, 0.12), ("fp8_blockwise", 0.02, 0.12)],
)
def test_experts_train_within_their_recipes_error(family, recipe, least, most, device):
    plain = make(family).to(device)
    model = lowbit.convert(copy.deepcopy(plain), recipe, filter=only_experts)
    (loss, found), (exact_loss, exact) = gradients(model), gradients(plain)
    errors = {name: error(found[name], exact[name]) for name in exact}
    assert abs(loss - exact_loss) < 0.02 and max(errors.values()) < most
    assert all(errors[name] > least for name in exact if name.endswith("_proj"))


@each_device
@each_moe
@pytest.mark.parametrize(
    ("recipe", "most"),
    [("fp8_weights", 0.08), ("fp8_blockwise_weights", 0.08), ("nvfp4_weights", 0.015)],
)
def test_quantised_experts_act_as_their_values_do_and_pass_gradients(family, recipe, most, device):
    plain = make(family).to(device)
    model = lowbit.convert(copy.deepcopy(plain), recipe, filter=only_experts)
    held = values(model)
    assert len(held) == 2 and not held.keys() & model.state_dict().keys()
    assert all(0.02 < error(held[key], plain.state_dict()[key]) < 0.11 for key in held)
    twin = with_values(plain, held)
    assert error(logits(model), logits(twin)) < most
    (_, found), (_, exact) = gradients(model), gradients(twin)
    assert max(error(found[name], exact[name]) for name in exact.keys() - held.keys()) < most


@pytest.mark.parametrize("recipe", ["bf16", "nvfp4_weights"])
@pytest.mark.parametrize("transposed", [False, True])
def test_any_class_in_the_registry_works_with_no_gate_a_bias_a_norm_and_keywords(
    recipe, transposed
):
    from transformers.integrations.moe import use_experts_implementation

    @use_experts_implementation(has_gate=False, has_bias=True, is_transposed=transposed)
    class Experts(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.num_experts, self.act_fn = 3, torch.tanh
            for name, shape in {"up_proj": (48, 32), "down_proj": (32, 48)}.items():
                weight = torch.randn(3, *shape[:: -1 if transposed else 1]) / 6
                self.register_parameter(name, nn.Parameter(weight))
                self.register_parameter(f"{name}_bias", nn.Parameter(torch.randn(3, shape[0])))

        def _apply_post_expert_norm(self, rows, owners):
            return nn.functional.normalize(rows) * (owners[:, None] + 1)

        def forward(self, states, chosen, shares):
            raise AssertionError

    torch.manual_seed(0)
    plain = Experts(transformers.PreTrainedConfig(experts_implementation="batched_mm"))
    plain.has_post_expert_norm = hasattr(plain, "has_post_expert_norm")  # where transformers has it
    plain._is_expert_parallel = True
    ours = lowbit.convert(copy.deepcopy(plain), recipe)
    # Expert 3 stands for one on another rank.
    x, chosen = torch.randn(20, 32), torch.randint(4, (20, 2))
    shares = torch.rand(20, 2) * (chosen < 3)
    expected = with_values(plain, values(ours))(x, chosen, shares)
    assert 0 < error(ours(x, shares=shares, chosen=chosen), expected) < 0.01


def test_layers_and_models_that_were_not_chosen_are_untouched():
    plain = make("qwen3_moe", num_hidden_layers=2)
    model = type(plain)(plain.config).eval()
    before, block, x = logits(plain), model.model.layers[1].mlp, torch.randn(1, 5, 64)
    expected = block(x)
    lowbit.convert(model, "fp8_rowwise", filter=lambda name, _: ".0." in name)
    assert torch.equal(logits(plain), before) and torch.equal(block(x), expected)


def test_a_filter_written_for_linear_layers_is_asked_about_one_expert():
    model = lowbit.convert(
        make("gpt_oss"),
        "fp8_weights",
        filter=lambda _, layer: (layer.in_features, layer.out_features) == (64, 192),
    )
    assert [key.split(".")[-1] for key in values(model)] == ["gate_up_proj", "down_proj"]


@each_device
@pytest.mark.parametrize("family", ["mixtral", "llama4_text"])
@pytest.mark.parametrize("recipe", ["fp8_rowwise", *FROZEN])
def test_a_converted_moe_is_copied_pickled_moved_and_generates(family, recipe, device):
    model = lowbit.convert(make(family), recipe).to(device, torch.bfloat16)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(logits(other), logits(model))
    assert model.generate(IDS.to(device), min_new_tokens=2, max_new_tokens=2).shape == (2, 14)


@each_device
@pytest.mark.parametrize("recipe", ["fp8_rowwise", "nvfp4_weights"])
def test_a_converted_block_compiles_as_one_graph(recipe, device):
    torch.compiler.reset()
    block = lowbit.convert(make("qwen3_moe").to(device), recipe).model.layers[0].mlp
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    x = torch.randn(1, 9, 64, device=device, requires_grad=True)
    found, expected = compiled(x), block(x)
    slopes = [torch.autograd.grad(out.sum(), x)[0] for out in (found, expected)]
    assert error(found, expected) < 0.01 and error(*slopes) < 0.01


def test_llama_4s_experts_still_take_every_token_for_every_expert():
    plain = make("llama4_text").model.layers[0].feed_forward.experts
    x = torch.randn(4 * 5, 64)
    assert 0 < error(lowbit.convert(copy.deepcopy(plain), "bf16")(x), plain(x)) < 0.01


def test_experts_of_awkward_sizes_are_named():
    with pytest.warns(UserWarning, match=r"mlp.experts: its weight is \(4, 64, 40\), not in"):
        lowbit.convert(make("qwen3_moe", moe_intermediate_size=40), "nvfp4_weights")
