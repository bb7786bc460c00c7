"""A script's timing calls, and how a worker finds one. The controller shares this."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from kernelwatch.worker.protocol import CaseRef, Entry


class TimerSpec(NamedTuple):
    """A timing function of the project's own."""

    name: str  # with its module, unless the script itself defines it
    closure: str
    seconds: float  # in the unit that it returns
    args: str | None
    kwargs: str | None
    returns: int | None


@dataclass(frozen=True)
class Script(Entry):
    is_script = True

    path: str = ""  # from the repository's root, as are `folder` and `files`
    arguments: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    module: str | None = None  # if it is run with -m
    tests: tuple[str, ...] = ()  # if pytest runs it, the arguments that say where to look
    files: tuple[str, ...] = ()  # itself, or pytest's test files and their conftest.py
    folder: str | None = None  # holds it and its helpers
    submodules: tuple[str, ...] = ()
    timers: tuple[TimerSpec, ...] = ()
    version: str = ""
    runs_closures: bool = False  # it fails unless even the calls that are left out are made once
    is_rehearsal: bool = False  # it is run only to measure the figures that later runs are told


@dataclass(frozen=True)
class Search:
    """Where to look for a script's calls into the project, if it has a timer of its own."""

    is_whole: bool  # it makes no known timing call, so all count, and not only those in `timers`
    timers: frozenset[str] = frozenset()  # the functions that it hands what to time
    files: frozenset[str] = frozenset()  # of a harness in the project, which chooses that itself
    has_started_python: bool = False  # in another process
    sites: frozenset[str] | None = None  # where its cases lie, once they have been listed


class Rank(IntEnum):
    """How good a name a fact makes. The best that tells calls apart is used."""

    LABEL = 0  # given by the script's author
    LOOP = 1
    CALLER = 2  # an argument of a caller, or the variable that takes the time
    CLOSURE = 3
    SOURCE = 4
    PROJECTS_LOOP = 5  # in a harness that lies in the project
    PROJECTS_CALLER = 6
    DETAIL = 7
    HELD = 8  # the value of a variable that the closure or a loop holds


class Fact(NamedTuple):
    """Something that is known at a timing call. Facts with one rank and place go together."""

    rank: Rank
    place: str
    name: str

    @property
    def is_stable(self) -> bool:
        """The others may follow the time of day, the free memory or the code under test."""
        is_value = self.rank in (Rank.CALLER, Rank.PROJECTS_CALLER, Rank.HELD)
        return not is_value and self != SHAPES


Facts = dict[Fact, str | None]

SHAPES = Fact(Rank.SOURCE, "shapes", "shapes")
TIMED = Fact(Rank.DETAIL, "closure", "timed")  # its text, or its name
PLOT = Fact(Rank.DETAIL, "perf_report", "plot")  # all that is known of it, whatever it is named
LINE = Fact(Rank.DETAIL, "perf_report", "line name")
CALLEE = Fact(Rank.LABEL, "call", "call")  # for a call into the project that is itself the case
SIZE = Fact(Rank.LABEL, "call", "size")
STEP = Fact(Rank.LABEL, "perf_report", "failure at")  # what a point does after its timing calls


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class TimingCall:
    benchmark: str  # a plot's name, a Timer's label or a function of the script; may be empty
    facts: Facts
    is_point: bool = False  # of a `perf_report`, whose labels all go into its name
    through: tuple[str, ...] = ()  # the project's functions that led to the timing function
    uses: frozenset[str] = (
        frozenset()
    )  # those of earlier calls that it runs, or whose result it holds
    holds_project: bool = False  # it holds something of the project's that no trace would show
    footprint: float = 0.0
    failed_check: str | None = None  # the assertion that its point failed after timing
    search: Search | None = None  # if it is a call into the project
    has_backward: bool = False
    calls_a_step: int = 1

    @property
    def stable_facts(self) -> Facts:
        return {fact: value for fact, value in self.facts.items() if fact.is_stable}

    def identity(self, facts: Facts) -> str:
        """By these of its facts. No other call bears on it, as one may on a plot's name."""
        return digest("" if self.is_point else self.benchmark, sorted(facts.items()))


@dataclass(frozen=True)
class Place:
    """The call numbered `repeat` among those that fit it."""

    benchmark: str
    facts: Facts
    is_point: bool = False
    through: tuple[str, ...] = ()
    repeat: int = 0

    def fits(self, call: TimingCall) -> bool:
        is_alike = (self.benchmark, self.is_point) == (call.benchmark, call.is_point)
        return is_alike and self.through == call.through and self.describes(call)

    def describes(self, call: TimingCall) -> bool:
        return all(call.facts.get(fact) == value for fact, value in self.facts.items())

    def may_lie_in(self, point: TimingCall) -> bool:
        is_alike = (self.is_point, self.benchmark) == (point.is_point, point.benchmark)
        return is_alike and all(
            self.facts.get(f, value) == value for f, value in point.facts.items()
        )


@dataclass(frozen=True, kw_only=True)
class ScriptCase(CaseRef):
    call: TimingCall
    home: Place  # where it was listed
    abroad: Place  # on the other side, which may make other calls around it
    twins: int = 1  # how many calls, with itself, nothing but their order tells apart

    @property
    def place(self) -> Place:
        return self.abroad if self.index is None else self.home


def benchmark_name(script: Entry, benchmark: str) -> str:
    return f"{script.name}::{benchmark}" if benchmark else script.name


def numbered(params: dict[str, str], repeat: int) -> dict[str, str]:
    return {**params, "call number": f"#{repeat + 1}"}


def tuners_among(calls: list[TimingCall]) -> set[str]:
    """The project's functions that time things on behalf of what another call times."""
    return {name for call in calls for name in call.uses.difference(call.through)}
