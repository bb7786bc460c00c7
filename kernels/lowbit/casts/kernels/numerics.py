"""The arithmetic that several kernels share.

Casts to e4m3 need no clamp: the hardware conversion saturates, and turns any NaN into 0x7F.
"""

import triton
import triton.language as tl

from lowbit.casts import formats

E4M3_MAX = tl.constexpr(formats.E4M3_MAX)
E2M1_MAX = tl.constexpr(formats.E2M1_MAX)
INFINITY_BITS = tl.constexpr(0x7F800000)
NAN_BITS = tl.constexpr(0x7FC00000)

_MIN_AMAX = tl.constexpr(formats.FP8_MIN_AMAX)


@triton.jit
def as_bits(x: tl.tensor) -> tl.tensor:
    return x.to(tl.int32, bitcast=True)


@triton.jit
def as_float(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def magnitude_bits(x: tl.tensor) -> tl.tensor:
    """|x| as fp32 bits. Their integer maximum keeps a NaN, which tl.max of floats would drop."""
    return as_bits(x.to(tl.float32)) & 0x7FFFFFFF


@triton.jit
def fp8_scaling(amax_bits: tl.tensor, POW2: tl.constexpr) -> tl.tuple:
    """The multiplier that quantises, and the scale that undoes it."""
    is_nan = amax_bits > INFINITY_BITS
    # The format asks for an fp64 quotient rounded to fp32, which for these operands is the same.
    amax = tl.maximum(as_float(amax_bits), _MIN_AMAX, tl.PropagateNan.ALL)
    multiplier = tl.div_rn(E4M3_MAX, amax)
    if POW2:
        multiplier = as_float(tl.where(is_nan, NAN_BITS, as_bits(multiplier) & INFINITY_BITS))
    return multiplier, as_float(tl.where(is_nan, NAN_BITS, as_bits(tl.div_rn(1.0, multiplier))))


@triton.jit
def to_e4m3(x: tl.tensor, multiplier: tl.tensor) -> tl.tensor:
    return (x.to(tl.float32) * multiplier).to(tl.float8e4nv)
