"""Which of base's builds each of head's is compared with, and which pairs to compile first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from statistics import median_low

from kernelwatch.inspecting.evidence import KernelName, Launch, Outcome, Recording


@dataclass(frozen=True, eq=False)
class Pair:
    case: str
    base: Launch | None
    head: Launch | None
    is_extra: bool = False  # head adds its build beside base's, as another config of a tuner
    more_work: str | None = None  # in words, if the case gives the kernel more to do on head

    @property
    def launch(self) -> Launch:
        launch = self.head or self.base
        assert launch is not None
        return launch

    @property
    def keys(self) -> tuple[str | None, str | None]:
        return self.base.key if self.base else None, self.head.key if self.head else None

    @property
    def needs_compiling(self) -> bool:
        return self.head is not None and len(set(self.keys)) > 1

    @property
    def is_compared(self) -> bool:
        return self.base is not None and self.needs_compiling

    @cached_property
    def traits(self) -> set[tuple[str, str]]:
        return {*self.launch.constants.items(), *self.launch.types.items()}


def pairs_of(base: Recording, head: Recording) -> dict[KernelName, list[Pair]]:
    """Each distinct pair once, under the first case that has it."""
    kernels: dict[KernelName, dict[object, Pair]] = {}
    for case in {**head.outcomes, **base.outcomes}:
        old, new = (side.outcomes.get(case, Outcome()) for side in (base, head))
        more = {} if old.error or old.guess or new.guess else _more_work(old.launches, new.launches)
        for pair in _paired(case, old.launches, new.launches):
            pairs = kernels.setdefault(pair.launch.kernel, {})
            first = pairs.setdefault(pair.keys, pair)
            if not first.more_work and pair.launch.kernel in more:
                pairs[pair.keys] = replace(first, more_work=more[pair.launch.kernel])
    return {kernel: list(pairs.values()) for kernel, pairs in kernels.items()}


def _more_work(base: Sequence[Launch], head: Sequence[Launch]) -> dict[KernelName, str]:
    """Other code may rightly have another grid, so grids are compared only for the same builds."""
    found = {}
    for kernel in {launch.kernel for launch in head}:
        sides = [[x for x in side if x.kernel == kernel and x.count] for side in (base, head)]
        was, now = (sum(launch.count for launch in side) for side in sides)
        few, many = (sum(launch.programs for launch in side) for side in sides)
        if 0 < was < now:
            found[kernel] = f"more launches in one case ({was:,} → {now:,})"
        elif 0 < 2 * few <= many and {x.key for x in sides[0]} == {x.key for x in sides[1]}:
            found[kernel] = f"a larger grid for the same code ({few:,} → {many:,} programs)"
    return found


def _paired(case: str, base: Sequence[Launch], head: Sequence[Launch]) -> Iterator[Pair]:
    olds, news = ({launch.key: launch for launch in side} for side in (base, head))
    for key in [key for key in news if key in olds]:
        yield Pair(case, olds.pop(key), news.pop(key))
    was, now = ({launch.kernel[1] for launch in side} for side in (base, head))
    renamed = {*(was ^ now)} if len(was - now) == len(now - was) == 1 else set()
    traits = {id(launch): _traits(launch) for launch in (*base, *head)}
    candidates = [
        (old, new)
        for old, new in product(base, news.values())
        if old.kernel[1] == new.kernel[1] or {old.kernel[1], new.kernel[1]} == renamed
    ]
    candidates.sort(key=lambda pair: len(traits[id(pair[0])] ^ traits[id(pair[1])]))
    for old, new in candidates:
        if old.key in olds and new.key in news:
            yield Pair(case, olds.pop(old.key), news.pop(new.key))
    for old, new in candidates:
        if new.key in news:
            yield Pair(case, old, news.pop(new.key), is_extra=True)
    yield from (Pair(case, None, new) for new in news.values())
    yield from (Pair(case, old, None) for old in olds.values())


def _traits(launch: Launch) -> set[object]:
    return {launch.kernel, *(launch.constants | launch.arguments).items(), *launch.types.items()}


def most_telling_first(pairs: Sequence[Pair]) -> Iterator[Pair]:
    """The most work for a warp is likeliest to spill. Then come those least like the others.

    A tuner's extremes take long to compile and seldom win, so its middling configs go first.
    """
    loads = {pair: _load(pair) for pair in pairs}
    for case in {pair.case for pair in pairs}:
        if trials := [p for p in pairs if p.case == case and p.launch.is_trial]:
            middle = median_low(loads[pair] for pair in trials)
            loads |= {pair: middle - 100 * abs(loads[pair] - middle) for pair in trials}
    waiting, seen = sorted(pairs, key=loads.__getitem__, reverse=True), set[tuple[str, str]]()
    while any(pair.traits - seen for pair in waiting):
        pair = max(waiting, key=lambda pair: min(len(pair.traits - seen), 2))
        waiting.remove(pair)
        seen |= pair.traits
        yield pair
    yield from waiting


def _load(pair: Pair) -> float:
    sizes = {name: int(text) for name, text in pair.launch.constants.items() if text.isdecimal()}
    warps = sizes.pop("num_warps", 1)
    return sum(math.log2(size) for size in sizes.values() if size) - math.log2(warps)
