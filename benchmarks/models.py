"""A few of transformers' own layers at Qwen3-30B-A3B's sizes, converted, beside their bf16."""

import importlib.util
from typing import Any

import torch
from torch import Tensor, nn

import lowbit
from kernelwatch import Baseline, KernelBenchmark, gpu_available

if gpu_available():
    LAYERS, SEQUENCES, LENGTH, PROMPTS = 3, 2, 4096, [16, 4096]
    SIZES = {"hidden_size": 2048, "moe_intermediate_size": 768, "head_dim": 128}
    COUNTS = {"num_experts": 128, "num_experts_per_tok": 8, "num_attention_heads": 32}
else:
    LAYERS, SEQUENCES, LENGTH, PROMPTS = 1, 2, 16, [16]
    SIZES = {"hidden_size": 64, "moe_intermediate_size": 32, "head_dim": 16}
    COUNTS = {"num_experts": 4, "num_experts_per_tok": 2, "num_attention_heads": 4}


def _model(recipe: str | None, device: str) -> Any:
    if not importlib.util.find_spec("transformers"):
        raise NotImplementedError("transformers is not installed")
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.for_model(
        "qwen3_moe",
        num_hidden_layers=LAYERS,
        num_key_value_heads=4,
        vocab_size=16,
        **SIZES,
        **COUNTS,
    )
    with torch.device(device):
        model = AutoModel.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    return lowbit.convert(model, recipe) if recipe else model


def _states(sequences: int, length: int, device: str) -> Tensor:
    return torch.randn(sequences, length, SIZES["hidden_size"], dtype=torch.bfloat16, device=device)


def _through_layers(model: Any, x: Tensor) -> Tensor:
    """Not the model's own forward pass, whose masks may wait for the GPU."""
    angles = model.rotary_emb(x, torch.arange(x.shape[1], device=x.device)[None])
    for layer in model.layers:
        x = layer(x, position_embeddings=angles)
    return x


class _Layers(KernelBenchmark):
    # One set of weights is far larger than L2.
    rotate = False
    # A last bit can send a token to another expert.
    tolerance = 0.1

    def baselines(self, recipe: str, *rest: Any) -> dict[str, Baseline]:
        return {"transformers bf16": Baseline(self.call, lambda: self.inputs(None, *rest))}


class QwenMoeTraining(_Layers):
    """The forward and backward passes, with no optimizer."""

    params = [["fp8_rowwise"]]
    param_names = ["recipe"]

    def inputs(self, recipe: str | None) -> tuple[Any, ...]:
        x, grad = (_states(SEQUENCES, LENGTH, self.device) for _ in range(2))
        return _model(recipe, self.device), x.requires_grad_(), grad

    def call(self, model: Any, x: Tensor, grad: Tensor) -> Any:
        weights = [weight for weight in model.layers.parameters() if weight.requires_grad]
        out = _through_layers(model, x)
        return out.detach(), torch.autograd.grad(out, [x, *weights], grad)[0]

    def tokens(self, recipe: str) -> int:
        return SEQUENCES * LENGTH


class QwenMoeInference(_Layers):
    """One prompt. A short one, like a step of decoding, is bound by reading the experts."""

    params = [["fp8_weights", "nvfp4_weights"], PROMPTS]
    param_names = ["recipe", "tokens"]

    def inputs(self, recipe: str | None, length: int) -> tuple[Any, ...]:
        model = _model(recipe, self.device).eval().requires_grad_(False)
        return model, _states(1, length, self.device)

    def call(self, model: nn.Module, x: Tensor) -> Any:
        return _through_layers(model, x)

    def tokens(self, recipe: str, length: int) -> int:
        return length


class QwenMoeWeights:
    """The bytes that the layers hold."""

    params = [["bf16", "fp8_weights", "nvfp4_weights"]]
    param_names = ["recipe"]
    unit = "bytes"

    def setup(self, recipe: str) -> None:
        self.layers = _model(recipe, "meta").layers

    def track_bytes(self, recipe: str) -> int:
        return sum(tensor.nbytes for tensor in self.layers.state_dict().values())
