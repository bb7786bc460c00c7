"""The frozen weights of a layer's experts, and the grouped product with them."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lowbit.casts import api as casts
from lowbit.common.dispatch import as_operator
from lowbit.common.formats import FP8_BLOCK
from lowbit.gemm.api import grouped_gemm, nvfp4_grouped_gemm, nvfp4_input_gradient
from lowbit.gemm.packing import TILE, Nvfp4Weight, batches_of, unpack
from lowbit.training.api import grouped_linear
from lowbit.training.weights import WEIGHTS, QuantizedWeight


def tensors_of(weight: QuantizedWeight) -> dict[str, Tensor]:
    """Its buffers, or the frozen parameters that they become for FSDP."""
    return dict(weight.named_buffers()) | dict(weight.named_parameters())


def build(recipe: str, shape: tuple[int, ...], tensors: dict[str, Tensor]) -> QuantizedWeight:
    """A matrix or a stack that holds these very tensors, which are laid out as in a state dict."""
    kind: Any = QuantizedStack if len(shape) == 3 else WEIGHTS[recipe]
    weight: QuantizedWeight = kind.__new__(kind)
    nn.Module.__init__(weight)
    weight.recipe, weight.shape = recipe, tuple(shape)
    for name, tensor in tensors.items():
        weight.register_buffer(name, tensor.detach())
    return weight


def blank(recipe: str, shape: tuple[int, ...], device: Any = "meta") -> QuantizedWeight:
    """A matrix or a stack whose tensors are yet to be filled."""
    one = tensors_of(WEIGHTS[recipe](torch.empty(shape[-2:], device="meta")))
    tensors = {n: t.new_empty((*shape[:-2], *t.shape), device=device) for n, t in one.items()}
    return build(recipe, shape, tensors)


def fill(weight: QuantizedWeight, matrices: Iterable[QuantizedWeight]) -> None:
    """Copies the matrices in, one at a time, so that they need never all exist."""
    tensors = tensors_of(weight)
    for group, matrix in enumerate(matrices):
        for name, tensor in tensors_of(matrix).items():
            tensors[name][group if len(weight.shape) == 3 else ...] = tensor


def quantize(wide: Tensor, recipe: str) -> QuantizedWeight:
    """`wide` is (N, K), or (G, N, K). Each matrix of a stack is rounded as it would be alone."""
    if wide.ndim == 2:
        return WEIGHTS[recipe](wide)
    stack = blank(recipe, tuple(wide.shape), wide.device)
    for some in () if wide.is_meta else batches_of(stack.shape, wide.device):
        for name, tensor in tensors_of(WEIGHTS[recipe](wide.detach()[some])).items():
            tensors_of(stack)[name][some] = tensor
    return stack


class QuantizedStack(QuantizedWeight):
    """G matrices (N, K) of one recipe. Each tensor is a matrix's, with a first axis of G."""

    codes: Tensor
    scales: Tensor
    tensor_scale: Tensor

    def matrix(self, group: int) -> QuantizedWeight:
        tensors = {name: tensor[group] for name, tensor in tensors_of(self).items()}
        return build(self.recipe, self.shape[1:], tensors)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        if self.recipe == "nvfp4_weights":
            outer = self.tensor_scale.view(torch.float32)
            return _unpack_stack(
                self.codes, self.scales, outer, self.shape[1], self.shape[2], dtype
            )
        data, scales = self.codes.view(torch.float8_e4m3fn), self.scales.view(torch.float32)
        if self.recipe == "fp8_blockwise_weights":
            return casts.dequantize_fp8_blockwise(data, scales, (FP8_BLOCK, FP8_BLOCK), dtype=dtype)
        return casts.dequantize_fp8_rowwise(data, scales, dtype=dtype)

    def multiply_groups(self, a: Tensor, offs: Tensor) -> Tensor:
        """As `grouped_linear`, with gradients for `a` alone."""
        apply: Callable[..., Tensor] = _FrozenGroups.apply
        tracked = a.requires_grad and torch.is_grad_enabled()
        return apply(a, offs, self) if tracked else _multiply_groups(a, offs, self)

    def extra_repr(self) -> str:
        return f"shape={self.shape}, recipe={self.recipe!r}"


def _unpack(
    codes: Tensor, scales: Tensor, outer: Tensor, n: int, k: int, dtype: torch.dtype
) -> Tensor:
    out = _trace_unpack(codes, scales, outer, n, k, dtype)
    padded = TILE * codes.shape[1]
    for some in batches_of(tuple(out.shape), out.device):
        rows = len(codes[some]) * padded  # as one tall matrix
        tall = unpack(codes[some].flatten(0, 1), scales[some].flatten(0, 1), rows, k)
        out[some] = tall.unflatten(0, (-1, padded))[:, :n] * outer[some, None, None]
    return out


def _trace_unpack(
    codes: Tensor, scales: Tensor, outer: Tensor, n: int, k: int, dtype: torch.dtype
) -> Tensor:
    return codes.new_empty((codes.shape[0], n, k), dtype=dtype)


_unpack_stack = as_operator("unpack_nvfp4_stack", _unpack, _trace_unpack)


def _packed(stack: QuantizedStack) -> Nvfp4Weight:
    return Nvfp4Weight(
        stack.codes, stack.scales, stack.tensor_scale.view(torch.float32), stack.shape
    )


def _multiply_groups(a: Tensor, offs: Tensor, stack: QuantizedStack) -> Tensor:
    a = a.contiguous()
    if stack.recipe == "nvfp4_weights":
        return nvfp4_grouped_gemm(a, _packed(stack), offs)
    blockwise = stack.recipe == "fp8_blockwise_weights"
    data, scales = (casts.quantize_fp8_blockwise if blockwise else casts.quantize_fp8_rowwise)(a)
    w, w_scales = stack.codes.view(torch.float8_e4m3fn), stack.scales.view(torch.float32)
    return grouped_gemm(data, w, offs, scales, w_scales)


class _FrozenGroups(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, offs: Tensor, stack: QuantizedStack) -> Tensor:
        ctx.stack = stack
        ctx.save_for_backward(offs)
        return _multiply_groups(a, offs, stack)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if ctx.stack.recipe == "nvfp4_weights":
            weight = _packed(ctx.stack)
            return nvfp4_input_gradient(grad.contiguous(), weight, *ctx.saved_tensors), None, None
        wide = ctx.stack.dequantize(torch.bfloat16)
        return grouped_linear(grad, wide.mT, *ctx.saved_tensors, recipe="bf16"), None, None
