"""What a tile's sums go through before they are rounded, in plain Triton or in Gluon.

A kernel takes one of these functions as a constant. It loads the `Terms`, shapes them to broadcast
over its sums, whichever way round it holds those, and calls the function. Tiles may overlap at an
edge, so an epilogue must work element by element and write nothing.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from lowbit.gemm.decoding import GAIN


class Terms(NamedTuple):
    """The scales of whole rows of the weight and of `a`, and the bias. Any may be None."""

    w_scale: tl.tensor
    a_scale: tl.tensor
    bias: tl.tensor


@triton.jit
def scale_and_bias(sums: tl.tensor, terms: Terms) -> tl.tensor:
    if terms.w_scale is not None:
        sums *= terms.w_scale
    if terms.a_scale is not None:
        sums *= terms.a_scale
    if terms.bias is not None:
        sums += terms.bias.to(tl.float32)
    return sums


@triton.jit
def after_decoding(sums: tl.tensor, terms: Terms) -> tl.tensor:
    """Also makes up for the gain that a packed weight's values lack."""
    return scale_and_bias(sums, Terms(terms.w_scale * GAIN, terms.a_scale, terms.bias))
