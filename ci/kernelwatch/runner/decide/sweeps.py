"""The sizes to try for a changed heuristic: tiny, odd, large and beside each boundary."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from kernelwatch.reach.changes import words_in
from kernelwatch.reach.heuristics import Heuristic, Row, numbers_in, with_numbers
from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.decide.state import CaseState
from kernelwatch.suites.tests.found import TestCase
from kernelwatch.worker.protocol import CaseRef

_USUAL_SIZES = (1, 3, 16, 67, 256, 1021, 4096)
_MOST_SIZES, _MOST_BENCHMARKS, _MOST_BOUNDARIES = 60, 3, 4
_MOST_GROWTH = 16  # beyond the largest size that is measured anyway
_COUNTED_THINGS = re.compile(r"(?:n_?|num_)?(rows|cols|columns|tokens|elements)")


@dataclass(eq=False)
class Sweep:
    """One case, at other values of one of its sizes."""

    parent: CasePlan
    what: str  # such as "rows" or "M"
    at: Callable[[int], CasePlan]
    largest: int  # of the values that are measured anyway
    divisors: Sequence[int] = ()  # the elements in a unit of it, for a threshold on those
    sizes: list[int] = field(default_factory=list)

    def words(self, first: int, last: int) -> str:
        span = f"{first:,}" if first == last else f"{first:,} to {last:,}"
        if counted := _COUNTED_THINGS.fullmatch(self.what):
            return f"{span} {counted[1]}" if last > 1 else f"1 {counted[1][:-1]}"
        return f"{self.what} = {span}"


def sweeps_for(uses: Sequence[tuple[CaseState, Sequence[Heuristic]]]) -> list[Sweep]:
    """Takes each case with the changed heuristics that it ran. The likeliest sizes get the room."""
    families: dict[tuple[str, str], list[tuple[CaseState, Sequence[Heuristic]]]] = {}
    for state, used in uses:
        families.setdefault((state.plan.name, state.plan.params.get("call", "")), []).append(
            (state, used)
        )
    in_tables = list(_along_tables(list(families.values())))
    wishes = [(0, sweep, size) for sweep, sizes in in_tables for size in sizes]
    for members in [] if in_tables else list(families.values())[:_MOST_BENCHMARKS]:
        numbers = list(
            dict.fromkeys(n for _, used in members for each in used for n in each.numbers)
        )
        for place, sweep in enumerate(_axes([state for state, _ in members])):
            near = [n // d for d in (1, *sweep.divisors) for n in numbers[:_MOST_BOUNDARIES]]
            wishes += [(1 + bool(place), sweep, n + step) for n in near for step in (-1, 0, 1)]
            wishes += [
                (1 + 2 * bool(place), sweep, n) for n in (*_USUAL_SIZES, 2 * sweep.largest + 1)
            ]
    valid = (w for w in wishes if 0 < w[2] <= max(_MOST_GROWTH * w[1].largest, _USUAL_SIZES[-1]))
    chosen = list(dict.fromkeys(w[1:] for w in sorted(valid, key=lambda wish: wish[0])))
    for sweep, size in chosen[:_MOST_SIZES]:
        sweep.sizes = sorted([*sweep.sizes, size])
    return list(dict.fromkeys(sweep for sweep, _ in chosen[:_MOST_SIZES]))


def _axes(states: Sequence[CaseState]) -> Iterator[Sweep]:
    """Those of the family's smallest case, which costs least at the other axes' sizes."""
    cases = [state.plan.case for state in states]
    if isinstance(case := cases[0], TestCase):
        grown = [
            each.size
            for each in cases
            if each and each.size and each.params.get("id") == case.params.get("id")
        ]
        axis = grown[0][0] if grown else 0
        yield from _of_tensors(states[0].plan, case.shape, axis, grown[0][1] if grown else 0)
        return
    state = min(states, key=lambda each: math.prod(_numbers_of(each.plan)))
    plan, numbers = state.plan, _numbers_of(state.plan)
    for place in (at for at, number in enumerate(numbers) if number > 1):
        others = (row[place] for s in states if len(row := _numbers_of(s.plan)) == len(numbers))
        yield _of_parameter(plan, numbers, place, max(others))
    layouts = (state.sides[0].first and state.sides[0].first.inputs) or {}
    given = [text for path, text in layouts.items() if "float" in text and not path.is_attribute]
    shape = numbers_in(given[0].partition("[")[2]) if given else []
    yield from (s for s in _of_tensors(plan, shape, 0, 0) if s.largest not in numbers)


def _of_tensors(plan: CasePlan, shape: Sequence[int], axis: int, grown: int) -> Iterator[Sweep]:
    def at(axis: int, what: str, length: int) -> CasePlan:
        made = remade(plan, lambda case: case.at((axis, length)))
        return (
            made
            if isinstance(plan.case, TestCase)
            else replace(made, params={**plan.params, what: str(length)})
        )

    if shape:
        beside = math.prod(shape) // max(shape[axis], 1)
        what = "rows" if len(shape) < 3 else f"shape[{axis}]"
        divisors = [n for n in (beside, beside // shape[-1] if len(shape) > 2 else 0) if n > 1]
        yield Sweep(plan, what, partial(at, axis, what), max(shape[axis], grown), divisors)
    if len(shape) > 1:
        yield Sweep(plan, "columns", partial(at, -1, "columns"), shape[-1])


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


def _along_tables(
    families: Sequence[Sequence[tuple[CaseState, Sequence[Heuristic]]]],
) -> Iterator[tuple[Sweep, list[int]]]:
    """A table's line that has a case's numbers shows which column holds which of its parameters."""
    rows = {
        str(r.numbers): r for f in families for _, used in f for each in used for r in each.rows
    }
    sweeps: dict[object, Sweep] = {}
    for row in rows.values():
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
    is_plain = plan.case and not (isinstance(plan.case, TestCase) or plan.case.look_alikes)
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
