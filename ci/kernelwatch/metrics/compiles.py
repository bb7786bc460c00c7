"""What compiling costs: at the first call, at new sizes, and under torch.compile."""

from __future__ import annotations

import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from kernelwatch.internals import dynamo
from kernelwatch.internals.triton import after_each_build, constexprs, without_tuning
from kernelwatch.metrics.kinds import Figure, Focus, ProbedMetric, Session
from kernelwatch.metrics.subject import Cause, Subject

if TYPE_CHECKING:
    from kernelwatch.timing.workload import Workload

_SAMPLES = 7
_FP64_ARITHMETIC = re.compile(r"\b(?:add|sub|mul|fma|div|rcp|sqrt|rsqrt)\.[\w.]*f64\b")
_ALL, _MESSAGE_WEIGHT = "with messages", 0.01  # so that one is named only where it alone is new


def _first_call(subject: Subject) -> Iterator[Figure]:
    from kernelwatch.timing.hardware import synchronise

    inputs = subject.workload.first_inputs()
    synchronise()
    with subject.from_scratch() as spared:
        started = time.perf_counter()
        subject.workload.run(inputs)
        seconds = time.perf_counter() - started
    yield Figure({"": seconds + sum(spared)})


def _compiles(subject: Subject) -> Iterator[Figure]:
    subject.call()
    events: list[list[Cause]] = []
    latest: dict[tuple[str, str], dict[str, Any]] = {}

    def note(kernel: str, arguments: dict[str, Any], what: str) -> None:
        before = latest.get((kernel, what), arguments)
        latest[kernel, what] = arguments
        moved = [name for name in arguments if str(arguments[name]) != str(before.get(name))]
        events.append([(f"{kernel} {n} {what}", f"`{n}`, {what} of `{kernel}`") for n in moved])

    with (
        after_each_build(lambda kernel: note(kernel.name, constexprs(kernel), "a constexpr")),
        without_tuning(lambda kernel, key: note(kernel, key, "a tuning key")),
        dynamo.after_each_compile(lambda reason: events.append(_guard(reason))),
    ):
        subject.call()
        yield from _counted(subject, lambda workload: workload, events)


def _recompiles(subject: Subject) -> Iterator[Figure]:
    compiled, events = _compiler(subject, "eager"), list[list[Cause]]()
    with (
        without_tuning(lambda *_: None),
        dynamo.after_each_compile(lambda reason: events.append(_guard(reason))),
    ):
        compiled(subject.workload).run(subject.inputs)
        yield from _counted(subject, compiled, events)


def _counted(
    subject: Subject, around: Callable[[Workload], Workload], events: list[list[Cause]]
) -> Iterator[Figure]:
    """The events at each size. A guard on a counter fails at the call's own size too."""
    from kernelwatch.checks.trials import unless_refused
    from kernelwatch.timing.hardware import forget_gpu_memory

    counts, causes = dict[tuple[int, int], int](), Counter[Cause]()
    deadline = time.perf_counter() + subject.enough_seconds
    # The next axis is for a call that refuses all the sizes along one.
    for run in (run for runs in subject.new_sizes() if not counts for run in runs):
        found: list[int] = []
        for size in (size for size in run if time.perf_counter() < deadline):
            # Each further size would cost the same compiles again, which a screen can do without.
            if not subject.is_proof and len(found) > 2 and found[-1] == found[-2] > 0:
                counts[size] = found[-1]
            else:
                events.clear()
                with unless_refused():
                    subject.call_at(size, around)
                    # A run's first may need another build, for a larger block or an odd length.
                    counted = events if found else []
                    found.append(counts.setdefault(size, len(counted)))
                    causes.update(cause for event in counted for cause in event)
                forget_gpu_memory()  # no larger size can reuse this one's blocks
            yield Figure(dict(counts), dict(causes))


def _guard(reason: str) -> list[Cause]:
    return [(reason, f"torch.compile's guard on `{reason}`")] if reason else []


