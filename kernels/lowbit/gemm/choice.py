"""Choose a config: from the GPU's checked-in table, else by the cost model. Nothing is timed."""

import functools
import itertools

from lowbit.common.device import Gpu
from lowbit.common.formats import round_up
from lowbit.gemm.config import (
    BLOCK_MS,
    FEW_ROW_TILES,
    Config,
    check_config,
    hopper_widths,
    splits_for,
    steps_for,
)
from lowbit.gemm.cost import estimate
from lowbit.gemm.problem import Op, Problem
from lowbit.gemm.table import Table, read_table, table_path

# More than this many stages hide no more latency.
_DEEPEST = 8
# How much worse than at its own bound an entry may be expected to do, and still be used.
_SLACK = 1.03
# Each tile is a kernel to compile, so a dense layer's guess comes from these few. By the cost
# model, the others would gain 1% on average over common models' shapes. The tuner tries them all.
_USUAL_WIDTHS: dict[Op, dict[int, tuple[int, ...]]] = {
    # For each height of a tile.
    "rowwise": {
        16: (64,),
        32: (64,),
        64: (64, 128, 192),
        128: (64, 128, 192, 256),
        160: (128, 256),
        192: (256,),
    },
    "blockwise": {16: (64,), 32: (64,), 64: (64, 128), 128: (64, 128, 256), 192: (128,)},
    "nvfp4": {
        8: (32, 64),
        16: (32, 64),
        32: (64,),
        64: (64, 128),
        128: (64, 128, 192),
        160: (192,),
        256: (128,),
    },
    "nvfp4_transposed": {32: (64,), 64: (64,), 128: (64, 128), 192: (128,), 256: (64, 128)},
    "grouped_fp8_transposed": {128: (128,), 256: (128,)},
}
# The tiles whose sums may be split, which is another kernel, and how many ways.
_SPLIT_TILES, _SPLITS = ((32, 128), (64, 128), (128, 192)), (2, 3, 4, 6)
_MOST_SPLIT_BYTES = 64 * 2**20


@functools.lru_cache(maxsize=65536)
def choose(problem: Problem, gpu: Gpu) -> Config:
    return choose_from(_checked_in(gpu), problem, gpu)


def choose_from(table: Table, problem: Problem, gpu: Gpu) -> Config:
    gpu.require(problem.spec.a.oldest, f"a GEMM in {problem.spec.a.dtype}")
    bounds = [tuned for tuned in table if tuned._replace(m=problem.m) == problem <= tuned]
    if bounds:
        bound = min(bounds)
        config = table[bound]
        # A tile that fills its last wave at the bound may leave it nearly empty at a smaller M.
        if regret(config, min(_rounded(problem), bound), gpu) <= _SLACK * regret(
            config, bound, gpu
        ):
            return config
    return best_guess(problem, gpu)


@functools.cache
def _checked_in(gpu: Gpu) -> Table:
    return read_table(table_path(gpu.name), gpu)


def best_guess(problem: Problem, gpu: Gpu) -> Config:
    return _ranked(_rounded(problem), gpu, usual=True)[0]


def regret(config: Config, problem: Problem, gpu: Gpu) -> float:
    """Expected time over that of the best guess."""
    return estimate(config, problem, gpu) / estimate(best_guess(problem, gpu), problem, gpu)


