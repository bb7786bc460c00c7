"""The rules that the GEMMs' arguments must keep. They read only metadata, never the device."""

import torch

from lowbit.gemm.problem import Operands

FP8 = torch.float8_e4m3fn
# The kernels keep every group's offset in registers, and count rows and columns in int32.
MAX_GROUPS = 1024
MAX_SIZE = 2**30


def check_rowwise(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor
) -> None:
    _check_tensors({"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale})
    if a.dtype != FP8 or b.dtype != FP8:
        raise ValueError(
            f"a and b must both be float8_e4m3fn, not {a.dtype} and {b.dtype}; "
            "quantize_fp8_rowwise makes the data and the scales"
        )
    _check_matrices(a, "b", b, ("N", "K"))
    _check_scale("a_scale", a_scale, "(M, 1)", a)
    _check_scale("b_scale", b_scale, "(N, 1)", b)


def check_grouped(
    a: torch.Tensor,
    w: torch.Tensor,
    offs: torch.Tensor,
    a_scale: torch.Tensor | None,
    w_scale: torch.Tensor | None,
) -> None:
    _check_tensors({"a": a, "w": w, "offs": offs})
    if a.dtype != w.dtype or a.dtype not in (FP8, torch.bfloat16):
        raise ValueError(
            f"a and w must both be float8_e4m3fn or both bfloat16, not {a.dtype} and {w.dtype}"
        )
    _check_matrices(a, "w", w, ("G", "N", "K"))
    groups = w.shape[0]
    if groups > MAX_GROUPS:
        raise ValueError(f"G must be at most {MAX_GROUPS}, not {groups}; split the call")
    if offs.dtype != torch.int32:
        raise ValueError(f"offs must be int32, not {offs.dtype}; cumsum takes dtype=torch.int32")
    if offs.shape != (groups,):
        raise ValueError(
            f"offs must have shape (G,) = ({groups},), not {tuple(offs.shape)}: "
            "each group's end, with no leading 0"
        )
    if not offs.is_contiguous():
        raise ValueError("offs must be contiguous; pass offs.contiguous()")
    if a.dtype != FP8:
        if a_scale is not None or w_scale is not None:
            raise ValueError("bfloat16 inputs take no scales; leave out a_scale and w_scale")
        return
    if a_scale is None or w_scale is None:
        raise ValueError("float8_e4m3fn inputs need both a_scale (M, 1) and w_scale (G, N, 1)")
    _check_tensors({"a": a, "a_scale": a_scale, "w_scale": w_scale})
    _check_scale("a_scale", a_scale, "(M, 1)", a)
    _check_scale("w_scale", w_scale, "(G, N, 1)", w)


def check_addresses(operands: Operands) -> None:
    """Apart from the other rules, because tensors have no address while they are being traced."""
    for name, matrix in (("a", operands.a), ("b" if operands.offs is None else "w", operands.w)):
        if matrix.data_ptr() % 16:
            raise ValueError(f"{name} must start on a 16-byte boundary; pass {name}.clone()")


def _check_tensors(tensors: dict[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.device != tensors["a"].device:
            raise ValueError(
                f"all tensors must be on one device: a is on {tensors['a'].device}, "
                f"{name} on {tensor.device}"
            )


def _check_matrices(a: torch.Tensor, name: str, w: torch.Tensor, axes: tuple[str, ...]) -> None:
    if a.ndim != 2:
        raise ValueError(f"a must have shape (M, K), not {tuple(a.shape)}; flatten leading axes")
    m, k = a.shape
    if w.ndim != len(axes) or w.shape[-1] != k:
        raise ValueError(
            f"{name} must have shape ({', '.join(axes)}) with K = {k} as in a, "
            f"not {tuple(w.shape)}; the product is a @ {name}.mT"
        )
    n = w.shape[-2]
    if n % 16 or k % 16:
        raise ValueError(f"N and K must be multiples of 16, not N = {n} and K = {k}; pad them")
    if m > MAX_SIZE or n > MAX_SIZE or k > MAX_SIZE:
        raise ValueError(f"M, N and K must be at most 2**30, not {m}, {n} and {k}; split the call")
    _check_layout("a", a)
    _check_layout(name, w)


def _check_layout(name: str, matrix: torch.Tensor) -> None:
    if matrix.numel() == 0:
        return
    strides = matrix.stride()
    if strides[-1] != 1:
        raise ValueError(
            f"{name} must be contiguous along K, but has strides {strides}; "
            f"pass {name}.contiguous()"
        )
    for axis in range(matrix.ndim - 1):
        if strides[axis] * matrix.element_size() % 16 and matrix.shape[axis] > 1:
            raise ValueError(
                f"the rows of {name} must be a multiple of 16 bytes apart, but it has strides "
                f"{strides}; pass {name}.contiguous()"
            )


def _check_scale(name: str, scale: torch.Tensor, axes: str, data: torch.Tensor) -> None:
    if scale.dtype != torch.float32:
        raise ValueError(f"{name} must be float32, not {scale.dtype}")
    shape = (*data.shape[:-1], 1)
    if scale.shape != shape:
        raise ValueError(
            f"{name} must have shape {axes} = {shape}, not {tuple(scale.shape)}; "
            "expand a single scale to it"
        )
