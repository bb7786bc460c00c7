"""The record of history: what one run measured at one commit, on one kind of hardware.

Fields are only ever added, with a default, so that every file of format 1 keeps opening.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from kernelwatch_reports.comparison import Device, Failure, Work, case_label

FORMAT = 1
OWN_SOURCE = "kernelwatch"
NOISE_OF_AN_ERROR = 1.5  # as a threshold: other inputs may double the largest error


class Result(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One case. It has a `value`, a `failure` or a reason for being `skipped`."""

    name: str
    params: dict[str, str] = {}
    value: float | None = None
    unit: str | None = None
    higher_is_better: bool | None = None  # None: the unit and the settings decide
    advisory: bool | None = None  # likewise the settings
    quartiles: tuple[float, float] | None = None  # of the samples, which may not have been kept
    samples: list[list[float]] = []  # one list a process
    version: str | None = None  # changes when the benchmark is edited
    timer: str | None = None
    fingerprint: str | None = None  # two results with the same one gave the GPU the same work
    threshold: float | None = None  # the benchmark's own, as a fraction
    work: Work | None = None
    peak_memory: int | None = None  # GPU bytes that one call allocates
    metrics: dict[str, float] = {}  # the others of `METRICS` that were taken at this commit
    speedups: dict[str, float] = {}  # over each baseline and peer; above 1 is faster than it
    speedup_intervals: dict[str, tuple[float, float]] = {}  # 99%, for those timed interleaved
    failure: Failure | None = None
    wrong: bool = False  # the failure is an output that disagrees with its reference
    skipped: str | None = None
    notes: list[str] = []
    renamed_from: str | None = None  # as the benchmark gives it
    identity: str | None = None  # of a script's call, which keeps it if other calls change its name
    peer: bool = False  # a script's call that runs none of the project
    # Only as a file is read, and never stored:
    centres: dict[str, float] = {}  # its median, mean or minimum; the first is the value
    calls: int | None = None  # how many a profiler saw, whose mean is the value
    beside: dict[str, float] = {}  # by heading, the other numbers in a table's row

    @property
    def label(self) -> str:
        return case_label(self.name, self.params)

    def without_failed_figures(self) -> Result:
        """How fast a wrong answer came is no result."""
        if self.failure is None:
            return self
        return replace(
            self, value=None, quartiles=None, samples=[], speedups={}, speedup_intervals={}
        )


class Record(Struct, kw_only=True, omit_defaults=True):
    format: Literal[1]
    source: str  # the tool that measured: "kernelwatch", "asv", "nvbench"...
    # Records with the same hardware and environment form one series for each case.
    hardware: str  # the GPU or CPU model; for another tool's results, its name for the machine
    environment: str = ""
    commit: str | None = None  # git need not know it
    committed_at: float | None = None  # seconds since 1970, as is `measured_at`
    measured_at: float | None = None
    duration: float | None = None
    host: str | None = None
    device: Device | None = None  # holds the driver's and the libraries' versions
    selection: list[str] = []  # the -b patterns, if only some cases were asked for
    failure: Failure | None = None  # why nothing could be measured at this commit
    results: list[Result] = []


def plausible_date(date: float | None) -> float:
    """Seconds since 1970, or 0 if it is no date that a calendar can show."""
    return date if date and 0 < date < 1e11 else 0.0
