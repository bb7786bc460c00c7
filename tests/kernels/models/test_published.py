"""Other libraries' checkpoints. compressed-tensors writes its own here, and reads ours."""

import copy
import json
import warnings

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import lowbit
from models.families import (
    FROZEN,
    MOES,
    assert_same_bits,
    error,
    load,
    logits,
    make,
    transformers,
    values,
    with_values,
)
from training.cases import each_device

pytestmark = pytest.mark.filterwarnings("error:lowbit")
E4M3 = torch.float8_e4m3fn
STEPS = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
MODELOPT_NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}

TIED = ["lm_head", "model.embed_tokens"]


# Each of these draws a weight's tensors at random, and gives them with the values that they mean.
# No cast would choose such codes, so rounding again would show.
def modelopt_nvfp4(*shape):
    codes, outer = torch.randint(16, shape, dtype=torch.uint8), torch.rand(()) / 100 + 0.01
    scales = (torch.rand(*shape[:-1], shape[-1] // 16) * 3).to(E4M3)
    meant = STEPS[codes.long()] * scales.float().repeat_interleave(16, -1) * outer
    packed = codes[..., ::2] | codes[..., 1::2] << 4
    tensors = {"weight": packed, "weight_scale": scales, "weight_scale_2": outer}
    return tensors | {"input_scale": torch.ones(())}, meant


def modelopt_fp8(*shape):
    data, scale = torch.randn(shape).to(E4M3), torch.rand(()) / 20 + 0.05
    return {"weight": data, "weight_scale": scale}, data.float() * scale


def deepseek(n, k):
    data, scales = torch.randn(n, k).to(E4M3), torch.rand(-(-n // 128), -(-k // 128)) / 20 + 0.02
    meant = data.float() * torch.kron(scales, torch.ones(128, 128))[:n, :k]
    return {"weight": data, "weight_scale_inv": scales}, meant


def publish(model, folder, draw, config):
    """Saves the model with its projections redrawn. Returns a wide model of the same values."""
    model.save_pretrained(folder / "wide")
    model.save_pretrained(folder)
    wide = {key: t.clone() for key, t in load_file(folder / "model.safetensors").items()}
    state = dict(wide)
    for key, weight in wide.items():
        if weight.ndim == 3:
            # ModelOpt keeps stacks transposed, as their models do.
            tensors, meant = draw(*weight.mT.shape)
            tensors = {f: t.mT.contiguous() if t.ndim else t for f, t in tensors.items()}
            state |= {key if f == "weight" else f"{key}_{f}": t for f, t in tensors.items()}
            wide[key] = meant.mT.contiguous()
        elif weight.ndim == 2 and ("proj" in key or "experts" in key) and key.endswith("weight"):
            tensors, wide[key] = draw(*state.pop(key).shape)
            state |= {key.removesuffix("weight") + field: t for field, t in tensors.items()}
    save_file(wide, folder / "wide/model.safetensors")
    save_file(state, folder / "model.safetensors")
    set_config(folder, config)
    return load(folder / "wide")


def set_config(folder, config):
    whole = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(whole | {"quantization_config": config}))


def assert_holds(model, wide, **tolerance):
    held, expected = values(model), wide.state_dict()
    assert held.keys() == {key for key in expected if "proj" in key and "bias" not in key}
    found = {key: t.cpu() for key, t in (model.state_dict() | held).items() if key in expected}
    torch.testing.assert_close(found, dict(expected), **{"rtol": 0, "atol": 0} | tolerance)
    assert error(logits(model), logits(wide)) < 0.25


@each_device
@pytest.mark.parametrize("family", ["llama", *MOES])
@pytest.mark.parametrize(
    ("draw", "config"),
    [(modelopt_nvfp4, MODELOPT_NVFP4), (modelopt_fp8, {"quant_algo": "FP8"})],
    ids=["nvfp4", "fp8"],
)
def test_modelopts_weights_load_and_are_saved_unrounded(draw, config, family, device, tmp_path):
    wide = publish(make(family), tmp_path, draw, config)
    model = load(tmp_path, device_map=device)
    assert_holds(model, wide)
    model.save_pretrained(tmp_path / "saved")
    assert torch.equal(logits(load(tmp_path / "saved", device_map=device)), logits(model))


@each_device
@pytest.mark.parametrize("expert_width", [128, 144])
def test_deepseeks_blocks_load_unrounded_though_the_last_ones_are_partial(
    expert_width, device, tmp_path
):
    config = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    }
    plain = make("deepseek_v3", hidden_size=272, moe_intermediate_size=expert_width)
    wide = publish(plain, tmp_path, deepseek, config)
    model = load(tmp_path, quantization_config=lowbit.LowbitConfig(), device_map=device)
    assert_holds(model, wide)
    model.save_pretrained(tmp_path / "saved")
    lowbit.export(model, tmp_path / "exported")
    for folder in ("saved", "exported"):
        again = load(
            tmp_path / folder, quantization_config=lowbit.LowbitConfig(), device_map=device
        )
        assert_same_bits(again.state_dict(), model.state_dict())


@pytest.mark.parametrize("quantised", [["lm_head"], ["model.embed_tokens"], TIED])
@pytest.mark.parametrize("wide", [[], TIED])
def test_either_of_two_tied_weights_may_be_quantised(quantised, wide, tmp_path):
    plain = make("llama", tie_word_embeddings=True)
    plain.save_pretrained(tmp_path)
    tensors, meant = modelopt_fp8(96, 64)
    state = {key: t for key, t in plain.state_dict().items() if key[:-7] not in TIED}
    state |= {f"{name}.weight": meant.clone() for name in wide}
    state |= {f"{name}.{field}": t.clone() for name in quantised for field, t in tensors.items()}
    save_file(state, tmp_path / "model.safetensors")
    set_config(tmp_path, {"quant_algo": "FP8"})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"lowbit dequantised these weights:\s+model.embed_tokens")
        first = load(tmp_path)
    first.save_pretrained(tmp_path / "saved")
    for model in (first, load(tmp_path / "saved")):
        assert all(torch.equal(model.get_submodule(name).weight, meant) for name in TIED)


@pytest.mark.parametrize("draw", [modelopt_fp8, deepseek])
def test_codes_are_never_taken_for_values_where_no_config_names_their_format(draw, tmp_path):
    wide = publish(make("llama"), tmp_path, draw, None)
    with pytest.raises(ValueError, match=r"pass quantization_config=lowbit.LowbitConfig\(\)"):
        load(tmp_path)
    assert_holds(load(tmp_path, quantization_config=lowbit.LowbitConfig()), wide)

    state = load_file(tmp_path / "model.safetensors")
    torch.save(state, tmp_path / "pytorch_model.bin")
    options = {"quantization_config": lowbit.LowbitConfig("fp8_weights"), "use_safetensors": False}
    with pytest.raises(ValueError, match="only from safetensors files"):
        load(tmp_path, **options)

    # Scales that were left beside dequantised weights are no reason to refuse them.
    save_file(state | wide.state_dict(), tmp_path / "wide/model.safetensors")
    assert torch.equal(logits(type(wide).from_pretrained(tmp_path / "wide")), logits(wide))


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "gpt_oss"])
def test_experts_codes_that_no_config_names_are_refused(family, tmp_path):
    wide = publish(make(family), tmp_path, modelopt_fp8, None).state_dict()
    state = load_file(tmp_path / "model.safetensors")
    state = {key: t.clone() for key, t in state.items() if "self_attn" not in key}
    state |= {key: t for key, t in wide.items() if "self_attn" in key}
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="its config does not say so"):
        load(tmp_path)


