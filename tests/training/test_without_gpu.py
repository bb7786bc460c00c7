"""What a machine with no GPU can say of the kernels: they compile, and their logic is right."""

import sys
from pathlib import Path

import pytest
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource
from triton.runtime.jit import JITFunction

from casts import offline
from gemm.cases import B200, H100
from lowbit.training.kernels import passes
from lowbit.training.layout import Scaled
from support.interpreter import assert_passes_in_tritons_interpreter
from training.cases import RECIPES, make


def launch_everything():
    a, w, offs, grad = make([3, 5], 1280, 1280)
    for recipe in RECIPES:
        _, kept_a, a_scales, w_scales = passes.forward(a, w, offs, recipe, True, True)
        kept = Scaled(a if recipe == "bf16" else kept_a, a_scales)
        passes.backward(grad, w, offs, kept, w_scales, recipe, True, True)


@pytest.mark.parametrize("gpu", [H100, B200], ids=["sm_90", "sm_100"])
def test_every_kernel_compiles_and_mxfp8_is_native_only_on_blackwell(gpu, monkeypatch):
    def source(kernel, *rest):
        return (GluonASTSource if kernel.is_gluon() else ASTSource)(kernel, *rest)

    monkeypatch.setattr(offline, "ASTSource", source)
    monkeypatch.setattr(passes, "gpu_of", lambda device: gpu)
    compiled = offline.compile_launches(launch_everything, gpu.capability)
    defined = {
        value
        for name, module in sys.modules.items()
        if name.startswith(passes.__package__)
        for value in vars(module).values()
        if isinstance(value, JITFunction) and value.__name__.endswith("_kernel")
        if gpu.hopper or not value.is_gluon()
    }
    assert {kernel for kernel, _ in compiled} == defined
    most_shared_memory = 227 * 1024
    assert all(build.metadata.shared <= most_shared_memory for _, build in compiled)

    native = sum("kind::mxf8f6f4.block_scale" in build.asm["ptx"] for _, build in compiled)
    assert native == (0 if gpu.hopper else 3), "out, grad_a and grad_w"


def test_the_kernels_match_the_references_in_the_interpreter():
    assert_passes_in_tritons_interpreter(Path(__file__).with_name("test_kernels.py"))
