"""The checks of a case's output before it is timed.

A kernel can be right once and still be fast by being wrong: it may remember a result, skip work
now and then, or write where it should not. So it is called many times, on two input sets in turn.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from math import hypot
from typing import Any

import torch

from kernelwatch.checks import StrayWrite
from kernelwatch.checks.agreement import (
    LATER_TOLERANCES,
    checksum_of,
    coarser_dtype,
    disagreement,
    identical,
    outcome_of,
    tolerance_between_revisions,
)
from kernelwatch.checks.guards import POISON, filled_allocations
from kernelwatch.checks.sketches import as_comparable, distance, sketch, with_repeat
from kernelwatch.checks.trials import CALL_SEED, Trial, Trials
from kernelwatch.internals.aten import stock_operators
from kernelwatch.observations import GROSS_NOISE, Observation, Sketch, TensorPath
from kernelwatch.tensors.walking import Named, leaves_behind, named_tensors
from kernelwatch.timing.errors import first_line
from kernelwatch.timing.hardware import forget_gpu_memory, synchronise
from kernelwatch.timing.host import as_timed
from kernelwatch.timing.workload import Inputs, Workload, keeping_random_state, seed_everything

Around = Callable[[], AbstractContextManager[None]]

# From each count of calls on, the repeats end once they have taken this many seconds.
_ENOUGH_CALLS = ((2, 2.0), (8, 0.02), (16, 0.0))
_SLOW_REFERENCE_SECONDS = 5.0  # a slower one is asked only once
_MOST_SKETCHES = 32
_NO_MEMORY = "There was too little memory to finish checking its output."


@dataclass
class Check:
    wrong: str | None = None  # how the output differs from the reference's
    coarser: str | None = None  # how its dtype is less precise, if that sets the tolerance
    seen: Observation | None = None
    first_checksum: str | None = None  # of an output that agreed with the reference
    notes: list[str] = field(default_factory=list)


@as_timed()
@stock_operators()
def check_output(workload: Workload, around_reference: Around = nullcontext) -> Check:
    """Raises StrayWrite, and whatever a benchmark with a reference does."""
    workload = workload.for_checks()
    try:
        try:
            return _check(workload, around_reference, watch_memory=True)
        except RuntimeError as error:  # as from a kernel that resizes a tensor
            cause = first_line(error)[:200]
        check = _check(workload, around_reference, watch_memory=False)
    except Exception as error:
        if workload.reference is not None or isinstance(error, StrayWrite):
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
        with stock_operators(), _unless_refused():
            early.append(ask(around_reference))
    return replace(timed, first_call=first_call)


def _check(workload: Workload, around_reference: Around, *, watch_memory: bool) -> Check:
    trials, check = Trials(workload, watch_memory=watch_memory), Check()
    if workload.reference is not None:
        against = _AgainstReference(trials, workload.reference)
        check = against.first_call(around_reference)
    try:
        if workload.reference is not None:
            check.wrong = against.later_calls(check.wrong)
        else:
            with trials.keeping_fixed_inputs():
                _sketch_outputs(trials)
    except torch.OutOfMemoryError:
        check.notes.append(_NO_MEMORY)
    else:
        check.seen = trials.seen
        check.notes += filter(None, [trials.seen.stray_write])
    return check


@contextmanager
def _unless_refused() -> Iterator[None]:
    """For a try that may be invalid, as when halved probabilities no longer add up to one."""
    try:
        yield
    except (StrayWrite, torch.OutOfMemoryError):
        raise
    except Exception:
        synchronise()  # it raises again if the GPU itself has faulted


def _repeats(sets: int, trials: Trials) -> Iterator[int]:
    """The input set of each call. They alternate, so that a stale result is a wrong one."""
    started, calls = time.perf_counter(), 0
    while not any(calls >= n and time.perf_counter() - started >= s for n, s in _ENOUGH_CALLS):
        calls += 1
        yield sets - 1 if trials.has_large_inputs else calls % sets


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
        return Check(disagreement(actual, expected, self._tolerance), coarser, None, sums)

    def later_calls(self, wrong: str | None) -> str | None:
        if wrong:
            self._call(0)  # only now with guards, and a stray write would explain the rest
            return wrong
        for call, number in enumerate(_repeats(self._sets, self._trials), 2):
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
        with _unless_refused():
            self._try_other_values(number)
        return None

    def _try_other_values(self, number: int) -> None:
        """For a cache that goes by address. Base must decide, as only `reference` may use them."""
        actual, seen = self._call(number, halved=True), self._trials.seen
        if not identical(actual, self._agreed[number]):
            seen.follows_inputs = bool(self._disagreement(actual, self._agreed[number])) or None
        elif problem := self._disagreement(actual, self._ask(number, halved=True)):
            seen.stale = f"When its inputs' values change, it returns its old result. {problem}"

    def _call(self, number: int, *, halved: bool = False) -> Any:
        with self._trials.calling(number, POISON, halved=halved) as trial:
            return outcome_of(trial.given.inputs, trial.returned)

    def _ask(self, number: int, around: Around = nullcontext, *, halved: bool = False) -> Any:
        def reference(*inputs: Any) -> Any:
            with around():
                return self._reference(*inputs)

        with self._trials.asking(reference, number, halved=halved) as (inputs, returned):
            return outcome_of(inputs, returned)

    def _disagreement(self, actual: Any, expected: Any) -> str | None:
        return disagreement(actual, expected, self._tolerance, scale=LATER_TOLERANCES)


def _sketch_outputs(trials: Trials) -> None:
    """Without a reference, the outputs are kept for a comparison with the other side's."""
    workload, seen = trials.workload, trials.seen

    def call(number: int, fill: int, *, halved: bool = False) -> Named:
        with trials.calling(number, fill, halved=halved) as trial:
            return _results(trials, trial)

    with trials.calling(0, 0) as trial:
        dtypes = {tensor.dtype for tensor in trial.given.tensors.values()}
    del trial
    # This goes before the sketches, as it shows a buffer that already held the right values.
    halved: Named = {}
    with _unless_refused():
        halved = call(0, 0, halved=True)

    def tolerance(output: torch.Tensor) -> float:
        given = workload.tolerance
        return tolerance_between_revisions(output.dtype, dtypes) if given is None else given

    firsts = []
    for number in range(1 if workload.fixed_inputs else 2):
        first, second = call(number, 0), call(number, POISON)
        common = [name for name in first if name in second]
        seen.outputs.append({n: sketch(first[n], second[n], tolerance(first[n])) for n in common})
        firsts.append(first)
        del second
    for number in _repeats(len(firsts), trials):
        later, sketches = call(number, 0), seen.outputs[number]
        for name in sketches.keys() & later.keys():
            sketches[name] = with_repeat(sketches[name], firsts[number][name], later[name])
    seen.follows_inputs = _follows_inputs(seen.outputs[0], firsts[0], halved)


def _results(trials: Trials, trial: Trial) -> Named:
    """What a call returned, the inputs that it writes, and the gradients that it left."""
    found = named_tensors({"output": trial.returned}, numbers=True)
    tensors = trial.given.tensors | trial.written
    found |= {name: tensor for name, tensor in tensors.items() if name in trials.seen.written}
    leaves = leaves_behind(tensors).items()
    found |= named_tensors({TensorPath(["the gradient of ", *n]): leaf.grad for n, leaf in leaves})
    return {name: as_comparable(tensor) for name, tensor in islice(found.items(), _MOST_SKETCHES)}


def _follows_inputs(sketches: dict[TensorPath, Sketch], first: Named, halved: Named) -> bool | None:
    gaps = [(s, distance(first[n], halved[n])) for n, s in sketches.items() if n in halved]
    if any(gap > GROSS_NOISE * (s.noise + s.tolerance * hypot(*s.norms)) for s, gap in gaps):
        return True
    return False if gaps and not any(gap for _, gap in gaps) else None
