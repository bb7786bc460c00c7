"""A script's timing calls, and their names as cases. The controller and the workers share this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from kernelwatch.worker.protocol import BenchmarkInfo, CaseRef, Entry

_MOST_NAMED_AT_ONCE = 6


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

    path: str = ""  # from the repository's root, as is `folder`
    arguments: tuple[str, ...] = ()
    folder: str | None = None  # holds it and its helpers
    kernel_files: tuple[str, ...] = ()  # there, but part of the code under test
    submodules: tuple[str, ...] = ()
    timers: tuple[TimerSpec, ...] = ()
    version: str = ""
    runs_closures: bool = False  # it fails unless even the calls that are left out are made once


class Rank(IntEnum):
    """How good a name a fact makes. The best that tells calls apart is used."""

    LABEL = 0  # given by the script's author
    LOOP = 1
    CALLER = 2  # an argument of a caller, or the variable that takes the time
    CLOSURE = 3
    SOURCE = 4


class Fact(NamedTuple):
    """Something that is known at a timing call. Facts with one rank and place go together."""

    rank: Rank
    place: str
    name: str


Facts = dict[Fact, str | None]


@dataclass(frozen=True)
class TimingCall:
    benchmark: str  # a plot's name, a Timer's label or a function of the script; may be empty
    facts: Facts
    is_point: bool = False  # of a `perf_report`, whose facts all go into its name
    footprint: float = 0.0

    def fits(self, benchmark: str, facts: Facts) -> bool:
        return self.benchmark == benchmark and all(self.facts.get(f) == facts[f] for f in facts)


@dataclass(frozen=True)
class ScriptCase(CaseRef):
    """It is the call numbered `repeat` among those that fit `group` and `facts`."""

    group: str = ""
    facts: Facts = field(default_factory=dict)
    repeat: int = 0

    @property
    def place(self) -> tuple[Entry, str, Facts, int]:
        return self.benchmark.entry, self.group, self.facts, self.repeat


def benchmark_name(script: Entry, benchmark: str) -> str:
    return f"{script.name}::{benchmark}" if benchmark else script.name


def name_calls(script: Script, calls: Sequence[TimingCall]) -> list[CaseRef]:
    groups: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for order, call in enumerate(calls):
        groups[call.benchmark, call.is_point].append(order)
    cases = []
    for (benchmark, is_point), members in groups.items():
        info = BenchmarkInfo(
            name=benchmark_name(script, benchmark),
            entry=script,
            version=script.version,
            is_kernel=True,
            timeout=script.timeout,
        )
        names = _short_names(calls, members)
        for facts, alike in _points(calls, members) if is_point else _split(calls, members, {}):
            params = _params(facts, names)
            for repeat, order in enumerate(alike):
                # A point returns its last call's time, so that call gets the point's own name.
                is_plain = order == alike[-1] if is_point else repeat == 0
                case = ScriptCase(info, params, None, group=benchmark, facts=facts, repeat=repeat)
                case = case if is_plain else replace(case, params=numbered(params, repeat))
                cases.append(replace(case, order=order, footprint=calls[order].footprint))
    return sorted(cases, key=lambda case: case.order or 0)


def numbered(params: dict[str, str], repeat: int) -> dict[str, str]:
    return {**params, "call number": f"#{repeat + 1}"}


def _points(calls: Sequence[TimingCall], members: list[int]) -> Iterator[tuple[Facts, list[int]]]:
    points = defaultdict(list)
    for member in members:
        points[tuple(calls[member].facts.items())].append(member)
    return ((dict(facts), alike) for facts, alike in points.items())


def _split(
    calls: Sequence[TimingCall], members: list[int], known: Facts
) -> Iterator[tuple[Facts, list[int]]]:
    """Adds facts only to the calls that are still alike, so one call's name spares the others."""
    values: dict[Fact, set[str | None]] = defaultdict(set)
    for member in members:
        for fact, value in calls[member].facts.items():
            values[fact].add(value)
    varying = [fact for fact in values if len(values[fact]) > 1]
    if not varying:
        yield known, members
        return
    best = min(varying, key=lambda fact: fact.rank)
    # A sweep's loops may lie in several functions.
    alike = [f for f in varying if f[:2] == best[:2] or f.rank == best.rank == Rank.LOOP]
    chosen = alike[:_MOST_NAMED_AT_ONCE]
    parts = defaultdict(list)
    for member in members:
        parts[tuple(map(calls[member].facts.get, chosen))].append(member)
    for shown, part in parts.items():
        yield from _split(calls, part, {**known, **dict(zip(chosen, shown, strict=True))})


def _short_names(calls: Sequence[TimingCall], members: list[int]) -> dict[Fact, str]:
    """A value that is handed down as `kernel_mode` and then `mode` gets the shorter name."""
    facts = {fact: None for member in members for fact in calls[member].facts}
    series = {fact: tuple(calls[member].facts.get(fact) for member in members) for fact in facts}
    return {
        fact: min(
            (
                other.name
                for other in facts
                if f"_{fact.name}".endswith(f"_{other.name}") and series[other] == series[fact]
            ),
            key=len,
        )
        if fact.rank != Rank.LABEL
        else fact.name
        for fact in facts
    }


def _params(facts: Facts, names: dict[Fact, str]) -> dict[str, str]:
    params: dict[str, str] = {}
    for fact, value in facts.items():
        if value is not None and params.setdefault(names[fact], value) != value:
            params[f"{fact.name} in {fact.place}"] = value
    return params
