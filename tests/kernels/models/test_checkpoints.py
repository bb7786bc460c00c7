"""`from_pretrained` and `save_pretrained`, with lowbit's own format."""

import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, load_model, save_file

import lowbit
from lowbit.models.checkpoints import loading
from models.families import (
    FROZEN,
    IDS,
    MOES,
    assert_same_bits,
    load,
    logits,
    make,
    transformers,
    values,
)
from training.cases import each_device

pytestmark = pytest.mark.filterwarnings("error:lowbit")


def assert_same_model(found, expected):
    assert_same_bits(found.state_dict(), expected.state_dict())
    assert torch.equal(logits(found), logits(expected))


@each_device
@pytest.mark.parametrize("family", ["llama", *MOES])
@pytest.mark.parametrize("recipe", ["fp8_rowwise", *FROZEN])
def test_loading_converts_as_convert_does_and_a_saved_model_comes_back(
    family, recipe, device, tmp_path
):
    make(family, torch.bfloat16, tie_word_embeddings=family == "llama").save_pretrained(tmp_path)
    model = load(tmp_path, quantization_config=lowbit.LowbitConfig(recipe), device_map=device)
    assert_same_model(model, lowbit.convert(load(tmp_path).to(device), recipe))
    model.save_pretrained(tmp_path / "saved", max_shard_size="20KB")
    assert_same_model(load(tmp_path / "saved", device_map=device), model)


def test_each_weight_is_quantised_before_the_next_is_read(tmp_path, monkeypatch):
    make("qwen3_moe", num_hidden_layers=2).save_pretrained(tmp_path)
    convert, held = loading._Quantize.convert, []

    def watched(self, *args, model, **kwargs):
        wide = [p for name, p in model.named_parameters() if "proj" in name and not p.is_meta]
        held.append(len(wide))
        return convert(self, *args, model=model, **kwargs)

    monkeypatch.setattr(loading._Quantize, "convert", watched)
    model = load(tmp_path, quantization_config=lowbit.LowbitConfig("nvfp4_weights"))
    assert held == [0] * len(values(model)) == [0] * 12


@pytest.mark.parametrize("recipe", ["fp8_rowwise", "nvfp4_weights"])
def test_layers_that_a_device_map_has_hooked_compute_by_the_recipe(recipe, tmp_path):
    pytest.importorskip("accelerate")
    make("llama4_text", num_hidden_layers=2).save_pretrained(tmp_path)
    places = ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"]
    places = dict.fromkeys(places, "cpu") | {"model.layers.1": "disk"}
    options = {"device_map": places, "offload_folder": tmp_path / "offloaded"}
    model = load(tmp_path, quantization_config=lowbit.LowbitConfig(recipe), **options)
    assert torch.equal(logits(model), logits(lowbit.convert(load(tmp_path), recipe)))
    hooked, plain = load(tmp_path, **options), load(tmp_path)
    for each in (hooked, plain):
        lowbit.convert(each.model.layers[0], recipe)
    assert torch.equal(logits(hooked), logits(plain))
    with pytest.warns(UserWarning, match="q_proj: it is offloaded"):
        lowbit.convert(hooked.model.layers[1], "fp8_weights")


def test_parts_converted_apart_and_by_different_recipes_come_back(tmp_path):
    model = make("mixtral", num_hidden_layers=2)
    lowbit.convert(model.model.layers[0], "nvfp4_weights")
    lowbit.convert(model.model.layers[1].mlp, "fp8_weights")
    model.save_pretrained(tmp_path)
    assert_same_model(load(tmp_path), model)
    assert_same_bits(values(transformers.AutoModel.from_pretrained(tmp_path)), values(model.model))
    assert not hasattr(model.config, "quantization_config")


@pytest.mark.parametrize("recipe", ["fp8_rowwise", "fp8_weights"])
def test_a_filters_choice_is_saved(recipe, tmp_path):
    make("llama").save_pretrained(tmp_path)
    config = lowbit.LowbitConfig(recipe, filter=lambda name, _: "mlp" in name or "head" in name)
    model = load(tmp_path, quantization_config=config)
    assert repr(model).count(f"recipe={recipe!r}") == 4
    model.save_pretrained(tmp_path / "saved")
    assert_same_model(load(tmp_path / "saved"), model)


def test_a_tied_head_that_the_filter_asks_for_stays_tied(tmp_path):
    make("llama", tie_word_embeddings=True).save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="lm_head: its weight is tied to model.embed_tokens"):
        model = load(
            tmp_path, quantization_config=lowbit.LowbitConfig("fp8_weights", lambda *_: True)
        )
    assert model.lm_head.weight is model.model.embed_tokens.weight


