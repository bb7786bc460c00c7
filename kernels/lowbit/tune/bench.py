"""Checks and times configs for one problem on the GPU.

A sample is one replay of a CUDA graph whose calls rotate through more inputs than L2 holds, so
neither launch time nor a warm cache flatters a config. Grouped calls also rotate through routings:
dispatch cannot see the offsets, so one config has to serve them all.
"""

import functools
import math
from collections.abc import Callable

import torch

from lowbit.common.device import Gpu
from lowbit.common.torch_internals import keep_gpu_busy
from lowbit.gemm import reference
from lowbit.gemm.config import Config
from lowbit.gemm.launch import run
from lowbit.gemm.problem import Operands, Problem
from lowbit.tune.inputs import random_operands, routings

_ROTATION_BYTES = 256 * 2**20
_MAX_SETS = 24
# About 0.3 ms of idling, so that the host has queued the graph before the clock starts.
_QUEUEING_CYCLES = 500_000


def worst_error(out: torch.Tensor, expected: torch.Tensor) -> float:
    """Largest difference over the largest value: unlike a norm, it cannot hide one bad tile."""
    worst = torch.linalg.vector_norm(out - expected, math.inf)
    return float(worst / torch.linalg.vector_norm(expected, math.inf))


@functools.cache
def _evictor(device: torch.device) -> torch.Tensor:
    return torch.ones(_ROTATION_BYTES // 4, device=device)


class GpuBench:
    def __init__(self, problem: Problem, gpu: Gpu, device: torch.device) -> None:
        self._problem, self._gpu, self._device = problem, gpu, device
        g, m = problem.g, problem.m
        touched = problem.bytes_moved(min(g, m))
        count = min(math.ceil(_ROTATION_BYTES / touched), _MAX_SETS)
        source = torch.Generator(device).manual_seed(0)
        sets = [random_operands(problem, None, source) for _ in range(count)]
        offsets = [offs.to(device) for offs in routings(g, m)] if problem.grouped else [None]
        self._calls = [each._replace(offs=offs) for offs in offsets for each in sets]
        self._outputs = [each.new_output() for each in sets] * len(offsets)
        self._expected = [(call, reference.evaluate(call)) for call in self._calls[::count]]
        self._graphs: dict[Config, torch.cuda.CUDAGraph] = {}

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
        if config not in self._graphs:
            self._graphs[config] = self._capture(functools.partial(self._run, config))
        return self._replay(self._graphs[config])

    def _run(self, config: Config, operands: Operands, out: torch.Tensor) -> None:
        run(operands, out, self._problem, config, self._gpu)

    def _capture(self, call: Callable[[Operands, torch.Tensor], object]) -> torch.cuda.CUDAGraph:
        call(self._calls[0], self._outputs[0])
        graph = torch.cuda.CUDAGraph()
        # Not torch.cuda.graph, which also collects garbage and empties the allocator each time.
        with torch.cuda.stream(torch.cuda.Stream(self._device)):
            graph.capture_begin()
            for operands, out in zip(self._calls, self._outputs, strict=True):
                call(operands, out)
            graph.capture_end()
        return graph

    def _replay(self, graph: torch.cuda.CUDAGraph) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        _evictor(self._device).sum()
        keep_gpu_busy(_QUEUEING_CYCLES)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000 / len(self._calls)
