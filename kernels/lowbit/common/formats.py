"""The constants that define each format."""

from collections.abc import Sequence

E4M3_MAX = 448.0
E4M3_MIN_NORMAL = 2.0**-6
# 448 is 1.75 · 2^8.
E4M3_MAX_EXPONENT = 8
E2M1_MAX = 6.0
FP32_MAX = (2 - 2.0**-23) * 2.0**127

# The floor under an fp8 amax, which keeps the scale of an all-zero row finite.
FP8_MIN_AMAX = 1e-12

FP8_BLOCK = 128
MX_BLOCK = 32
MX_NAN_SCALE = 255
NVFP4_BLOCK = 16

# Blackwell's tensor cores read block scales in tiles of this many rows and columns.
SWIZZLE_ROWS = 128
SWIZZLE_COLS = 4


def round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


def blocks_shape(shape: Sequence[int], block_rows: int) -> tuple[int, ...]:
    """The shape of blockwise fp8's scales. The blocks at the far edges may be partial."""
    down = [(size + block_rows - 1) // block_rows for size in shape[-2:-1]]
    return (*shape[:-2], *down, (shape[-1] + FP8_BLOCK - 1) // FP8_BLOCK)


def next_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def swizzled_size(rows: int, cols: int) -> int:
    """The length of a rows × cols scale matrix once it is padded and swizzled."""
    return round_up(rows, SWIZZLE_ROWS) * round_up(cols, SWIZZLE_COLS)
