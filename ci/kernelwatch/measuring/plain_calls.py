"""Checking a call that another tool times: pytest-benchmark's fixture, or asv's `time_` runner.

Importing this module does not import torch.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernelwatch.checks import Checking
from kernelwatch.measuring.probing import offer
from kernelwatch.measuring.reading import Reading
from kernelwatch.observations import Observation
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
        from kernelwatch.measuring.plain_workload import PlainCall
        from kernelwatch.timing.workload import keeping_random_state

        with keeping_random_state():
            look = PlainCall(function, args, kwargs, file, set_up).first_look(_LONGEST_SECONDS)
            if not look.has_tensors:
                self._seen = Observation(fixed_inputs=True, outputs=[{}])
                return
            if not look.is_quick:
                self._notes = [_TOO_SLOW]
                return
            if look.workload.fixed_inputs:
                offer(look.workload)
            # Guard bytes would start CUDA, in a process that measures the processor.
            may_guard = cuda_in_use() or not gpu_available()
            is_thorough = self._checking is Checking.THOROUGH
            check = check_output(look.workload, thorough=is_thorough, watch_memory=may_guard)
        self._seen, self._notes = check.seen, check.notes

    def added_to(self, reading: Reading) -> Reading:
        notes = [*reading.notes, *self._notes]
        return replace(reading, seen=reading.seen or self._seen, notes=notes)