def test_a_weight_that_transformers_splits_is_split_with_its_scales(tmp_path, monkeypatch):
    from transformers import conversion_mapping, core_model_loading

    halves = ["mlp.gate_proj.weight", "mlp.up_proj.weight"]
    rule = core_model_loading.WeightConverter(
        "mlp.in_proj.weight", halves, [core_model_loading.Chunk()]
    )
    rules = conversion_mapping.get_checkpoint_conversion_mapping
    monkeypatch.setattr(
        conversion_mapping,
        "get_checkpoint_conversion_mapping",
        lambda name: [copy.deepcopy(rule)] if name == "llama" else rules(name),
    )
    wide = publish(make("llama"), tmp_path, modelopt_nvfp4, MODELOPT_NVFP4)
    assert "model.layers.0.mlp.in_proj.weight_scale" in load_file(tmp_path / "model.safetensors")
    assert_holds(model := load(tmp_path), wide)
    lowbit.export(model, tmp_path / "out")
    again = load(tmp_path / "out", quantization_config=lowbit.LowbitConfig())
    torch.testing.assert_close(values(again), values(model), rtol=2**-22, atol=0)


def test_quantised_weights_under_names_that_the_model_lacks_are_refused(tmp_path):
    publish(make("llama"), tmp_path, modelopt_nvfp4, MODELOPT_NVFP4)
    state = load_file(tmp_path / "model.safetensors")
    state = {key.replace("up_proj", "w3"): t.clone() for key, t in state.items()}
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"w3.weight_scale, which has no place .* no .*up_proj"):
        load(tmp_path)


def test_weights_that_no_kernel_takes_are_dequantised_and_named(tmp_path):
    wide = publish(
        make("qwen3_moe", moe_intermediate_size=40, head_dim=6),
        tmp_path,
        modelopt_fp8,
        {"quant_algo": "FP8"},
    )
    with pytest.warns(UserWarning, match=r"(?s)dequantised.*experts.down_proj: its weight.*q_proj"):
        assert_same_bits(load(tmp_path).state_dict(), wide.state_dict())


