"""The checks of a case's output before it is timed.

A kernel can be right once and still be fast by being wrong: it may remember a result, skip work
now and then, or write where it should not. So it is called many times, on two input sets in turn.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from kernelwatch.checks import WrongCall
from kernelwatch.checks.agreement import (
    LATER_TOLERANCES,
    checksum_of,
    coarser_dtype,
    default_tolerances,
    disagreement,
    identical,
    outcome_of,
)
from kernelwatch.checks.guards import POISON, filled_allocations
from kernelwatch.checks.observing import observe_outputs
from kernelwatch.checks.trials import CALL_SEED, Change, Trials, halved, repeats, unless_refused
from kernelwatch.internals.aten import stock_operators
from kernelwatch.observations import Observation
from kernelwatch.timing.errors import first_line
from kernelwatch.timing.hardware import forget_gpu_memory, synchronise
from kernelwatch.timing.host import as_timed
from kernelwatch.timing.workload import Inputs, Workload, keeping_random_state, seed_everything

Around = Callable[[], AbstractContextManager[None]]

_SLOW_REFERENCE_SECONDS = 5.0  # a slower one is asked only once
_NO_MEMORY = "There was too little memory to finish checking its output."


@dataclass
class Check:
    wrong: str | None = None  # how the output differs from the reference's
    coarser: str | None = None  # how its dtype is less precise, if that sets the tolerance
    seen: Observation | None = None
    first_checksum: str | None = None  # of an output that agreed with the reference
    default_tolerances: tuple[float, ...] = ()  # of its outputs, if it has a reference
    notes: list[str] = field(default_factory=list)


@as_timed()
@stock_operators()
def check_output(
    workload: Workload,
    around_reference: Around = nullcontext,
    *,
    thorough: bool = False,
    watch_memory: bool = True,
) -> Check:
    """Raises WrongCall, and whatever a benchmark with a reference does."""
    workload = workload.for_checks()
    try:
        try:
            return _check(workload, around_reference, thorough, watch_memory=watch_memory)
        except RuntimeError as error:  # as from a kernel that resizes a tensor
            cause = first_line(error)[:200]
        check = _check(workload, around_reference, thorough, watch_memory=False)
    except Exception as error:
        if workload.reference is not None or isinstance(error, WrongCall):
            raise
        # If the fault is the call's own, timing it will show that.
        return Check(notes=[f"Its output could not be checked: {first_line(error):.200}"])
    check.notes.append(f"It was checked without guard bytes, as it failed with them: {cause}")
    return check


def checking_first_call(
    workload: Workload, around_reference: Around | None, check: Check
) -> Workload:
    """The first check alone, for a case whose fingerprint is about to be compared.

    It uses the call that warms the timer up. The reference goes before that, so that the two
    never hold their inputs at once. With None it is left out, but the call is made alike.
    """
    timed, workload = workload, workload.for_checks()

    @as_timed()
    def outcome(function: Any, inputs: Inputs, around: AbstractContextManager[None]) -> Any:
        workload.restore(inputs)
        seed_everything(CALL_SEED)
        with around:
            returned = function(*inputs)
        synchronise()
        return outcome_of(inputs, returned)

    def ask(around: Around) -> Any:
        return outcome(workload.reference, workload.first_inputs(), around())

    @stock_operators()
    def first_call(inputs: Inputs) -> None:
        with keeping_random_state():
            actual = outcome(workload.call, inputs, filled_allocations(POISON, guarded=False))
            check.default_tolerances = default_tolerances(actual)
            agrees = early and not disagreement(actual, early.pop(), workload.tolerance)
            if around_reference and not agrees:
                # A reference may need what the call leaves behind, such as a dropout's mask.
                check.wrong = disagreement(actual, ask(around_reference), workload.tolerance)
        del actual
        forget_gpu_memory()

    if workload.reference is None:
        return timed
    early = []
    if around_reference:
        with stock_operators(), unless_refused():
            early.append(ask(around_reference))
    return replace(timed, first_call=first_call)


def _check(
    workload: Workload, around_reference: Around, thorough: bool, *, watch_memory: bool
) -> Check:
    trials, check = Trials(workload, watch_memory=watch_memory), Check()
    if workload.reference is not None:
        against = _AgainstReference(trials, workload.reference)
        check = against.first_call(around_reference)
    try:
        if workload.reference is not None:
            check.wrong = against.later_calls(check.wrong)
            del against
            # A pull request can change the reference too, so base's output has a say as well.
            with unless_refused():
                observe_outputs(trials, thorough=thorough)
        else:
            with trials.keeping_fixed_inputs():
                observe_outputs(trials, thorough=thorough)
    except torch.OutOfMemoryError:
        check.notes.append(_NO_MEMORY)
    else:
        check.seen = trials.seen
        check.notes += filter(None, [trials.seen.stray_write])
    return check


class _AgainstReference:
    def __init__(self, trials: Trials, reference: Callable[..., Any]) -> None:
        self._trials, self._reference = trials, reference
        self._tolerance = trials.workload.tolerance
        self._expected: dict[int, Any] = {}  # by input set
        self._agreed: dict[int, Any] = {}

    def first_call(self, around_reference: Around) -> Check:
        # The kernel goes first, or an output that it never writes could be the reference's memory.
        actual = self._agreed[0] = self._call(0)
        started = time.perf_counter()
        expected = self._expected[0] = self._ask(0, around_reference)
        self._sets = 1 if time.perf_counter() - started > _SLOW_REFERENCE_SECONDS else 2
        coarser = coarser_dtype(actual, expected) if self._tolerance is None else None
        sums = checksum_of(actual) if self._sets > 1 else None
        return Check(
            disagreement(actual, expected, self._tolerance),
            coarser,
            None,
            sums,
            default_tolerances(actual),
        )

    def later_calls(self, wrong: str | None) -> str | None:
        if wrong:
            self._call(0)  # only now with guards, and a stray write would explain the rest
            return wrong
        for call, number in enumerate(repeats(self._sets, self._trials), 2):
            actual = self._call(number)
            if identical(actual, self._agreed.get(number)):
                continue
            if number not in self._expected:
                self._expected[number] = self._ask(number)
            if problem := self._disagreement(actual, self._expected[number]):
                if number and identical(actual, self._agreed[0]):
                    return f"On other inputs it returns its first result again. {problem}"
                return f"Its first call is right, but call {call} is not. {problem}"
            self._agreed[number] = actual
        with unless_refused():
            self._try_other_values(number)
        return None

    def _try_other_values(self, number: int) -> None:
        """For a cache that goes by address. Base must decide, as only `reference` may use them."""
        actual, seen = self._call(number, change=halved), self._trials.seen
        if not identical(actual, self._agreed[number]):
            seen.follows_inputs = bool(self._disagreement(actual, self._agreed[number])) or None
        elif problem := self._disagreement(actual, self._ask(number, change=halved)):
            seen.stale = f"When its inputs' values change, it returns its old result. {problem}"

    def _call(self, number: int, *, change: Change | None = None) -> Any:
        with self._trials.calling(number, POISON, change=change) as trial:
            return outcome_of(trial.given.inputs, trial.returned)

    def _ask(
        self, number: int, around: Around = nullcontext, *, change: Change | None = None
    ) -> Any:
        def reference(*inputs: Any) -> Any:
            with around():
                return self._reference(*inputs)

        with self._trials.asking(reference, number, change=change) as (inputs, returned):
            return outcome_of(inputs, returned)

    def _disagreement(self, actual: Any, expected: Any) -> str | None:
        return disagreement(actual, expected, self._tolerance, scale=LATER_TOLERANCES)
