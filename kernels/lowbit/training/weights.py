"""Frozen, quantised weights, and the products with them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lowbit.casts import api as casts
from lowbit.common.replay import replayed, scratch
from lowbit.gemm.api import fp8_gemm, nvfp4_gemm
from lowbit.gemm.packing import Nvfp4Weight, pack_nvfp4_weight, unpack
from lowbit.training.dense import as_rows, result_dtype


class QuantizedWeight(nn.Module):
    """A frozen weight. Layers that were tied share one of these, so `to` leaves them tied.

    Every buffer holds its values' bits as integers, because `to(dtype)` would convert floats.
    """

    recipe: str
    shape: tuple[int, ...]  # of the weight that it stands for

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """x @ weight.T + bias, in bfloat16."""
        raise NotImplementedError

    def dequantize(self) -> Tensor:
        raise NotImplementedError

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # torch would convert the values of another dtype, where their bits are wanted.
        for name, ours in self.state_dict().items():
            given = state.get(prefix + name)
            if isinstance(given, Tensor) and given.dtype != ours.dtype:
                raise RuntimeError(
                    f"{prefix}{name} is {given.dtype}, but {self.recipe} keeps its bits as "
                    f"{ours.dtype}. Load a state dict as it was saved, and a published checkpoint "
                    "with from_pretrained(..., quantization_config=lowbit.LowbitConfig())."
                )
            # With `assign`, a tensor is kept where its file was mapped.
            if type(given) is Tensor and given.data_ptr() % 16:
                state[prefix + name] = given.clone()
        super()._load_from_state_dict(state, prefix, *rest)


class Fp8Weights(QuantizedWeight):
    """e4m3 with a scale for each row. The input is quantised likewise on every call."""

    recipe = "fp8_weights"

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.shape = tuple(weight.shape)
        data, scales = casts.quantize_fp8_rowwise(weight)
        self.codes = nn.Buffer(data.view(torch.uint8))
        self.scales = nn.Buffer(scales.view(torch.int32))

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return _fp8_product(x.contiguous(), self.codes, self.scales, bias)

    def dequantize(self) -> Tensor:
        return self.codes.view(torch.float8_e4m3fn).float() * self.scales.view(torch.float32)


class Nvfp4Weights(QuantizedWeight):
    """Packed nvfp4 under a tensor scale. The input stays in bfloat16."""

    recipe = "nvfp4_weights"

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        outer = casts.nvfp4_tensor_scale(weight)
        quantized = casts.quantize_nvfp4(weight, tensor_scale=outer)
        codes, scales, outer, self.shape = pack_nvfp4_weight(*quantized, tensor_scale=outer)
        self.codes, self.scales = nn.Buffer(codes), nn.Buffer(scales)
        self.tensor_scale = nn.Buffer(outer.view(torch.int32))

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        x = x.bfloat16().contiguous()
        return _nvfp4_product(x, self.codes, self.scales, self.tensor_scale, bias, self.shape)

    def dequantize(self) -> Tensor:
        return unpack(self.codes, self.scales, *self.shape) * self.tensor_scale.view(torch.float32)


# Replayed whole, so that an eager call pays for no view and for one look at its arguments.
@replayed
def _fp8_product(x: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None) -> Tensor:
    a, a_scale = map(scratch, casts.quantize_fp8_rowwise(as_rows(x)))
    w, w_scale = codes.view(torch.float8_e4m3fn), scales.view(torch.float32)
    return fp8_gemm(a, w, a_scale, w_scale, bias=bias).view(*x.shape[:-1], w.shape[0])


@replayed
def _nvfp4_product(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    outer: Tensor,
    bias: Tensor | None,
    shape: tuple[int, ...],
) -> Tensor:
    return nvfp4_gemm(x, Nvfp4Weight(codes, scales, outer.view(torch.float32), shape), bias=bias)


WEIGHTS: dict[str, Callable[[Tensor], QuantizedWeight]] = {
    kind.recipe: kind for kind in (Fp8Weights, Nvfp4Weights)
}


def frozen_linear(x: Tensor, weight: QuantizedWeight, bias: Tensor | None) -> Tensor:
    """x @ weight.T + bias, in x's dtype or autocast's. Gradients pass to x and the bias."""
    dtype = result_dtype(x, weight.shape[-1])
    tracked = x.requires_grad or (bias is not None and bias.requires_grad)
    if tracked and torch.is_grad_enabled():
        apply: Callable[..., Tensor] = _FrozenProduct.apply
        # Copied, since autograd lets nobody change a custom function's view in place.
        return apply(x, bias, weight).to(dtype, copy=True)
    out = weight.multiply(x, bias)
    return out if dtype == out.dtype else out.to(dtype)


class _FrozenProduct(torch.autograd.Function):
    """Passes gradients through the dequantised weight, to whatever trains around it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, weight: QuantizedWeight) -> Tensor:
        ctx.weight = weight
        return weight.multiply(x, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        for_x, for_bias, _ = ctx.needs_input_grad
        grad_x = grad @ ctx.weight.dequantize().to(grad.dtype) if for_x else None
        return grad_x, as_rows(grad).sum(0, dtype=torch.float32) if for_bias else None, None
