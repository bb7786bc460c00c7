"""One candidate, checked and ready to be timed. Importing this module imports torch.

A comparison leaves some faults to be set against base's. Here the reference says what is allowed.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import wraps
from typing import Any

import torch

from kernelwatch.checks import WrongCall
from kernelwatch.checks.after_timing import check_timed_outputs
from kernelwatch.checks.agreement import LATER_TOLERANCES, disagreement, identical, snapshot
from kernelwatch.checks.before_timing import Check, check_output
from kernelwatch.checks.trials import InputSet, changing, halved, unless_refused
from kernelwatch.fingerprints.taking import take_fingerprint
from kernelwatch.measuring.reading import Reading
from kernelwatch.observations import TensorPath
from kernelwatch.ranking.fair_play import FairPlay
from kernelwatch.ranking.task import Task
from kernelwatch.tensors.walking import named_tensors
from kernelwatch.timing.errors import NotCapturable
from kernelwatch.timing.gpu_clock import time_on_device
from kernelwatch.timing.graph import GraphTimer, capture_stream
from kernelwatch.timing.hardware import describe_device
from kernelwatch.timing.host import HostTimer, launch_time
from kernelwatch.timing.timers import build_timer
from kernelwatch.timing.workload import Inputs, Rotation, Timer, Workload, collector_paused

_SLOW_SECONDS, _HOLD_SECONDS = 3e-3, 500e-6


class Entrant:
    """Its methods raise WrongCall, and whatever the candidate does."""

    def __init__(
        self, task: Task, call: Callable[..., Any], rules: FairPlay, *, checks: bool, capture: bool
    ) -> None:
        self._task, self._rules, self._latest = task, rules, 0.0
        self._is_slow = False
        workload = Workload(
            task.inputs,
            task.taking_inputs(call),
            tolerance=task.tolerance,
            input_names=task.keywords,
        )
        if checks:
            workload = replace(workload, reference=task.reference)
            self._check = self._checked(workload)
        with rules.watching():
            self._timer = self._timer_for(workload, capture=capture, may_fall_back=checks)
            self._fingerprint = None if self._is_slow else take_fingerprint(self._timer)

    def sample(self) -> float:
        # A graph runs none of the candidate's Python.
        watching = nullcontext() if self._timer.name == "graph" else self._rules.watching()
        with watching, collector_paused():
            self._latest = self._timer.sample()
        return self._latest

    def reading(self) -> Reading:
        rotation, check, on_gpu = self._timer.rotation, self._check, self._task.on_gpu
        with self._rules.watching():
            check_timed_outputs(rotation, self._timer.timed_outputs(), check)
            launch = launch_time(rotation, self._latest) if on_gpu else None
        if check.wrong:
            raise WrongCall(check.wrong)
        if check.seen and check.seen.written:  # so the timed outputs could not be checked
            self._checked(rotation.workload)
        else:
            with self._rules.watching(), unless_refused():
                _refuse_remembering(rotation.workload, rotation.sets[0])
        metrics = {"launch_time": launch, "peak_memory": rotation.peak_memory}
        return Reading(
            [],
            self._timer.name,
            describe_device(on_gpu),
            self._task.work(),
            {name: value for name, value in metrics.items() if value is not None},
            notes=check.notes,
            fingerprint=self._fingerprint,
        )

    def _timer_for(self, workload: Workload, *, capture: bool, may_fall_back: bool) -> Timer:
        if not self._task.on_gpu:
            return HostTimer(workload)
        try:
            self._is_slow = capture and _is_slow(workload)
            if self._is_slow:
                with torch.cuda.stream(capture_stream()):
                    rotation = Rotation.on_gpu(workload, max_sets=1)
                return GraphTimer(workload, replace(rotation, calls=1))
            return build_timer(workload, capture=capture)
        except NotCapturable:
            if not may_fall_back:
                raise
        return build_timer(workload, capture=False)

    def _checked(self, workload: Workload) -> Check:
        task, first, paths = self._task, [self._rules.watching()], list[TensorPath]()

        @wraps(workload.call, assigned=(), updated=())
        def watched(*inputs: Any) -> Any:
            paths[:] = named_tensors(workload.named(inputs))
            # A clock that the first call stops would hang the later ones.
            with first.pop() if first else nullcontext():
                returned = workload.call(*inputs)
            return task.result(returned, inputs)

        def reference(*inputs: Any) -> Any:
            return task.result(task.reference(*inputs), inputs)

        with self._rules.watching():
            check = check_output(replace(workload, call=watched, reference=reference))
        if not (check.wrong or check.seen):
            raise MemoryError(" ".join(check.notes))
        faults = [check.wrong]
        if seen := check.seen:
            spoilt = [
                p for n, p in enumerate(paths) if p in seen.overwritten and n not in task.written
            ]
            faults += [seen.stale, seen.stray_write]
            faults += [f"It overwrites its input {p}: {seen.overwritten[p]}." for p in spoilt]
        if fault := next(filter(None, faults), None):
            raise WrongCall(fault)
        return check


def _refuse_remembering(workload: Workload, inputs: Inputs) -> None:
    """The checks make some input sets anew for each call, but the timer gives the same again."""
    old = snapshot(workload.run(inputs))
    with changing(InputSet(0, inputs, named_tensors({"": inputs}), {}), halved):
        if old is not None and identical(old, snapshot(workload.run(inputs))):
            expected = snapshot(workload.run(inputs, workload.reference))
            if disagreement(old, expected, workload.tolerance, scale=LATER_TOLERANCES):
                raise WrongCall("When its inputs' values change, it returns its old result.")


def _is_slow(workload: Workload) -> bool:
    """If so, one call makes a sample. A graph of many LSTMs takes minutes to make and to read."""
    workload.run(inputs := workload.first_inputs())
    times = (time_on_device(lambda: workload.call(*inputs), _HOLD_SECONDS) for _ in range(3))
    return all(seconds > _SLOW_SECONDS for seconds in times)
