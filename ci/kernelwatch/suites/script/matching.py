"""Which of head's timing calls are which of base's. Neither a name nor a number says so.

A name depends on the calls beside it, and the project may decide what those are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial

from kernelwatch.suites.script.calls import CALLEE, Place, ScriptCase
from kernelwatch.suites.script.names import grouped, label_of
from kernelwatch.worker.protocol import CaseRef

_Cases = dict[str, CaseRef]  # by label
_Key = Callable[[ScriptCase], Hashable]


def matched(head: _Cases, base: _Cases) -> tuple[_Cases, _Cases]:
    """Head's calls take the names that they have on base, and each learns its place there."""
    new, old = ([c for c in side.values() if isinstance(c, ScriptCase)] for side in (head, base))
    on_base = _partners(new, old)
    on_head = {label_of(case): head[label] for label, case in on_base.items()}
    heads: _Cases = {}
    for label, case in head.items():
        if isinstance(case, ScriptCase):
            case = replace(case, abroad=_place_abroad(case, partner := on_base.get(label)))
            if partner:
                info = replace(case.benchmark, name=partner.benchmark.name)
                case = replace(case, benchmark=info, params=partner.params, listed_as=label)
            elif label in base:  # where it stands for another call
                case = replace(case, params={**case.params, "only on": "head"})
        heads[label_of(case)] = case
    bases = {
        label_of(c): replace(c, abroad=_place_abroad(c, on_head.get(label_of(c)))) for c in old
    }
    return heads, {**base, **bases}


def as_recorded(cases: _Cases, names: Mapping[str, tuple[str, dict[str, str]]]) -> _Cases:
    """Calls keep the names that they had, by their identities, before others joined them."""
    found: _Cases = {}
    today = Counter(_kind(case.identity) for case in cases.values())
    kinds = {_kind(g[0]): [names[each] for each in g] for g in grouped(names, _kind)}
    for label, case in cases.items():
        own, kind = (case.benchmark.name, case.params), _kind(case.identity)
        first, *others = kinds.get(kind, [own])
        is_alone = today[kind] == 1 and all(other == first for other in others)
        name, params = names.get(case.identity or "", first if is_alone else own)
        info = replace(case.benchmark, name=name)
        renamed = replace(case, benchmark=info, params=params, listed_as=label)
        is_taken = label_of(renamed) in cases or label_of(renamed) in found
        found |= {label: case} if is_taken else {label_of(renamed): renamed}
    return found


def _kind(identity: str | None) -> str | None:
    return identity and identity.rpartition("-")[2]


def _partners(head: list[ScriptCase], base: list[ScriptCase]) -> dict[str, ScriptCase]:
    """Base's calls, by their labels on head."""
    versions = {case.benchmark.version for case in head}
    unedited = versions.intersection(case.benchmark.version for case in base)
    found: dict[str, ScriptCase] = {}

    def match(key: _Key, is_same: Callable[[ScriptCase, ScriptCase], bool]) -> None:
        def alone(cases: list[ScriptCase]) -> dict[Hashable, ScriptCase]:
            return {whole(g[0]): g[0] for g in grouped(cases, whole) if len(g) == 1}

        def whole(case: ScriptCase) -> Hashable:
            # If the project makes more or fewer twins, nothing says which are left.
            twins = case.twins if case.benchmark.version in unedited else None
            return case.benchmark.entry.name, twins, key(case)

        taken, olds = set(map(label_of, found.values())), alone(base)
        for known, new in alone(head).items():
            if (old := olds.get(known)) and label_of(old) not in taken and is_same(new, old):
                found.setdefault(label_of(new), old)

    def is_same_by_label(new: ScriptCase, old: ScriptCase) -> bool:
        """An edited call keeps its name. But a point's calls are named by their order."""
        is_by_order = new.call.is_point and len(new.home.facts) != len(old.home.facts)
        return not (is_by_order and new.benchmark.version in unedited)

    def is_same_by_facts(new: ScriptCase, old: ScriptCase) -> bool:
        """A name that the script calls may have come to stand for another of the project's."""
        return CALLEE in new.call.facts or old.home.describes(new.call)

    def without(names: tuple[str, ...], case: ScriptCase) -> Hashable:
        facts = {f: value for f, value in case.call.stable_facts.items() if f.name not in names}
        return case.call.identity(facts), case.home.repeat

    match(lambda case: case.identity, lambda new, old: True)
    # The statement around a call changes when another call is put into it.
    for ignored in ((), ("call",)):
        match(partial(without, ignored), is_same_by_facts)
    match(label_of, is_same_by_label)
    return found


def _place_abroad(case: ScriptCase, partner: CaseRef | None) -> Place:
    """Its own place would fit whichever call comes first among those that only the other makes."""
    if not isinstance(partner, ScriptCase):
        return replace(case.home, facts=case.call.stable_facts | case.home.facts)
    known = case.call.stable_facts | case.home.facts | partner.home.facts
    agreed = {
        fact: value
        for fact, value in known.items()
        if case.call.facts.get(fact) == value == partner.call.facts.get(fact)
    }
    # An edited script runs on both sides, so the partner's place need not exist under it.
    place = partner.home if partner.benchmark.version == case.benchmark.version else case.home
    return replace(place, facts=agreed | place.facts)