def _graph_breaks(subject: Subject) -> Iterator[Figure]:
    with dynamo.graph_breaks() as breaks:
        _compiler(subject, "eager")(subject.workload).run(subject.inputs)
    lines = {line for stack, _ in breaks if (line := subject.line(stack))}
    at_work = lines & {subject.line(stack) for stack, is_message in breaks if not is_message}
    weights = {line: 1.0 if line in at_work else _MESSAGE_WEIGHT for line in lines}
    yield Figure({"": len(at_work), _ALL: len(lines)}, weights)


def _breaks_that_matter(base: Figure, head: Figure) -> Focus:
    """A message is a note. What it costs shows in `compiled_time`, or fails `fullgraph=True`."""
    is_minor = head.parts[""] == base.parts[""] and head.parts[_ALL] > base.parts[_ALL]
    return Focus(lambda figure: figure.parts[_ALL if is_minor else ""], is_minor=is_minor)


def _compiled_time(subject: Subject) -> Iterator[Figure]:
    from kernelwatch.timing.errors import NotCapturable
    from kernelwatch.timing.hardware import gpu_available
    from kernelwatch.timing.timers import build_timer

    if not gpu_available():
        return
    workload = _compiler(subject, "inductor")(subject.workload)
    kernels: list[Any] = []
    # Inductor's cache would hide the kernels that it builds.
    explains = subject.is_proof and subject.explains
    uncached = dynamo.without_inductors_cache() if explains else nullcontext()
    with after_each_build(kernels.append), uncached:
        try:
            timer = build_timer(workload, capture=workload.capture)
        except NotCapturable:
            timer = build_timer(workload, capture=False)
    with subject.alone():
        seconds = statistics.median(timer.sample() for _ in range(_SAMPLES))
    yield Figure({timer.name: seconds}, fp64_arithmetic_in(kernels) if explains else {})


def fp64_arithmetic_in(kernels: Iterable[Any]) -> dict[Cause, float]:
    """torch.compile passes a float as fp64, and whatever a kernel computes with it follows."""
    counts = {k.name: len(_FP64_ARITHMETIC.findall(k.asm.get("ptx", ""))) for k in kernels}
    return {(name, f"`{name}`"): count for name, count in counts.items() if count}


def _compiler(subject: Subject, backend: str) -> Callable[[Workload], Workload]:
    import torch

    subject.call()
    torch.compiler.reset()
    compiled = partial(torch.compile, backend=backend)
    return lambda w: replace(w, call=w.decorated(compiled) if w.decorated else compiled(w.call))


KINDS = (
    ProbedMetric(
        name="first_call",
        unit="seconds",
        threshold=0.5,
        least=1.5,  # more than one further kernel takes to compile
        loss="slower to start",
        probe=_first_call,
        session=Session.COLD,
        turn=0,
    ),
    ProbedMetric(
        name="compiles",
        unit="",
        threshold=0.25,
        least=4,
        loss="it compiles more often",
        probe=_compiles,
        is_count=True,
        session=Session.COLD,
        turn=1,
        blame="New sizes compile anew because of {}.",
    ),
    ProbedMetric(
        name="graph_breaks",
        unit="",
        threshold=0.0,
        least=1,
        loss="it breaks torch.compile's graph",
        probe=_graph_breaks,
        is_count=True,
        session=Session.COMPILED,
        turn=0,
        focus=_breaks_that_matter,
        blame="torch.compile's graph breaks in {}.",
    ),
    ProbedMetric(
        name="compiled_time",
        unit="seconds",
        threshold=0.10,
        least=1e-6,
        loss="slower under torch.compile",
        probe=_compiled_time,
        session=Session.COMPILED,
        turn=1,
        follows_time=True,
        blame="Under torch.compile there is more fp64 arithmetic in {}.",
    ),
    ProbedMetric(
        name="recompiles",
        unit="",
        threshold=0.25,
        least=4,
        loss="torch.compile compiles it more often",
        probe=_recompiles,
        is_count=True,
        session=Session.COMPILED,
        turn=2,
        blame="New sizes compile anew because of {}.",
    ),
)
