"""The sizes to try for a changed heuristic: tiny, odd, large and beside each boundary."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from kernelwatch.reach.changes import words_in
from kernelwatch.reach.heuristics import Heuristic, Row, numbers_in, with_numbers
from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.decide.state import CaseState
from kernelwatch.suites.tests.found import TestCase
from kernelwatch.tensors.axes import place_of
from kernelwatch.verdicts.decision import typical
from kernelwatch.worker.protocol import CaseRef

_USUAL_SIZES = (1, 3, 16, 67, 256, 1021, 4096)
_BESIDE = (-1, 0, 1)
_MOST_SIZES, _MOST_BENCHMARKS, _MOST_BOUNDARIES = 60, 3, 4
_MOST_GROWTH = 16  # beyond the largest size that is measured anyway
_FEW_ELEMENTS = 1 << 24  # a leading input may always have this many
_MOST_SECONDS = 1.0  # by which one call may take longer than the largest case
_LONG_AXIS, _LONG_ELEMENTS, _LONG_SECONDS = 2048, 1 << 22, 0.2
_COUNTED_THINGS = re.compile(r"(?:n_?|num_)?(rows|cols|columns|tokens|elements)")

Use = tuple[CaseState, Sequence[Heuristic]]  # a case, and the changed heuristics that it ran
_Key = tuple[str, str]  # a benchmark, and a test's call
_Family = tuple[_Key, list[Heuristic]]


@dataclass(eq=False)
class Sweep:
    """One case, at other values of one of its sizes."""

    parent: CasePlan
    what: str  # such as "rows" or "M"
    at: Callable[[int], CasePlan]
    largest: int  # of the values that are measured anyway
    divisors: Sequence[int] = ()  # the elements in a unit of it, for a threshold on those
    affordable: float = math.inf  # beyond this, one call would take too long
    sizes: list[int] = field(default_factory=list)

    @property
    def limit(self) -> float:
        cheap = _FEW_ELEMENTS // max(self.divisors, default=_FEW_ELEMENTS)
        return min(max(_MOST_GROWTH * self.largest, _USUAL_SIZES[-1], cheap), self.affordable)

    def words(self, first: int, last: int) -> str:
        span = f"{first:,}" if first == last else f"{first:,} to {last:,}"
        if counted := _COUNTED_THINGS.fullmatch(self.what):
            return f"{span} {counted[1]}" if last > 1 else f"1 {counted[1][:-1]}"
        return f"{self.what} = {span}"


def sweeps_for(uses: Sequence[Use], *, lengthen: bool = False) -> list[Sweep]:
    """The likeliest sizes get the room. To `lengthen` also tries the axes that no test grew."""
    by_name: dict[_Key, list[Use]] = {}
    for use in uses:
        plan = use[0].plan
        by_name.setdefault((plan.name, plan.params.get("call", "")), []).append(use)
    states = {key: [state for state, _ in family] for key, family in by_name.items()}
    axes = cache(lambda key: list(_axes(states[key])))
    in_tables = list(_along_tables(list(by_name.values())))
    wishes = [(0, sweep, size) for sweep, sizes in in_tables for size in sizes]
    tables = {each.file for _, used in uses for each in used if in_tables and each.rows}
    for key, used in _searched(by_name, tables):
        # In turns, so that base's threshold gets a place beside head's.
        turns = itertools.zip_longest(*(each.numbers for each in used))
        numbers = list(dict.fromkeys(n for turn in turns for n in turn if n))[:_MOST_BOUNDARIES]
        elements = _affordable(states[key])
        for place, sweep in enumerate(axes(key)):
            sweep.affordable = elements / max(sweep.divisors, default=1)
            for (turn, n), d in itertools.product(enumerate(numbers), (1, *sweep.divisors)):
                rank = 1 + turn // 2 + bool(place and d > 1)
                wishes += [(rank, sweep, n // d + step) for step in _BESIDE]
            usual = (*_USUAL_SIZES, 2 * sweep.largest + 1)
            wishes += [(1 + 3 * bool(place), sweep, n) for n in usual]
    of_tests = [key for key in states if states[key][0].plan.is_test]
    for key in of_tests[: _MOST_BENCHMARKS * lengthen]:
        wishes += [(0, each, n) for each in axes(key)[1:] for n in _long(each, states[key])]
    wishes.sort(key=lambda wish: wish[0])
    valid = dict.fromkeys((sweep, size) for _, sweep, size in wishes if 0 < size <= sweep.limit)
    chosen = list(valid)[:_MOST_SIZES]
    for sweep, size in sorted(chosen, key=lambda pair: pair[1]):
        sweep.sizes.append(size)
    return list(dict.fromkeys(sweep for sweep, _ in chosen))


def _searched(families: Mapping[_Key, Sequence[Use]], tables: set[str]) -> list[_Family]:
    """A few benchmarks with their heuristics, and at least one for each heuristic."""
    firsts, others, seen = list[_Family](), list[_Family](), set[object]()
    for key, family in families.items():
        used = [each for _, some in family for each in some if each.file not in tables]
        names = {(each.file, each.function and each.function.name) for each in used}
        if names:
            (others if names <= seen else firsts).append((key, used))
        seen |= names
    return firsts + others[: max(_MOST_BENCHMARKS - len(firsts), 0)]


def _long(sweep: Sweep, states: Sequence[CaseState]) -> list[int]:
    """A larger batch of short sequences or tiny images hides work that grows with their square."""
    if sweep.what == "columns" and len(_leading_shape(states[0])) != 2:
        return []  # a wide head may take minutes to compile
    speeds = [elements / seconds for elements, seconds in _timed(states)]
    elements = min(_LONG_ELEMENTS, _LONG_SECONDS * max(speeds, default=0))
    factor = int(min(_LONG_AXIS, elements / sweep.divisors[0]) / sweep.largest)
    return [sweep.largest << factor.bit_length() - 1] if factor >= 4 else []


def _timed(states: Sequence[CaseState]) -> list[tuple[int, float]]:
    """The elements of each one's leading input, and base's seconds."""
    timed = ((state.sides[-1].medians(), _leading_shape(state)) for state in states)
    return [(math.prod(shape), typical(times)) for times, shape in timed if any(times)]


def _affordable(states: Sequence[CaseState]) -> float:
    """In elements. One size alone cannot show whether the time grows with it."""
    timed = _timed(states) or [(0, 0.0)]
    (few, quick), (many, slow) = min(timed), max(timed)
    is_growing = many > few and slow > 2 * quick
    return many + _MOST_SECONDS * (many - few) / (slow - quick) if is_growing else math.inf


def _axes(states: Sequence[CaseState]) -> Iterator[Sweep]:
    """Those of the family's smallest case, which costs least at the other axes' sizes."""
    if isinstance(case := states[0].plan.case, TestCase):
        cases = (s.plan.case for s in states if s.plan.params.get("id") == case.params.get("id"))
        grown = next((each.size for each in cases if each and each.size), (0, 0))
        yield from _of_tensors(states[0].plan, case.shape, *grown)
        return
    state = min(states, key=lambda each: math.prod(_numbers_of(each.plan)))
    plan, numbers, shape = state.plan, _numbers_of(state.plan), _leading_shape(state)
    for place in (at for at, number in enumerate(numbers) if number > 1):
        others = (row[place] for s in states if len(row := _numbers_of(s.plan)) == len(numbers))
        sweep = _of_parameter(plan, numbers, place, max(others))
        if numbers[place] in shape:
            sweep.divisors = _divisors(shape, shape.index(numbers[place]))
        yield sweep
    yield from (s for s in _of_tensors(plan, shape, 0, 0) if s.largest not in numbers)


def _leading_shape(state: CaseState) -> list[int]:
    """Of the input that `resizing.leading` would choose."""
    layouts = (state.sides[0].first and state.sides[0].first.inputs) or {}
    given = [text for path, text in layouts.items() if not path.is_attribute]
    given.sort(key=lambda text: "float" not in text)
    shapes = (numbers_in(text.partition("[")[2]) for text in given)
    return next((shape for shape in shapes if shape and all(shape)), [])


def _divisors(shape: Sequence[int], axis: int) -> list[int]:
    """The elements in a unit of that axis, and the rows if it is one of several that hold them."""
    elements = math.prod(shape) // shape[axis]
    return [elements, elements // shape[-1]] if 0 <= axis < len(shape) - 1 > 1 else [elements]


def _of_tensors(plan: CasePlan, shape: Sequence[int], axis: int, grown: int) -> Iterator[Sweep]:
    def at(axis: int, what: str, length: int) -> CasePlan:
        made = remade(plan, lambda case: case.at((axis, length)))
        if plan.is_test:
            return made
        return replace(made, params={**plan.params, what: str(length)})

    others = (each for each in range(len(shape) - 1) if each != place_of(axis))
    for each in (axis, *others) if shape else ():
        what = "rows" if len(shape) < 3 else f"shape[{place_of(each)}]"
        largest = max(shape[place_of(each)], grown * (each == axis))
        yield Sweep(plan, what, partial(at, each, what), largest, _divisors(shape, place_of(each)))
    if len(shape) > 1:
        yield Sweep(plan, "columns", partial(at, -1, "columns"), shape[-1], _divisors(shape, -1))


def _of_parameter(plan: CasePlan, numbers: Sequence[int], place: int, largest: int) -> Sweep:
    """The benchmark makes its own inputs, so any of its numbers can vary."""

    def at(value: int) -> CasePlan:
        new = iter([*numbers[:place], value, *numbers[place + 1 :]])
        params = {
            name: with_numbers(text, new) if _is_sizes(text) else text
            for name, text in plan.params.items()
        }
        return remade(plan, partial(replace, params=params, index=None, has_own_params=True))

    names = [
        name if text.isdigit() else f"{name}[{at}]"
        for name, text in plan.params.items()
        for at in range(len(numbers_in(text)) * _is_sizes(text))
    ]
    return Sweep(plan, names[place], at, largest)


def _along_tables(families: Sequence[Sequence[Use]]) -> Iterator[tuple[Sweep, list[int]]]:
    """A table's line that has a case's numbers shows which column holds which of its parameters."""
    rows = {
        str(r.numbers): r for f in families for _, used in f for each in used for r in each.rows
    }
    sweeps: dict[object, Sweep] = {}
    for row in itertools.islice(rows.values(), _MOST_SIZES):
        plans = ([state.plan for state, _ in members] for members in families)
        found = [match for family in plans if (match := _matching(family, row))]
        found.sort(key=lambda match: -len(words_in(match[0].name) & words_in(row.words)))
        for plan, columns in found[:2]:
            numbers = [row.numbers[column] for column in columns]
            along = [_neighbours(row, columns, column) for column in columns]
            place = max(range(len(columns)), key=lambda at: len(along[at]))
            key, value = (plan.name, place, *numbers[:place], *numbers[place + 1 :]), numbers[place]
            sweep = sweeps.setdefault(key, _of_parameter(plan, numbers, place, max(along[place])))
            # Its number may be the upper or the lower end of what it serves.
            below = max((n for n in along[place] if n < value), default=0)
            yield sweep, [value, below + 1, value + 1]


def _matching(plans: Sequence[CasePlan], row: Row) -> tuple[CasePlan, list[int]] | None:
    for plan in plans:
        numbers = _numbers_of(plan)
        for other in row.others if 1 < len(numbers) == len(set(numbers)) else ():
            if set(numbers) <= set(other):
                return plan, list(map(other.index, numbers))
    return None


def _neighbours(row: Row, columns: Sequence[int], column: int) -> set[int]:
    """The values in that column of the lines that agree with the row in the other columns."""
    rest = [each for each in columns if each != column]
    return {o[column] for o in row.others if all(o[c] == row.numbers[c] for c in rest)}


def _numbers_of(plan: CasePlan) -> list[int]:
    is_plain = plan.case and not (plan.is_test or plan.case.look_alikes)
    texts = filter(_is_sizes, plan.params.values() if is_plain else ())
    return [number for text in texts for number in numbers_in(text)]


def _is_sizes(text: str) -> bool:
    return bool(re.fullmatch(r"\d{1,9}|[(\[][\d, ]+[)\]]", text))


def remade(plan: CasePlan, change: Callable[[CaseRef], CaseRef]) -> CasePlan:
    variants = tuple(replace(each, case=each.case and change(each.case)) for each in plan.variants)
    params = variants[0].case.params if variants[0].case else {}
    return replace(
        plan, params=params, variants=variants, fallback=None, recheck=None, original=None
    )
