"""Choosing the few calls that between them reach all that the others do."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kernelwatch.observations import has_narrow_floats
from kernelwatch.reach.changes import Changes, lines_of, words_in
from kernelwatch.reach.project import Project
from kernelwatch.suites.tests.found import FoundCall, Surveyed, Test, TestCase, cases_of
from kernelwatch.tracing.trace import Lines
from kernelwatch_reports.comparison import case_label

_MOST_FOR_LINES = 48
_FIRST_FOR_BUILDS, _MOST_FOR_BUILDS = 3, 12
_TOY_BYTES = 64 << 10
_ROOMY_BYTES = 256 << 20  # larger inputs are no more telling, and fewer workers can hold them


@dataclass(frozen=True)
class Made:
    """A call on one side."""

    case: TestCase
    call: FoundCall


_Calls = dict[tuple[str, ...], Made]  # by their parameters


@dataclass(eq=False)
class Candidate:
    sides: Sequence[Made | None]  # head's first. Base's own copy of the test may lack the call
    changes: Sequence[Changes]
    is_reserve: bool = False  # it adds only a further way to reach lines that others do

    @property
    def head(self) -> Made:
        assert self.sides[0]
        return self.sides[0]

    @property
    def label(self) -> str:
        return case_label(self.head.case.benchmark.name, self.head.case.params)

    @property
    def kind(self) -> tuple[str, str]:
        return self.head.case.benchmark.name, self.head.call.callee

    @property
    def can_fill_gpu(self) -> bool:
        call = self.head.call
        return bool(call.axes) and _TOY_BYTES <= call.bytes <= 4 * _ROOMY_BYTES

    @cached_property
    def is_narrow(self) -> bool:
        return has_narrow_floats(self.head.call.layouts)

    @cached_property
    def plainness(self) -> tuple[int, ...]:
        """How plainly it would show a harm.

        Half precision leaves less room for slow arithmetic or a further rounding. A call through
        more files, or with more tensors, has other work that dilutes a kernel's.
        """
        call = self.head.call
        return self.can_fill_gpu, self.is_narrow, -len(call.trace.called) - len(call.layouts)

    @cached_property
    def pieces(self) -> set[object]:
        return {(n, p) for n, made, each in self._seen() for p in each.reached_by(made.call.trace)}

    @cached_property
    def builds(self) -> set[object]:
        return {(name, b) for name, builds in self.head.call.builds.items() for b in builds}

    @cached_property
    def ways(self) -> set[object]:
        """How it reaches them: by which branches, in which builds, and with which types."""
        call, found = self.head.call, self.builds.copy()
        for side, made, each in self._seen():
            lines = Lines.union([made.call.trace.called, made.call.trace.compiled])
            found |= {(side, place) for place in Lines(each.within(lines)).places()}
            found |= words_in(call.callee) & each.words
        found |= {(n, fact) for n, builds in call.builds.items() for b in builds for fact in b}
        types = tuple(fact.partition("[")[0] for fact in call.layouts)
        # Without Triton's builds to go by, another function may well launch other native kernels.
        return found if call.builds else found | {(call.callee, types)}

    def _seen(self) -> Iterator[tuple[int, Made, Changes]]:
        pairs = enumerate(zip(self.sides, self.changes, strict=False))
        return ((side, made, changes) for side, (made, changes) in pairs if made)


def candidates_of(
    tests: Sequence[Test | None], seen: Sequence[Surveyed], changes: Sequence[Changes]
) -> list[Candidate]:
    """One test's calls on each side, without those that only repeat an earlier one on both."""
    made = [
        {tuple(case.params.values()): Made(case, call) for case, call in cases_of(test, own.calls)}
        if test
        else {}
        for test, own in zip(tests, seen, strict=True)
    ]
    if changes and made[1:]:
        made[1] |= _renamed(made[0], made[1], changes[0])
    found: dict[str, Candidate] = {}
    for sides in ([side.get(name) for side in made] for name in made[0]):
        calls = [each.call for each in sides if each]
        work = [(c.callee, c.facts, c.has_backward, c.trace.called, c.builds) for c in calls]
        found.setdefault(repr(work), Candidate(sides, changes))
    return list(found.values())


