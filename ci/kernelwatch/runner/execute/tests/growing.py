"""Finding a size at which a test's call fills the device. Its own can hide a slowdown."""

from __future__ import annotations

import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kernelwatch.caches import Memo
from kernelwatch.checks import Checking
from kernelwatch.runner.context import Run
from kernelwatch.runner.execute.tests.choice import Made
from kernelwatch.runner.execute.tests.crew import Crew, Seat
from kernelwatch.suites.source import Source
from kernelwatch.suites.tests.found import SIZE, FoundCall, TestCase
from kernelwatch.tensors.axes import Size
from kernelwatch.worker.protocol import Prepare, Sample, Sampled, Skipped, Survey
from kernelwatch_reports.comparison import case_label

# By whether there is a GPU: the bytes of inputs to aim for, and the time of a call that is enough.
_FULL = {True: (64 << 20, 10e-3), False: (16 << 20, 20e-3)}
# Each try takes this fraction of the aim, so that work which grows fast shows before it is huge.
_STEPS = (1 / 1024, 1 / 64, 1 / 8, 1)
_FOR_WAITING = 4  # times the aim, for a call that syncs: its time includes the host's
_ENOUGH_MEMORY = 0.04  # of the GPU's; the next step could need a third of it


@dataclass
class Growth:
    """What was found of one call."""

    case: TestCase  # with the numbers that grow along
    size: Size | None = None  # None if it is full, or cannot grow
    problem: str | None = None  # why it cannot be repeated even at its own size


def grown(run: Run, crew: Crew, calls: Sequence[tuple[Source, Made]]) -> list[Growth]:
    """Each call's source judges which sizes are valid.

    A size is kept while it stays valid, or a slowdown could rename the very case that shows it.
    """
    memo = Memo("sizes", dict[str, Size], run.config.asv.project, run.device.model)
    kept = {} if run.options.shard else memo.read() or {}  # other machines would know others
    labels = [case_label(made.case.benchmark.name, made.case.params) for _, made in calls]
    has_gpu, spelt = bool(run.device.identity), [_spelt(run.options.patterns, m) for _, m in calls]
    wanted = [[*own, kept.get(label)] for own, label in zip(spelt, labels, strict=True)]
    found: list[Growth] = []
    while (start := len(found)) < len(calls):
        group = calls[start : start + (lanes := crew.lanes)]
        growths = [Growth(made.case) for _, made in group]
        tries = {
            (source, n): _trying(growths[n], made.call, wanted[start + n], has_gpu)
            for n, (source, made) in enumerate(group)
        }
        answers: Mapping[Seat, object] = dict.fromkeys(tries)
        while answers and crew.lanes == lanes:
            requests: dict[Seat, object] = {}
            for seat, answer in answers.items():
                with suppress(StopIteration):
                    requests[seat] = tries[seat].send(answer)
            # All else stands still for a sample, or a case's size would depend on its neighbours.
            timed: list[dict[Seat, object]] = [
                {seat: r} for seat, r in requests.items() if isinstance(r, Sample)
            ]
            rest = {seat: r for seat, r in requests.items() if not isinstance(r, Sample)}
            answers = {s: got for some in (*timed, rest) for s, got in crew.ask(some).items()}
        crew.release()
        if crew.lanes == lanes:  # or a lack of memory has cost the others their workers
            found += growths
    if not any(spelt):
        memo.update({name: g.size for name, g in zip(labels, found, strict=True) if g.size})
    return found


def stays_small(run: Run, call: FoundCall, growth: Growth) -> bool:
    return not growth.size and call.bytes < _FULL[bool(run.device.identity)][0] * _STEPS[-2]


def _spelt(patterns: Sequence[str], made: Made) -> list[Size]:
    """The size in a case's name, which another device, or a search, may have given it."""
    shapes = re.findall(r"(?m)(?:,\\? |size=)(\d+(?:x\d+)*)\W*$", "\n".join(patterns))
    lengths = sorted({int(length) for shape in shapes for length in shape.split("x")})
    axes = [
        *(axis for (axis, _), _ in made.call.axes),
        *range(1, len(made.case.shape) - 1),
        *[-1] * (len(made.case.shape) > 1),
    ]
    others = set(shapes) - {made.case.params[SIZE]}
    return [(a, n) for a in axes for n in lengths if made.case.at((a, n)).params[SIZE] in others]


def _trying(
    growth: Growth, call: FoundCall, wanted: Sequence[Size | None], has_gpu: bool
) -> Generator[object, Any, None]:
    aim, enough_time = _FULL[has_gpu]
    aim *= _FOR_WAITING if call.waits else 1
    doubts = dict(call.doubts) if call.bytes <= 4 * aim else {}

    def count(*axes: int) -> Generator[object, Any, None]:
        for axis in filter(doubts.__contains__, axes):
            _, found = yield Survey(growth.case.at((axis, doubts.pop(axis))))
            growth.case = replace(growth.case, counts=sum(found, growth.case.counts))

    yield from count(*range(len(call.shape)))  # a search may take any of these
    for given in filter(None, wanted):
        yield from count(given[0])
        if not isinstance((yield from _cost(growth.case.at(given))), str):
            growth.size = given
            return
    for (axis, rows), size in call.axes:
        yield from count(axis)
        most = aim / size
        # Powers of two keep the rows' divisibility, and with it the kernels' builds.
        factors = [1 << int(most * step).bit_length() - 1 for step in _STEPS if most * step >= 2]
        for factor in factors:
            if isinstance(cost := (yield from _cost(growth.case.at((axis, rows * factor)))), str):
                break
            growth.size = axis, rows * factor
            if cost[0] > enough_time or cost[1] > _ENOUGH_MEMORY:
                break
        if growth.size or not factors:
            break
    if not growth.size and isinstance(cost := (yield from _cost(growth.case)), str):
        growth.problem = cost


def _cost(case: TestCase) -> Generator[object, Any, tuple[float, float] | str]:
    """A call's seconds and its share of the GPU's memory, or why it is not valid."""
    footprint, _ = yield Prepare(replace(case, is_trial=True), capture=False, check=Checking.NONE)
    reply, _ = (yield Sample()) if isinstance(footprint, int | float) else (footprint, ())
    if isinstance(reply, Sampled):
        return reply.value, footprint
    return str(reply.reason if isinstance(reply, Skipped) else reply.message)
