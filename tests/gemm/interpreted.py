"""Runs the portable kernel on the CPU. Triton must see TRITON_INTERPRET=1 before it is imported.

The interpreter's bf16 arithmetic is wrong and its rounding to bf16 truncates, so only fp8 inputs
whose results need no rounding are faithful.
"""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gemm.cases import B200, BAD_OFFSETS, assert_exact, make, oracle
from lowbit.gemm import config
from lowbit.gemm.launch import describe

# Bands of two tiles, so that these small inputs have several.
config._BAND_ROWS = 32


def check(x, ends=None):
    guarded = torch.full((len(x.a) + 2, x.w.shape[-2]), 7.0, dtype=torch.bfloat16)
    launch = describe(x, guarded[1:-1], x.problem(), config.Config(16, 32, 32, 3), B200)
    launch.kernel[(launch.programs,)](*launch.arguments, *launch.constants)
    assert_exact(guarded[1:-1], oracle(x, ends))
    assert (guarded[[0, -1]] == 7).all()


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([0, 1, 15, 16, 17, 50]), min_size=1, max_size=4), st.integers(1, 40)
)
def check_any_groups(sizes, unused):
    check(make("grouped_fp8", sizes, 48, 48, unused=unused))


if __name__ == "__main__":
    check(make("rowwise", [83], 80, 48))
    check(make("grouped_fp8", [0] * 31 + [3], 16, 16, unused=2))
    check_any_groups()
    for offsets, ends in BAD_OFFSETS:
        x = make("grouped_fp8", [25] * 4, 16, 16)
        check(x._replace(offs=torch.tensor(offsets, dtype=torch.int32)), ends)
    print("exact")
