"""A kernel config, and what follows from it on Hopper."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowbit.common.device import Gpu
from lowbit.gemm.problem import Problem

# Rows of a Hopper tile: a power of two, or the sum of two.
BLOCK_MS = (16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256, 288)
# Its columns, and how many warpgroups share them.
CONSUMERS = {64: 1, 128: 2, 192: 3, 256: 2}
# The tiles of `sm90.few_rows`, their steps, and the warps that divide a step.
FEW_ROW_TILES = ((8, 32), (8, 64), (16, 32), (32, 32))
_FEW_ROW_STEPS, _FEW_ROW_WARPS = (512, 1024), 8

_PORTABLE_BLOCKS = (16, 32, 64, 128, 256)
_STAGES = range(2, 17)
# A Hopper block may take 227 KiB; barriers and alignment need part of the last.
_SHARED_BYTES = 226 * 1024
# Rows of `a` that stay in L2 while the tiles in flight sweep across the weight.
_BAND_ROWS = 2048
# Of each strip of a packed weight: about what memory delivers while a kernel starts.
_PREFETCHED_TILES = 24
_TALLEST_EXACT_PIECE = 128


class Config(NamedTuple):
    """The output tile, the step along K in elements, and the depth of the load pipeline."""

    block_m: int
    block_n: int
    block_k: int
    stages: int

    @property
    def band(self) -> int:
        return _BAND_ROWS // self.block_m

    def __str__(self) -> str:
        return f"{self.block_m}×{self.block_n}×{self.block_k} in {self.stages} stages"


@dataclass(frozen=True, eq=False)
class HopperTiling:
    """Everything that the Hopper kernel is compiled for."""

    block_m: int
    block_n: int
    block_k: int
    stages: int
    band: int
    head: int
    tail: int
    consumers: int
    slice_n: int
    store_rows: int
    store_buffers: int
    group_slots: int
    # What a stage holds of the weight.
    weight_bytes: int
    a_scaled: bool
    w_scaled: bool
    packed: bool
    fast_accum: bool
    overlap_steps: bool
    few_rows: bool
    # A consumer's warps, and the registers a thread may have at launch; 0 sets no limit.
    warps: int
    most_registers: int
    # How many tiles of a packed weight a program asks L2 for as it starts.
    prefetched: int
    # Whether the head and the tail are multiplied and added one after the other.
    in_turn: bool

    def __str__(self) -> str:
        # Short for profiles and reports. Triton keys its cache on it too, hence the checksum.
        tile = "x".join(str(int(size)) for size in (self.block_m, self.block_n, self.block_k))
        return f"{tile} in {int(self.stages)} stages #{zlib.crc32(repr(self).encode()):08x}"


def split_rows(block_m: int, fast_accum: bool) -> tuple[int, int]:
    """The head and the tail. A power of two has none, unless it is too tall to be summed twice."""
    head = 1 << (block_m.bit_length() - 1)
    if not fast_accum and block_m == 2 * _TALLEST_EXACT_PIECE:
        head = _TALLEST_EXACT_PIECE
    return head, block_m - head


def hopper_widths(problem: Problem) -> tuple[int, ...]:
    # A consumer decodes one strip of 64 rows of a packed weight.
    return (64, 128, 192) if problem.spec.w.packed else tuple(CONSUMERS)


def has_few_rows(block_m: int, block_n: int, problem: Problem) -> bool:
    return problem.op == "nvfp4" and (block_m, block_n) in FEW_ROW_TILES


def steps_for(block_m: int, block_n: int, problem: Problem) -> tuple[int, ...]:
    return _FEW_ROW_STEPS if has_few_rows(block_m, block_n, problem) else _usual_steps(problem)


def _usual_steps(problem: Problem) -> tuple[int, ...]:
    # Without fast accumulation the sum moves to float32 after each step, promised to be 128.
    return problem.spec.steps if problem.fast_accum else (128,)


def check_config(config: Config, problem: Problem, gpu: Gpu) -> None:
    """Raises ValueError, with the reason, if the kernel for `gpu` cannot run `config`."""
    if gpu.hopper:
        hopper_tiling(config, problem)
    else:
        _check_fields(config, _PORTABLE_BLOCKS, _PORTABLE_BLOCKS, _usual_steps(problem))


def hopper_tiling(config: Config, problem: Problem) -> HopperTiling:
    block_m, block_n, block_k, stages = config
    few_rows = has_few_rows(block_m, block_n, problem)
    if few_rows:
        _check_fields(config, [block_m], [block_n], _FEW_ROW_STEPS)
    else:
        _check_fields(config, BLOCK_MS, hopper_widths(problem), _usual_steps(problem))
    spec = problem.spec
    head, tail = split_rows(block_m, problem.fast_accum)
    consumers = 1 if few_rows else CONSUMERS[block_n]
    slice_n = block_n // consumers

    # Registers a thread can give to the sum without spilling. A third warpgroup, offsets, and a
    # second copy for the full-precision sum all leave fewer.
    registers = 96 if consumers == 3 else 160 if problem.grouped or not problem.fast_accum else 192
    held = block_m if problem.fast_accum else 2 * block_m
    # Equal pieces take turns in that copy, and then the sums may have all the registers.
    in_turn = head == tail and consumers == 2
    if in_turn:
        held, registers = block_m + head, 192
    if held * slice_n // 128 > registers:
        raise ValueError(f"a {block_m}×{block_n} tile does not fit in registers; use a smaller one")

    weight_bytes = int(block_n * block_k * spec.w.width)
    stage_bytes = int(block_m * block_k * spec.a.width) + weight_bytes
    # The epilogue passes the rows' scales, or each warp's part of the sum, between threads.
    passed = _FEW_ROW_WARPS * block_m * block_n * few_rows + consumers * head * (not spec.w.packed)
    spare_rows = (_SHARED_BYTES - 4 * passed - stages * stage_bytes) // (2 * block_n)
    if spare_rows < 16:
        raise ValueError(f"{config} does not fit in shared memory; use fewer stages")
    # Two output buffers where they fit, so that one is filled while the other drains.
    store_rows = min(tail or head, 64)
    while store_rows > 16 and spare_rows < min(2 * store_rows, block_m):
        store_rows //= 2

    # Issuing a step before the last has ended holds a stage for longer. It pays only when the
    # other warpgroups have too little work to keep the tensor cores busy meanwhile.
    light = consumers == 1 or (block_m * block_n <= 128 * 128 and stages > 3)
    if spec.w.packed:
        # In the other cases ptxas cannot keep a decoded tile's registers in flight from one step
        # to the next, and would wait for every wgmma as soon as it is issued.
        light = consumers == 1 and block_k > 64
    # Leaves registers for the next kernel to start beside this one.
    most_registers = 80 if few_rows else 128 if consumers == 1 and block_m <= 128 else 0
    # Taller tiles wait for the tensor cores, and gain nothing from having the weight early.
    prefetches = few_rows or (problem.op == "nvfp4" and (block_m, block_n) == (16, 64))
    return HopperTiling(
        *config,
        band=config.band,
        head=head,
        tail=tail,
        consumers=consumers,
        slice_n=slice_n,
        store_rows=store_rows,
        store_buffers=min(spare_rows, block_m) // store_rows,
        group_slots=problem.group_slots,
        weight_bytes=weight_bytes,
        a_scaled=spec.a.scaled,
        w_scaled=spec.w.scaled,
        packed=spec.w.packed,
        fast_accum=problem.fast_accum,
        overlap_steps=light and problem.fast_accum,
        few_rows=few_rows,
        warps=_FEW_ROW_WARPS if few_rows else 4,
        most_registers=most_registers,
        prefetched=_PREFETCHED_TILES * block_n // 64 if prefetches else 0,
        in_turn=in_turn,
    )


def _check_fields(
    config: Config, block_ms: Sequence[int], block_ns: Sequence[int], steps: Sequence[int]
) -> None:
    choices = (block_ms, block_ns, steps, _STAGES)
    for name, value, allowed in zip(config._fields, config, choices, strict=True):
        if value not in allowed:
            raise ValueError(f"{name} is {value}; use one of {', '.join(map(str, allowed))}")
