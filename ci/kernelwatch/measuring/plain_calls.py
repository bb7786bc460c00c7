"""Checking a call that another tool times: pytest-benchmark's fixture, or asv's `time_` runner.

Importing this module does not import torch.
"""

import inspect
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from kernelwatch.checks import Checking
from kernelwatch.measuring.probing import offer
from kernelwatch.measuring.reading import Reading
from kernelwatch.observations import OUTPUT, Observation
from kernelwatch.timing.hardware import cuda_in_use, gpu_available

_LONGEST_SECONDS = 1.0  # the checks call it at least eight times, within the case's timeout
_TOO_SLOW = (
    f"Its output is not checked, as one call and its set-up take over {_LONGEST_SECONDS:g} s."
)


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

    def check(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        file: str,
        set_up: Callable[[], object] | None = None,
    ) -> None:
        """Raises StrayWrite, and whatever a first call does.

        `file` is the benchmark's, and `set_up` is for one that may need it before each call.
        """
        from kernelwatch.checks.before_timing import check_output
        from kernelwatch.checks.dropped import dropped_results, in_objects
        from kernelwatch.tensors.contents import MOST_COPIED_BYTES, Copies
        from kernelwatch.tensors.walking import held_by, named_tensors
        from kernelwatch.timing.workload import Workload, keeping_random_state

        own = inspect.unwrap(function, stop=inspect.ismethod)
        # The globals of a project's own function are its workings, and not its inputs.
        is_own = inspect.ismethod(own) or "<" in getattr(own, "__qualname__", "")
        call, holder = partial(function, *args, **kwargs), own if is_own else None
        # A buffer that already held the result would not show that the call writes it.
        buffers = args, kwargs, () if inspect.ismethod(own) else list(held_by(holder).values())
        loose = (t for name, t in named_tensors({"": buffers}).items() if not name.is_attribute)
        unwritten = Copies(loose, MOST_COPIED_BYTES)
        with keeping_random_state():
            returned = call()
            is_silent, has_tensors = returned is None, bool(named_tensors({OUTPUT: returned}))
            del returned
            held = {str(path): value for path, value in held_by(holder).items()}
            inputs = args, kwargs, *held.values()
            workload = Workload(
                lambda: inputs,
                lambda *_: call(),
                fixed_inputs=True,
                objects=partial(held_by, holder, object),
                is_benchmark=file.__eq__,
                input_names=("args", "kwargs", *held),
            )
            # Otherwise it has nowhere to leave a result.
            is_silent &= inspect.isfunction(own) or is_own or bool(named_tensors({"": inputs}))
            if is_silent and set_up:

                def anew() -> tuple[Any, ...]:
                    set_up()
                    return args, kwargs, *held_by(holder).values()

                workload = replace(workload, make_inputs=anew, fixed_inputs=False)
            started = time.perf_counter()  # the first call may have compiled something
            if has_tensors or is_silent:
                workload.next_inputs()
                call()
            is_quick = time.perf_counter() - started <= _LONGEST_SECONDS
            if is_silent:
                given = workload.next_inputs() if is_quick else inputs
                dropped = is_quick and dropped_results(call, file.__eq__, given)
                found = named_tensors({OUTPUT: (dropped, given)})
                has_tensors = bool(found or in_objects(workload.objects(), given))
                unwritten.put_back()
                del dropped, found
            del unwritten
            if not has_tensors:
                self._seen = Observation(fixed_inputs=True, outputs=[{}])
                return
            if not is_quick:
                self._notes = [_TOO_SLOW]
                return
            if workload.fixed_inputs:
                offer(workload)
            # Guard bytes would start CUDA, in a process that measures the processor.
            may_guard = cuda_in_use() or not gpu_available()
            is_thorough = self._checking is Checking.THOROUGH
            check = check_output(workload, thorough=is_thorough, watch_memory=may_guard)
        self._seen, self._notes = check.seen, check.notes

    def added_to(self, reading: Reading) -> Reading:
        notes = [*reading.notes, *self._notes]
        return replace(reading, seen=reading.seen or self._seen, notes=notes)
