"""Checking a call that another tool times: pytest-benchmark's fixture, or asv's `time_` runner.

Importing this module does not import torch.
"""

import inspect
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from kernelwatch.checks import Checking
from kernelwatch.measuring.probing import offer
from kernelwatch.measuring.reading import Reading
from kernelwatch.observations import OUTPUT, Observation
from kernelwatch.timing.hardware import cuda_in_use, gpu_available

_LONGEST_SECONDS = 1.0  # the checks call it at least eight times, within the case's timeout
_TOO_SLOW = f"Its output is not checked, as one call takes over {_LONGEST_SECONDS:g} s."


class PlainCheck:
    """For one case. Only the tensors and arrays of a project that uses torch can be checked."""

    def __init__(self, checking: Checking) -> None:
        self._checking = checking
        self._seen: Observation | None = None
        self._notes: list[str] = []

    @property
    def applies(self) -> bool:
        return bool(self._checking) and "torch" in sys.modules

    def seed(self) -> None:
        """Before the set-up, so that both sides' checking processes make the same data."""
        if self.applies:
            from kernelwatch.timing.workload import seed_everything

            seed_everything(0)

    def check(self, file: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """`file` is the benchmark's. Raises StrayWrite, and whatever a first call does."""
        from kernelwatch.checks.before_timing import check_output
        from kernelwatch.checks.dropped import dropped_results
        from kernelwatch.tensors.contents import in_objects
        from kernelwatch.tensors.walking import held_by, named_tensors
        from kernelwatch.timing.workload import Workload, keeping_random_state

        own = inspect.unwrap(function, stop=inspect.ismethod)
        # The globals of a project's own function are its workings, and not its inputs.
        is_own = inspect.ismethod(own) or "<" in getattr(own, "__qualname__", "")
        call = partial(function, *args, **kwargs)
        with keeping_random_state():
            returned = call()
            held = {str(path): value for path, value in held_by(own).items()} if is_own else {}
            inputs = args, kwargs, *held.values()
            inside = in_objects(held_by(own, object) if is_own else {}, inputs)
            has_tensors = bool(named_tensors({OUTPUT: returned}))
            started = time.perf_counter()  # the first call may have compiled something
            if has_tensors:
                call()
            elif returned is None:
                with suppress(Exception):  # it may need a set-up before each call
                    dropped = dropped_results(call, file.__eq__)
                    has_tensors = bool(inside or named_tensors({OUTPUT: (dropped, inputs)}))
            del returned
            if not has_tensors:
                self._seen = Observation(fixed_inputs=True, outputs=[{}])
                return
            if time.perf_counter() - started > _LONGEST_SECONDS:
                self._notes = [_TOO_SLOW]
                return
            workload = Workload(
                lambda: inputs,
                lambda *_: call(),
                fixed_inputs=True,
                in_objects=inside,
                is_benchmark=file.__eq__,
                input_names=("args", "kwargs", *held),
            )
            offer(workload)
            # Guard bytes would start CUDA, in a process that measures the processor.
            may_guard = cuda_in_use() or not gpu_available()
            is_thorough = self._checking is Checking.THOROUGH
            check = check_output(workload, thorough=is_thorough, watch_memory=may_guard)
        self._seen, self._notes = check.seen, check.notes

    def added_to(self, reading: Reading) -> Reading:
        notes = [*reading.notes, *self._notes]
        return replace(reading, seen=reading.seen or self._seen, notes=notes)
