"""Untimed calls on unspoilt inputs, watched for what they return and for what else they write."""

import copy
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from numbers import Number
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch

from kernelwatch.checks import StrayWrite, WrongCall
from kernelwatch.checks.deferred import DeferredWork
from kernelwatch.checks.guards import (
    fill_free_memory,
    filled_allocations,
    is_guarded,
    stray_write,
    stray_write_among,
)
from kernelwatch.checks.hidden import ROUNDINGS, HiddenResults
from kernelwatch.observations import Observation, TensorPath, describe_blocks
from kernelwatch.tensors.contents import (
    Copies,
    block_checksums,
    block_size,
    size_of,
    swapped,
    without_repeats,
)
from kernelwatch.tensors.walking import Named, named_tensors, walk
from kernelwatch.timing.hardware import share_of_gpu_memory, synchronise
from kernelwatch.timing.workload import Inputs, Workload, seed_everything

_State = dict[TensorPath, torch.Tensor]  # each input's checksums
Change = Callable[[torch.Tensor], torch.Tensor]  # of an input's values
Widening = Callable[[Named], list[tuple[torch.Tensor, torch.Tensor]]]  # each with its stand-in

CALL_SEED = 1000  # not the inputs', or a call's random numbers would be the same as theirs
# From each count of calls on, the repeats end once they have taken this many seconds.
_ENOUGH_CALLS = ((2, 2.0), (8, 0.02), (16, 0.0))
_MOST_KEPT_BYTES = 1 << 30
_LARGE_SHARE = 1 / 3
_STATELESS = (tuple, list, dict, str, Number, type(None), torch.dtype, torch.device)
_FUNCTIONS = (FunctionType, BuiltinFunctionType)


@dataclass
class InputSet:
    number: int
    inputs: Inputs
    tensors: Named
    state: _State


@dataclass
class Trial:
    given: InputSet
    returned: Any
    written: Named  # the inputs that the call changed
    others: Named  # the gradients that it made, or with no other result its objects' tensors


class Trials:
    def __init__(self, workload: Workload, *, watch_memory: bool, guards: bool = True) -> None:
        self.workload, self.watch_memory = workload, watch_memory
        self.seen = Observation(workload.fixed_inputs)
        self.has_large_inputs = False  # if so, only one set is held at a time
        self._has_called, self._guards = False, guards
        self._unseen_outputs: list[int] = []  # the sizes of those that got no guards
        self._reusable: dict[int, InputSet] = {}
        self._fixed, self._deferred = Copies(), DeferredWork()
        self._hidden = HiddenResults(workload, self.seen)
        self._widening: Widening | None = None

    def through(self, call: Callable[..., Any], widening: Widening | None = None) -> "Trials":
        """The same trials of another function, or in wider types."""
        twin = copy.copy(self)
        twin.workload, twin._widening = replace(self.workload, call=call), widening
        return twin

    @contextmanager
    def keeping_fixed_inputs(self) -> Iterator[None]:
        """Fixed inputs cannot be made afresh, so they are put back before each call and after."""
        if self.workload.fixed_inputs:
            tensors = self._tensors_in(inputs := self.workload.first_inputs())
            self._fixed = Copies(tensors.values())
            self._hidden.keep_gradients(inputs, tensors)
        try:
            yield
        finally:
            self._fixed.put_back()
            self._hidden.put_back(for_call=False)

    @contextmanager
    def calling(
        self,
        number: int,
        fill: int,
        *,
        change: Change | None = None,
        then: Change | None = None,
        seed: int = 0,
    ) -> Iterator[Trial]:
        """A call on that input set, whose result holds within the context. Raises StrayWrite.

        Whatever the call allocates is first filled with the byte `fill`. Each `seed` gives the
        call other random numbers. `then` is a second change, made after any widening.
        """
        given = self._reusable.pop(number, None) or self._make(number)
        with (
            changing(given, change) as changed_set,
            self._widened(changed_set) as wide,
            changing(wide, then) as used,
        ):
            before = self._hidden.before(used.inputs, used.tensors)
            returned = self._guarded_call(used, fill, seed)
            tensors = self._tensors_in(used.inputs)
            after = _state_of(tensors)
            changed = _changed_blocks(used.state, after)
            self.seen.written.update(changed)
            others = self._hidden.after(before, used.inputs, used.tensors | tensors)
            yield Trial(used, returned, {name: tensors[name] for name in changed}, others)
            self._deferred.refuse_late_writes()
            if changed and not change:
                self._note_overwritten(used, changed, after)
        if before.is_watched and returned is None and not (others or self.seen.written):
            self._hidden.turn_to_objects(given.inputs)
        if not changed and self._can_reuse(given):
            self._reusable[number] = given

    @contextmanager
    def asking(
        self, function: Callable[..., Any], number: int, *, change: Change | None = None
    ) -> Iterator[tuple[Inputs, Any]]:
        """An unwatched call of another function on that input set, and what it returns."""
        given = self._reusable.pop(number, None) or self._make(number)
        with changing(given, change):
            yield given.inputs, self._run(function, given, nullcontext())
        is_intact = not _changed_blocks(given.state, _state_of(given.tensors))
        if is_intact and self._can_reuse(given):
            self._reusable[number] = given

    @contextmanager
    def _widened(self, given: InputSet) -> Iterator[InputSet]:
        if self._widening is None:
            yield given
            return
        with swapped(self._widening(given.tensors)):
            yield replace(given, state=_state_of(given.tensors))

    def _make(self, number: int) -> InputSet:
        if self.has_large_inputs:
            self._reusable.clear()
        self._fixed.put_back()
        self._hidden.put_back(for_call=True)
        with self._allocations(0):
            inputs = self.workload.first_inputs(number)
        self.workload.restore(inputs)
        tensors = self._tensors_in(inputs)
        state = _state_of(tensors)
        if not self._has_called:
            # A forward pass's result is the project's own work, and may rightly change a little.
            given = (name for name, tensor in tensors.items() if tensor.grad_fn is None)
            self.seen.values = {name: zlib.crc32(state[name].numpy().data) for name in given}
            self.has_large_inputs = sum(map(size_of, tensors.values())) > _MOST_KEPT_BYTES
        return InputSet(number, inputs, tensors, state)

    def _guarded_call(self, given: InputSet, fill: int, seed: int) -> Any:
        fill_free_memory(self._unseen_outputs, fill)
        held: list[torch.Tensor] = []
        call = self._deferred.watching(partial(self._hidden.call, self.workload.call))
        returned = self._run(call, given, self._allocations(fill, held), seed)
        outputs = named_tensors({"output": returned})
        if problem := stray_write(outputs | given.tensors):
            raise StrayWrite(problem)
        self.seen.stray_write = self.seen.stray_write or stray_write_among(held)
        unseen = (tensor for tensor in outputs.values() if not is_guarded(tensor))
        self._unseen_outputs, self._has_called = list(map(size_of, unseen)), True
        return returned

    def _run(
        self,
        function: Callable[..., Any],
        given: InputSet,
        around: AbstractContextManager[None],
        seed: int = 0,
    ) -> Any:
        seed_everything(CALL_SEED * (1 + seed) + given.number)
        synchronise()
        with around:
            returned = function(*given.inputs)
        synchronise()
        if share_of_gpu_memory() > _LARGE_SHARE:
            torch.cuda.empty_cache()  # or a copy would be cut from a huge temporary, and pin it
        return returned

    def _allocations(
        self, fill: int, held: list[torch.Tensor] | None = None
    ) -> AbstractContextManager[None]:
        """The first call gets no guards, since what it allocates may last."""
        if not self.watch_memory:
            return nullcontext()
        return filled_allocations(fill, guarded=self._guards and self._has_called, held=held)

    def _note_overwritten(
        self, given: InputSet, changed: dict[TensorPath, list[int]], after: _State
    ) -> None:
        # An input of zeros is a workspace or an output buffer: `empty` gives zeros here.
        names = [n for n in changed if n not in self.seen.overwritten and given.state[n].any()]
        if not names:
            return
        self.workload.restore(given.inputs)
        was_reset = _changed_blocks(after, _state_of({n: given.tensors[n] for n in names}))
        for name in names:
            if name not in was_reset and changed[name]:
                shape = without_repeats(given.tensors[name]).shape
                places = describe_blocks(changed[name], block_size(shape.numel()), shape)
                self.seen.overwritten[name] = places

    def _can_reuse(self, given: InputSet) -> bool:
        """Making inputs can be slow, so a set is kept if a call can leave no unseen trace in it."""
        parts = [part for _, part in walk(self.workload.named(given.inputs))]
        return not (self.workload.reset or self.workload.objects()) and all(
            part.grad is None if _is_leaf(part) else isinstance(part, (*_STATELESS, *_FUNCTIONS))
            for part in parts
        )

    def _tensors_in(self, inputs: Inputs) -> Named:
        return named_tensors(self.workload.named(inputs))


