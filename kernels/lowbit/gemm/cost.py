"""How long a config is expected to take, in microseconds.

The constants are least-squares fits to timings on an H100: 500 for fp8 and bf16, 400 for nvfp4 and
70 under block scales, each with a median error of 4% or less. Only the order of the estimates
matters, so they serve on other GPUs too.
"""

import functools
import itertools
import math
from collections import defaultdict

from lowbit.common.device import Gpu
from lowbit.gemm.config import Config, has_a_left, has_few_rows, split_rows
from lowbit.gemm.problem import Problem

# (how many groups, rows in each) for the groups that are not empty.
Routing = tuple[tuple[float, float], ...]

_LAUNCH = 2.4
_DRAM_BYTES = 3.03e6
# For each 128 bytes of K: an element of the tile multiplied, and a row loaded from L2. Loads get
# slower as more multiprocessors compete. A tail of under 64 rows leaves the tensor cores
# waiting for the weight, for this share of the rows it lacks.
_MULTIPLY = 1.86e-5
_LOAD_ALONE, _LOAD_CROWDED = 0.22e-3, 1.02e-3
_NARROW_TAIL_LOSS = 0.4
# In a grouped kernel, a tile of two pieces takes this much longer again.
_TWO_PIECES = 1.08
# A step's synchronisation, and the bandwidth lost by reading only 128 bytes of a row at a time.
_STEP = 0.023
_SHORT_READ_LOSS = 0.065
# A packed weight's row is decoded no faster than this for each 128 bytes of K, or that many times
# slower if it is transposed too. Some of that is never hidden. Its products and loads have
# constants of their own.
_DECODE, _TRANSPOSING, _DECODE_EXPOSED, _DECODE_STEP = 0.84e-3, 2.2, 0.52e-3, 0.017
_PACKED_MULTIPLY, _PACKED_LOAD = 1.54e-5, 1.23
# What is left of a tall tile's time when a third warpgroup multiplies while the others decode.
_THIRD_CONSUMER = 0.93
# The same for a tile of few rows, whose warps also read each row of `a` for themselves.
_FEW_DECODE, _FEW_READ = 0.89e-3, 1.05e-3
# Under block scales: a step, and the product's factor with `a` on the left, with one consumer, and
# otherwise.
_SCALING_STEP, _SCALING_LEFT, _SCALING_ALONE, _SCALING = 0.14, 0.91, 1.25, 1.59
# The kernel that adds split sums, and each element that is written for it and read.
_SPLIT, _SPLIT_SUM = 1.8, 2.0e-6
# A tile's epilogue, and an element's share.
_EPILOGUE, _STORE = 0.04, 2.9e-5


def estimate(config: Config, problem: Problem, gpu: Gpu) -> float:
    """Dispatch cannot see the offsets, so this is the mean over likely routings."""
    routings = _routings(problem.g, problem.m)
    return sum(_time(config, problem, gpu, routing) for routing in routings) / len(routings)


@functools.lru_cache(maxsize=64)
def _routings(g: int, m: int) -> tuple[Routing, ...]:
    even = ((min(g, m), m / min(g, m)),)
    if g == 1:
        return (even,)
    used = g * (1 - (1 - 1 / g) ** m)
    spread = 1.2 * math.sqrt(max(m / used - 1, 0))
    uniform = tuple((used / 3, max(m / used + side * spread, 1)) for side in (-1, 0, 1))
    # Zipf's law, in bands of rank: 1, 2 to 7, 8 to 31...
    edges = [1, *(edge for edge in (2, 8, 32, 128, 512) if edge <= g), g + 1]
    skewed = []
    for first, end in itertools.pairwise(edges):
        rows = m * math.log((end - 0.5) / (first - 0.5)) / math.log(2 * g + 1) / (end - first)
        share_used = -math.expm1(-rows)
        skewed.append(((end - first) * share_used, rows / share_used))
    return even, uniform, tuple(skewed)


def _time(config: Config, problem: Problem, gpu: Gpu, routing: Routing) -> float:
    block_m, block_n, block_k, _, splits = config
    _, _, n, k, m, _ = problem
    a_left = has_a_left(block_m, block_n, problem)
    head, tail = (block_m, 0) if a_left else split_rows(block_m, problem.exact)
    row_tiles: dict[int, float] = defaultdict(float)
    for groups, rows in routing:
        full, rest = divmod(rows, block_m)
        row_tiles[block_m] += groups * full
        if rest:
            fitting = (tail, head, block_m) if problem.grouped else (block_m,)
            row_tiles[next(size for size in fitting if size >= rest)] += groups
    tiles = sum(row_tiles.values()) * math.ceil(n / block_n) * splits
    waves = tiles / gpu.multiprocessors
    waves = math.ceil(waves) if len(routing) == 1 else max(waves + 0.5, 1)
    row_load = _LOAD_ALONE + (_LOAD_CROWDED - _LOAD_ALONE) * tiles / waves / gpu.multiprocessors
    steps, step_length = math.ceil(k / block_k / splits), block_k * problem.spec.a.width / 128

    weight_rows = block_n * problem.spec.w.width / problem.spec.a.width
    packed, transposed = problem.spec.w.packed, problem.spec.w.transposed
    few_rows, blockwise = has_few_rows(block_m, block_n, problem), problem.spec.blockwise
    sync = _DECODE_STEP if packed else _SCALING_STEP if blockwise else _STEP
    row_load *= _PACKED_LOAD if packed else 1

    work = 0.0
    for size, count in row_tiles.items():
        lacking = max(64 - tail, 0) * (size > head)
        multiply = _MULTIPLY * block_n * (size + _NARROW_TAIL_LOSS * lacking)
        if few_rows:
            multiply = _FEW_DECODE * block_n + _FEW_READ * size
        elif blockwise:
            multiply *= _SCALING_LEFT if a_left else _SCALING_ALONE if block_n == 64 else _SCALING
        elif packed:
            decode = _DECODE * (1 + (size > head)) * (_TRANSPOSING if transposed else 1)
            multiply = _overlapped(_PACKED_MULTIPLY * size, decode) + _DECODE_EXPOSED
            multiply *= block_n * (_THIRD_CONSUMER if block_n == 192 and size >= 96 else 1)
        # TMA takes about three times as long over a row outside the tensor.
        load = row_load * (size + weight_rows + 2 * max(size - m, 0))
        loop = steps * (step_length * _overlapped(multiply, load) + sync)
        loop *= _TWO_PIECES if problem.op == "grouped_fp8" and size > head else 1
        work += count * (loop + _EPILOGUE + _STORE * size * block_n)
    busy = waves * work / sum(row_tiles.values())
    moved = problem.bytes_moved(sum(groups for groups, _ in routing))
    fixed = _LAUNCH + (_SPLIT + _SPLIT_SUM * splits * m * n if splits > 1 else 0)
    return fixed + _overlapped(busy, moved / _DRAM_BYTES * (1 + _SHORT_READ_LOSS / step_length))


def _overlapped(one: float, other: float) -> float:
    """The longer of two things done at once, and somewhat more when they are about equal."""
    return math.pow(one**3.6 + other**3.6, 1 / 3.6)
