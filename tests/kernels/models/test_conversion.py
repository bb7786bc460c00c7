"""What `convert` leaves, what it names, and what a quantised layer's `weight` does."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_model
from torch import nn

import lowbit
from lowbit.training.linear import QuantizedLinear
from models.families import FROZEN, IDS, error, logits, make, transformers, values

pytestmark = pytest.mark.filterwarnings("error:lowbit")


def wide_layers(model):
    return [name.split(".")[-1] for name, m in model.named_modules() if type(m) is nn.Linear]


@pytest.mark.parametrize("recipe", ["fp8_rowwise", "nvfp4_weights"])
def test_the_head_and_the_routers_are_left_unless_the_filter_asks(recipe):
    options = {"num_experts": 16, "num_dense_layers": 0, "moe_intermediate_size": 32}
    assert wide_layers(lowbit.convert(make("afmoe", **options), recipe)) == ["gate", "lm_head"]
    assert not wide_layers(lowbit.convert(make("afmoe", **options), recipe, filter=lambda *_: True))


def test_a_classifiers_head_and_a_shared_experts_gate_are_left():
    sizes = {"num_experts": 4, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
    config = make("qwen2_moe", num_labels=16, **sizes).config
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    assert wide_layers(lowbit.convert(model, "fp8_weights")) == ["shared_expert_gate", "score"]


def test_a_head_of_several_layers_is_left():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.RobertaConfig(vocab_size=32, num_hidden_layers=1, num_labels=16, **sizes)
    model = transformers.RobertaForSequenceClassification(config)
    assert wide_layers(lowbit.convert(model, "fp8_weights")) == ["dense", "out_proj"]


def test_a_plain_models_head_and_router_are_known_by_their_sizes():
    block = {
        "pick": nn.Linear(32, 16),
        "experts": nn.ModuleList(nn.Linear(32, 32) for _ in range(16)),
    }
    dense = {"gate": nn.Linear(32, 32)}
    layers = {
        "words": nn.Embedding(48, 32),
        "moe": nn.ModuleDict(block),
        "mlp": nn.ModuleDict(dense),
    }
    model = nn.ModuleDict({**layers, "out": nn.Linear(32, 48)})
    assert wide_layers(lowbit.convert(model, "bf16")) == ["pick", "out"]


def test_large_weights_that_no_recipe_takes_are_named():
    model = nn.Sequential(nn.Linear(64, 64), nn.Conv1d(64, 64, 3), nn.Conv1d(2, 2, 1))
    model.stack = nn.Parameter(torch.zeros(4, 32, 32))
    with pytest.warns(UserWarning) as caught:
        lowbit.convert(model, "nvfp4_weights")
    assert str(caught[0].message).splitlines() == [
        "lowbit cannot convert these large weights:",
        "  stack: (4, 32, 32), in a Sequential",
        "  1.weight: (64, 64, 3), in a Conv1d",
    ]


@pytest.mark.parametrize("recipe", ["fp8_rowwise", *FROZEN])
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_a_model_on_the_meta_device_is_filled_from_a_file(family, recipe, tmp_path):
    model = lowbit.convert(make(family, tie_word_embeddings=True), recipe)
    save_model(model, tmp_path / "model.safetensors")
    with torch.device("meta"):
        empty = lowbit.convert(type(model)(model.config), recipe)
    empty.load_state_dict(load_file(tmp_path / "model.safetensors"), assign=True)
    assert torch.equal(logits(empty.eval()), logits(model))
    assert empty.lm_head.weight is empty.model.embed_tokens.weight


def test_buffers_that_nothing_can_compute_after_a_load_are_named():
    with torch.device("meta"):
        layer = nn.Linear(16, 16)
        layer.mask = nn.Buffer(torch.ones(3), persistent=False)
    with pytest.warns(UserWarning, match="cannot compute mask"):
        lowbit.convert(layer, "bf16").load_state_dict(nn.Linear(16, 16).state_dict(), assign=True)


def test_t5_runs_although_it_reads_a_layers_weight():
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=96, d_model=32, d_ff=64, d_kv=16, num_layers=1, num_heads=2
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    expected = model(IDS, decoder_input_ids=IDS).logits
    lowbit.convert(model, "fp8_weights")
    assert sum(key.endswith("wo.weight") for key in values(model)) == 2
    assert 0 < error(model(IDS, decoder_input_ids=IDS).logits, expected) < 0.1


@pytest.mark.parametrize("recipe", FROZEN)
def test_a_quantised_weight_reads_as_its_values_and_is_decoded_only_for_them(recipe, monkeypatch):
    layer, x = lowbit.convert(nn.Linear(32, 48), recipe).half(), torch.randn(3, 32).half()
    expected = layer.quantized.dequantize().half()
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            assert torch.equal(x @ layer.weight.T[:, 4:], x @ expected.T[:, 4:])
    compiled = torch.compile(lambda x: x @ layer.weight.T, fullgraph=True, backend="eager")
    assert torch.equal(compiled(x), x @ expected.T) and type(layer) is QuantizedLinear
    monkeypatch.setattr(layer.quantized, "dequantize", None)
    weight = layer.weight
    assert (weight.shape, weight.dtype, weight.device.type) == ((48, 32), torch.float16, "cpu")
    with pytest.raises(RuntimeError, match="cannot train"):
        weight.requires_grad_()


@pytest.mark.parametrize(
    "write",
    [
        "layer.weight.data += 1",
        "layer.weight.data = layer.weight * 2",
        "layer.weight.T[3:5].zero_()",
        "layer.weight[0] = 5",
        "torch.add(layer.weight, 1, out=layer.weight.data)",
        "first, second = layer.weight, layer.weight; first.mul_(2); second.add_(1)",
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_write_to_a_quantised_weight_is_lost(write, mode):
    ours, plain = lowbit.convert(nn.Linear(32, 48), "nvfp4_weights"), nn.Linear(32, 48)
    plain.weight.data = ours.quantized.dequantize()
    with pytest.warns(UserWarning, match="unquantised from then on"), mode():
        for layer in (ours, plain):
            exec(write, {"layer": layer, "torch": torch})
    assert type(ours) is nn.Linear and torch.equal(ours.weight, plain.weight)


def test_importing_lowbit_imports_none_of_the_libraries_that_it_extends():
    program = """
import sys, torch
sys.modules["transformers"] = None
from lowbit import *
convert(torch.nn.Linear(16, 16), "nvfp4_weights")(torch.ones(16)), LowbitConfig("bf16")
assert not {"peft", "safetensors", "torch.distributed.tensor"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
