"""A benchmark's cases summed up by parameter: which values got slower, and which faster."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from kernelwatch_reports.comparison import Case
from kernelwatch_reports.findings import TIMED, slowdown
from kernelwatch_reports.render.case_names import (
    benchmark_name,
    in_natural_order,
    natural_ranks,
    value_text,
)
from kernelwatch_reports.render.formatting import code, count_of, format_factor, join_words, worded
from kernelwatch_reports.render.summary import Family, family_of, leading_metric, to_sum_up

_FEWEST_CASES = 4
_MAX_AXES = 8
_MAX_REGIONS = 5
_MAX_LISTED_VALUES = 4
_SCORES = {"slower": 1, "unchanged": 0, "faster": -1}
# A cut must explain this share of the disagreement among the verdicts, or it only fits noise.
_LEAST_GAIN = 0.12
_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?(e[-+]?\d{1,2})?", re.ASCII)

_Region = list[int]  # indices of a sweep's cases


@dataclass(frozen=True)
class Axis:
    """A parameter, or one place in a tuple such as a shape, that varies between the cases."""

    name: str
    of_case: list[str]

    @cached_property
    def values(self) -> list[str]:
        return list(natural_ranks(self.of_case))

    @cached_property
    def is_numeric(self) -> bool:
        return all(map(_NUMBER.fullmatch, self.values))

    def span(self, values: list[str]) -> list[str]:
        """With the numbers that lie between them, as the words "from 64 to 512" would cover."""
        if not self.is_numeric:
            return values
        return self.values[self.values.index(values[0]) : self.values.index(values[-1]) + 1]


@dataclass(frozen=True)
class Sweep:
    name: str
    cases: list[Case]  # those that were timed or failed, in their natural order
    axes: list[Axis]

    @cached_property
    def sentence(self) -> str:
        """Such as "`gemm.Fp8` is 1.20x slower for `M` up to 512 (8 cases), and ..."."""
        decided = [index for index, case in enumerate(self.cases) if case.verdict in _SCORES]
        regions = self._regions(decided)
        clauses, strays = [], []
        for verdict in ("slower", "faster"):
            rest = {index for index in decided if self.cases[index].verdict == verdict}
            for region, limits in regions:
                if self._majority(region) == verdict:
                    clauses.append(self._clause(region, limits, verdict))
                    rest -= set(region)
            if rest:
                strays.append((verdict, rest))
        has_pattern = bool(clauses)
        for verdict, rest in strays:
            count = count_of(len(rest), "other case" if has_pattern else "case")
            clauses.append(f"{self._factors(sorted(rest))} {self.worded(verdict)} in {count}")
        said = ", and ".join(filter(None, (", ".join(clauses[:-1]), clauses[-1])))
        if not has_pattern:
            said += f" of {len(self.cases):,}, with no pattern by parameter"
        return f"{code(benchmark_name(self.name))} is {said}."

    @cached_property
    def _members(self) -> set[int]:
        return set(map(id, self.cases))

    def __contains__(self, case: Case) -> bool:
        return id(case) in self._members

    def worded(self, words: str) -> str:
        return worded(words, all(case.is_speed for case in self.cases))

    def by_value(self, axis: Axis) -> list[Family]:
        groups: dict[str, list[Case]] = defaultdict(list)
        for value, case in zip(axis.of_case, self.cases, strict=True):
            groups[value] += [case] * (case.verdict in TIMED)
        return [family_of(value, groups[value]) for value in axis.values if groups[value]]

    @cached_property
    def _cuttable(self) -> list[Axis]:
        """The axes, and the product of the sizes, which is often all that a kernel sees."""
        sizes = [a for a in self.axes if a.is_numeric and all(map(str.isdigit, a.values))]
        if len(sizes) < 2:
            return self.axes
        rows = zip(*(axis.of_case for axis in sizes), strict=True)
        products = [str(math.prod(map(int, row))) for row in rows]
        return [*self.axes, Axis(" × ".join(axis.name for axis in sizes), products)]

    def _regions(self, decided: _Region) -> list[tuple[_Region, dict[int, list[str]]]]:
        """A small decision tree's leaves, each with the values that it allows on some axes."""
        least = _LEAST_GAIN * _impurity(self._tally(decided))
        return self._grow(decided, {}, max(least, 0.5), _MAX_REGIONS)

    def _grow(
        self, region: _Region, limits: dict[int, list[str]], least: float, room: int
    ) -> list[tuple[_Region, dict[int, list[str]]]]:
        cuts = (
            cut for at in range(len(self._cuttable)) for cut in self._best_cut(region, at, limits)
        )
        gain, at, halves = max(cuts, key=lambda cut: cut[0], default=(0.0, 0, []))
        if room < 2 or gain < least:
            return [(region, limits)]
        leaves: list[tuple[_Region, dict[int, list[str]]]] = []
        for values in halves:
            allowed = set(values)
            half = [index for index in region if self._cuttable[at].of_case[index] in allowed]
            leaves += self._grow(half, limits | {at: values}, least, room - (len(leaves) or 1))
        is_useful = len({self._majority(leaf) for leaf, _ in leaves}) > 1
        return leaves if is_useful else [(region, limits)]

    def _best_cut(
        self, region: _Region, at: int, limits: dict[int, list[str]]
    ) -> Iterator[tuple[float, int, list[list[str]]]]:
        axis = self._cuttable[at]
        tallies: dict[str, Counter[str]] = defaultdict(Counter)
        for index in region:
            tallies[axis.of_case[index]][self.cases[index].verdict] += 1
        values = [value for value in limits.get(at, axis.values) if value in tallies]
        if not axis.is_numeric:
            values.sort(key=lambda value: _mean_score(tallies[value]))
        *lefts, whole = accumulate(tallies[value] for value in values)
        gains = [_impurity(whole) - _impurity(left) - _impurity(whole - left) for left in lefts]
        if gains:
            size = gains.index(max(gains)) + 1
            yield max(gains), at, [axis.span(values[:size]), axis.span(values[size:])]

    def _tally(self, region: _Region) -> Counter[str]:
        return Counter(self.cases[index].verdict for index in region)

    def _majority(self, region: _Region) -> str:
        verdict, count = self._tally(region).most_common(1)[0]
        return verdict if count >= 0.7 * len(region) else "unchanged"

    def _clause(self, region: _Region, limits: dict[int, list[str]], verdict: str) -> str:
        moved = [index for index in region if self.cases[index].verdict == verdict]
        allowed = [(self._cuttable[at], set(values)) for at, values in limits.items()]
        # The region's inconclusive cases count too, since the words cover them.
        total = sum(
            all(axis.of_case[index] in values for axis, values in allowed)
            for index in range(len(self.cases))
        )
        count = f"{len(moved):,} of " * (len(moved) < total) + count_of(total, "case")
        change = f"{self._factors(moved)} {self.worded(verdict)}"
        if not limits:
            return f"{change} in {'all ' * (len(moved) == total)}{count}"
        where = " with ".join(_condition(axis, values) for axis, values in allowed)
        return f"{change} for {where} ({count})"

    def _factors(self, region: _Region) -> str:
        ratios = [slowdown(self.cases[index]) or 1.0 for index in region]
        factors = [max(ratio, 1 / ratio) for ratio in ratios]
        return " to ".join(dict.fromkeys(map(format_factor, (min(factors), max(factors)))))


