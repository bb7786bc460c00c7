"""The GEMMs in plain torch: what CPU tensors run, and what the kernels are checked against.

They work in float64, which neither autocast nor TF32 touches, and on one group at a time, so that
they fit beside weights that fill most of a GPU.
"""

import torch

from lowbit.common.formats import FP8_BLOCK, blocks_shape
from lowbit.common.layout import group_rows
from lowbit.gemm.packing import Nvfp4Weight, unpack
from lowbit.gemm.problem import SPECS, Operands, has_block_scales


def fp8_gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    if has_block_scales(b, b_scale):
        left, right = _times_blocks(a, a_scale, 1), _times_blocks(b, b_scale, FP8_BLOCK)
        return _finish(left @ right.T, bias)
    product = a.double() @ b.double().T
    return _finish(product.mul_(a_scale).mul_(b_scale.reshape(1, -1)), bias)


def nvfp4_gemm(
    x: torch.Tensor, weight: Nvfp4Weight, bias: torch.Tensor | None = None, transposed: bool = False
) -> torch.Tensor:
    values = unpack(weight.codes, weight.scales, *weight.shape).double()
    return _finish(
        (x.double() @ (values if transposed else values.T)).mul_(weight.tensor_scale), bias
    )


def nvfp4_grouped_gemm(
    x: torch.Tensor, weight: Nvfp4Weight, offs: torch.Tensor, transposed: bool = False
) -> torch.Tensor:
    codes, scales, tensor_scale, shape = weight
    out = x.new_zeros((x.shape[0], shape[2 if transposed else 1]))
    for g, rows in group_rows(offs, x.shape[0]):
        out[rows] = nvfp4_gemm(
            x[rows], Nvfp4Weight(codes[g], scales[g], tensor_scale[g], shape[1:]), None, transposed
        )
    return out


def grouped_gemm(
    a: torch.Tensor,
    w: torch.Tensor,
    offs: torch.Tensor,
    a_scale: torch.Tensor | None = None,
    w_scale: torch.Tensor | None = None,
) -> torch.Tensor:
    """Reads the offsets on the host, and clamps them as the kernels do."""
    out = a.new_zeros((a.shape[0], w.shape[1]), dtype=torch.bfloat16)
    for group, rows in group_rows(offs, a.shape[0]):
        if a_scale is None or w_scale is None:
            out[rows] = a[rows].double() @ w[group].double().T
        else:
            out[rows] = fp8_gemm(a[rows], w[group], a_scale[rows], w_scale[group])
    return out


def evaluate(operands: Operands) -> torch.Tensor:
    op, a, w, offs, a_scale, w_scale, bias, block_scales, _ = operands
    if a.numel() == 0 or w.numel() == 0:
        # The offsets go unread, so that a CUDA graph can hold such a call.
        return _finish(operands.new_output().zero_(), bias)
    if block_scales is not None and w_scale is not None:
        transposed, sizes = SPECS[op].w.transposed, (operands.n, a.shape[1])
        shape = (*w_scale.shape[:-2], *(sizes[::-1] if transposed else sizes))
        weight = Nvfp4Weight(w, block_scales, w_scale[..., 0, 0], shape)
        if offs is None:
            return nvfp4_gemm(a, weight, bias, transposed)
        return nvfp4_grouped_gemm(a, weight, offs, transposed)
    if SPECS[op].w.rounded and w_scale is not None:
        rounded = [(each.T / scales).to(a.dtype) for each, scales in zip(w, w_scale, strict=True)]
        w = torch.stack(rounded)
    if offs is not None:
        return grouped_gemm(a, w, offs, a_scale, w_scale)
    assert a_scale is not None and w_scale is not None
    return fp8_gemm(a, w, a_scale, w_scale, bias)


def _times_blocks(data: torch.Tensor, scales: torch.Tensor, block_rows: int) -> torch.Tensor:
    rows, columns = data.shape
    scales = scales.expand(blocks_shape(data.shape, block_rows)).repeat_interleave(block_rows, 0)
    return data.double().mul_(scales[:rows].repeat_interleave(FP8_BLOCK, 1)[:, :columns])


def _finish(product: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return (product if bias is None else product.add_(bias)).bfloat16()
