"""Fills Triton's cache with the candidates, on all cores, before anything is timed."""

import contextlib
import multiprocessing
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any

import torch
from triton.errors import TritonError

from lowbit.common.device import Gpu
from lowbit.gemm.config import Config
from lowbit.gemm.launch import binary_key, compile_launch, describe
from lowbit.gemm.problem import Problem
from lowbit.tune.inputs import random_operands

Job = tuple[Problem, Config]


def distinct(jobs: Iterable[Job], gpu: Gpu) -> list[Job]:
    """One job for each binary: most shapes share theirs."""
    return list({binary_key(*job, gpu): job for job in jobs}.values())


def compile_config(problem: Problem, config: Config, gpu: Gpu) -> Any:
    """Needs no GPU: the binary depends on the operands' types alone, so small ones stand in."""
    small = problem._replace(g=1, n=16, k=16, m=1)
    operands = random_operands(small, None, torch.Generator())
    launch = describe(operands, operands.new_output(), problem, config, gpu)
    return compile_launch(launch, problem, gpu)


def _attempt(problem: Problem, config: Config, gpu: Gpu) -> None:
    # The search meets the same error again, and reports it beside the candidate.
    with contextlib.suppress(TritonError):
        compile_config(problem, config, gpu)


def precompile(jobs: list[Job], gpu: Gpu, processes: int) -> Iterator[None]:
    """Yields as each job ends."""
    # The server imports torch once for all workers, and has never touched CUDA.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    pool = ProcessPoolExecutor(processes, mp_context=context)
    try:
        for done in as_completed([pool.submit(_attempt, *job, gpu) for job in jobs]):
            yield done.result()
    finally:
        pool.shutdown(cancel_futures=True)
