"""Tiny random models of transformers' families, and ways to compare them."""

import copy

import pytest
import torch

from lowbit.models.conversion import frozen_weights

transformers = pytest.importorskip("transformers")

_COMMON = {
    "vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1,
    "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 16, "initializer_range": 0.08,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "tie_word_embeddings": False,
}  # fmt: skip
_OWN = {
    "llama": {},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48},
    "mixtral": {"num_local_experts": 4},
    "llama4_text": {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size_mlp": 96},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "deepseek_v3": {
        "n_routed_experts": 4, "n_group": 2, "topk_group": 2, "num_experts_per_tok": 2,
        "moe_intermediate_size": 48, "first_k_dense_replace": 0, "q_lora_rank": 32,
        "kv_lora_rank": 32, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16, "v_head_dim": 16,
    },
}  # fmt: skip
MOES = list(_OWN)[1:]
FROZEN = ["fp8_weights", "nvfp4_weights", "fp8_blockwise_weights"]
IDS = torch.randint(3, 96, (2, 12), generator=torch.Generator().manual_seed(0))


def make(family, dtype=torch.float32, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_COMMON | _OWN.get(family, {}) | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.1)
    return model.eval()


def load(folder, **options):
    # On a GPU, transformers would otherwise download kernels of its own for some layers.
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, use_kernels=False, **options
    )
    assert not any(info.values()), info
    return model


@torch.no_grad()
def logits(model):
    return model(IDS.to(model.device)).logits.float().cpu()


def error(found, expected):
    return float((found - expected).detach().float().norm() / expected.detach().float().norm())


def only_experts(name, _):
    return name.endswith(".experts")


def values(model):
    """Each quantised weight, exactly, in its parameter's layout."""
    return {
        key: layer.orient(torch.cat([part.dequantize() for part in layer.held(field)], -2))
        for key, (layer, field) in frozen_weights(model).items()
    }


def with_values(plain, weights):
    twin = copy.deepcopy(plain)
    assert not twin.load_state_dict(weights, strict=False).unexpected_keys
    return twin


def assert_same_bits(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)
