"""Layers as people call them: eagerly or under torch.compile, in a loop, and in no CUDA graph.

The speedups are over bf16, called in the same way, and count the host's time. kernelwatch gates
that time as each case's `eager_time`.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import lowbit
from kernelwatch import Baseline, KernelBenchmark, gpu_available
from lowbit.training.moe import run_block

from .inference import _DecoderLayer, _normal
from .training import torch_bf16

MODES = ["eager", "compiled"]
Shape = tuple[int, int, int]  # M, N and K
Work = tuple[nn.Module, Tensor, Tensor | None]  # with no gradient, there is no backward pass


def _forward(model: nn.Module, x: Tensor) -> Any:
    return model(x)


@functools.cache
def _compiled() -> Callable[..., Any]:
    return torch.compile(_forward, fullgraph=True)


class _Loop(KernelBenchmark):
    rotate = False  # a loop has one model
    tolerance = 0.04  # a last bit in one product can flip roundings to fp8 before the next
    work: Callable[..., Work]  # of a recipe, or of None for bf16

    def inputs(self, *params: Any) -> tuple[Any, ...]:
        if not gpu_available():
            raise NotImplementedError("there is no launch without a GPU")
        return params[-1], *self.work(*params[:-1])

    def call(self, mode: str, model: nn.Module, x: Tensor, grad: Tensor | None) -> Any:
        with torch.set_grad_enabled(grad is not None):
            out = (_compiled() if mode == "compiled" else _forward)(model, x)
        if grad is None:
            return out
        trained = [x, *(weight for weight in model.parameters() if weight.requires_grad)]
        return out.detach(), torch.autograd.grad(out, trained, grad)[0]

    def baselines(self, recipe: str, *rest: Any) -> dict[str, Baseline]:
        inputs = functools.partial(self.inputs, None, *rest)
        return {"bf16, in a loop": Baseline(self.call, inputs, in_loop=True)}


def _converted(model: nn.Module, recipe: str | None) -> Any:
    return lowbit.convert(model, recipe) if recipe else model


class Linear(_Loop):
    """Both passes of one layer with a bias. The last two shapes are too small to gain."""

    params = [
        ["fp8_rowwise", "fp8_blockwise"],
        [
            (8192, 4096, 4096),
            (4096, 18944, 3584),
            (16384, 3072, 8192),
            (512, 4096, 4096),
            (8192, 16, 4096),
        ],
        ["eager"],
    ]
    param_names = ["recipe", "shape", "mode"]
    is_trained = True

    def work(self, recipe: str | None, shape: Shape) -> Work:
        m, n, k = shape
        layer = nn.Linear(k, n, self.is_trained, self.device, torch.bfloat16)
        layer = _converted(layer.requires_grad_(self.is_trained), recipe)
        return layer, _normal(m, k).requires_grad_(), _normal(m, n)


class CompiledLinear(Linear):
    params = [Linear.params[0], [(8192, 4096, 4096)], ["compiled"]]


class FrozenLinear(Linear):
    """Both passes through a frozen weight, as under an adapter."""

    params = [["nvfp4_weights"], [(512, 12288, 4096)], MODES]
    is_trained = False


class Decoding(_Loop):
    """One token through two layers of Qwen3-14B's size."""

    params = [["fp8_weights", "fp8_blockwise_weights", "nvfp4_weights"], MODES]
    param_names = ["recipe", "mode"]

    def work(self, recipe: str | None) -> Work:
        model = nn.Sequential(*(_DecoderLayer(1, self.device, 5120, 17408, 40) for _ in range(2)))
        return _converted(model, recipe), _normal(1, 5120), None


class _TorchBlock(lowbit.MoeBlock):
    def forward(self, x: Tensor) -> Tensor:
        return run_block(self, x, torch_bf16)


class MoeStep(_Loop):
    """Both passes of a block of Qwen3-30B's size, 128 experts and top 8, on 8,192 tokens."""

    params = [["fp8_rowwise", "fp8_blockwise"], ["compiled"]]
    param_names = ["recipe", "mode"]

    def work(self, recipe: str | None) -> Work:
        kind = lowbit.MoeBlock if recipe else _TorchBlock
        block = kind(2048, 768, 128, recipe=recipe or "bf16", top_k=8, device=self.device)
        return block, _normal(8192, 2048).requires_grad_(), _normal(8192, 2048)
