"""The arithmetic that several kernels share.

Casts to e4m3 need no clamp: the hardware conversion saturates, and turns any NaN into 0x7F.
"""

import triton
import triton.language as tl

from lowbit.common import formats

E4M3_MAX = tl.constexpr(formats.E4M3_MAX)
E2M1_MAX = tl.constexpr(formats.E2M1_MAX)
INFINITY_BITS = tl.constexpr(0x7F800000)
NAN_BITS = tl.constexpr(0x7FC00000)
FP8_BLOCK = tl.constexpr(formats.FP8_BLOCK)
MX_BLOCK = tl.constexpr(formats.MX_BLOCK)
MX_NAN_SCALE = tl.constexpr(formats.MX_NAN_SCALE)

_MAX_EXPONENT = tl.constexpr(formats.E4M3_MAX_EXPONENT)
_MIN_AMAX = tl.constexpr(formats.FP8_MIN_AMAX)
# The biased exponent of 2^-48, which is the power-of-two scale of FP8_MIN_AMAX.
_LEAST_FP8_EXPONENT = tl.constexpr(127 - 48)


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
def pow2_scale_bits(amax_bits: tl.tensor) -> tl.tensor:
    """amax / 448, rounded up to a power of two. As integers these rise with amax, up to NaN."""
    # The sum carries when the mantissa is over 448's 1.75.
    exponent = tl.maximum(((amax_bits + 0x1FFFFF) >> 23) - _MAX_EXPONENT, _LEAST_FP8_EXPONENT)
    beyond = tl.where(amax_bits == INFINITY_BITS, INFINITY_BITS, NAN_BITS)
    return tl.where(amax_bits < INFINITY_BITS, exponent << 23, beyond)


@triton.jit
def pow2_multiplier(scale_bits: tl.tensor) -> tl.tensor:
    inverse = tl.maximum((254 << 23) - scale_bits, 0)
    return as_float(tl.where(scale_bits == NAN_BITS, NAN_BITS, inverse))


@triton.jit
def fp8_scaling(amax_bits: tl.tensor, POW2: tl.constexpr) -> tl.tuple:
    """The multiplier that quantises, and the scale that undoes it."""
    if POW2:
        bits = pow2_scale_bits(amax_bits)
        multiplier = pow2_multiplier(bits)
    else:
        is_nan = amax_bits > INFINITY_BITS
        # The format asks for an fp64 quotient rounded to fp32, which here is the same.
        amax = tl.maximum(as_float(amax_bits), _MIN_AMAX, tl.PropagateNan.ALL)
        multiplier = tl.div_rn(E4M3_MAX, amax)
        bits = tl.where(is_nan, NAN_BITS, as_bits(tl.div_rn(1.0, multiplier)))
    return multiplier, as_float(bits)


@triton.jit
def mx_scaling(amax_bits: tl.tensor, RCEIL: tl.constexpr) -> tl.tuple:
    """The multiplier that quantises a block, and its scale byte."""
    if RCEIL:
        least = as_bits(as_float(amax_bits) * (1 / E4M3_MAX))
        # The smallest scale, 2^-127, is the subnormal with bits 1 << 22.
        exponent = tl.where(least > 1 << 22, (least + 0x7FFFFF) >> 23, 0)
    else:
        exponent = tl.maximum((amax_bits >> 23) - _MAX_EXPONENT, 0)
    finite = amax_bits < INFINITY_BITS
    multiplier = as_float(tl.where(finite, (254 - exponent) << 23, NAN_BITS))
    return multiplier, tl.where(finite, exponent, MX_NAN_SCALE).to(tl.uint8)


@triton.jit
def to_e4m3(x: tl.tensor, multiplier: tl.tensor) -> tl.tensor:
    return (x.to(tl.float32) * multiplier).to(tl.float8e4nv)


@triton.jit
def mx_values(data: tl.tensor, exponents: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """e4m3 data as it is, or what it stands for, which for a bf16 input is exact in bf16."""
    if tl.bfloat16 == DTYPE:
        # 2^-127 is subnormal in fp32: its one bit lies in the mantissa. A NaN is in the data too.
        scale = as_float(tl.maximum(exponents.to(tl.int32) << 23, 1 << 22))
        return (data.to(tl.float32) * scale).to(tl.bfloat16)
    else:
        return data
