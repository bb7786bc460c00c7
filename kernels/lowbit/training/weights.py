"""Frozen, quantised weights, and the products with them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lowbit.casts import api as casts
from lowbit.casts import outputs
from lowbit.common.device import gpu_of
from lowbit.common.dispatch import once_differentiable, replayed_operator
from lowbit.common.formats import FP8_BLOCK
from lowbit.common.layout import aligned, as_rows
from lowbit.common.replay import scratch
from lowbit.gemm.api import fp8_gemm, nvfp4_gemm, nvfp4_input_gradient
from lowbit.gemm.checks import check_dense
from lowbit.gemm.packing import Nvfp4Weight, pack_nvfp4_weight, unpack
from lowbit.gemm.problem import dense_operands, has_block_scales
from lowbit.training.dense import result_dtype

_E4M3, _SQUARE = torch.float8_e4m3fn, (FP8_BLOCK, FP8_BLOCK)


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

    def input_gradient(self, grad: Tensor) -> Tensor:
        """grad @ weight, in bfloat16."""
        raise NotImplementedError

    def _read(self, name: str) -> Any:
        # Much quicker than an attribute, which serves once FSDP has made it a parameter.
        found = self._buffers.get(name)
        return getattr(self, name) if found is None else found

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
        self._hold(*casts.quantize_fp8_rowwise(weight))

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return _fp8_product(x, self._read("codes"), self._read("scales"), bias)

    def dequantize(self) -> Tensor:
        data, scales = self._floats()
        return data.float() * scales

    def input_gradient(self, grad: Tensor) -> Tensor:
        return grad @ casts.dequantize_fp8_rowwise(*self._floats(), dtype=grad.dtype)

    def _hold(self, data: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.shape = tuple(data.shape)
        self.codes = nn.Buffer(data.view(torch.uint8))
        self.scales = nn.Buffer(scales.view(torch.int32))

    def _floats(self) -> tuple[Tensor, Tensor]:
        return self.codes.view(_E4M3), self.scales.view(torch.float32)


class Fp8BlockwiseWeights(Fp8Weights):
    """e4m3 with a scale for each 128 × 128 block. The input has one for each 1 × 128."""

    recipe = "fp8_blockwise_weights"

    def __init__(self, weight: Tensor) -> None:
        self._hold(*casts.quantize_fp8_blockwise(weight, _SQUARE))

    def dequantize(self) -> Tensor:
        return casts.dequantize_fp8_blockwise(*self._floats(), _SQUARE)

    def input_gradient(self, grad: Tensor) -> Tensor:
        return grad @ casts.dequantize_fp8_blockwise(*self._floats(), _SQUARE, dtype=grad.dtype)


class Nvfp4Weights(QuantizedWeight):
    """Packed nvfp4 under a tensor scale. The input stays in bfloat16."""

    recipe = "nvfp4_weights"

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        if weight.ndim == 2:
            data, scales, outer = _cast_nvfp4(weight)
        else:
            data, scales, outer = map(torch.stack, zip(*map(_cast_nvfp4, weight), strict=True))
        codes, scales, outer, self.shape = pack_nvfp4_weight(data, scales, tensor_scale=outer)
        self.codes, self.scales = nn.Buffer(codes), nn.Buffer(scales)
        self.tensor_scale = nn.Buffer(outer.view(torch.int32))

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        parts = self._read("codes"), self._read("scales"), self._read("tensor_scale")
        return _nvfp4_product(x, *parts, bias, self.shape[0], False)

    def input_gradient(self, grad: Tensor) -> Tensor:
        parts = self._read("codes"), self._read("scales"), self._read("tensor_scale")
        return _nvfp4_product(grad, *parts, None, self.shape[1], True)

    def dequantize(self) -> Tensor:
        return unpack(self.codes, self.scales, *self.shape) * self.tensor_scale.view(torch.float32)


def _cast_nvfp4(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    outer = casts.nvfp4_tensor_scale(matrix)
    return *casts.quantize_nvfp4(matrix, tensor_scale=outer), outer


def _multiply_fp8(x: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None) -> Tensor:
    w, w_scales = codes.view(_E4M3), scales.view(torch.float32)
    rows, blockwise = as_rows(x), has_block_scales(w, w_scales)
    alone = (
        len(rows) == 1
        and x.dtype == torch.bfloat16
        and w.numel()
        and w.is_contiguous()
        and not blockwise
    )
    if alone and x.is_cuda and gpu_of(x.device).hopper:
        out = _multiply_row(aligned(rows), w, w_scales, bias)
    else:
        cast = casts.quantize_fp8_blockwise if blockwise else casts.quantize_fp8_rowwise
        a, a_scales = cast(rows)
        out = fp8_gemm(a, w, a_scales, w_scales, bias=bias)
    return out.view(*x.shape[:-1], w.shape[0])


def _multiply_row(x: Tensor, w: Tensor, w_scales: Tensor, bias: Tensor | None) -> Tensor:
    """The cast and the product in one launch, since a step of decoding waits for the host."""
    # Imported late, because Triton is slow to load and CPU builds of torch come without it.
    from lowbit.gemm.launch import run_tuned

    a, a_scale = map(scratch, outputs.quantize_fp8_rowwise(x))
    check_dense(a, w, None, a_scale, w_scales, bias, grouped=False)
    with torch.cuda.device(x.get_device()):
        return run_tuned(
            dense_operands(a, w, None, a_scale, w_scales, bias)._replace(uncast=x), True
        )


def _multiply_nvfp4(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    outer: Tensor,
    bias: Tensor | None,
    width: int,
    backward: bool,
) -> Tensor:
    """`width` is the result's."""
    x, shape = aligned(x.bfloat16()), (x.shape[-1], width) if backward else (width, x.shape[-1])
    weight = Nvfp4Weight(codes, scales, outer.view(torch.float32), shape)
    return nvfp4_input_gradient(x, weight) if backward else nvfp4_gemm(x, weight, bias=bias)


