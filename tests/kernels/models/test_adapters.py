"""LoRA through peft, before and after `convert`."""

import copy

import pytest
import torch

import lowbit
from models.families import FROZEN, IDS, error, load, logits, make, values, with_values
from training.cases import each_device

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("error:lowbit", "ignore:lowbit holds each")
STACKS = {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}


def adapt(model, **options):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "lora_alpha": 8} | options))


def in_order(order, model, recipe, **options):
    if order == "peft first":
        return lowbit.convert(adapt(model, **options), recipe)
    return adapt(lowbit.convert(model, recipe), **options)


def trainable(model):
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def train(model, steps):
    optimizer, losses = torch.optim.AdamW(trainable(model).values(), 0.02), []
    for _ in range(steps):
        losses.append(model(IDS.to(model.device), labels=IDS.to(model.device)).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return losses


each_order = pytest.mark.parametrize("order", ["peft first", "convert first"])


@each_device
@each_order
@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
@pytest.mark.parametrize("recipe", ["bf16", "fp8_rowwise", "fp8_blockwise", "mxfp8", *FROZEN])
def test_lora_trains_and_merges(recipe, family, order, device):
    plain = make(family, moe_intermediate_size=32).to(device)
    model = in_order(order, copy.deepcopy(plain), recipe, target_modules="all-linear")
    assert trainable(model).keys() == trainable(adapt(plain, target_modules="all-linear")).keys()
    before, losses, after = logits(model), train(model, 3), logits(model)
    assert losses[-1] < losses[0] - 0.5
    assert error(logits(model.merge_and_unload()), after) < error(before, after) / 4


@each_device
@each_order
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "llama4_text"])
def test_lora_on_quantised_experts_acts_as_on_their_values(family, order, device):
    plain = make(family).to(device)
    twin = with_values(plain, values(lowbit.convert(copy.deepcopy(plain), "nvfp4_weights")))
    model = in_order(order, plain, "nvfp4_weights", **STACKS)
    twin = adapt(twin, init_lora_weights=False, **STACKS)
    model.load_state_dict(trainable(twin), strict=False)
    for each in (model, twin):
        each(IDS.to(device), labels=IDS.to(device)).loss.backward()
    assert len(trainable(twin)) == 4 and error(logits(model), logits(twin)) < 0.02
    assert all(error(p.grad, trainable(twin)[n].grad) < 0.03 for n, p in trainable(model).items())
    assert error(logits(model.merge_and_unload()), logits(twin)) < 0.02


@pytest.mark.parametrize("safe", [False, True])
@pytest.mark.parametrize("dora", [False, True])
def test_a_merge_keeps_an_update_far_smaller_than_nvfp4s_steps(safe, dora, tmp_path):
    model = lowbit.convert(make("llama"), "nvfp4_weights")
    key = "model.layers.0.self_attn.q_proj.weight"
    plain, before = with_values(make("llama"), values(model)), values(model)[key]
    options = {
        "target_modules": ["q_proj"],
        "init_lora_weights": False,
        "lora_alpha": 0.01,
        "use_dora": dora,
    }
    merged, expected = (
        adapt(m, **options).merge_and_unload(safe_merge=safe) for m in (model, plain)
    )
    assert 0 < error(expected.state_dict()[key], before) < 0.01 and len(values(merged)) == 6
    torch.testing.assert_close(merged.state_dict()[key], expected.state_dict()[key])
    merged.save_pretrained(tmp_path)
    assert torch.equal(logits(load(tmp_path)), logits(merged))


@each_order
def test_lora_on_llama_4s_experts_trains_under_a_training_recipe(order):
    model = in_order(order, make("llama4_text"), "bf16", **STACKS)
    twin = adapt(make("llama4_text"), init_lora_weights=False, **STACKS)
    model.load_state_dict(trainable(twin), strict=False)
    for each in (model, twin):
        each(IDS, labels=IDS).loss.backward()
    assert all(error(p.grad, trainable(twin)[n].grad) < 0.03 for n, p in trainable(model).items())


@pytest.mark.parametrize("saved", ["o_proj", "mlp"])
def test_modules_to_save_train_although_they_were_quantised(saved, tmp_path):
    options = {"target_modules": ["q_proj"], "modules_to_save": [saved]}
    model = in_order("convert first", make("mixtral"), "nvfp4_weights", **options)
    assert trainable(model).keys() == trainable(adapt(make("mixtral"), **options)).keys()
    train(model, 1)
    model.save_pretrained(tmp_path)
    base = lowbit.convert(make("mixtral"), "nvfp4_weights")
    again = peft.PeftModel.from_pretrained(base, tmp_path)
    assert torch.equal(logits(again), logits(model)) and not trainable(again)


def test_no_filter_converts_what_peft_trains():
    model = adapt(make("llama"), r=16, target_modules=["q_proj"], modules_to_save=["down_proj"])
    names = trainable(model).keys()
    lowbit.convert(model, "nvfp4_weights", filter=lambda *_: True)
    assert trainable(model).keys() == names and len(names) == 3


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_a_saved_adapter_loads_onto_a_model_that_is_quantised_as_it_loads(family, tmp_path):
    make(family).save_pretrained(tmp_path)
    config = lowbit.LowbitConfig("nvfp4_weights")
    model = adapt(load(tmp_path, quantization_config=config), target_modules="all-linear")
    train(model, 1)
    model.save_pretrained(tmp_path / "adapter")
    base = load(tmp_path, quantization_config=config)
    for other in (
        peft.PeftModel.from_pretrained(base, tmp_path / "adapter"),
        load(tmp_path / "adapter", quantization_config=config),
    ):
        assert torch.equal(logits(other), logits(model))
