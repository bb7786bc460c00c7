"""Finding a size at which a test's call fills the device. Its own can hide a slowdown."""

from __future__ import annotations

import re
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernelwatch.caches import Memo
from kernelwatch.checks import Checking
from kernelwatch.runner.context import Run
from kernelwatch.runner.execute.tests.choice import Made
from kernelwatch.runner.execute.tests.crew import Crew
from kernelwatch.suites.source import Source
from kernelwatch.suites.tests.found import SIZE
from kernelwatch.worker.protocol import Prepare, Sample, Sampled
from kernelwatch_reports.comparison import Notice, case_label

Size = tuple[int, int]
# By whether there is a GPU: the bytes of inputs to aim for, and the time of a call that is enough.
_FULL = {True: (64 << 20, 10e-3), False: (16 << 20, 20e-3)}
# Each try takes this fraction of the aim, so that work which grows fast shows before it is huge.
_STEPS = (1 / 1024, 1 / 64, 1 / 8, 1)
_ENOUGH_MEMORY = 0.04  # of the GPU's; the next step could need a third of it


def grown_sizes(run: Run, crew: Crew, calls: Sequence[tuple[Source, Made]]) -> list[Size | None]:
    """Each call's source judges which sizes are valid. None if it is full, or cannot grow.

    A size is kept while it stays valid, or a slowdown could rename the very case that shows it.
    """
    memo = Memo("sizes", dict[str, Size], run.config.asv.project, run.device.model)
    kept = {} if run.options.shard else memo.read() or {}  # other machines would know others
    labels = [case_label(made.case.benchmark.name, made.case.params) for _, made in calls]
    has_gpu, spelt = bool(run.device.identity), [_spelt(run.options.patterns, m) for _, m in calls]
    wanted = [[*own, kept.get(label)] for own, label in zip(spelt, labels, strict=True)]
    sizes: list[Size | None] = []
    while (start := len(sizes)) < len(calls):
        lanes = crew.lanes
        group = dict(enumerate(calls[start : start + lanes]))
        tries = {
            (source, n): _trying(made, wanted[start + n], has_gpu)
            for n, (source, made) in group.items()
        }
        found: dict[int, Size | None] = {}
        replies: Mapping[tuple[Source, int], object] = dict.fromkeys(tries)
        while replies and crew.lanes == lanes:
            requests: dict[tuple[Source, int], Any] = {}
            for seat, reply in replies.items():
                try:
                    requests[seat] = tries[seat].send(reply)
                except StopIteration as end:
                    found[seat[1]] = end.value
            # All else stands still for a sample, or a case's size would depend on its neighbours.
            timed = [{seat: r} for seat, r in requests.items() if isinstance(r, Sample)]
            rest = {seat: r for seat, r in requests.items() if not isinstance(r, Sample)}
            replies = {s: got[0] for some in (rest, *timed) for s, got in crew.ask(some).items()}
        crew.release()
        if crew.lanes == lanes:  # or a lack of memory has cost the others their workers
            sizes += [found[lane] for lane in group]
    if not any(spelt):
        memo.update({label: size for label, size in zip(labels, sizes, strict=True) if size})
    is_small = (made.call.bytes < _FULL[has_gpu][0] * _STEPS[-2] for _, made in calls)
    if small := [n for n, size, s in zip(labels, sizes, is_small, strict=True) if s and not size]:
        message = "These calls could not be given more rows, and a test's size can hide a slowdown"
        run.warn(Notice(message=f"{message}: {'; '.join(small)}."))
    return sizes


def _spelt(patterns: Sequence[str], made: Made) -> list[Size]:
    """The size in a case's name, which another device, or a search, may have given it."""
    shapes = re.findall(r"(?m)(?:,\\? |size=)(\d+(?:x\d+)*)\W*$", "\n".join(patterns))
    lengths = sorted({int(length) for shape in shapes for length in shape.split("x")})
    axes = [*(axis for (axis, _), _ in made.call.axes), *[-1] * (len(made.case.shape) > 1)]
    others = set(shapes) - {made.case.params[SIZE]}
    return [(a, n) for a in axes for n in lengths if made.case.at((a, n)).params[SIZE] in others]


def _trying(
    made: Made, wanted: Sequence[Size | None], has_gpu: bool
) -> Generator[object, Any, Size | None]:
    aim, enough_time = _FULL[has_gpu]
    for given in filter(None, wanted):
        if (yield from _cost(made, given)):
            return given
    for (axis, rows), size in made.call.axes:
        best, most = None, aim / size
        # Powers of two keep the rows' divisibility, and with it the kernels' builds.
        factors = [1 << int(most * step).bit_length() - 1 for step in _STEPS if most * step >= 2]
        for factor in factors:
            if not (cost := (yield from _cost(made, (axis, rows * factor)))):
                break
            best = axis, rows * factor
            if cost[0] > enough_time or cost[1] > _ENOUGH_MEMORY:
                break
        if best or not factors:
            return best
    return None


def _cost(made: Made, size: Size) -> Generator[object, Any, tuple[float, float] | None]:
    """A call's seconds and its share of the GPU's memory. None if that size is not valid."""
    case = replace(made.case.at(size), is_trial=True)
    footprint = yield Prepare(case, capture=False, check=Checking.NONE)
    sampled = (yield Sample()) if isinstance(footprint, int | float) else None
    return (sampled.value, footprint) if isinstance(sampled, Sampled) else None