def _trace_fp8(x: Tensor, codes: Tensor, *_: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], codes.shape[0]), dtype=torch.bfloat16)


def _trace_nvfp4(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], rest[-2]), dtype=torch.bfloat16)


# Each is replayed whole, and is one operator when traced. So a call pays for no view, and for one
# look at its arguments.
_fp8_product = replayed_operator("fp8_weights", _multiply_fp8, _trace_fp8)
_nvfp4_product = replayed_operator("nvfp4_weights", _multiply_nvfp4, _trace_nvfp4)

WEIGHTS: dict[str, Callable[[Tensor], QuantizedWeight]] = {
    kind.recipe: kind for kind in (Fp8Weights, Fp8BlockwiseWeights, Nvfp4Weights)
}


def frozen_linear(x: Tensor, weight: QuantizedWeight, bias: Tensor | None) -> Tensor:
    """x @ weight.T + bias, in x's dtype or autocast's. Gradients pass to x and the bias."""
    dtype = result_dtype(x, weight.shape[-1])
    if torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad)):
        apply: Callable[..., Tensor] = _FrozenProduct.apply
        out = apply(x, bias, weight)
    else:
        out = weight.multiply(x, bias)
    return out if dtype is torch.bfloat16 else out.to(dtype)


class _FrozenProduct(torch.autograd.Function):
    """Passes gradients through the dequantised weight, to whatever trains around it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, weight: QuantizedWeight) -> Tensor:
        ctx.weight = weight
        # Autograd lets nobody change a custom function's result in place if that is a view.
        return weight.multiply(x, bias).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        for_x, for_bias, _ = ctx.needs_input_grad
        grad_x = ctx.weight.input_gradient(grad) if for_x else None
        return grad_x, as_rows(grad).sum(0, dtype=torch.float32) if for_bias else None, None
