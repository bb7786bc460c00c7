"""Forward and backward of `grouped_linear`, and a training step of one MoE block on one GPU."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

import lowbit
from kernelwatch import Baseline, KernelBenchmark, gpu_available

Shape = tuple[int, int, int, int]
Calls = dict[str, Callable[..., Any]]

# The label travels with the case into every report.
RECIPES = ["bf16", "fp8_rowwise", "mxfp8 (emulated on Hopper)"]
# Routed experts that the GPU holds. Under 16-way expert parallelism its share is one.
EXPERTS = {"1 of 16": 1, "all 16": 16}
# A tiny rate, so that the routing stays the same from one sample to the next.
ADAMW: dict[str, Any] = {"lr": 1e-8, "eps": 1e-8, "weight_decay": 0.1}

if gpu_available():
    SHAPE, TOKENS, WIDTHS = (16, 16640, 8192, 5120), 8192, (5120, 8192)
    DENSE_SHAPE, FROZEN_SHAPE = (8192, 14336, 4096), (512, 12288, 4096)
else:
    SHAPE, TOKENS, WIDTHS = (4, 256, 128, 64), 128, (64, 128)
    DENSE_SHAPE = FROZEN_SHAPE = (128, 128, 64)


def _recipe(label: str) -> str:
    return label.split()[0]


def torch_bf16(a: Tensor, w: Tensor, offs: Tensor) -> Tensor:
    # A lone group holds every row here, and a plain product is torch's fastest way to do it.
    return a @ w.squeeze(0).T if len(w) == 1 else torch._grouped_mm(a, w.mT, offs)


def _torchao_fp8(a: Tensor, w: Tensor, offs: Tensor) -> Any:
    from torchao.prototype.moe_training.fp8_grouped_mm import (
        _to_fp8_rowwise_then_scaled_grouped_mm as multiply,
    )

    return multiply(a, w.mT, offs, pad_token_groups_for_grouped_mm=False)


def _plain_torch(recipe: str) -> Callable[..., Tensor]:
    from lowbit.training import reference

    return functools.partial(reference.grouped_linear, recipe=recipe)


class GroupedLinear(KernelBenchmark):
    """The output and both gradients. The shape is (G, M, N, K)."""

    params = [RECIPES, [SHAPE]]
    param_names = ["recipe", "shape"]
    tolerance = 0.01

    def setup(self, label: str, shape: Shape) -> None:
        self.math = "fp8" if label == "fp8_rowwise" else "bf16"

    def inputs(self, label: str, shape: Shape) -> tuple[Any, ...]:
        g, m, n, k = shape
        a, w, grad = (
            torch.randn(size, dtype=torch.bfloat16, device=self.device)
            for size in ((m, k), (g, n, k), (m, n))
        )
        # Uneven groups, routed 16 rows at a time because torchao takes no others.
        sizes = 16 * torch.randint(g, (m // 16,)).bincount(minlength=g)
        offs = sizes.cumsum(0).to(self.device, torch.int32)
        return _recipe(label), a.requires_grad_(), w.requires_grad_(), offs, grad

    def call(self, recipe: str, *tensors: Tensor) -> Any:
        linear = functools.partial(lowbit.grouped_linear, recipe=recipe)
        return _forward_and_backward(linear, *tensors)

    def reference(self, recipe: str, *tensors: Tensor) -> Any:
        return _forward_and_backward(_plain_torch(recipe), *tensors)

    def flops(self, label: str, shape: Shape) -> int:
        _, m, n, k = shape
        return 6 * m * n * k

    def baselines(self, label: str, shape: Shape) -> Calls:
        return {"torch bf16": lambda _, *tensors: _forward_and_backward(torch_bf16, *tensors)}

    def peers(self, label: str, shape: Shape) -> Calls:
        if label != "fp8_rowwise" or self.device != "cuda":
            return {}
        if not importlib.util.find_spec("torchao"):
            return {}
        return {"torchao fp8": lambda _, *tensors: _forward_and_backward(_torchao_fp8, *tensors)}


class BlockwiseGroupedLinear(GroupedLinear):
    params = [["fp8_blockwise"], [SHAPE]]

    def setup(self, label: str, shape: Shape) -> None:
        self.math = "fp8"


def _forward_and_backward(linear: Callable[..., Tensor], *tensors: Tensor) -> tuple[Tensor, ...]:
    a, w, offs, grad = tensors
    out = linear(a, w, offs)
    return out.detach(), *torch.autograd.grad(out, (a, w), grad)


class DenseLinear(KernelBenchmark):
    """`Linear`'s output and both gradients, casts included. The shape is (M, N, K)."""

    params = [[DENSE_SHAPE]]
    param_names = ["shape"]
    math = "fp8"
    tolerance = 0.01

    def inputs(self, shape: tuple[int, int, int]) -> tuple[Any, ...]:
        m, n, k = shape
        place: dict[str, Any] = {"dtype": torch.bfloat16, "device": self.device}
        layer = lowbit.Linear(k, n, bias=False, recipe="fp8_rowwise", **place)
        return layer, torch.randn(m, k, **place).requires_grad_(), torch.randn(m, n, **place)

    def call(self, layer: Any, x: Tensor, grad: Tensor) -> Any:
        return _forward_and_backward(lambda x, *_: layer(x), x, layer.weight, x, grad)

    def reference(self, layer: Any, x: Tensor, grad: Tensor) -> Any:
        offs, plain = torch.tensor([len(x)]), _plain_torch(layer.recipe)
        return _forward_and_backward(
            lambda x, w, offs: plain(x, w[None], offs), x, layer.weight, offs, grad
        )

    def flops(self, shape: tuple[int, int, int]) -> int:
        m, n, k = shape
        return 6 * m * n * k

    def baselines(self, shape: tuple[int, int, int]) -> Calls:
        def bf16(layer: Any, x: Tensor, grad: Tensor) -> Any:
            return _forward_and_backward(lambda x, w, _: x @ w.T, x, layer.weight, x, grad)

        return {"torch bf16": bf16}


