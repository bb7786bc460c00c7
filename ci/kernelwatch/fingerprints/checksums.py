"""Checksums of GPU memory, in one pass at the memory's own speed.

Each 8-byte word is mixed with its position by SplitMix64, and the results are summed, so data in
another order has another checksum. The kernel is PTX, which needs no compiler but the driver's.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache

import torch

from kernelwatch.fingerprints import driver
from kernelwatch.fingerprints.memory import Region

_THREADS, _BYTES_A_BLOCK, _MOST_BLOCKS = 256, 1 << 17, 1024

# `table` has a row for each region: its address, its size, and its sum. The grid's x chooses the
# row, and its y shares the words. torch rounds allocations up, so the last word can be read whole.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry checksum(.param .u64 table)
{
    .reg .pred %p;
    .reg .u32 %a, %b, %c;
    .reg .u64 %row, %start, %size, %at, %step, %left, %word, %t, %sum;

    ld.param.u64 %row, [table];
    mov.u32 %a, %ctaid.x;
    mad.wide.u32 %row, %a, 24, %row;
    ld.global.u64 %start, [%row];
    ld.global.u64 %size, [%row + 8];
    mov.u32 %a, %ctaid.y;
    mov.u32 %b, %ntid.x;
    mov.u32 %c, %tid.x;
    mad.lo.u32 %a, %a, %b, %c;
    mul.wide.u32 %at, %a, 8;
    mov.u32 %a, %nctaid.y;
    mul.lo.u32 %a, %a, %b;
    mul.wide.u32 %step, %a, 8;
    mov.u64 %sum, 0;
    setp.ge.u64 %p, %at, %size;
    @%p ret;
NEXT_WORD:
    add.u64 %t, %start, %at;
    ld.global.u64 %word, [%t];

    // Shifts out whatever lies beyond the region's end.
    sub.u64 %left, %size, %at;
    min.u64 %left, %left, 8;
    cvt.u32.u64 %a, %left;
    mad.lo.s32 %a, %a, -8, 64;
    shl.b64 %word, %word, %a;

    add.u64 %t, %at, 1;
    mad.lo.u64 %word, %t, 0x9E3779B97F4A7C15, %word;
    shr.u64 %t, %word, 30;
    xor.b64 %word, %word, %t;
    mul.lo.u64 %word, %word, 0xBF58476D1CE4E5B9;
    shr.u64 %t, %word, 27;
    xor.b64 %word, %word, %t;
    mul.lo.u64 %word, %word, 0x94D049BB133111EB;
    shr.u64 %t, %word, 31;
    xor.b64 %word, %word, %t;
    add.u64 %sum, %sum, %word;

    add.u64 %at, %at, %step;
    setp.lt.u64 %p, %at, %size;
    @%p bra NEXT_WORD;
    red.global.add.u64 [%row + 16], %sum;
    ret;
}
"""


def checksums(regions: Sequence[Region]) -> list[tuple[int, int]]:
    """Each region's size and checksum. They must be whole allocations of torch's."""
    if not regions:
        return []
    torch.cuda.synchronize()
    rows = [(region.start, region.size, 0) for region in regions]
    table = torch.tensor(rows, dtype=torch.int64, device="cuda")
    blocks = min(max(region.size for region in regions) // _BYTES_A_BLOCK + 1, _MOST_BLOCKS)
    address = ctypes.c_uint64(table.data_ptr())
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(address))
    shape, stream = (len(rows), blocks, 1, _THREADS, 1, 1), torch.cuda.current_stream().cuda_stream
    driver.call("cuLaunchKernel", _kernel(), *shape, 0, stream, arguments, None)
    return [(size, total) for _, size, total in table.tolist()]


@cache
def _kernel() -> int:
    return driver.get("cuModuleGetFunction", driver.get("cuModuleLoadData", PTX), b"checksum")