def sweeps(cases: Sequence[Case]) -> dict[str, Sweep]:
    """By name, each benchmark with several cases, of which at least two changed."""
    timed: dict[str, list[Case]] = defaultdict(list)
    for case in to_sum_up(cases):
        timed[case.name].append(case)
    failed: dict[tuple[str, ...], list[Case]] = defaultdict(list)
    for case in cases:
        if case.verdict in ("wrong", "broken"):
            failed[(case.name, *case.params)].append(case)
    found = {}
    for name, members in timed.items():
        changed = sum(case.verdict in ("slower", "faster") for case in members)
        if len(members) >= _FEWEST_CASES and changed > 1:
            shapes = dict.fromkeys((name, *case.params) for case in members)
            ordered = in_natural_order([*members, *(c for shape in shapes for c in failed[shape])])
            if axes := _axes(ordered):
                found[name] = Sweep(name, ordered, axes)
    return found


def sweep_of(case: Case, found: dict[str, Sweep]) -> Sweep | None:
    sweep = found.get(case.name)
    return sweep if sweep and case in sweep else None


def gathered(
    cases: Sequence[Case], found: dict[str, Sweep], most: int
) -> tuple[list[Case], list[list[Case]]]:
    """The cases to list singly, and each sweep that has over `most` here, all in their order.

    A case that fails, or whose news is a metric, is not what its sweep's sentence speaks of.
    """
    groups: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if sweep_of(case, found) and is_plainly_timed(case):
            groups[case.name].append(case)
    long = [group for group in groups.values() if len(group) > most]
    folded = {id(case) for group in long for case in group}
    return [case for case in cases if id(case) not in folded], long


