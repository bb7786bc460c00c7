"""Quantised weights at work: the nvfp4 GEMMs, decoding with converted layers, and launch cost."""

import functools
import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

import lowbit
from kernelwatch import Baseline, KernelBenchmark, gpu_available

Shape = tuple[int, int, int]
Rivals = dict[str, Baseline | Callable[..., Any]]

if gpu_available():
    DENSE = [(m, n, k) for n, k in ((8192, 8192), (4096, 5120)) for m in (1, 16, 64, 256, 4096)]
    # Qwen2.5-7B's and Qwen3-32B's, which no table holds.
    UNTUNED = [
        (m, n, k) for n, k in ((4608, 3584), (3584, 18944), (5120, 25600)) for m in (16, 256, 777)
    ]
    GROUPED, GROUPS = [(2048, 2048, 5120), (2048, 5120, 1024)], 128
    # Llama 3 8B's: the width, the feed-forward width, query heads and key heads.
    WIDTH, HIDDEN, HEADS, KEY_HEADS = 4096, 14336, 32, 8
    LAYERS, CONTEXT, BATCHES = 4, 1024, [1, 16]
else:
    DENSE, GROUPED, GROUPS = [(16, 128, 256)], [(64, 128, 256)], 4
    UNTUNED = DENSE
    WIDTH, HIDDEN, HEADS, KEY_HEADS = 128, 256, 4, 2
    LAYERS, CONTEXT, BATCHES = 2, 16, [4]


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda" if gpu_available() else "cpu")


def _packed(w: Tensor) -> Any:
    outer = lowbit.nvfp4_tensor_scale(w)
    return lowbit.pack_nvfp4_weight(
        *lowbit.quantize_nvfp4(w, tensor_scale=outer), tensor_scale=outer
    )


