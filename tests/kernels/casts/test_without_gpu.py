"""What a machine with no GPU can say of the kernels: their arithmetic and logic are right."""

import re
from pathlib import Path

from casts.offline import compile_launches
from launch_everything import casts
from lowbit.casts import kernels
from support.interpreter import assert_passes_in_tritons_interpreter


def test_every_cast_compiles_to_exact_arithmetic():
    compiled = compile_launches(lambda: casts(kernels, "cpu"), 90)
    assert compiled
    for kernel, build in compiled:
        assert not re.findall(r"\S*(?:\.ftz|\.approx|div\.full)\S*", build.asm["ptx"]), kernel


def test_the_kernels_match_the_references_in_the_interpreter():
    assert_passes_in_tritons_interpreter(Path(__file__).with_name("test_kernels.py"))