def compress(model, scheme, folder):
    """Has compressed-tensors quantise the model and save it. Returns what it reads back."""
    tools = pytest.importorskip("compressed_tensors.quantization")
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    config = tools.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    tools.apply_quantization_config(model, config)
    for layer in (m for m in model.modules() if hasattr(m, "quantization_scheme")):
        weight, outer = layer.weight.detach(), None
        if hasattr(layer, "weight_global_scale"):
            outer = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
        n, k = (*layer.weight_scale.shape, 1)[:2]
        blocks = weight.view(n, len(weight) // n, k, -1)
        ends = blocks.amin((1, 3)), blocks.amax((1, 3))
        scale, _ = calculate_qparams(*ends, layer.quantization_scheme.weights, outer)
        layer.weight_scale.data.copy_(scale.view_as(layer.weight_scale))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return read_back(folder)


def read_back(folder):
    """The checkpoint's model, with each weight decompressed by compressed-tensors alone."""
    pytest.importorskip("compressed_tensors")
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationConfig

    stated = json.loads((folder / "config.json").read_text())
    config = QuantizationConfig.model_validate(stated.pop("quantization_config"))
    state = {key: t.clone() for key, t in load_file(folder / "model.safetensors").items()}
    for layer in [
        key.removesuffix(".weight_scale") for key in state if key.endswith(".weight_scale")
    ]:
        assert layer not in config.ignore
        (scheme,) = (g for g in config.config_groups.values() if {"Linear", layer} & set(g.targets))
        own = [key for key in state if key.startswith(f"{layer}.") and not key.endswith("bias")]
        tensors = {key.split(".")[-1]: state.pop(key) for key in own}
        compressor = BaseCompressor.get_value_from_registry(scheme.format or config.format)
        state[f"{layer}.weight"] = compressor.decompress(tensors, scheme)["weight"].contiguous()
    (folder / "wide").mkdir()
    (folder / "wide/config.json").write_text(json.dumps(stated))
    save_file(state, folder / "wide/model.safetensors")
    return load(folder / "wide")


@pytest.mark.parametrize(
    ("scheme", "recipe"),
    [
        ("NVFP4", "nvfp4_weights"),
        ("FP8", "fp8_weights"),
        ("FP8_DYNAMIC", "fp8_weights"),
        ("FP8_BLOCK", "fp8_blockwise_weights"),
    ],
)
def test_what_compressed_tensors_writes_loads_as_it_would_read_it(scheme, recipe, tmp_path):
    wide = compress(
        make("llama", hidden_size=256, intermediate_size=128, head_dim=32), scheme, tmp_path
    )
    model = load(tmp_path, quantization_config=lowbit.LowbitConfig(recipe))
    # It decodes nvfp4 in bfloat16.
    assert_holds(model, wide, rtol=2**-7 if scheme == "NVFP4" else 0)


@pytest.mark.parametrize("recipe", FROZEN)
@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "mixtral", "deepseek_v3"])
def test_an_export_reads_back_in_compressed_tensors_and_in_lowbit(family, recipe, tmp_path):
    model = lowbit.convert(make(family, tie_word_embeddings=family == "llama"), recipe)
    lowbit.export(model, tmp_path)
    assert_holds(model, read_back(tmp_path), rtol=2**-7 if recipe == "nvfp4_weights" else 0)
    again = load(tmp_path, quantization_config=lowbit.LowbitConfig())
    # The reciprocal of a tensor scale's reciprocal may differ from it in the last bit.
    torch.testing.assert_close(values(again), values(model), rtol=2**-22, atol=0)


@pytest.mark.parametrize(
    ("family", "recipes"),
    [
        ("llama", FROZEN[:1]),
        ("llama", FROZEN[:2]),
        ("llama", FROZEN[2:]),
        ("llama4_text", FROZEN[1:2]),
        ("mixtral", FROZEN[:1]),
    ],
)
def test_transformers_loads_an_export_through_compressed_tensors(family, recipes, tmp_path):
    pytest.importorskip("compressed_tensors")
    plain, model = make(family, torch.bfloat16), make(family, torch.bfloat16)
    for recipe, parts in zip(
        recipes, [model.model.layers[0].self_attn, model][-len(recipes) :], strict=True
    ):
        lowbit.convert(
            parts,
            recipe,
            filter=lambda name, layer: (
                not hasattr(layer, "quantized") and not name.endswith(("lm_head", "router"))
            ),
        )
    lowbit.export(model, tmp_path)
    most = 0.02 if recipes == ["nvfp4_weights"] else 0.15
    assert error(logits(load(tmp_path)), logits(with_values(plain, values(model)))) < most
    again = load(tmp_path, quantization_config=lowbit.LowbitConfig())
    torch.testing.assert_close(values(again), values(model), rtol=2**-22, atol=0)