def _renamed(head: _Calls, base: _Calls, changes: Changes) -> _Calls:
    """Base's calls under head's names, where the callee's name has changed and its tensors not."""

    def tensors(call: FoundCall) -> object:
        return call.shape, call.has_backward, call.layouts

    def lacks(project: Project, call: FoundCall) -> bool:
        words = re.findall(r"\w+", call.callee.removeprefix("compiled "))
        return not all(map(project.mentioning, words))

    found = {}
    gone = [old for name, old in base.items() if name not in head]
    for name, new in (pair for pair in head.items() if pair[0] not in base):
        if old := next((each for each in gone if tensors(each.call) == tensors(new.call)), None):
            gone.remove(old)
            if lacks(changes.old, new.call) or lacks(changes.project, old.call):
                found[name] = Made(replace(old.case, params=new.case.params), old.call)
    return found


def covering(candidates: Sequence[Candidate]) -> list[Candidate]:
    """First for the changed lines, then the one that runs least, then for each further way."""
    # A function that no test reaches may be one that its caller chooses at other sizes.
    reached = set().union(*(each.pieces for each in candidates))
    for changes in candidates[0].changes[:1] if candidates else ():
        for piece in (p for p in changes.important if not p[2] and (0, p) not in reached):
            callers = lines_of(changes.users(*piece[:2]))
            for each in candidates:
                ran = each.head.call.trace.called
                each.pieces |= {piece for file in callers if ran.get(file, 0) & callers[file]}
    waiting = [each for each in candidates if each.pieces]
    chosen: list[Candidate] = []
    covered: set[object] = set()

    def gain(each: Candidate) -> tuple[int, ...]:
        call = each.head.call
        size = call.bytes if call.bytes <= _ROOMY_BYTES else -call.bytes
        new = len(each.pieces - covered), len(each.ways - covered)
        # Toy widths stay toys however many rows they get, so the order of size counts most.
        order = size.bit_length() // 4 if size > 0 else -1
        plain = each.plainness if new[0] else ()
        return bool(new[0]), any(new), all(each.sides), *plain, order, *new, each.is_narrow, size

    # Options can hide a harm, as smoothed labels hide a cancellation, and most users set none.
    ordinary = max(waiting, key=_ordinariness, default=None)
    while waiting and len(chosen) < _MOST_FOR_LINES:
        best = max(waiting, key=gain)
        has_pieces, has_any, *_ = gain(best)
        if not has_pieces and ordinary and ordinary.ways - covered:
            best = ordinary
        elif not has_pieces and (not has_any or len(chosen) >= _MOST_FOR_BUILDS):
            break
        else:
            best.is_reserve = not has_pieces and len(chosen) >= _FIRST_FOR_BUILDS
        chosen.append(best)
        waiting.remove(best)
        covered |= best.pieces | best.ways
    return [each for each in candidates if each in chosen]


def _ordinariness(each: Candidate) -> tuple[int, ...]:
    call = each.head.call
    lines = len(list(Lines.union([call.trace.called, call.trace.compiled]).places()))
    return all(each.sides), each.can_fill_gpu, each.is_narrow, call.has_backward, -lines, call.bytes


def one_of_each(candidates: Sequence[Candidate]) -> list[Candidate]:
    """With no change to go by: each test function's first call of each callee."""
    firsts: dict[tuple[str, str], Candidate] = {}
    for each in candidates:
        firsts.setdefault(each.kind, each)
    return list(firsts.values())


def builds_left(candidates: Sequence[Candidate], chosen: Sequence[Candidate]) -> int:
    reaching = set().union(*(each.builds for each in candidates if each.pieces))
    return len(reaching.difference(*(each.builds for each in chosen)))
