"""Turns the words of `packing` into bfloat16, in plain Triton or in Gluon.

Hopper has no fp4 conversion, and needs none. With a code's sign at bit 15 and its magnitude at
bits 8 to 6, a bfloat16 holds its value over 2^126, subnormals included. One multiplication by the
block's scale, stored as 2^119·S, then gives value·S over 2^7 exactly. The epilogue adds that gain.
"""

import triton
import triton.language as tl

from lowbit.gemm import packing

TILE = tl.constexpr(packing.TILE)
GAIN = tl.constexpr(2.0 ** (126 - packing.SCALE_EXPONENT))


@triton.jit
def code_pairs(words: tl.tensor) -> tl.tuple:
    """A word's four pairs of neighbours, each as the bits of two bfloat16s."""
    bits = words.to(tl.uint32)
    return (
        bits & 0x81808180 | bits >> 8 & 0x00400040,
        bits << 6 & 0x81C081C0,
        bits << 2 & 0x81C081C0,
        (bits >> 4 | bits << 28) & 0x81C081C0,
    )


@triton.jit
def scale_pair(bits: tl.tensor) -> tl.tensor:
    """The bytes at bits 4 and 20, as the bfloat16 scales of the upper and the lower row."""
    return bits & 0x0FF00FF0 | 0x70007000


@triton.jit
def scale_pairs(words: tl.tensor) -> tl.tensor:
    """(lines, n) words as (lines, 2·n) blocks."""
    bits = words.to(tl.uint32)
    pairs = tl.join(scale_pair(bits << 4), scale_pair(bits >> 4))
    return pairs.reshape(words.shape[0], 2 * words.shape[1])


@triton.jit
def decode(
    words: tl.tensor, scales: tl.tensor, MULTIPLY: tl.constexpr, TRANSPOSED: tl.constexpr = False
) -> tl.tensor:
    """Words (lines, 4 lanes, blocks) as a matrix of 2·lines rows and 16·blocks columns.

    MULTIPLY takes a pair of codes, a pair of scales and which of those to use, and returns the
    two products on a new last axis. Where each thread holds its own lane, no data moves.
    TRANSPOSED transposes each 16 × 16 block, if MULTIPLY does so to each of its quarters.
    """
    pairs = code_pairs(words)
    lower, upper = MULTIPLY(pairs[1], scales, 1), MULTIPLY(pairs[2], scales, 0)
    if TRANSPOSED:
        lower, upper = upper, lower
    earlier = tl.join(MULTIPLY(pairs[0], scales, 0), lower)
    later = tl.join(upper, MULTIPLY(pairs[3], scales, 1))
    WARPS: tl.constexpr = words.shape[0] // 8
    BLOCKS: tl.constexpr = words.shape[2]
    values = tl.join(earlier, later).reshape(WARPS, 8, 4, BLOCKS, 2, 2, 2)
    return values.permute(0, 5, 1, 3, 6, 2, 4).reshape(16 * WARPS, 16 * BLOCKS)