def test_exported_nvfp4_experts_load_right_although_transformers_would_misread_them(tmp_path):
    model = lowbit.convert(make("qwen3_moe"), "nvfp4_weights")
    lowbit.export(model, tmp_path)
    assert error(logits(load(tmp_path)), logits(model)) < 0.01


def test_wide_experts_are_exported_whole_over_an_earlier_checkpoint(tmp_path):
    make("mixtral", initializer_range=0.01).save_pretrained(tmp_path, max_shard_size="50KB")
    model = lowbit.convert(make("mixtral"), "fp8_weights", filter=lambda name, _: "attn" in name)
    lowbit.export(model, tmp_path)
    again = load(tmp_path, quantization_config=lowbit.LowbitConfig())
    assert_same_bits(again.state_dict(), model.state_dict())


def test_stacks_that_the_format_has_no_place_for_are_exported_dequantised_and_named(tmp_path):
    model = lowbit.convert(make("gpt_oss"), "fp8_weights")
    with pytest.warns(UserWarning, match=r"(?s)dequantised.*experts.gate_up_proj"):
        lowbit.export(model, tmp_path)
    assert_holds(model, read_back(tmp_path))


@pytest.mark.parametrize("expert_width", [32, 48])
def test_stacks_that_transformers_takes_either_way_round_are_exported(expert_width, tmp_path):
    text = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_experts": 4}
    config = transformers.Qwen3VLMoeConfig(
        text_config=text | {"moe_intermediate_size": expert_width, "head_dim": 16},
        vision_config={"depth": 0, "hidden_size": 16, "out_hidden_size": 64},
    )
    model = transformers.Qwen3VLMoeForConditionalGeneration(config)
    lowbit.convert(model.model.language_model, "fp8_weights")
    with pytest.warns(UserWarning, match="exports these weights dequantised"):
        lowbit.export(model, tmp_path)
    again = type(model).from_pretrained(tmp_path, quantization_config=lowbit.LowbitConfig())
    found = again.state_dict() | values(again)
    assert all(torch.equal(found[key], value) for key, value in values(model).items())


def test_a_plain_model_exports_and_a_weight_of_zeros_stays_finite(tmp_path):
    model = nn.Sequential(nn.Linear(32, 16))
    nn.init.zeros_(model[0].weight)
    with pytest.raises(ValueError, match="no quantised weights"):
        lowbit.export(model, tmp_path)
    lowbit.export(lowbit.convert(model, "nvfp4_weights"), tmp_path)
    saved = load_file(tmp_path / "model.safetensors")
    assert saved["0.weight_global_scale"].isfinite() and not saved["0.weight_packed"].any()


def compressed(name, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": name, "config_groups": groups}


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
        ({"quant_method": "unheard-of"}, "unheard-of"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, "NVFP4_AWQ"),
        ({"quant_method": "fp8", "weight_block_size": [64, 64]}, r"blocks of \[64, 64\]"),
        (compressed("pack-quantized", type="int", num_bits=4, group_size=16), "pack-quantized"),
        (compressed("mxfp4-pack-quantized", type="float", num_bits=4, group_size=32), "mxfp4"),
        (compressed("dense") | {"transform_config": {"config_groups": {"u": {}}}}, "transforms"),
    ],
)
def test_other_formats_are_refused_by_name(config, name, tmp_path):
    make("llama").save_pretrained(tmp_path)
    set_config(tmp_path, config)
    with pytest.raises(ValueError, match=f"lowbit cannot load .*{name}"):
        load(tmp_path, quantization_config=lowbit.LowbitConfig("nvfp4_weights"))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"pre_quant_scale": torch.ones(64)}, "pre_quant_scale"),
        ({"weight_zero_point": torch.ones(1)}, "weight_zero_point"),
        ({"weight_scale_2": None}, "weight in U8, weight_scale in F8_E4M3"),
        ({"weight_scale": torch.ones(48, 2).to(E4M3)}, r"scales of shape \(48, 2\)"),
        (
            dict.fromkeys(["weight", "weight_scale", "weight_scale_2"]),
            "4 experts are not all there",
        ),
    ],
)
def test_tensors_that_would_be_misread_are_refused(changes, said, tmp_path):
    publish(make("qwen3_moe"), tmp_path, modelopt_nvfp4, MODELOPT_NVFP4)
    state = {key: t.clone() for key, t in load_file(tmp_path / "model.safetensors").items()}
    state |= {f"model.layers.0.mlp.experts.2.up_proj.{field}": t for field, t in changes.items()}
    save_file({key: t for key, t in state.items() if t is not None}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=f"lowbit cannot load .*{said}"):
        load(tmp_path)