def test_tied_linear_layers_share_a_weight_after_loading(tmp_path):
    class Tied(transformers.LlamaForCausalLM):
        _tied_weights_keys = {"model.layers.1.mlp": "model.layers.0.mlp"}

    model = Tied(make("llama", num_hidden_layers=2, tie_word_embeddings=True).config).eval()
    model.save_pretrained(tmp_path)
    lowbit.convert(model, "nvfp4_weights").save_pretrained(tmp_path / "saved")
    for again in (
        Tied.from_pretrained(tmp_path, quantization_config=lowbit.LowbitConfig("nvfp4_weights")),
        Tied.from_pretrained(tmp_path / "saved"),
    ):
        first, second = (layer.mlp.up_proj for layer in again.model.layers)
        assert first.quantized is second.quantized
        assert_same_model(again, model)


@pytest.mark.parametrize("recipe", ["fp8_weights", "nvfp4_weights"])
def test_layers_that_transformers_keeps_in_fp32_come_back(recipe, tmp_path):
    config = transformers.T5Config(vocab_size=96, d_model=32, d_ff=48, d_kv=16, num_layers=1)
    kind, half = transformers.T5EncoderModel, {"dtype": torch.float16}
    kind(config).save_pretrained(tmp_path)
    model = lowbit.convert(kind.from_pretrained(tmp_path, **half), recipe)
    model.save_pretrained(tmp_path / "saved")
    for other in (
        kind.from_pretrained(tmp_path, quantization_config=lowbit.LowbitConfig(recipe), **half),
        kind.from_pretrained(tmp_path / "saved", **half),
    ):
        assert other.encoder.block[0].layer[1].DenseReluDense.wo.weight.dtype == torch.float32
        assert torch.equal(other(IDS)[0], model(IDS)[0])


def test_a_recipe_that_was_replaced_after_loading_is_not_saved(tmp_path):
    make("llama").save_pretrained(tmp_path)
    model = load(tmp_path, quantization_config=lowbit.LowbitConfig("fp8_rowwise"))
    lowbit.convert(model, "bf16").save_pretrained(tmp_path / "saved")
    assert_same_model(load(tmp_path / "saved"), make("llama"))


def test_the_saved_file_is_also_a_state_dict(tmp_path):
    model, other = (lowbit.convert(make("llama"), "nvfp4_weights") for _ in range(2))
    model.model.layers[0].mlp.up_proj.quantized.codes.random_()
    model.save_pretrained(tmp_path)
    load_model(other, tmp_path / "model.safetensors")
    assert_same_model(other, model)


def test_a_checkpoint_whose_config_does_not_name_lowbit_says_how_to_load_it(tmp_path):
    model = lowbit.convert(make("llama"), "nvfp4_weights")
    # This is what version 0.1.0 left to transformers.
    type(model).save_pretrained.__wrapped__(model, tmp_path)
    with pytest.raises(ValueError, match=r"pass quantization_config=lowbit.LowbitConfig\(\)"):
        load(tmp_path)
    assert_same_model(load(tmp_path, quantization_config=lowbit.LowbitConfig()), model)


def test_a_saved_model_fails_to_load_until_lowbit_is_imported(tmp_path):
    lowbit.convert(make("llama"), "fp8_weights").save_pretrained(tmp_path)
    program = """
import importlib, sys, pytest
from transformers import LlamaForCausalLM as Model
with pytest.raises(RuntimeError, match="mismatch"):
    Model.from_pretrained(sys.argv[1])
import lowbit
importlib.reload(lowbit)
assert repr(Model.from_pretrained(sys.argv[1])).count("fp8_weights") == 7
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


@pytest.mark.parametrize("damage", [lambda t: None, lambda t: t[:3], lambda t: t.float()])
def test_damaged_tensors_are_refused(damage, tmp_path):
    lowbit.convert(make("llama"), "fp8_weights").save_pretrained(tmp_path)
    state = {key: t.clone() for key, t in load_file(tmp_path / "model.safetensors").items()}
    key = "model.layers.0.mlp.up_proj.quantized.scales"
    if (damaged := damage(state.pop(key))) is not None:
        state[key] = damaged
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"cannot load model.layers.0.mlp.up_proj.quantized"):
        load(tmp_path)


def test_recipes_that_do_not_fit_the_checkpoint_are_refused(tmp_path):
    with pytest.raises(ValueError, match="not 'int4'"):
        lowbit.LowbitConfig("int4")
    make("llama").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="needs a recipe"):
        load(tmp_path, quantization_config=lowbit.LowbitConfig())
    lowbit.convert(make("llama"), "fp8_weights").save_pretrained(tmp_path)
    stated = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    assert stated == {"quant_method": "lowbit", "recipe": "fp8_weights"}
    with pytest.raises(ValueError, match="already fp8_weights, and nvfp4_weights would round"):
        load(tmp_path, quantization_config=lowbit.LowbitConfig("nvfp4_weights"))
