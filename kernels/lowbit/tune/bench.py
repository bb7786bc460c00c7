"""Checks and times configs for one problem on the GPU.

A timer is given calls that rotate through more inputs than L2 holds, so that a warm cache flatters
no config. Grouped calls also rotate through routings: dispatch cannot see the offsets, so one
config has to serve them all.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from triton.testing import do_bench_cudagraph

from lowbit.common.device import Gpu
from lowbit.gemm import reference
from lowbit.gemm.config import Config
from lowbit.gemm.launch import run
from lowbit.gemm.problem import Operands, Problem
from lowbit.tune.inputs import random_operands, routings

_ROTATION_BYTES = 256 * 2**20
_MAX_SETS = 24

# Takes a function and the argument tuples to call it on, and gives what samples one call's seconds.
Timer = Callable[[Callable[..., object], Sequence[tuple[Any, ...]]], Callable[[], float]]


def worst_error(out: torch.Tensor, expected: torch.Tensor) -> float:
    """Largest difference over the largest value: unlike a norm, it cannot hide one bad tile."""
    worst = torch.linalg.vector_norm(out - expected, math.inf)
    return float(worst / torch.linalg.vector_norm(expected, math.inf))


def tritons_timer(
    call: Callable[..., object], sets: Sequence[tuple[Any, ...]]
) -> Callable[[], float]:
    def run_all() -> None:
        for arguments in sets:
            call(*arguments)

    return lambda: float(do_bench_cudagraph(run_all, rep=2)) / 1000 / len(sets)


class GpuBench:
    def __init__(self, problem: Problem, gpu: Gpu, device: torch.device, timer: Timer) -> None:
        self._problem, self._gpu, self._timer = problem, gpu, timer
        g, m = problem.g, problem.m
        touched = problem.bytes_moved(min(g, m))
        count = min(math.ceil(_ROTATION_BYTES / touched), _MAX_SETS)
        source = torch.Generator(device).manual_seed(0)
        sets = [random_operands(problem, None, source) for _ in range(count)]
        offsets = [offs.to(device) for offs in routings(g, m)] if problem.grouped else [None]
        self._calls = [each._replace(offs=offs) for offs in offsets for each in sets]
        self._outputs = [each.new_output() for each in sets] * len(offsets)
        self._expected = [(call, reference.evaluate(call)) for call in self._calls[::count]]
        self._samplers: dict[Config, Callable[[], float]] = {}

    def error(self, config: Config) -> float:
        """NaN if any element is left unwritten."""
        errors = []
        for operands, expected in self._expected:
            out = self._outputs[0].fill_(math.nan)
            self._run(config, operands, out)
            errors.append(worst_error(out, expected))
        return math.nan if any(map(math.isnan, errors)) else max(errors)

    def seconds(self, config: Config) -> float:
        """One sample of the time a call takes."""
        if config not in self._samplers:
            sets = list(zip(self._calls, self._outputs, strict=True))
            self._samplers[config] = self._timer(functools.partial(self._run, config), sets)
        return self._samplers[config]()

    def _run(self, config: Config, operands: Operands, out: torch.Tensor) -> None:
        run(operands, out, self._problem, config, self._gpu)
