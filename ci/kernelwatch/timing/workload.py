"""What a timer times, and the input sets that it rotates through."""

from __future__ import annotations

import gc
import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import torch

from kernelwatch.internals.aten import project_operators
from kernelwatch.observations import OUTPUT
from kernelwatch.tensors.contents import swapped
from kernelwatch.tensors.walking import Roots
from kernelwatch.timing import held
from kernelwatch.timing.hardware import gpu_available, synchronise
from kernelwatch.tracing.tracer import TRACER

Inputs = tuple[Any, ...]

# Ten times an H100's L2, so that no call finds its data cached by an earlier one.
_ROTATION_BYTES = 512 << 20
_MAX_SETS = 128
_COLD_BYTES = 200 << 20  # a call that goes through so much evicts its own data
# A pair of events costs about 3 µs, so even large inputs get a few calls between them.
_SHORT_RUN_CALLS = 4
_SHORT_RUN_BYTES = 2 << 30


class Timer(Protocol):
    name: str
    rotation: Rotation
    mean: float  # of the calls behind the latest sample, which is their median

    def sample(self) -> float:
        """Seconds for one call."""

    def timed_outputs(self) -> list[tuple[Inputs, Any]]:
        """Each input set with what its last timed call returned. The very last comes first."""


@dataclass(frozen=True)
class Workload:
    make_inputs: Callable[[], Any]
    call: Callable[..., Any]
    reset: Callable[..., Any] | None = None
    rotate: bool = True
    capture: bool = True
    reference: Callable[..., Any] | None = None
    tolerance: float | None = None
    # The call is a closure, and `make_inputs` gives the very tensors that it holds, every time.
    fixed_inputs: bool = False
    # Where another tool's function leaves its results: in its objects, or on these files' lines.
    objects: Callable[[], Roots] = dict
    is_benchmark: Callable[[str], bool] | None = None
    input_names: tuple[str, ...] = ()  # for messages; by default, those of the call's parameters
    # Remakes it at another size, where resizing its inputs would not do: see `measuring.calls`.
    at_size: Callable[[tuple[int, int]], Workload] | None = None
    # Gives `call` with a decorator around the project's part alone, where it has others.
    decorated: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None
    first_call: Callable[[Inputs], None] | None = None  # stands in for the call that warms up
    in_loop: bool = False  # see `Baseline`
    most_calls: int = _MAX_SETS  # in one sample

    def first_inputs(self, seed: int = 0) -> Inputs:
        """The same values in every process."""
        seed_everything(seed)
        with TRACER.set_up():
            return self.next_inputs()

    def next_inputs(self) -> Inputs:
        made = self.make_inputs()
        return tuple(made) if isinstance(made, tuple | list) else (made,)

    def named(self, inputs: Inputs) -> dict[str, Any]:
        names = self.input_names or _parameters_of(self.call)
        names = tuple(f"{name} (given)" if name == OUTPUT else name for name in names)
        return {names[i] if i < len(names) else f"inputs[{i}]": x for i, x in enumerate(inputs)}

    def for_checks(self) -> Workload:
        """To run inside `stock_operators`. Only its reference goes without the project's."""
        return replace(
            self,
            make_inputs=project_operators()(self.make_inputs),
            call=project_operators()(self.call),
            reset=self.reset and project_operators()(self.reset),
            reference=self.reference and partial(_on_stock_operators, self.reference),
            input_names=self.input_names or _parameters_of(self.call),
        )

    def warm_up(self, inputs: Inputs) -> None:
        with TRACER.call():
            if self.first_call is None:
                self.call(*inputs)
            else:
                self.first_call(inputs)

    def call_later(self, inputs: Inputs) -> None:
        """A later call, and its reset, may use other code than the first. The trace notes that."""
        with TRACER.set_up_apart():
            self.launch(inputs)

    def restore(self, inputs: Inputs) -> None:
        if self.reset is not None:
            self.reset(*inputs)

    def launch(self, inputs: Inputs, function: Callable[..., Any] | None = None) -> Any:
        """One call on restored inputs, or one of `function` in its place."""
        self.restore(inputs)
        return (function or self.call)(*inputs)

    def run(self, inputs: Inputs, function: Callable[..., Any] | None = None) -> Any:
        """Likewise, but it waits for the GPU."""
        returned = self.launch(inputs, function)
        synchronise()
        return returned


