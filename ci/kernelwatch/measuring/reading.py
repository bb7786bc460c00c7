"""What measuring a case gives. Importing this module does not import torch."""

import math
import statistics
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kernelwatch.fingerprints.fingerprint import Fingerprint
from kernelwatch.observations import Layouts, Observation
from kernelwatch.tracing.trace import Trace


@dataclass(frozen=True)
class Reading:
    """What one process measured of one case."""

    samples: list[float]
    timer: str
    device: dict[str, Any]
    work: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)  # those of `SAMPLED` that apply
    wrong: str | None = None
    coarser_than_reference: str | None = None  # how the output's dtype is
    default_tolerances: tuple[float, ...] = ()  # of the outputs that a reference checked
    imported_project: bool = False
    inputs: Layouts | None = None
    input_bytes: int = 0
    seen: Observation | None = None  # by the process that checked the output
    notes: list[str] = field(default_factory=list)  # on what could not be checked
    reference_hash: str | None = None
    reference_files: list[str] = field(default_factory=list)  # the project's, whose code it ran
    tuned: dict[str, str] = field(default_factory=dict)  # each autotuner's choice
    has_baselines: bool = False
    has_peers: bool = False
    fingerprint: Fingerprint | None = None
    trace: Trace | None = None
    most_memory: float = 0.0  # the largest share of the GPU's that it held, in its checks too
    mean_of_calls: float | None = None  # where each sample is the median of several calls

    @cached_property
    def mean(self) -> float:
        """Unlike the median, it counts the calls that are slow only now and then."""
        return self.mean_of_calls or statistics.mean(self.samples)


def finite_samples(values: Any) -> list[float]:
    try:
        samples = [float(value) for value in values]
    except (TypeError, ValueError):
        raise TypeError(f"The benchmark gave {values!r:.80}; it must return a number.") from None
    if not samples:
        raise ValueError("The benchmark gave no samples.")
    for sample in samples:
        if not math.isfinite(sample):
            raise ValueError(
                f"The result is {sample}; to skip, raise NotImplementedError in setup."
            )
    return samples
