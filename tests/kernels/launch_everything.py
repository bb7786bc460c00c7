"""Launches each of lowbit's kernels that this GPU supports. `kernelwatch inspect` runs it."""

import torch

import lowbit
from casts.samples import VARIANTS, Cast
from lowbit.casts.kernels import sources
from lowbit.gemm.epilogues import after_decoding
from lowbit.gemm.sm90.splits import add_splits
from lowbit.training import fused_passes
from training.cases import RECIPES, make, run


def casts(module=lowbit, device="cuda"):
    x = torch.ones(256, 5120, dtype=torch.bfloat16, device=device)
    for cast in map(Cast, VARIANTS):
        cast.dequantize(module, *cast.quantize(module, x), torch.bfloat16)
    module.quantize_fp8_rowwise(x.view(2, -1))
    module.nvfp4_tensor_scale(x.repeat(2, 1))


def gemms(*, has_fp8):
    a, w, offs, _ = make([3, 5], 1280, 1280, "cuda")
    lowbit.grouped_gemm(a, w, offs)
    packed = lowbit.pack_nvfp4_weight(*lowbit.quantize_nvfp4(w[0].cpu()))
    lowbit.nvfp4_gemm(a, packed._make(x.cuda() if torch.is_tensor(x) else x for x in packed))
    if has_fp8:
        operands = [x.to(torch.float8_e4m3fn) for x in (a, w[0])]
        lowbit.fp8_gemm(*operands, *(torch.ones(len(x), 1, device="cuda") for x in operands))


def training():
    a, w, offs, grad = make([3, 5], 1280, 1280, "cuda")
    for recipe in RECIPES:
        run(lowbit.grouped_linear, a, w, offs, grad, recipe=recipe)
    weights = [w.repeat(1, 2, 1), w, w[:1].repeat(1, 2, 1), w[:1]]
    inputs = a, a[:, :2], torch.zeros(len(a), 2, dtype=torch.int64, device="cuda"), weights
    _, *kept = fused_passes.forward(*inputs, "fp8_rowwise", [True] * 5)
    fused_passes.backward(grad, *inputs, kept, "fp8_rowwise", [True] * 5)
    sources.evaluate(sources.swiglu(a))
    add_splits(w.float(), torch.ones((), device="cuda"), None, w[0], after_decoding)


if __name__ == "__main__":
    capability = torch.cuda.get_device_capability()
    gemms(has_fp8=capability >= (8, 9))
    if capability >= (9, 0):
        casts()
        training()
