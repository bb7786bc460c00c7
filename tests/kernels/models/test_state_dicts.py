"""Converted layers' state dicts: those that releases saved, and those that only look like them."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import lowbit
from models.families import assert_same_bits, logits, make

# For each recipe, version 0.1.0's state dict of `two_layers`, and what it computed from it.
RELEASED = Path(__file__).with_name("saved_by_0.1.0.safetensors")


def two_layers(recipe):
    return lowbit.convert(nn.Sequential(nn.Linear(80, 16), nn.Linear(16, 32, bias=False)), recipe)


@pytest.mark.parametrize("recipe", ["fp8_rowwise", "fp8_weights", "nvfp4_weights"])
def test_a_released_state_dict_loads_bit_for_bit(recipe):
    saved, model = load_file(RELEASED), two_layers(recipe)
    state = {key.split("/")[1]: saved[key] for key in saved if key.startswith(f"{recipe}/")}
    model.load_state_dict(state)
    torch.testing.assert_close(dict(model.state_dict()), state, rtol=0, atol=0)
    if recipe.endswith("weights"):
        assert torch.equal(model[0].quantized.dequantize(), saved[f"{recipe}.values"])
        assert torch.equal(model(saved["input"]), saved[f"{recipe}.output"])


@pytest.mark.parametrize("recipe", ["fp8_weights", "nvfp4_weights"])
def test_a_state_dict_with_a_quantised_head_and_wide_experts_still_loads(recipe):
    def as_released(_, layer):
        return isinstance(layer, nn.Linear)

    saved = lowbit.convert(make("mixtral"), recipe, filter=as_released)
    model = lowbit.convert(make("mixtral", initializer_range=0.01), recipe)
    model.load_state_dict(saved.state_dict())
    assert_same_bits(model.state_dict(), saved.state_dict())
    assert torch.equal(logits(model), logits(saved))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("recipe", "key", "dtype"),
    [
        ("fp8_weights", "codes", torch.float8_e4m3fn),
        ("fp8_weights", "scales", torch.float32),
        ("nvfp4_weights", "tensor_scale", torch.float32),
    ],
)
def test_values_where_bits_belong_are_refused_and_change_nothing(recipe, key, dtype, assign):
    layer, x = two_layers(recipe)[1], torch.randn(3, 16)
    before, state = layer(x), two_layers(recipe)[1].state_dict()
    state[f"quantized.{key}"] = state[f"quantized.{key}"].view(dtype)
    with pytest.raises(RuntimeError, match=f"quantized.{key} is {dtype}, but {recipe}"):
        layer.load_state_dict(state, assign=assign)
    assert torch.equal(layer(x), before)
