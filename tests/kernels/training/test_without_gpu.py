"""What a machine with no GPU can say of the kernels: their code and logic are right."""

import re
from pathlib import Path

from casts import offline
from gemm.cases import B200, H100
from lowbit.training import overlaps, recipes
from support.interpreter import assert_passes_in_tritons_interpreter
from training.cases import RECIPES, make


def compiled_products(gpu, names, only, monkeypatch):
    for module in (recipes, overlaps):
        monkeypatch.setattr(module, "gpu_of", lambda device: gpu)
    # The tuned GEMMs are compiled by their own tests.
    monkeypatch.setattr(overlaps, "run_tuned", lambda operands, *_: operands.new_output())

    def launch():
        a, w, offs, grad = make([3, 5], 1280, 1280)
        for recipe in names:
            _, kept_a, a_scales, w_scales = recipes.forward(a, w, offs, recipe, True, True)
            kept = a if recipe == "bf16" else kept_a
            recipes.backward(grad, w, offs, kept, a_scales, w_scales, recipe, True, True)

    return [build for _, build in offline.compile_launches(launch, gpu.capability, only)]


def test_each_stage_on_hopper_expects_the_bytes_that_tma_brings(monkeypatch):
    """Any other number hangs the GPU."""
    builds = compiled_products(H100, RECIPES, lambda kernel: kernel.is_gluon(), monkeypatch)
    code = "".join(build.asm["ttgir"] for build in builds)
    expected = set(re.findall(r"barrier_expect %\w+, (\d+)", code))
    assert expected == {str((128 + 256) * 128), str((128 + 128) * 128)}


def test_mxfp8_is_native_on_blackwell(monkeypatch):
    builds = compiled_products(B200, ["mxfp8"], lambda k: ".gemm." in k.__module__, monkeypatch)
    native = sum("kind::mxf8f6f4.block_scale" in build.asm["ptx"] for build in builds)
    assert native == 3, "out, grad_a and grad_w"


def test_the_kernels_match_the_references_in_the_interpreter():
    assert_passes_in_tritons_interpreter(Path(__file__).with_name("test_kernels.py"))