def halved(values: torch.Tensor) -> torch.Tensor:
    """They keep their signs, their order and their zeros."""
    return values * 0.5


def rounded_otherwise(values: torch.Tensor) -> torch.Tensor:
    """They keep their range, and the whole numbers, which may be indices."""
    if not values.numel():
        return values
    steps = torch.empty_like(values).uniform_(-1, 1).mul_(ROUNDINGS[values.dtype])
    moved = values.addcmul(values, steps).clamp_(*values.nan_to_num().aminmax())
    return values.where(values == values.round(), moved)


@contextmanager
def changing(given: InputSet, change: Change | None) -> Iterator[InputSet]:
    """The same tensors, with other values in those of floating point."""
    if change is None:
        yield given
        return
    floats = (tensor for tensor in given.tensors.values() if tensor.dtype in ROUNDINGS)
    copies = Copies(floats, _MOST_KEPT_BYTES)
    try:
        with torch.inference_mode():
            for tensor, values in copies.pairs:
                tensor.copy_(change(values))
        yield InputSet(given.number, given.inputs, given.tensors, _state_of(given.tensors))
    finally:
        copies.put_back()


def repeats(sets: int, trials: Trials) -> Iterator[int]:
    """The input set of each call. They alternate, so that a stale result is a wrong one."""
    started, calls = time.perf_counter(), 0
    while not any(calls >= n and time.perf_counter() - started >= s for n, s in _ENOUGH_CALLS):
        calls += 1
        yield sets - 1 if trials.has_large_inputs else calls % sets


@contextmanager
def unless_refused() -> Iterator[None]:
    """For a try that may be invalid, as when halved probabilities no longer add up to one."""
    try:
        yield
    except (WrongCall, torch.OutOfMemoryError):
        raise
    except Exception:
        synchronise()  # it raises again if the GPU itself has faulted


def _is_leaf(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_leaf


def _state_of(tensors: Named) -> _State:
    # Not through pinned memory: freeing that after a kernel has faulted aborts the process.
    sums = {name: block_checksums(tensor) for name, tensor in tensors.items()}
    return {name: each.cpu() for name, each in sums.items()}


def _changed_blocks(before: _State, after: _State) -> dict[TensorPath, list[int]]:
    """The list is empty for a tensor whose size has changed."""
    pairs = ((name, before[name], after[name]) for name in before if name in after)
    return {
        name: (old != new).nonzero().view(-1).tolist() if old.shape == new.shape else []
        for name, old, new in pairs
        if not torch.equal(old, new)
    }
