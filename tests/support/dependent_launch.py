"""A kernel that may start before the one ahead of it has ended."""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def copy_kernel(x, y, is_early: tl.constexpr):
    if is_early:
        gdc_launch_dependents()
        gdc_wait()
    tl.store(y + tl.arange(0, 1024), tl.load(x + tl.arange(0, 1024)))


def copy(x, is_early):
    y = torch.empty_like(x)
    copy_kernel[(1,)](x, y, is_early, launch_pdl=is_early)
    return y