def is_plainly_timed(case: Case) -> bool:
    return case.verdict in TIMED and not leading_metric(case)


def _axes(cases: list[Case]) -> list[Axis]:
    """A script's calls have only the parameters that tell them apart, so some may lack one."""
    axes: list[Axis] = []
    for name in dict.fromkeys(name for case in cases for name in case.params):
        values = [value_text(case.params.get(name, "unset")) for case in cases]
        for axis in _components(name, values):
            if len(axis.values) > 1 and not any(_move_together(axis, each) for each in axes):
                axes.append(axis)
            if len(axes) > _MAX_AXES:
                return []
    return axes


def _components(name: str, values: list[str]) -> list[Axis]:
    """A shape, "(16, 4096)", and a pytest id, "16-bf16", hold several parameters."""
    if not (whole := Axis(name, values)).is_numeric:
        for separator, brackets in ((", ", "()[]"), ("-", "")):
            parts = [value.strip(brackets).split(separator) for value in values]
            if 1 < len(parts[0]) <= _MAX_AXES and all(len(p) == len(parts[0]) for p in parts):
                columns = zip(*parts, strict=True)
                axes = [Axis(f"{name}[{at}]", list(each)) for at, each in enumerate(columns)]
                if any(axis.is_numeric for axis in axes):
                    return axes
    return [whole]


def _move_together(one: Axis, other: Axis) -> bool:
    pairs = set(zip(one.of_case, other.of_case, strict=True))
    return len(pairs) == len(one.values) == len(other.values)


def _impurity(tally: Counter[str]) -> float:
    """Gini's, times the number of cases."""
    return tally.total() - math.fsum(count**2 for count in tally.values()) / tally.total()


def _mean_score(tally: Counter[str]) -> float:
    return sum(_SCORES[verdict] * count for verdict, count in tally.items()) / tally.total()


def _condition(axis: Axis, allowed: set[str]) -> str:
    values = [value for value in axis.values if value in allowed]
    if len(values) == 1:
        return code(f"{axis.name}={values[0]}")
    name, first, last = code(axis.name), values[0], values[-1]
    if not axis.is_numeric:
        rest = len(values) - _MAX_LISTED_VALUES
        listed = [*map(code, values[:_MAX_LISTED_VALUES]), *[count_of(rest, "other")] * (rest > 0)]
        return f"{name} of {join_words(listed)}"
    if first == axis.values[0]:
        return f"{name} up to {last}"
    return f"{name} from {first} " + ("up" if last == axis.values[-1] else f"to {last}")
