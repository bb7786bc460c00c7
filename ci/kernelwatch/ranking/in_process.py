"""Ranking functions in the caller's process. Importing this module imports torch."""

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, TypeVar

import torch

from kernelwatch.checks import WrongCall
from kernelwatch.errors import UserError
from kernelwatch.ranking.contest import rank_sizes
from kernelwatch.ranking.entrant import Entrant
from kernelwatch.ranking.fair_play import FairPlay
from kernelwatch.ranking.heats import Arena, Ceilings, Heat
from kernelwatch.ranking.result import Ranking
from kernelwatch.ranking.task import Task, blaming
from kernelwatch.timing import ceilings
from kernelwatch.timing.errors import first_line
from kernelwatch.timing.gpu_clock import forget_eviction_buffer
from kernelwatch.timing.hardware import cuda_in_use, gpu_available, synchronise
from kernelwatch.timing.workload import keeping_random_state
from kernelwatch.worker.protocol import Failed, Reading

_Function = Callable[..., Any]
_Result = TypeVar("_Result")


def rank_here(
    candidates: Mapping[str, _Function],
    inputs: _Function,
    reference: _Function | None,
    sizes: Iterable[Any] | None,
    tolerance: float | None,
) -> Ranking:
    if not isinstance(candidates, Mapping) or not all(map(callable, candidates.values())):
        raise TypeError('The candidates must map names to functions, as in {"tiled": tiled}.')
    if not callable(inputs):
        raise TypeError(
            "`inputs` must be a function that makes an input set, as in lambda: (x, y)."
        )
    if tolerance is not None and not 0 <= tolerance < 1:
        raise ValueError("`tolerance` is a relative error, from 0 to below 1.")
    rules = FairPlay()

    def arena_for(size: tuple[Any, ...]) -> _ThisProcess:
        return _ThisProcess(candidates, Task(inputs, size, tolerance), reference, rules)

    with ExitStack() as restore:
        if gpu_available():
            restore.enter_context(torch.random.fork_rng(range(torch.cuda.device_count())))
            restore.callback(torch.cuda.empty_cache)
            restore.callback(forget_eviction_buffer)
        restore.enter_context(keeping_random_state())
        sweep = None if sizes is None else list(sizes)
        return rank_sizes(list(candidates), arena_for, sweep, has_reference=reference is not None)


class _ThisProcess(Arena[tuple[str, Entrant]]):
    """A candidate's seats share one timer, which lasts from heat to heat while there is room."""

    seconds = 5.0

    def __init__(
        self,
        candidates: Mapping[str, _Function],
        task: Task,
        reference: _Function | None,
        rules: FairPlay,
    ) -> None:
        self._candidates, self._task, self._rules = candidates, task, rules
        self._kept: dict[str, Entrant] = {}
        if reference is not None:
            with blaming("The reference"):
                task.ask(reference)

    def open(self, names: Sequence[str], heat: Heat) -> list[tuple[str, Entrant] | Failed]:
        has_room = not cuda_in_use() or 2 * (memory := torch.cuda.mem_get_info())[0] > memory[1]
        wanted = () if heat.checks and not has_room else heat.names if has_room else names
        self._kept = {name: self._kept[name] for name in wanted if name in self._kept}
        seats: list[tuple[str, Entrant] | Failed] = []
        for name in names:
            seats.append(seat := self._attempt(name, partial(self._seat, name, heat)))
            if isinstance(seat, Failed) and name == heat.stand_in:
                break
        return seats

    def _seat(self, name: str, heat: Heat) -> tuple[str, Entrant]:
        call, options = self._candidates[name], {"checks": heat.checks, "capture": heat.capture}
        if name == heat.stand_in:
            with self._rules.watching():
                self._task.ask(call)
        if heat.checks or name not in self._kept:
            self._kept.pop(name, None)
            self._kept[name] = Entrant(self._task, call, self._rules, **options)
        return name, self._kept[name]

    def sample(self, seat: tuple[str, Entrant]) -> float | Failed:
        return self._attempt(seat[0], seat[1].sample)

    def finish(self, seat: tuple[str, Entrant]) -> Reading | Failed:
        return self._attempt(seat[0], seat[1].reading)

    def close(self) -> None:
        pass

    def ceilings(self, math: str) -> Ceilings:
        self._kept.clear()
        try:
            return _bandwidth(), {math: rate} if (rate := _flops(math)) else {}
        except (MemoryError, torch.OutOfMemoryError):
            return None, {}

    def _attempt(self, name: str, step: Callable[[], _Result]) -> _Result | Failed:
        try:
            return step()
        except WrongCall as fault:
            return Failed("wrong", str(fault))
        except (MemoryError, torch.OutOfMemoryError) as error:
            self._kept.clear()
            return Failed("memory", first_line(error))
        except (Exception, SystemExit) as error:
            failure = Failed("error", first_line(error), traceback.format_exc())
        try:
            synchronise()
        except RuntimeError as error:
            raise UserError(
                f"{name} has made the GPU fault, which ruins this process: {failure.message}",
                "Start a new one, or use `kernelwatch rank`, where that costs only the candidate.",
            ) from error
        return failure


_bandwidth, _flops = cache(ceilings.bandwidth), cache(ceilings.flops)
