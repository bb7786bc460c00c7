"""What a machine with no GPU can say of the kernels: they compile, and their logic is right."""

import re
from pathlib import Path

import pytest
import torch

from casts.offline import compile_launches, kernels_in
from casts.samples import VARIANTS, Cast
from lowbit.casts import kernels
from support.interpreter import assert_passes_in_tritons_interpreter


def launch_every_variant():
    x = torch.empty(256, 5120, dtype=torch.bfloat16)
    for cast in map(Cast, VARIANTS):
        cast.dequantize(kernels, *cast.quantize(kernels, x), torch.bfloat16)
    kernels.quantize_fp8_rowwise(x.view(2, -1))
    kernels.nvfp4_tensor_scale(x.repeat(2, 1))


@pytest.mark.parametrize("capability", [90, 100])
def test_every_kernel_compiles_with_exact_arithmetic(capability):
    compiled = compile_launches(launch_every_variant, capability)
    # These are compiled with the training passes that launch them.
    of_training = (f"{kernels.__name__}.{name}" for name in ("grouped", "sources", "visits"))
    defined = kernels_in(kernels.__name__) - kernels_in(*of_training)
    assert defined and {kernel for kernel, _ in compiled} == defined
    for kernel, build in compiled:
        assert build.asm["cubin"]
        assert not re.findall(r"\S*(?:\.ftz|\.approx|div\.full)\S*", build.asm["ptx"]), kernel


def test_the_kernels_match_the_references_in_the_interpreter():
    assert_passes_in_tritons_interpreter(Path(__file__).with_name("test_kernels.py"))