def _in_fp8(x: Tensor, w: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    (a, a_scale), (b, b_scale) = lowbit.quantize_fp8_rowwise(x), lowbit.quantize_fp8_rowwise(w)
    return a, b, a_scale, b_scale


def _humming_inputs(shape: Shape) -> tuple[Any, ...]:
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    m, n, k = shape
    nvfp4 = {"dtype": "float4e2m1", "group_size": 16, "scale_dtype": "float8e4m3"}
    layer = HummingLayer(n, k, {**nvfp4, "scale_2_type": "tensor"}, torch_dtype=torch.bfloat16)
    layer.cuda().load_from_unquantized(_normal(n, k))
    layer.transform()
    return layer, _normal(m, k), get_heuristics_config(layer.humming_config, m)


class _Nvfp4(KernelBenchmark):
    """Shapes are (M, N, K)."""

    param_names = ["shape"]
    tolerance = 0.004
    kernel: str
    weights = 1

    def call(self, *inputs: Any) -> Any:
        return getattr(lowbit, self.kernel)(*inputs)

    def reference(self, *inputs: Any) -> Any:
        from lowbit.gemm import reference

        return getattr(reference, self.kernel)(*inputs)

    def flops(self, shape: Shape) -> float:
        m, n, k = shape
        return 2 * m * n * k

    def bytes_moved(self, shape: Shape) -> float:
        m, n, k = shape
        return self.weights * n * k * (1 / 2 + 1 / 16) + 2 * m * (n + k)


class Nvfp4Gemm(_Nvfp4):
    params = [DENSE]
    kernel = "nvfp4_gemm"

    def inputs(self, shape: Shape) -> tuple[Any, ...]:
        m, n, k = shape
        return _normal(m, k), _packed(_normal(n, k))

    def baselines(self, shape: Shape) -> Rivals:
        m, n, k = shape
        return {"bf16": Baseline(linear, lambda: (_normal(m, k), _normal(n, k)))}

    def peers(self, shape: Shape) -> Rivals:
        if self.device != "cuda" or not importlib.util.find_spec("humming"):
            return {}
        inputs = functools.partial(_humming_inputs, shape)
        return {"Humming": Baseline(lambda layer, x, how: layer(x, tuning_config=how), inputs)}


class UntunedNvfp4(Nvfp4Gemm):
    params = [UNTUNED]


class GroupedNvfp4(_Nvfp4):
    """Tokens are routed at random."""

    params = [GROUPED]
    kernel = "nvfp4_grouped_gemm"
    weights = GROUPS

    def inputs(self, shape: Shape) -> tuple[Any, ...]:
        x, w, offs = self._in_bf16(shape)
        return x, _packed(w), offs

    def _in_bf16(self, shape: Shape) -> tuple[Tensor, Tensor, Tensor]:
        m, n, k = shape
        experts = torch.randint(GROUPS, (m,), generator=torch.Generator().manual_seed(0))
        offs = experts.bincount(minlength=GROUPS).cumsum(0).to(self.device, torch.int32)
        return _normal(m, k), _normal(GROUPS, n, k), offs

    def baselines(self, shape: Shape) -> Rivals:
        def inputs() -> tuple[Tensor, ...]:
            x, w, offs = self._in_bf16(shape)
            a, b, a_scale, b_scale = _in_fp8(x, w)
            return a, b, offs, a_scale, b_scale

        return {"lowbit fp8": Baseline(lowbit.grouped_gemm, inputs)}


class _DecoderLayer(nn.Module):
    """Llama's layer for one new token a sequence, without rotary embedding or norm gains."""

    def __init__(
        self, batch: int, device: str, width: int = WIDTH, hidden: int = HIDDEN, heads: int = HEADS
    ) -> None:
        super().__init__()
        layer = functools.partial(nn.Linear, bias=False, device=device, dtype=torch.bfloat16)
        narrow = width // heads * KEY_HEADS
        self.query, self.out = layer(width, width), layer(width, width)
        self.key, self.value = layer(width, narrow), layer(width, narrow)
        self.gate, self.up = layer(width, hidden), layer(width, hidden)
        self.down = layer(hidden, width)
        self.cache = nn.Buffer(_normal(2, batch, KEY_HEADS, CONTEXT, width // heads))

    def forward(self, x: Tensor) -> Tensor:
        normed, (keys, values) = rms_norm(x, x.shape[-1:]), self.cache
        keys[:, :, -1] = self.key(normed).view(len(x), KEY_HEADS, -1)
        values[:, :, -1] = self.value(normed).view(len(x), KEY_HEADS, -1)
        # The queries that share a key head attend together, as a short sequence.
        queries = self.query(normed).view(len(x), KEY_HEADS, -1, keys.shape[-1])
        x = x + self.out(scaled_dot_product_attention(queries, keys, values).flatten(1))
        normed = rms_norm(x, x.shape[-1:])
        out: Tensor = x + self.down(silu(self.gate(normed)) * self.up(normed))
        return out


class Decoding(KernelBenchmark):
    """One step of a few layers of Llama 3 8B's size, with random weights and a full cache."""

    params = [["fp8_weights", "nvfp4_weights"], BATCHES]
    param_names = ["recipe", "batch"]
    # The reference leaves the inputs in bf16, where fp8_weights rounds them.
    tolerance = 0.03

    def inputs(self, recipe: str | None, batch: int) -> tuple[Any, ...]:
        layers = [_DecoderLayer(batch, self.device) for _ in range(LAYERS)]
        model = nn.Sequential(*layers).requires_grad_(False)
        return lowbit.convert(model, recipe) if recipe else model, _normal(batch, WIDTH)

    def call(self, model: nn.Module, x: Tensor) -> Any:
        return model(x)

    def reference(self, model: nn.Module, x: Tensor) -> Any:
        def dequantized(layer: Any, inputs: tuple[Tensor, ...], _: Tensor) -> Tensor:
            return linear(inputs[0], layer.quantized.dequantize().bfloat16())

        layers = [layer for layer in model.modules() if hasattr(layer, "quantized")]
        hooks = [layer.register_forward_hook(dequantized) for layer in layers]
        out = model(x)
        for hook in hooks:
            hook.remove()
        return out

    def tokens(self, recipe: str, batch: int) -> int:
        return batch

    def baselines(self, recipe: str, batch: int) -> Rivals:
        return {"bf16": Baseline(self.call, lambda: self.inputs(None, batch))}


class LaunchCost:
    """The host's time for one eager call, on tensors so small that the GPU keeps up."""

    params = [
        [
            "fp8_gemm",
            "grouped_gemm",
            "nvfp4_gemm",
            "quantize_fp8_tensorwise",
            "quantize_fp8_rowwise",
            "quantize_mxfp8",
            "quantize_nvfp4",
        ]
    ]
    param_names = ["function"]
    factor = 1.1

    def setup(self, function: str) -> None:
        if not gpu_available():
            raise NotImplementedError("there is no launch without a GPU")
        x, w, offs = _normal(16, 1024), _normal(1024, 1024), torch.tensor([16]).int().cuda()
        a, b, a_scale, b_scale = fp8 = _in_fp8(x, w)
        call = functools.partial
        ours: tuple[Any, ...] = (x,)
        self.theirs: Callable[[], Any] = call(torch.neg, x)
        if function == "fp8_gemm":
            ours = fp8
            self.theirs = call(torch._scaled_mm, a, b.T, a_scale, b_scale.T, out_dtype=x.dtype)
        elif function == "grouped_gemm":
            ours, self.theirs = (x, w[None], offs), call(torch._grouped_mm, x, w.T[None], offs)
        elif function == "nvfp4_gemm":
            ours, self.theirs = (x, _packed(w)), call(linear, x, w)
        self.ours = call(getattr(lowbit, function), *ours)
        self.ours(), self.theirs()

    def track_seconds(self, function: str) -> float:
        return statistics.median(_host_seconds(self.ours) for _ in range(9))

    def track_ratio_to_torch(self, function: str) -> float:
        """To torch's GEMM of the same kind, or to `torch.neg` for a cast."""
        return statistics.median(
            _host_seconds(self.ours) / _host_seconds(self.theirs) for _ in range(9)
        )

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]
    track_ratio_to_torch.unit = "ratio"  # type: ignore[attr-defined]


def _host_seconds(call: Callable[[], Any], calls: int = 200) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - started) / calls
