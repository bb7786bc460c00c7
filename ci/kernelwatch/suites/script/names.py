"""Naming a script's timing calls as cases, each by the least that tells it from the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeVar

from kernelwatch.suites.script.calls import (
    CALLEE,
    LINE,
    SIZE,
    STEP,
    TIMED,
    Fact,
    Facts,
    Place,
    Rank,
    Script,
    ScriptCase,
    TimingCall,
    benchmark_name,
    digest,
    numbered,
    tuners_among,
)
from kernelwatch.worker.protocol import BenchmarkInfo, CaseRef
from kernelwatch_reports.comparison import case_label

_MOST_NAMED_AT_ONCE = 6
_Item = TypeVar("_Item")


def label_of(case: CaseRef) -> str:
    return case_label(case.benchmark.name, case.params)


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def name_calls(script: Script, calls: Sequence[TimingCall]) -> list[CaseRef]:
    tuners = tuners_among(list(calls))
    kept = [order for order, call in enumerate(calls) if tuners.isdisjoint(call.through)]
    cases: list[ScriptCase] = []
    for members in grouped(kept, lambda order: (calls[order].benchmark, calls[order].is_point)):
        name = _name_points if calls[members[0]].is_point else _name_others
        cases += name(script, calls, members)
    cases.sort(key=lambda case: case.order or 0)
    return list(with_own_labels(cases))


def with_own_labels(cases: list[ScriptCase]) -> list[ScriptCase]:
    """A label shows only values, so `m=1024` in one loop and `n=1024` in the next give the same."""
    taken, renamed = set(map(label_of, cases)), {}
    for rivals in (group for group in grouped(cases, label_of) if len(group) > 1):
        facts = [TIMED, *sorted({fact for case in rivals for fact in case.call.stable_facts})]
        shared = [fact for fact in facts if all(case.call.facts.get(fact) for case in rivals)]
        telling = [f for f in shared if len({c.call.facts[f] for c in rivals}) == len(rivals)]
        for case in rivals:
            told = case.params | _params({f: case.call.facts[f] for f in telling[:1]}, {})
            tries = (numbered(told, number - 1) if number else told for number in count())
            params = next(p for p in tries if case_label(case.benchmark.name, p) not in taken)
            renamed[case.order] = replace(case, params=params)
            taken.add(label_of(renamed[case.order]))
    return [renamed.get(case.order, case) for case in cases]


def _name_others(
    script: Script, calls: Sequence[TimingCall], members: list[int]
) -> Iterator[ScriptCase]:
    names = _short_names(calls, members)

    def always(order: int) -> Facts:
        return {f: calls[order].facts[f] for f in (CALLEE, SIZE) if f in calls[order].facts}

    for alike in grouped(members, lambda order: tuple(always(order).items())):
        for number, case in _cases(script, calls, alike, always(alike[0])):
            params = _params(case.home.facts, names)
            if case.call.search:  # a worker also passes calls that are no cases, and look alike
                place = Place(case.call.benchmark, case.call.facts)
                case = replace(case, home=place, abroad=place)
            if case.call.has_backward:
                params[CALLEE.name] = f"{params[CALLEE.name][:-1]} with backward'"
            yield replace(case, params=numbered(params, number) if number else params)


def _name_points(
    script: Script, calls: Sequence[TimingCall], members: list[int]
) -> Iterator[ScriptCase]:
    def labels(order: int) -> Facts:
        return {f: v for f, v in calls[order].facts.items() if f.rank == Rank.LABEL and f != STEP}

    for alike in grouped(members, lambda order: tuple(labels(order).items())):
        lines = grouped(alike, lambda order: calls[order].facts.get(LINE))
        for point in lines:
            line = {LINE: calls[point[0]].facts.get(LINE)} if len(lines) > 1 else {}
            timed = [order for order in point if STEP not in calls[order].facts]
            for step in grouped(point, lambda order: calls[order].facts.get(STEP)):
                known = labels(step[0]) | line | {STEP: calls[step[0]].facts.get(STEP)}
                for _, case in _cases(script, calls, step, known):
                    params = _params(known, {})
                    # A point returns its last call's time, so that call gets the point's own name.
                    if case.order in timed[:-1]:
                        params = numbered(params, timed.index(case.order))
                    yield replace(case, params=params)


def _cases(
    script: Script, calls: Sequence[TimingCall], members: list[int], known: Facts
) -> Iterator[tuple[int, ScriptCase]]:
    """Without their parameters. Each comes with its number among those with the same facts."""
    info = BenchmarkInfo(
        name=benchmark_name(script, calls[members[0]].benchmark),
        entry=script,
        version=script.version,
        is_kernel=True,
        timeout=script.timeout,
    )
    for facts, alike in _split(calls, members, known):
        repeats: dict[tuple[str, ...], Iterator[int]] = defaultdict(count)
        for number, order in enumerate(alike):
            call = calls[order]
            repeat = next(repeats[call.through])
            place = Place(call.benchmark, facts, call.is_point, call.through, repeat)
            case = ScriptCase(
                *(info, {}, order),
                order=order,
                footprint=call.footprint,
                identity=_identity(script, call, number),
                calls_a_step=call.calls_a_step,
                call=call,
                home=place,
                abroad=place,
                twins=len(alike),
            )
            yield number, case


def _identity(script: Script, call: TimingCall, number: int) -> str:
    """Its second half leaves out the statement, into which another call may be put."""
    rest = {f: v for f, v in call.facts.items() if (f.rank, f.name) != (Rank.SOURCE, "call")}
    return "-".join(digest(script.name, call.identity(f), number) for f in (call.facts, rest))


def _split(
    calls: Sequence[TimingCall], members: list[int], known: Facts
) -> Iterator[tuple[Facts, list[int]]]:
    """Adds facts only to the calls that are still alike, so the others' names stay short."""
    values: dict[Fact, list[str | None]] = defaultdict(list)
    for member in members:
        for fact, value in calls[member].facts.items():
            values[fact].append(value)
    varying = [fact for fact in values if len(set(values[fact])) > 1]
    varying = varying or [f for f in values if any(values[f]) and len(values[f]) < len(members)]
    if not varying:
        yield known, members
        return
    best = min(varying, key=lambda fact: fact.rank)
    # A sweep's loops may lie in several functions.
    is_loop = best.rank in (Rank.LOOP, Rank.PROJECTS_LOOP)
    alike = [f for f in varying if f.rank == best.rank and (is_loop or f.place == best.place)]
    chosen = alike[:_MOST_NAMED_AT_ONCE]
    for part in grouped(members, lambda member: tuple(map(calls[member].facts.get, chosen))):
        yield from _split(calls, part, known | {f: calls[part[0]].facts.get(f) for f in chosen})


def _short_names(calls: Sequence[TimingCall], members: list[int]) -> dict[Fact, str]:
    """A value that is handed down as `kernel_mode` and then `mode` gets the shorter name."""
    facts = {f: None for member in members for f in calls[member].facts if f.rank <= Rank.SOURCE}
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
        for fact in facts
        if fact.rank != Rank.LABEL
    }


def _params(facts: Facts, names: dict[Fact, str]) -> dict[str, str]:
    params: dict[str, str] = {}
    for fact, value in facts.items():
        if value is not None and params.setdefault(names.get(fact, fact.name), value) != value:
            params[f"{fact.name} in {fact.place}"] = value
    return params
