"""What a machine with no GPU can say of the kernels: they compile, and their logic is right."""

import re
from pathlib import Path

import pytest
import torch

from casts import offline
from gemm.cases import B200, H100
from lowbit.casts.kernels import sources
from lowbit.gemm.epilogues import after_decoding
from lowbit.gemm.sm90.splits import add_splits
from lowbit.training import fused_passes, overlaps, recipes
from support.interpreter import assert_passes_in_tritons_interpreter
from training.cases import RECIPES, make


def launch_everything():
    a, w, offs, grad = make([3, 5], 1280, 1280)
    for recipe in RECIPES:
        _, kept_a, a_scales, w_scales = recipes.forward(a, w, offs, recipe, True, True)
        kept = a if recipe == "bf16" else kept_a
        recipes.backward(grad, w, offs, kept, a_scales, w_scales, recipe, True, True)
    weights = [w.repeat(1, 2, 1), w, w[:1].repeat(1, 2, 1), w[:1]]
    inputs = a, a[:, :2], torch.zeros(len(a), 2, dtype=torch.int64), weights
    _, *kept = fused_passes.forward(*inputs, "fp8_rowwise", [True] * 5)
    fused_passes.backward(grad, *inputs, kept, "fp8_rowwise", [True] * 5)
    sources.evaluate(sources.swiglu(a))
    add_splits(w.float(), torch.ones(()), None, w[0], after_decoding)


@pytest.mark.parametrize("gpu", [H100, B200], ids=["sm_90", "sm_100"])
def test_every_kernel_compiles_and_mxfp8_is_native_only_on_blackwell(gpu, monkeypatch):
    for module in (recipes, overlaps):
        monkeypatch.setattr(module, "gpu_of", lambda device: gpu)
    # The tuned GEMMs are compiled by their own tests.
    monkeypatch.setattr(overlaps, "run_tuned", lambda operands, *_: operands.new_output())
    compiled = offline.compile_launches(launch_everything, gpu.capability)
    casts = [f"lowbit.casts.kernels.{name}" for name in ("grouped", "sources", "visits")]
    defined = offline.kernels_in(*casts, "lowbit.common", "lowbit.gemm")
    unused = "_weight_gradient_kernel" if gpu.hopper else "_hopper_weight_gradient_kernel"
    assert {kernel.__name__ for kernel in defined - {kernel for kernel, _ in compiled}} == {unused}
    most_shared_memory = 227 * 1024
    assert all(build.metadata.shared <= most_shared_memory for _, build in compiled)

    # A stage that expects any other number of bytes than TMA brings hangs the GPU.
    expected = {
        size
        for _, build in compiled
        for size in re.findall(r"barrier_expect %\w+, (\d+)", build.asm["ttgir"])
    }
    assert expected == ({str((128 + 256) * 128), str((128 + 128) * 128)} if gpu.hopper else set())

    native = sum("kind::mxf8f6f4.block_scale" in build.asm["ptx"] for _, build in compiled)
    assert native == (0 if gpu.hopper else 3), "out, grad_a and grad_w"


def test_the_kernels_match_the_references_in_the_interpreter():
    assert_passes_in_tritons_interpreter(Path(__file__).with_name("test_kernels.py"))
