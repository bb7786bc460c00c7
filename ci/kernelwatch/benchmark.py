"""`KernelBenchmark`: an asv class with device timing and a check against a reference."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kernelwatch.source_hashes import source_hash
from kernelwatch.timing.errors import NotCapturable
from kernelwatch.timing.hardware import gpu_available

if TYPE_CHECKING:
    from kernelwatch.timing.workload import Workload

# Part of every benchmark's version. Another would make asv drop all earlier results.
_SALT = "timer 1"


@dataclass(frozen=True)
class Baseline:
    """Another way to do a benchmark's work. `inputs` makes one input set, if it needs its own."""

    call: Callable[..., Any]
    inputs: Callable[[], Any] | None = None
    in_loop: bool = False  # both are timed by the clock in an ordinary loop, so the host counts


class _Version:
    def __get__(self, instance: object, owner: type) -> str:
        authors = [c for c in owner.__mro__ if c not in KernelBenchmark.__mro__]
        return source_hash(authors, salt=_SALT)


class KernelBenchmark(abc.ABC):  # noqa: B024
    """Subclass it with `inputs` and `call`; everything else is optional.

    `inputs`, `bytes_moved`, `flops`, `tokens`, `baselines` and `peers` take the case's
    parameters. `call`, `reference` and `reset` take one input set.
    """

    unit = "seconds"
    version: Any = _Version()
    tolerance: float | None = None  # relative error allowed; 0 is bit for bit, None goes by dtype
    math = "bf16"  # or "fp8": the ceiling that FLOPs are set against
    rotate = True  # False: every call gets the same input set
    capture = True  # False: time with events, without trying a CUDA graph

    if TYPE_CHECKING:
        # Subclasses name their own parameters, which no one signature could describe.
        inputs: Callable[..., Any]
        call: Callable[..., Any]
    else:

        @abc.abstractmethod
        def inputs(self, *params):
            """One input set, as a tuple, on `self.device`. Random generators are seeded."""

        @abc.abstractmethod
        def call(self, *inputs):
            """The work to time."""

    reference: Callable[..., Any] | None = None
    reset: Callable[..., Any] | None = None
    bytes_moved: Callable[..., float | None] | None = None
    flops: Callable[..., float | None] | None = None
    tokens: Callable[..., float | None] | None = None
    baselines: Callable[..., Mapping[str, Baseline | Callable[..., Any]]] | None = None
    peers: Callable[..., Mapping[str, Baseline | Callable[..., Any]]] | None = None

    @property
    def device(self) -> str:
        return "cuda" if gpu_available() else "cpu"

    def track_time(self, *params: Any) -> dict[str, Any]:
        """What stock asv runs. kernelwatch's own workers drive the timer themselves."""
        return {"samples": _samples_for_asv(workload_of(self, params)), "number": 1}

    # asv reads this from the function alone. Two rounds make it interleave the commits.
    track_time.rounds = 2  # type: ignore[attr-defined]


def workload_of(benchmark: KernelBenchmark, params: tuple[Any, ...]) -> Workload:
    from asv_runner.benchmarks.mark import SkipNotImplemented

    from kernelwatch.timing.workload import Workload

    def inputs() -> Any:
        # As in asv, only set-up may decline. In a call, torch raises this type for real faults.
        try:
            return benchmark.inputs(*params)
        except NotImplementedError as skip:
            raise SkipNotImplemented(str(skip)) from skip

    shared = ("call", "reset", "rotate", "capture", "reference", "tolerance")
    return Workload(inputs, **{name: getattr(benchmark, name) for name in shared})


def _samples_for_asv(workload: Workload) -> list[float]:
    from kernelwatch.measuring.measure import measure

    try:
        # asv has no use for sketches, as it has no base to compare them with.
        reading = measure(workload, check=workload.reference is not None)
    except NotCapturable as problem:
        raise RuntimeError(
            f"The call cannot be captured in a CUDA graph: {problem}. asv would compare different "
            "timers if it fell back here, so set `capture = False` on the class."
        ) from problem
    if reading.wrong:
        raise AssertionError(reading.wrong)
    return reading.samples
