"""The check after timing: the timed calls must have given what untimed ones give."""

import time
from collections import Counter
from typing import Any

import torch

from kernelwatch.checks.agreement import (
    LATER_TOLERANCES,
    checksum_of,
    disagreement,
    outcome_of,
    tolerance_between_revisions,
)
from kernelwatch.checks.before_timing import Check
from kernelwatch.checks.guards import POISON, filled_allocations, is_poison
from kernelwatch.checks.sketches import as_comparable, mix
from kernelwatch.internals.aten import stock_operators
from kernelwatch.observations import GROSS_NOISE
from kernelwatch.tensors.contents import same_bits
from kernelwatch.tensors.walking import Named, is_nothing, named_tensors
from kernelwatch.timing.errors import first_line
from kernelwatch.timing.hardware import synchronise
from kernelwatch.timing.host import as_timed
from kernelwatch.timing.workload import Inputs, Rotation, Workload

TimedOutputs = list[tuple[Inputs, Any]]

_FEWEST_SETS, _ENOUGH_SECONDS = 16, 0.02
_STEADY_CALLS = 4  # that must agree with each other before the timed one is blamed


@as_timed()
@stock_operators()
def check_timed_outputs(rotation: Rotation, timed: TimedOutputs, check: Check) -> None:
    """Adds what it finds to `check`."""
    workload = rotation.workload.for_checks()
    # An input that was overwritten and not reset no longer holds what the timed call saw.
    if check.wrong or not check.seen or (check.seen.written and not _can_reset(workload)):
        return
    try:
        checker = _TimedCheck(workload, check)
        problem = checker.first_problem(timed) or checker.late_problem(rotation.sets[0])
    except RuntimeError as error:  # such as too little memory for both outputs
        cause = first_line(error)[:200]
        check.notes.append(f"The outputs of its timed calls could not be checked: {cause}")
        return
    if workload.reference is None:
        check.seen.timed_problem = problem
    else:
        check.wrong = problem


def _can_reset(workload: Workload) -> bool:
    return workload.reset is not None and not workload.fixed_inputs


class _TimedCheck:
    def __init__(self, workload: Workload, check: Check) -> None:
        self._workload, self._first_checksum = workload, check.first_checksum
        self._written = check.seen.written if check.seen else set()

    def first_problem(self, timed: TimedOutputs) -> str | None:
        synchronise()
        results = [(inputs, self._results(inputs, returned)) for inputs, returned in timed]
        places = Counter(p for _, each in results for p in {t.data_ptr() for t in each.values()})
        # Where calls share an output buffer, it holds only the last one's result.
        is_shared = any(place and count > 1 for place, count in places.items())
        kept = [(inputs, _copied(each)) for inputs, each in results[: 1 if is_shared else None]]
        started = time.perf_counter()
        for done, (inputs, ours) in enumerate(kept):
            if done >= _FEWEST_SETS and time.perf_counter() - started > _ENOUGH_SECONDS:
                break
            again = self._call(inputs)
            if all(name in again and same_bits(ours[name], again[name]) for name in ours):
                continue
            if self._difference(ours, again, inputs) is None:
                continue
            if (steady := self._steady_result(inputs)) is None:
                return None
            if problem := self._difference(ours, steady, inputs):
                return problem
        return None

    def late_problem(self, inputs: Inputs) -> str | None:
        """Of a kernel that is right only at first, so that its untimed calls are now wrong too."""
        workload = self._workload
        if workload.reference is None or self._first_checksum is None:
            return None
        actual = outcome_of(inputs, workload.run(inputs))
        if checksum_of(actual) == self._first_checksum or self._steady_result(inputs) is None:
            return None
        expected = outcome_of(inputs, workload.run(inputs, workload.reference))
        problem = disagreement(actual, expected, workload.tolerance, scale=LATER_TOLERANCES)
        return problem and f"It is right before it is timed, but not afterwards. {problem}"

    def _steady_result(self, inputs: Inputs) -> Named | None:
        """None if the call draws random numbers, or keeps a state."""
        with filled_allocations(POISON, guarded=False):
            first = self._call(inputs)
            others = (self._call(inputs) for _ in range(_STEADY_CALLS - 1))
            return None if any(self._difference(x, first, inputs) for x in others) else first

    def _call(self, inputs: Inputs) -> Named:
        return _copied(self._results(inputs, self._workload.run(inputs)))

    def _results(self, inputs: Inputs, returned: Any) -> Named:
        # With a reference, an input that a call writes beside its output is only a workspace.
        is_scratch = not is_nothing(returned) and self._workload.reference is not None
        written = set() if is_scratch else self._written
        tensors = named_tensors(self._workload.named(inputs)) if written else {}
        found = {name: tensor for name, tensor in tensors.items() if name in written}
        return named_tensors({"output": returned}) | found

    def _difference(self, timed: Named, untimed: Named, inputs: Inputs) -> str | None:
        dtypes = {t.dtype for t in named_tensors(self._workload.named(inputs)).values()}
        for name in [name for name in timed if name in untimed]:
            got, want, tolerance = timed[name], untimed[name], self._workload.tolerance
            if (got.shape, got.dtype) == (want.shape, want.dtype):
                got = mix(_is_undefined(want), want, got)
            if tolerance is None:
                tolerance = tolerance_between_revisions(want, dtypes)
            where, other = f"After a timed call, {name}", "an untimed call"
            if problem := disagreement(got, want, tolerance, where, other, scale=GROSS_NOISE):
                return problem
        return None


def _copied(tensors: Named) -> Named:
    return {name: as_comparable(tensor) for name, tensor in tensors.items()}


def _is_undefined(tensor: torch.Tensor) -> torch.Tensor:
    """Padding that the call never writes, and what it computes from that."""
    return is_poison(tensor) | (tensor != tensor)