@dataclass(frozen=True)
class Rotation:
    """Warmed-up input sets: whatever compiles or tunes on a first call has done so."""

    workload: Workload
    sets: list[Inputs]
    calls: int  # in one sample
    peak_memory: int | None  # GPU bytes that one call allocates, beyond its inputs
    copies: Sequence[held.Copies] = ()  # for each set, of the tensors that the call holds

    @classmethod
    def on_cpu(cls, workload: Workload) -> Rotation:
        inputs = workload.first_inputs()
        workload.warm_up(inputs)
        with TRACER.set_up_apart():
            workload.restore(inputs)
        return cls(workload, [inputs], 1, None)

    @classmethod
    def on_gpu(cls, workload: Workload, max_sets: int = _MAX_SETS) -> Rotation:
        before = _requested("current")
        sets = [workload.first_inputs()]
        input_bytes = _requested("current") - before
        torch.cuda.synchronize()
        # Autograd's own thread frees one pass's tensors late, which would lower the next's peak.
        with torch.autograd.set_multithreading_enabled(False):
            workload.warm_up(sets[0])
            workload.restore(sets[0])
            output_bytes, peak_memory = _memory_of_call(workload, sets[0])
        if workload.rotate and max_sets > 1 and input_bytes + output_bytes < _ROTATION_BYTES:
            # The first set's figure includes whatever a library allocates once, so take another.
            before = _requested("current")
            sets.append(workload.next_inputs())
            input_bytes = _requested("current") - before
        shared = _held_by_call(workload, sets) if input_bytes + output_bytes < _COLD_BYTES else []
        set_bytes = max(input_bytes + output_bytes + held.bytes_behind(shared), 1)
        calls = min(-(-_ROTATION_BYTES // set_bytes), workload.most_calls)
        while workload.rotate and len(sets) < min(calls, max_sets):
            sets.append(workload.next_inputs())
        if workload.reset is not None:
            calls = len(sets)  # a set that a call has updated is spent until the next sample
        else:
            calls = max(calls, min(_SHORT_RUN_CALLS, -(-_SHORT_RUN_BYTES // set_bytes)))
        copies = [[], *(held.copies_of(shared) for _ in sets[1:])] if shared else []
        rotation = cls(workload, sets, calls, peak_memory, copies)
        # Or a graph would repeat what is done once for each set, such as packing its weight.
        workload.call_later(sets[0])
        for index, inputs in enumerate(sets[1:], 1):
            workload.restore(inputs)
            rotation.call(index)
        torch.cuda.synchronize()
        return rotation

    def call(self, index: int) -> Any:
        with swapped(self.copies[index] if self.copies else ()):
            return self.workload.call(*self.sets[index])

    def call_again(self) -> list[tuple[Inputs, Any]]:
        """For a timer that keeps no outputs, since that would change what it measures."""
        self.restore()
        return [(inputs, self.workload.call(*inputs)) for inputs in reversed(self.sets)]

    def restore(self) -> None:
        for inputs in self.sets:
            self.workload.restore(inputs)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    # `torch.manual_seed` takes milliseconds over the kinds of device that are not there.
    torch.default_generator.manual_seed(seed)
    if gpu_available():
        torch.cuda.manual_seed_all(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.enter_context(torch.random.fork_rng([0] if torch.cuda.is_initialized() else []))
        if numpy := sys.modules.get("numpy"):
            restore.callback(numpy.random.set_state, numpy.random.get_state())
        yield


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _on_stock_operators(reference: Callable[..., Any], *inputs: Any) -> Any:
    try:
        return reference(*inputs)
    except NotImplementedError:  # only the project has a kernel for this type
        with project_operators():
            return reference(*inputs)


def _parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    function = inspect.unwrap(function, stop=inspect.ismethod)
    code = getattr(function, "__code__", None)
    return code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()


def _held_by_call(workload: Workload, sets: list[Inputs]) -> list[torch.Tensor]:
    """Those that each set needs a copy of, to be as cold as an input is."""
    if len(sets) < 2:
        return []
    try:
        found = held.used_by_all([partial(workload.run, inputs) for inputs in sets])
    except Exception:  # it cannot be watched. A fault of its own will show again
        return []
    found = [tensor for tensor in found if held.bytes_behind([tensor]) < _COLD_BYTES]
    steps = partial(workload.restore, sets[0]), partial(workload.call, *sets[0])
    return held.left_alone(found, *steps) if held.bytes_behind(found) < _COLD_BYTES else []


def _memory_of_call(workload: Workload, inputs: Inputs) -> tuple[int, int]:
    """The bytes that a call returns, and the most that it holds at once."""
    torch.cuda.synchronize()
    torch.empty(1, device="cuda")  # which frees the blocks that waited for another stream
    torch.cuda.reset_peak_memory_stats()
    before = _requested("current")
    with collector_paused():  # it would free an earlier call's garbage
        output = workload.call(*inputs)
    torch.cuda.synchronize()
    figures = max(_requested("current") - before, 0), _requested("peak") - before
    del output
    return figures


def _requested(figure: str) -> int:
    # Requested bytes, unlike allocated ones, do not depend on which cached block was free.
    stats = torch.cuda.memory_stats_as_nested_dict()
    return int(stats["requested_bytes"]["all"][figure]) if stats else 0
