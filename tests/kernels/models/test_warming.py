import pytest
import torch
from torch import nn

import lowbit
from lowbit.models import warming


@pytest.mark.parametrize(
    ("model", "tokens", "rule"),
    [({}, 4, "model must be a torch.nn.Module"), (nn.ReLU(), 0, "max_tokens must be a whole")],
)
def test_bad_arguments_are_refused_with_the_rule(model, tokens, rule):
    with pytest.raises(ValueError, match=rule):
        lowbit.warm_up(model, tokens)


@pytest.mark.parametrize("recipe", ["fp8_rowwise", "fp8_weights"])
def test_each_kind_of_layer_is_called_and_nothing_changes(recipe, monkeypatch):
    transformers = pytest.importorskip("transformers")
    config = transformers.Qwen3MoeConfig(
        vocab_size=32, hidden_size=32, moe_intermediate_size=48, num_hidden_layers=2, head_dim=16,
        num_attention_heads=4, num_key_value_heads=1, num_experts=4, num_experts_per_tok=3,
    )  # fmt: skip
    model = lowbit.convert(transformers.Qwen3MoeModel(config), recipe)
    model.block = lowbit.MoeBlock(32, 32, 2, recipe="bf16")
    before, asked = {name: x.clone() for name, x in model.state_dict().items()}, []
    monkeypatch.setattr(warming, "_gpu_of", lambda x: "a GPU")
    monkeypatch.setattr(warming, "telling_sizes", lambda most, gpu: asked.append(most) or [most])
    lowbit.warm_up(model, 5)
    assert asked == [5, 5, 5, 15, 5, 5], (
        "queries, keys and values, outputs, experts, the block's two"
    )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["fp8_weights", "nvfp4_weights", "fp8_blockwise"])
def test_no_number_of_tokens_compiles_anything_afterwards(recipe, monkeypatch):
    from triton import knobs

    layer = lowbit.convert(nn.Linear(1024, 2048, device="cuda", dtype=torch.bfloat16), recipe)
    lowbit.warm_up(layer.train(recipe == "fp8_blockwise"), 150)
    loaded = []
    monkeypatch.setattr(knobs.compilation, "listener", lambda **made: loaded.append(made["src"]))
    for tokens in range(1, 151):
        x = torch.ones(1, tokens, 1024, device="cuda", dtype=torch.bfloat16)
        with torch.set_grad_enabled(layer.training):
            out = layer(x.requires_grad_())
        if layer.training:
            out.backward(torch.ones_like(out))
    assert not loaded
