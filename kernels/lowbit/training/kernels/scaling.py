"""Power-of-two scales, from the bits of a bf16 amax. They equal the casts', with no division."""

import triton
import triton.language as tl

from lowbit.casts import formats
from lowbit.casts.kernels.numerics import INFINITY_BITS, NAN_BITS, as_float

_MAX_EXPONENT = tl.constexpr(formats.E4M3_MAX_EXPONENT)
_NAN_SCALE = tl.constexpr(formats.MX_NAN_SCALE)
# The biased exponent of 2^-48, which is the scale of FP8_MIN_AMAX.
_LEAST_FP8_EXPONENT = tl.constexpr(127 - 48)


@triton.jit
def _exponent(amax_bits: tl.tensor) -> tl.tensor:
    """Biased, of amax / 448 rounded up. The sum carries when the mantissa is over 448's 1.75."""
    return ((amax_bits + 0x1FFFFF) >> 23) - _MAX_EXPONENT


@triton.jit
def fp8_scale_bits(amax_bits: tl.tensor) -> tl.tensor:
    """The fp32 scale's bits. As integers they rise with amax, up to NaN for one not finite."""
    bits = tl.maximum(_exponent(amax_bits), _LEAST_FP8_EXPONENT) << 23
    return tl.where(amax_bits < INFINITY_BITS, bits, NAN_BITS)


@triton.jit
def fp8_multiplier(scale_bits: tl.tensor) -> tl.tensor:
    return as_float(tl.where(scale_bits == NAN_BITS, NAN_BITS, (254 << 23) - scale_bits))


@triton.jit
def mx_scaling(amax_bits: tl.tensor) -> tl.tuple:
    """A block's multiplier and scale byte, in the mode rceil."""
    exponent = tl.maximum(_exponent(amax_bits), 0)
    finite = amax_bits < INFINITY_BITS
    multiplier = as_float(tl.where(finite, (254 - exponent) << 23, NAN_BITS))
    return multiplier, tl.where(finite, exponent, _NAN_SCALE).to(tl.uint8)
