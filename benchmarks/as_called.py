"""Layers as people call them: eagerly or under torch.compile, in a loop, and in no CUDA graph.

Each time is the clock's, so it includes the host's. The rival is bf16, called in the same way.
"""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import lowbit
from kernelwatch import gpu_available
from lowbit.training.moe import run_block

from .inference import _DecoderLayer, _normal
from .training import torch_bf16

MODES = ["eager", "compiled"]
Step = Callable[[], Any]


class _Loop:
    factor = 1.1
    timeout = 300

    def step(self, ours: bool, *params: Any) -> Step:
        raise NotImplementedError

    def setup(self, *params: Any) -> None:
        if not gpu_available():
            raise NotImplementedError("there is no launch without a GPU")
        torch.compiler.reset()
        self.ours, self.bf16 = self.step(True, *params), self.step(False, *params)
        self.ours(), self.bf16()

    def track_ratio_to_bf16(self, *_: Any) -> float:
        return statistics.median(_seconds(self.ours) / _seconds(self.bf16) for _ in range(7))

    track_ratio_to_bf16.unit = "ratio"  # type: ignore[attr-defined]


def _seconds(step: Step, calls: int = 12) -> float:
    step()
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(calls):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / calls


def _in_mode(function: Callable[..., Any], mode: str) -> Callable[..., Any]:
    return torch.compile(function, fullgraph=True) if mode == "compiled" else function


def _both_passes(layer: nn.Module, call: Callable[..., Any], m: int, n: int, k: int) -> Step:
    x, grad = _normal(m, k).requires_grad_(), _normal(m, n)
    trained = [x, *(weight for weight in layer.parameters() if weight.requires_grad)]
    return lambda: torch.autograd.grad(call(x), trained, grad)


class Linear(_Loop):
    """Both passes of one layer with a bias. The last two shapes (M, N, K) are too small to gain."""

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

    def step(self, ours: bool, *params: Any) -> Step:
        recipe, (m, n, k), mode = params
        layer = nn.Linear(k, n, device="cuda", dtype=torch.bfloat16)
        layer = lowbit.convert(layer, recipe) if ours else layer
        return _both_passes(layer, _in_mode(layer, mode), m, n, k)


class CompiledLinear(Linear):
    """One shape only, since every process of a comparison compiles it in turn."""

    params = [Linear.params[0], [(8192, 4096, 4096)], ["compiled"]]


class FrozenLinear(_Loop):
    """Both passes through a frozen weight, as under an adapter."""

    params = [["nvfp4_weights"], [(512, 12288, 4096)], MODES]
    param_names = ["recipe", "shape", "mode"]

    def step(self, ours: bool, *params: Any) -> Step:
        recipe, (m, n, k), mode = params
        layer = nn.Linear(k, n, False, "cuda", torch.bfloat16).requires_grad_(False)
        layer = lowbit.convert(layer, recipe) if ours else layer
        return _both_passes(layer, _in_mode(layer, mode), m, n, k)


class Decoding(_Loop):
    """One token through two layers of Qwen3-14B's size."""

    params = [["fp8_weights", "fp8_blockwise_weights", "nvfp4_weights"], MODES]
    param_names = ["recipe", "mode"]

    def step(self, ours: bool, *params: Any) -> Step:
        recipe, mode = params
        model = nn.Sequential(*(_DecoderLayer(1, "cuda", 5120, 17408, 40) for _ in range(2)))
        model = lowbit.convert(model, recipe) if ours else model
        return torch.no_grad()(functools.partial(_in_mode(model, mode), _normal(1, 5120)))


class MoeStep(_Loop):
    """Both passes of a block of Qwen3-30B's size, 128 experts and top 8, on 8,192 tokens."""

    params = [["fp8_rowwise", "fp8_blockwise"], ["compiled"]]
    param_names = ["recipe", "mode"]

    def step(self, ours: bool, *params: Any) -> Step:
        recipe, mode = params
        block = lowbit.MoeBlock(2048, 768, 128, recipe=recipe, top_k=8, device="cuda")
        call = block if ours else lambda x: run_block(block, x, torch_bf16)
        return _both_passes(block, _in_mode(call, mode), 8192, 2048, 2048)


class WarmUp:
    """How many kernels a layer of Qwen3-14B's size needs for every length up to 4,096 tokens."""

    params = [["fp8_weights", "fp8_blockwise_weights", "nvfp4_weights"]]
    param_names = ["recipe"]
    own_process = True
    timeout = 300

    def setup(self, recipe: str) -> None:
        if not gpu_available():
            raise NotImplementedError("nothing is compiled without a GPU")
        from triton import knobs

        layer = lowbit.convert(_DecoderLayer(1, "cuda", 5120, 17408, 40), recipe).eval()
        self.kernels: list[object] = []
        with knobs.compilation.scope():
            knobs.compilation.listener = lambda **made: self.kernels.append(made["src"])
            lowbit.warm_up(layer, 4096)

    def track_kernels(self, recipe: str) -> int:
        return len(self.kernels)

    track_kernels.unit = "kernels"  # type: ignore[attr-defined]
