"""The host's time: in one launch, and in an ordinary loop of calls outside any graph."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from types import FrameType
from typing import TYPE_CHECKING, Any

from kernelwatch.metrics.kinds import Figure, ProbedMetric, SampledMetric
from kernelwatch.metrics.subject import Cause, Subject

if TYPE_CHECKING:
    from kernelwatch.timing.workload import Rotation

_MOST_LOOPS, _ENOUGH_SECONDS = 9, 0.1


def _launch_time(rotation: Rotation, rough_time: float) -> float | None:
    from kernelwatch.timing.host import launch_time

    return launch_time(rotation, rough_time)


def _launch_times_alike(base: float, head: float) -> bool:
    """No fingerprint vouches for the host's time, so head gets less room to be slower."""
    threshold = LAUNCH_TIME.threshold
    return base / (1 + 2 * threshold) <= head <= base * (1 + threshold)


def _holds_up_the_gpu(base: float, head: float, seconds: float, _: int) -> bool:
    limit = max(base, seconds)
    return head - limit >= max(EAGER_TIME.threshold * limit, EAGER_TIME.least)


def _eager_time(subject: Subject) -> Iterator[Figure]:
    from kernelwatch.timing.host import LONGEST_LOOP, loop_sampler

    subject.call()
    with subject.alone():
        loop = loop_sampler(subject.call, _ENOUGH_SECONDS if subject.is_brief else LONGEST_LOOP)
        started, loops = time.perf_counter(), [loop()]
        while len(loops) < _MOST_LOOPS and time.perf_counter() - started < _ENOUGH_SECONDS:
            loops.append(loop())
    # Every case of a screen does this, so there it keeps no other worker waiting.
    with subject.alone() if subject.is_proof and subject.explains else nullcontext():
        causes = _time_by_line(subject) if subject.explains else {}
    # A disturbance only adds. Rarer work is in one of any two loops, but a disturbance is not.
    quickest = sorted(loops)[: -(-len(loops) // 2)]
    yield Figure({"": sum(quickest) / len(quickest)}, causes)


def _time_by_line(subject: Subject) -> dict[Cause, float]:
    """A line's time includes that of the libraries which it calls, but no other line's."""
    import torch

    from kernelwatch.timing.hardware import synchronise
    from kernelwatch.timing.host import LOOP_CALLS

    spent: dict[tuple[str, int], float] = defaultdict(float)
    frames: list[FrameType] = []
    line, since = ("", 0), 0.0

    def on_event(frame: FrameType, event: str, _: object) -> Any:
        nonlocal line, since
        if event == "call" and not subject.name_of(frame.f_code.co_filename):
            return None
        spent[line] += time.perf_counter() - since
        if event == "call":
            frames.append(frame)
        elif event == "return":
            frames.pop()
        line = (frames[-1].f_code.co_filename, frames[-1].f_lineno) if frames else ("", 0)
        since = time.perf_counter()
        return on_event

    started, calls, earlier = time.perf_counter(), 0, sys.gettrace()
    with torch.autograd.set_multithreading_enabled(False):
        while calls < LOOP_CALLS and time.perf_counter() - started < 2 * _ENOUGH_SECONDS:
            sys.settrace(on_event)
            try:
                subject.call()
            finally:
                sys.settrace(earlier)
            synchronise()  # or a full queue would be charged to whichever line met it
            calls += 1
    return {cause: took / calls for at, took in spent.items() if (cause := subject.line([at]))}


# A few microseconds of Python, which are noisier than any case. `eager_time` blocks in its place.
LAUNCH_TIME = SampledMetric(
    name="launch_time",
    unit="seconds",
    threshold=0.10,
    loss="slower to launch",
    blocks=False,
    probe=_launch_time,
    alike=_launch_times_alike,
    matters=_holds_up_the_gpu,
    told_by="eager_time",
)
EAGER_TIME = ProbedMetric(
    name="eager_time",
    unit="seconds",
    threshold=0.15,
    least=4e-6,
    loss="slower in an ordinary loop",
    probe=_eager_time,
    turn=2,
    blame="The added time is in {}.",
    follows_time=True,
)
KINDS = (LAUNCH_TIME, EAGER_TIME)