class FrozenLinear(KernelBenchmark):
    """The output and the input's gradient through an nvfp4 weight, as under an adapter."""

    params = [[FROZEN_SHAPE]]
    param_names = ["shape"]
    tolerance = 0.01

    def inputs(self, shape: tuple[int, int, int], quantized: bool = True) -> tuple[Any, ...]:
        m, n, k = shape
        place: dict[str, Any] = {"dtype": torch.bfloat16, "device": self.device}
        layer = torch.nn.Linear(k, n, bias=False, **place).requires_grad_(False)
        layer = lowbit.convert(layer, "nvfp4_weights") if quantized else layer
        return layer, torch.randn(m, k, **place).requires_grad_(), torch.randn(m, n, **place)

    def call(self, layer: Any, x: Tensor, grad: Tensor) -> Any:
        out = layer(x)
        return out.detach(), *torch.autograd.grad(out, x, grad)

    def reference(self, layer: Any, x: Tensor, grad: Tensor) -> Any:
        weight = layer.quantized.dequantize().bfloat16()
        return x.detach() @ weight.T, grad @ weight

    def flops(self, shape: tuple[int, int, int]) -> int:
        m, n, k = shape
        return 4 * m * n * k

    def baselines(self, shape: tuple[int, int, int]) -> dict[str, Baseline]:
        return {"torch bf16": Baseline(self.call, lambda: self.inputs(shape, quantized=False))}


class _Trainer:
    """A block with AdamW's state. Weights, gradients and moments are all bf16."""

    def __init__(self, block: Any) -> None:
        self.block = block
        self._weights = list(block.parameters())
        self._moments = [[torch.zeros_like(w) for w in self._weights] for _ in range(2)]
        self._steps = [w.new_zeros((), dtype=torch.float32) for w in self._weights]

    def step(
        self, x: Tensor, grad: Tensor, linear: Callable[..., Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """`grad` comes from the next layer. Returns the output, and the input's gradient."""
        out = lowbit.training.moe.run_block(self.block, x, linear) if linear else self.block(x)
        grad_x, *grads = torch.autograd.grad(out, [x, *self._weights], grad)
        # What AdamW(fused=True) runs. The class imports torch._dynamo, which takes seconds.
        with torch.no_grad():
            adamw(
                self._weights, grads, self._moments[0], self._moments[1], [], self._steps,
                fused=True, amsgrad=False, maximize=False,
                beta1=0.9, beta2=0.999, **ADAMW,
            )  # fmt: skip
        return out.detach(), grad_x


class OneMoeBlockOnOneGpu(KernelBenchmark):
    """A training step of Llama 4 Scout's block: forward, backward and AdamW. Nothing is sent."""

    params = [RECIPES, list(EXPERTS) if gpu_available() else ["1 of 16"]]
    param_names = ["recipe", "experts"]
    # A last-bit difference in one product can flip roundings to fp8 before the next.
    tolerance = 0.04

    def inputs(self, label: str, experts: str) -> tuple[Any, ...]:
        block = lowbit.MoeBlock(
            *WIDTHS, EXPERTS[experts], recipe=_recipe(label), device=self.device
        )
        x, grad = (
            torch.randn(TOKENS, WIDTHS[0], dtype=torch.bfloat16, device=self.device)
            for _ in range(2)
        )
        return _Trainer(block), x.requires_grad_(), grad

    def call(self, trainer: _Trainer, x: Tensor, grad: Tensor) -> Any:
        return trainer.step(x, grad)

    def reference(self, trainer: _Trainer, x: Tensor, grad: Tensor) -> Any:
        return trainer.step(x, grad, _plain_torch(trainer.block.recipe))

    def tokens(self, label: str, experts: str) -> int:
        return TOKENS

    def baselines(self, label: str, experts: str) -> Calls:
        return {"torch bf16": lambda trainer, x, grad: trainer.step(x, grad, torch_bf16)}
