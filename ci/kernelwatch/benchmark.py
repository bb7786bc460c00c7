"""`KernelBenchmark`: an asv class with device timing and a check against a reference."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from kernelwatch.fingerprints import class_fingerprint

# Part of every benchmark's version. Raise it when a change to the timers moves their readings.
TIMER_REVISION = 1


@cache
def gpu_available() -> bool:
    """Whether there is a GPU. It leaves CUDA uninitialised, so it is safe on import."""
    import torch

    return torch.cuda.device_count() > 0


@dataclass(frozen=True)
class Baseline:
    """Another way to do a benchmark's work. `inputs` makes one input set, if it needs its own."""

    call: Callable[..., Any]
    inputs: Callable[[], Any] | None = None


class _Version:
    def __get__(self, instance: object, owner: type) -> str:
        authors = [c for c in owner.__mro__ if c not in KernelBenchmark.__mro__]
        return class_fingerprint(authors, salt=f"timer {TIMER_REVISION}")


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
        from kernelwatch.timing.kernel import samples_for_asv

        return {"samples": samples_for_asv(self, params), "number": 1}

    # asv reads this from the function alone. Two rounds make it interleave the commits.
    track_time.rounds = 2  # type: ignore[attr-defined]
