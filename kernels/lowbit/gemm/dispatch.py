"""Choose a config: from the GPU's checked-in table, else by the heuristic. Nothing is timed."""

import functools

from lowbit.gemm.config import Config
from lowbit.gemm.gpu import Gpu
from lowbit.gemm.heuristic import best_guess, regret
from lowbit.gemm.problem import Problem
from lowbit.gemm.table import Table, read_table, table_path

# How much worse than at its own bound an entry may be expected to do, and still be used.
_SLACK = 1.03


@functools.lru_cache(maxsize=65536)
def choose(problem: Problem, gpu: Gpu) -> Config:
    check_supported(problem, gpu)
    return choose_from(_checked_in(gpu), problem, gpu)


def check_supported(problem: Problem, gpu: Gpu) -> None:
    kind, needed = ("float8", 89) if problem.itemsize == 1 else ("bfloat16", 80)
    if gpu.capability < needed:
        raise ValueError(
            f"{kind} GEMMs need compute capability {needed / 10} or later, "
            f"and the {gpu.name} has {gpu.capability / 10}"
        )


def choose_from(table: Table, problem: Problem, gpu: Gpu) -> Config:
    bounds = [tuned for tuned in table if tuned._replace(m=problem.m) == problem <= tuned]
    if bounds:
        bound = min(bounds)
        config = table[bound]
        # A tile that fills its last wave at the bound may leave it nearly empty at a smaller M.
        if regret(config, problem, gpu) <= _SLACK * regret(config, bound, gpu):
            return config
    return best_guess(problem, gpu)


@functools.cache
def _checked_in(gpu: Gpu) -> Table:
    return read_table(table_path(gpu.name), gpu)
