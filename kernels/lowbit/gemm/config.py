"""A kernel config, and what follows from it on Hopper."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowbit.common.device import Gpu
from lowbit.common.formats import FP8_BLOCK
from lowbit.gemm.problem import ROW, Problem

# Rows of a Hopper tile: a power of two, or the sum of two.
BLOCK_MS = (16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256, 288)
# Its columns, and how many warpgroups share them.
CONSUMERS = {64: 1, 128: 2, 192: 3, 256: 2}
# The tiles of `sm90.few_rows`, their steps, and the warps that divide a step.
FEW_ROW_TILES = ((8, 32), (8, 64), (16, 32), (32, 32))
_FEW_ROW_STEPS, _FEW_ROW_WARPS = (512, 1024), 8
# Under block scales these tiles make `a` wgmma's left operand. A thread then holds two rows of it,
# and so needs two scales a step, where it would need one for every fourth row.
_A_LEFT_TILES = ((128, 128), (128, 256), (192, 128))
MOST_SPLITS = 8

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
    """The output tile, the step along K in elements, and the depth of the load pipeline.

    With `splits`, that many programs share a tile's steps, and a second kernel adds their sums.
    """

    block_m: int
    block_n: int
    block_k: int
    stages: int
    splits: int = 1

    @property
    def band(self) -> int:
        return _BAND_ROWS // self.block_m

    def __str__(self) -> str:
        splits = f", split {self.splits} ways" if self.splits > 1 else ""
        return f"{self.block_m}×{self.block_n}×{self.block_k} in {self.stages} stages{splits}"


@dataclass(frozen=True, eq=False)
class HopperTiling:
    """Everything that the Hopper kernel is compiled for."""

    block_m: int
    block_n: int
    block_k: int
    stages: int
    split: bool
    band: int
    head: int
    tail: int
    consumers: int
    slice_n: int
    store_rows: int
    store_buffers: int
    group_slots: int
    # Whether the consumers take slices of `a`, and share the weight's pieces.
    a_left: bool
    # What a stage holds of the left operand.
    left_bytes: int
    # Whether the epilogue takes a scale for each row.
    a_scaled: bool
    w_scaled: bool
    # How many blocks with scales of their own a step has, if any, and the rows that share a scale.
    blocks: int
    left_sharing: int
    right_sharing: int
    packed: bool
    transposed: bool
    rounded: bool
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


def split_rows(rows: int, exact: bool) -> tuple[int, int]:
    """The head and the tail. A power of two has none, unless it is too tall to be summed twice."""
    head = 1 << (rows.bit_length() - 1)
    if exact and rows == 2 * _TALLEST_EXACT_PIECE:
        head = _TALLEST_EXACT_PIECE
    return head, rows - head


def has_a_left(block_m: int, block_n: int, problem: Problem) -> bool:
    return problem.spec.blockwise and (block_m, block_n) in _A_LEFT_TILES


def hopper_widths(problem: Problem) -> tuple[int, ...]:
    # A consumer decodes or rounds one strip of 64 rows of the weight.
    w = problem.spec.w
    return (64, 128, 192) if w.packed or w.rounded else tuple(CONSUMERS)


def has_few_rows(block_m: int, block_n: int, problem: Problem) -> bool:
    return problem.op == "nvfp4" and (block_m, block_n) in FEW_ROW_TILES


def steps_for(block_m: int, block_n: int, problem: Problem) -> tuple[int, ...]:
    return _FEW_ROW_STEPS if has_few_rows(block_m, block_n, problem) else _usual_steps(problem)


def splits_for(problem: Problem) -> Sequence[int]:
    # Decoding makes a tile slow enough that idle multiprocessors cost more than a second kernel.
    return range(1, MOST_SPLITS + 1) if problem.spec.w.packed and not problem.grouped else (1,)


def _usual_steps(problem: Problem) -> tuple[int, ...]:
    # Without fast accumulation the sum moves to float32 after each step, promised to be 128.
    return problem.spec.steps if problem.fast_accum else (128,)


def check_config(config: Config, problem: Problem, gpu: Gpu) -> None:
    """Raises ValueError, with the reason, if the kernel for `gpu` cannot run `config`."""
    if gpu.hopper:
        hopper_tiling(config, problem)
    else:
        steps = (FP8_BLOCK,) if problem.exact else problem.spec.steps
        # Columns of a transposed weight come in whole tiles.
        widths = _PORTABLE_BLOCKS[2:] if problem.spec.w.transposed else _PORTABLE_BLOCKS
        _check_fields(config, _PORTABLE_BLOCKS, widths, steps, (1,))


def hopper_tiling(config: Config, problem: Problem) -> HopperTiling:
    block_m, block_n, block_k, stages, splits = config
    few_rows = has_few_rows(block_m, block_n, problem)
    if few_rows:
        _check_fields(config, [block_m], [block_n], _FEW_ROW_STEPS, splits_for(problem))
    else:
        _check_fields(
            config, BLOCK_MS, hopper_widths(problem), _usual_steps(problem), splits_for(problem)
        )
    spec = problem.spec
    a_left = has_a_left(block_m, block_n, problem)
    left, right = (block_m, block_n) if a_left else (block_n, block_m)
    head, tail = split_rows(right, problem.exact)
    consumers = 1 if few_rows else CONSUMERS[left]
    slice_n = left // consumers
    blocks = block_k // FP8_BLOCK if spec.blockwise else 0

    # Registers a thread can give to the sum without spilling. A third warpgroup, offsets, and a
    # second copy for the full-precision sum all leave fewer.
    registers = 96 if consumers == 3 else 160 if problem.grouped or problem.exact else 192
    held = right * (1 + max(blocks, problem.exact))
    # Equal pieces take turns in that copy, and then the sums may have all the registers.
    in_turn = head == tail and consumers == 2 and blocks < 2
    if in_turn:
        held, registers = right + head, 192
    # A lone piece has no turns to take, but that loop also hides its waits behind its product.
    in_turn |= blocks == 1 and not tail
    if a_left and consumers == 3:
        registers = 128
    scales = 0 if a_left else blocks * block_m // 4
    if held * slice_n // 128 + scales > registers:
        raise ValueError(f"a {block_m}×{block_n} tile does not fit in registers; use a smaller one")

    a_bytes, w_bytes = int(block_m * block_k * spec.a.width), int(block_n * block_k * spec.w.width)
    stage_bytes = a_bytes + w_bytes + 4 * blocks * (block_m + 4)
    # The epilogue passes a vector, or each warp's part of the sum, between threads.
    passed = _FEW_ROW_WARPS * block_m * block_n * few_rows + consumers * head * (not spec.w.packed)
    spare_rows = (_SHARED_BYTES - 4 * passed - stages * stage_bytes) // (2 * left)
    if spare_rows < (slice_n if a_left else 16):
        raise ValueError(f"{config} does not fit in shared memory; use fewer stages")
    # Two output buffers where they fit, so that one is filled while the other drains.
    store_rows = min(tail or head, 64)
    while store_rows > 16 and spare_rows < min(2 * store_rows, right) and not a_left:
        store_rows //= 2

    # Issuing a step before the last has ended holds a stage for longer. It pays only when the
    # other warpgroups have too little work to keep the tensor cores busy meanwhile.
    light = consumers == 1 or (block_m * block_n <= 128 * 128 and stages > 3)
    if spec.w.packed or spec.w.rounded:
        # In the other cases ptxas cannot keep a decoded tile's registers in flight from one step
        # to the next, and would wait for every wgmma as soon as it is issued.
        light = spec.w.packed and consumers == 1 and block_k > 64
    # Leaves registers for the next kernel to start beside this one.
    most_registers = 80 if few_rows else 128 if consumers == 1 and block_m <= 128 else 0
    # Taller tiles wait for the tensor cores, and gain nothing from having the weight early.
    prefetches = few_rows or (problem.op == "nvfp4" and (block_m, block_n) == (16, 64))
    return HopperTiling(
        *config[:4],
        split=splits > 1,
        band=config.band,
        head=head,
        tail=tail,
        consumers=consumers,
        slice_n=slice_n,
        store_rows=store_rows,
        store_buffers=min(spare_rows, right) // store_rows,
        group_slots=problem.group_slots,
        a_left=a_left,
        left_bytes=a_bytes if a_left else w_bytes,
        a_scaled=spec.a.scales == ROW,
        w_scaled=spec.w.scales == ROW,
        blocks=blocks,
        left_sharing=1 if a_left else FP8_BLOCK,
        right_sharing=FP8_BLOCK if a_left else 1,
        packed=spec.w.packed,
        transposed=spec.w.transposed,
        rounded=spec.w.rounded,
        fast_accum=not problem.exact,
        overlap_steps=light and not problem.exact,
        few_rows=few_rows,
        warps=_FEW_ROW_WARPS if few_rows else 4,
        most_registers=most_registers,
        prefetched=_PREFETCHED_TILES * block_n // 64 if prefetches and splits == 1 else 0,
        in_turn=in_turn,
    )


def _check_fields(
    config: Config,
    block_ms: Sequence[int],
    block_ns: Sequence[int],
    steps: Sequence[int],
    splits: Sequence[int],
) -> None:
    choices = (block_ms, block_ns, steps, _STAGES, splits)
    for name, value, allowed in zip(config._fields, config, choices, strict=True):
        if value not in allowed:
            raise ValueError(f"{name} is {value}; use one of {', '.join(map(str, allowed))}")
