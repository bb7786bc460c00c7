"""The product of two mxfp8 tiles: native on Blackwell, and emulated on Hopper.

The emulation dequantises both tiles to bf16, which is exact. `tl.dot_scaled` would do the same
there, but through a conversion instruction that is slower than the product itself.
"""

import triton
import triton.language as tl

from lowbit.common.numerics import MX_BLOCK, MX_NAN_SCALE

# Four e4m3 bytes to bf16. Sign-extend each, shift it under bf16's fields and clear the rest: that
# is the value over 2^120, subnormals too. A NaN comes out finite, and relies on its block's scale.
_WIDEN = tl.constexpr("""{
.reg .b32 low, high, power;
prmt.b32 low, $2, 0, 0x9180;
prmt.b32 high, $2, 0, 0xB3A2;
shl.b32 low, low, 4;
shl.b32 high, high, 4;
and.b32 low, low, 0x87F087F0;
and.b32 high, high, 0x87F087F0;
mov.b32 power, 0x7B807B80;
mul.rn.bf16x2 $0, low, power;
mul.rn.bf16x2 $1, high, power;
}""")


@triton.jit
def _dequantize(data: tl.tensor, scales: tl.tensor) -> tl.tensor:
    values = tl.inline_asm_elementwise(_WIDEN, "=r,=r,r", [data], tl.bfloat16, True, 4)
    # The least scale, 2^-127, is subnormal.
    bits = tl.where(scales == MX_NAN_SCALE, 0x7FC0, tl.maximum(scales.to(tl.int32) << 7, 1 << 6))
    factors = bits.to(tl.int16).to(tl.bfloat16, bitcast=True)[:, :, None]
    blocks = tl.broadcast_to(factors, scales.shape[0], scales.shape[1], MX_BLOCK)
    return values * blocks.reshape(data.shape)


@triton.jit
def mx_dot(
    left: tl.tensor,
    left_scales: tl.tensor,
    right: tl.tensor,
    right_scales: tl.tensor,
    total: tl.tensor,
    EMULATED: tl.constexpr,
) -> tl.tensor:
    """total + left · rightᵀ."""
    if EMULATED:
        return tl.dot(_dequantize(left, left_scales), _dequantize(right, right_scales).T, total)
    else:
        return tl.dot_scaled(left, left_scales, "e4m3", right.T, right_scales, "e4m3", total)
