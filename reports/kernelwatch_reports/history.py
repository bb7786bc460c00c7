"""A history, put in order and analysed. This document is not stored, so it may change freely.

A *position* is an index into `History.commits`. A *point* is an index into one track's `positions`.
"""

from itertools import pairwise
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kernelwatch_reports.comparison import Device, Work, case_label

# What the fingerprints, or a paired run, of the commits around a step made of it.
Outcome = Literal["confirmed", "environment", "harmless", "spread", "undecided"]


class Commit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str  # the hash, or a made-up name for results that have no commit
    date: float = 0.0
    place: Literal["branch", "elsewhere", "unknown"]  # where git has it
    depth: int | None = None  # its number among the branch's first-parent commits
    subject: str = ""
    author: str = ""
    tags: list[str] = []


class Track(Struct, frozen=True, kw_only=True):
    """One kind of hardware, with the commits measured on it."""

    name: str
    hardware: str
    own: bool  # measured by kernelwatch, so that a step can be measured again
    device: Device | None
    positions: list[int]
    versions: list[tuple[int, dict[str, str]]]  # the driver and libraries, from each point on
    failures: dict[int, str]  # the points at which nothing ran


class Edition(Struct, frozen=True, kw_only=True):
    """The benchmark as it was written from a point on."""

    point: int
    version: str | None
    timer: str | None
    work: Work | None


class Gap(Struct, frozen=True, kw_only=True):
    """Points in a row at which a case failed or was skipped."""

    first: int
    last: int
    failed: bool
    reason: str


class SeriesMetric(Struct, frozen=True, kw_only=True):
    name: str
    least: float  # the smallest step that matters, in its unit
    blocks: bool  # whether it would fail a comparison, and so can be an open regression
    taken: NDArray[np.bool_]  # the other points repeat the last that was


class Series(Struct, frozen=True, kw_only=True):
    """One case on one track, or one of its metrics. Those follow it in `History.series`."""

    name: str
    params: dict[str, str]
    track: int
    unit: str | None
    higher_is_better: bool
    is_speed: bool = True  # a time or a rate, so that worse is slower
    threshold: float
    values: NDArray[np.float64]  # one a point; NaN where there is none
    editions: list[Edition]
    gaps: list[Gap]
    retired: bool  # the track's newest run of the whole suite does not have it
    speedups: dict[str, float]  # the newest
    speedups_point: int = 0  # where those were measured
    peer: bool = False  # it runs none of the project
    same_work: list[tuple[int, int]] = []  # the ends of each stretch with one fingerprint
    metric: SeriesMetric | None = None
    noise: float | None = None
    levels: list[tuple[int, float]] = []

    @property
    def label(self) -> str:
        return case_label(self.name, self.params)

    @property
    def measured(self) -> NDArray[np.float64]:
        """The values, but for those that only repeat an earlier one."""
        return np.where(self.metric.taken, self.values, np.nan) if self.metric else self.values

    def matters(self, before: float, after: float) -> bool:
        return not self.metric or abs(after - before) >= self.metric.least

    @property
    def can_regress(self) -> bool:
        return not self.retired and (not self.metric or self.metric.blocks)

    @property
    def edits(self) -> list[int]:
        """The points at which the benchmark's source changed."""
        return [
            newer.point
            for older, newer in pairwise(self.editions)
            if older.version and newer.version and older.version != newer.version
        ]


class Change(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A step in one series, or its creep."""

    series: int
    kind: Literal["step", "creep"]
    position: int  # the first commit that shows it; for creep, the last that adds to it
    since: int  # the last commit measured without it
    likely: tuple[int, int]  # the cause lies after the first of these, up to the second
    before: float
    after: float
    worse: bool
    open: bool
    provisional: bool = False  # only the newest commit shows it
    marks: list[str] = []  # what else changed there: "driver 550 → 570", "benchmark edited"
    outcome: Outcome | None = None
    issue: str | None = None  # its address
    witness: int | None = None  # the track whose results placed it, where its own has none


class History(Struct, frozen=True, kw_only=True):
    project: str
    branch: str
    commit_url: str  # a commit's hash is added to it; empty if there is none
    commits: list[Commit]
    tracks: list[Track]
    series: list[Series]
    changes: list[Change] = []
    tags: dict[str, int] = {}  # the depth of each on the branch, whether or not it has results
    notices: list[str] = []

    def aside(self, track: Track) -> NDArray[np.bool_]:
        """The points of other branches. They lack this one's changes, and would read as steps."""
        elsewhere = np.array([self.commits[p].place == "elsewhere" for p in track.positions])
        return np.zeros(len(elsewhere), bool) if elsewhere.all() else elsewhere
