"""The GPU's half of `faulty_kernels.store`, and a sum with atomics."""

import triton
import triton.language as tl


@triton.jit
def store_doubled(x, out, size, start, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + start + offsets, 2 * tl.load(x + offsets % size), mask=offsets < count)


@triton.jit
def add_rows(x, out, COLUMNS: tl.constexpr):
    columns = tl.arange(0, COLUMNS)
    tl.atomic_add(out + columns, tl.load(x + tl.program_id(0) * COLUMNS + columns))