def shortlist(problem: Problem, gpu: Gpu, tiles: int) -> list[Config]:
    """The most promising tiles, each also with the steps and depths that the model cannot judge."""
    configs: list[Config | None] = [best_guess(problem, gpu)]
    for config in _ranked(_rounded(problem), gpu, usual=False)[:tiles]:
        block_m, block_n, _, stages, _ = config
        # Fewer stages leave room for the whole output tile, or for the next kernel to start.
        configs += [config, config._replace(stages=max(3, stages * 3 // 4))]
        steps = steps_for(block_m, block_n, problem)
        configs += [_deepest(block_m, block_n, step, problem, gpu) for step in steps]
    return [config for config in dict.fromkeys(configs) if config]


def telling_sizes(most: int, gpu: Gpu) -> list[int]:
    """Values of M that between them get every config that any M up to `most` gets, on any shape."""
    sizes = {most, *range(1, 64), *(problem.m for problem in _checked_in(gpu))}
    size = 64
    while size < most:
        sizes.add(size)
        size = _round_up(size + 1, grouped=False)
    return sorted(size for size in sizes if size <= most)


def _rounded(problem: Problem) -> Problem:
    """M may differ on every call. Rounded up, it seldom needs the ranking worked out again."""
    return problem._replace(m=_round_up(problem.m, problem.grouped))


def _round_up(m: int, grouped: bool) -> int:
    # Only the rough size of a grouped M matters.
    bits, least = (4, 1) if grouped else (6, 8)
    return round_up(m, max(1 << max(m.bit_length() - bits, 0), least))


@functools.lru_cache(maxsize=4096)
def _ranked(problem: Problem, gpu: Gpu, usual: bool) -> tuple[Config, ...]:
    menu = _choices(problem._replace(g=1, n=16, k=16, m=1), gpu, usual)
    most_splits = max(_MOST_SPLIT_BYTES // (4 * problem.m * problem.n), 1)
    menu = [config for config in menu if config.splits <= most_splits]
    return tuple(sorted(menu, key=lambda config: estimate(config, problem, gpu)))


@functools.cache
def _choices(kind: Problem, gpu: Gpu, usual: bool) -> list[Config]:
    """`kind` gives the operation; its sizes do not matter."""
    menu = _menu(kind, gpu)
    if not gpu.hopper:
        return menu
    split = [
        config._replace(splits=ways)
        for config, ways in itertools.product(menu, _SPLITS)
        if config[:2] in _SPLIT_TILES and ways in splits_for(kind)
    ]
    if usual and kind.fast_accum and (widths := _USUAL_WIDTHS.get(kind.op)):
        menu = [config for config in menu if config.block_n in widths.get(config.block_m, ())]
    return menu + split


def _menu(kind: Problem, gpu: Gpu) -> list[Config]:
    """One config for each tile size."""
    if not gpu.hopper:
        # These fit the 99 KiB of shared memory of the smallest GPUs that we support.
        return [Config(m, n, kind.spec.steps[0], 3) for m in (16, 32, 64, 128) for n in (64, 128)]
    menu = []
    for block_m, block_n in (*FEW_ROW_TILES, *itertools.product(BLOCK_MS, hopper_widths(kind))):
        # With offsets to hold as well, these spill registers.
        if kind.grouped and (block_n == 192 or block_m > 256):
            continue
        if kind.spec.w.packed:
            # Each step stalls the decoding, so take the longest that leaves a few stages.
            fits = (_deepest(block_m, block_n, step, kind, gpu) for step in (1024, 512, 256, 128))
            longest = next((c for c in fits if c and (c.stages >= 4 or c.block_k == 128)), None)
            if longest:
                # More than four of the longest steps in flight were slower on every shape tried.
                menu.append(longest._replace(stages=4) if longest.block_k == 1024 else longest)
            continue
        step, stores_slowly = kind.spec.steps[0], kind.grouped or block_m == 256
        short, long = (_deepest(block_m, block_n, k, kind, gpu) for k in (step, 2 * step))
        # Longer steps read memory faster, which is what grouped calls usually wait for.
        if long and long.stages >= (3 if kind.grouped and block_n <= 128 else 4):
            menu.append(long)
        elif short and kind.exact and block_m * block_n == 256 * 128 and stores_slowly:
            # Room for the whole output tile gains more here than a fourth stage does.
            menu.append(short._replace(stages=3))
        elif short:
            menu.append(short)
    return menu


def _deepest(block_m: int, block_n: int, step: int, problem: Problem, gpu: Gpu) -> Config | None:
    for stages in range(_DEEPEST if gpu.hopper else 4, 2, -1):
        config = Config(block_m, block_n, step, stages)
        try:
            check_config(config, problem, gpu)
        except ValueError:
            continue
        return config
    return None
