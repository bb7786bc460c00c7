"""Runs the portable kernel on the CPU. Triton must see TRITON_INTERPRET=1 before it is imported.

The interpreter's conversions and its bf16 product are wrong, so they are mended first.
"""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gemm import nvfp4_cases
from gemm.cases import B200, BAD_OFFSETS, assert_exact, make, oracle
from lowbit.gemm import config
from lowbit.gemm.launch import describe
from training.interpreting import mend_interpreter

# Bands of two tiles, so that these small inputs have several.
config._BAND_ROWS = 32


def launch_and_compare(x, expected, tile):
    guarded = torch.full((len(x.a) + 2, x.n), 7.0, dtype=torch.bfloat16)
    launch = describe(x, guarded[1:-1], x.problem(), config.Config(*tile, 3), B200)
    launch.kernel[(launch.programs,)](*launch.arguments, *launch.constants)
    assert_exact(guarded[1:-1], expected)
    assert (guarded[[0, -1]] == 7).all()


def check(x, ends=None):
    launch_and_compare(x, oracle(x, ends), (16, 32, 32))


def check_nvfp4():
    case, bias = nvfp4_cases.make(19, 80, 144), torch.arange(80.0)
    launch_and_compare(case.operands(bias), case.oracle() + bias, (16, 32, 128))
    launch_and_compare(*case.transposed(), (16, 64, 64))
    case = nvfp4_cases.make([3, 0, 17], 80, 80, unused=2)
    launch_and_compare(case.operands(), case.oracle(), (16, 128, 64))
    launch_and_compare(*case.transposed(), (16, 64, 64))
    case = nvfp4_cases.every_code_under_every_scale()
    launch_and_compare(case.operands(), case.values.T, (256, 256, 256))


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([0, 1, 15, 16, 17, 50]), min_size=1, max_size=4), st.integers(1, 40)
)
def check_any_groups(sizes, unused):
    check(make("grouped_fp8", sizes, 48, 48, unused=unused))


if __name__ == "__main__":
    mend_interpreter(pytest.MonkeyPatch())
    check_nvfp4()
    check(make("rowwise", [83], 80, 48)._replace(bias=torch.arange(80.0)))
    check(make("grouped_fp8", [0] * 31 + [3], 16, 16, unused=2))
    check(make("blockwise", [19], 144, 144)._replace(bias=torch.arange(144.0)))
    check(make("grouped_blockwise", [3, 0, 2], 144, 144, unused=2))
    x = make("grouped_fp8", [3, 0, 17], 48, 80, unused=2)
    unrounded = (x.w.float() * x.w_scale).bfloat16().mT.contiguous()
    launch_and_compare(
        x._replace(op="grouped_fp8_transposed", w=unrounded), oracle(x), (16, 32, 32)
    )
    check_any_groups()
    for offsets, ends in BAD_OFFSETS:
        x = make("grouped_fp8", [25] * 4, 16, 16)
        check(x._replace(offs=torch.tensor(offsets, dtype=torch.int32)), ends)
    print("exact")
