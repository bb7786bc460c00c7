"""Searching other sizes than the cases have: along a test's other axes, and around heuristics.

Many sizes get a fingerprint and a brief timing. Only where the sides differ are some timed in full,
in fresh processes, so no reading that chose a size takes part in its verdict.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from kernelwatch.reach.changes import Changes
from kernelwatch.reach.heuristics import Heuristic, heuristics_in
from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.decide.conclusion import final_state
from kernelwatch.runner.decide.fingerprints import digests, fingerprinted
from kernelwatch.runner.decide.state import CaseState, state_of
from kernelwatch.runner.decide.sweeps import Sweep, remade, sweeps_for
from kernelwatch.runner.steps import Executor, Fingerprint, Found
from kernelwatch.suites.tests.found import TestCase
from kernelwatch.tracing.trace import Lines
from kernelwatch.verdicts.decision import typical
from kernelwatch_reports.comparison import Case
from kernelwatch_reports.render.formatting import count_of

_MOST_RANGES = 6
_LOOKS_SLOWER = {"graph": 1.05, "events": 1.15, "host": 1.3}  # in one brief timing a side


@dataclass(frozen=True)
class Range:
    """Neighbouring sizes at which the sides differ in the same way. Its ends are timed."""

    sweep: Sweep
    ends: Mapping[int, CasePlan]
    ratio: float  # the worst of the brief timings


@dataclass(frozen=True)
class _Look:
    paths: object  # the changed functions' lines that each side ran
    differs: bool
    is_slower: bool


def differing_ranges(
    executor: Executor, changes: Sequence[Changes], states: Sequence[CaseState], *, lengthen: bool
) -> list[Range]:
    """`changes` are head's and base's. The likeliest to be slower come first."""
    taken = {state.plan.label for state in states}
    states = [state for state in states if _can_resize(state)]
    uses: dict[CasePlan, list[Heuristic]] = {state.plan: [] for state in states}
    for side, each in enumerate(changes):
        traces = {state.plan: state.traces(state.sides[side]) for state in states}
        for heuristic in heuristics_in(each, [t for some in traces.values() for t in some]):
            for plan in (plan for plan in uses if any(map(heuristic.is_used_in, traces[plan]))):
                uses[plan].append(heuristic)
    sweeps = sweeps_for([(state, uses[state.plan]) for state in states], lengthen=lengthen)
    measured = {state.plan.label: final_state(state) for state in states}
    points = {sweep: {size: sweep.at(size) for size in sweep.sizes} for sweep in sweeps}
    steps = {
        plan.label: _trial(plan, measured[sweep.parent.label])
        for sweep in sweeps
        for plan in points[sweep].values()
        if plan.label not in taken
    }
    probed: dict[str, CaseState | None] = {}

    def deliver(plan: CasePlan, found: Found) -> None:
        probed[plan.label] = fingerprinted(state_of(plan, [found]))

    if steps:
        title = f"Comparing the work at {count_of(len(steps), 'other size')}"
        executor.run(dict(steps.values()), title, deliver)
    found = [r for s in sweeps for r in _ranges(s, points[s], probed, measured, changes)]
    return sorted(found, key=lambda each: -each.ratio)[:_MOST_RANGES]


def with_range(case: Case, size: int, found: Range, cases: Mapping[int, Case]) -> Case:
    """`cases` are those at its ends. It speaks of the whole range only if both are slower."""
    kind = "test" if found.sweep.parent.is_test else "benchmark"
    ratios = [each.ratio for each in cases.values() if each.verdict == "slower" and each.ratio]
    if case.verdict != "slower" or not case.ratio:
        sizes = found.sweep.words(min(cases), max(cases))
        note = f"It was measured because the sides may differ for {sizes}, which no {kind} has."
        return replace(case, notes=[*case.notes, note])
    is_whole = len(ratios) == len(cases)
    sizes = found.sweep.words(*((min(cases), max(cases)) if is_whole else (size, size)))
    factors = dict.fromkeys(
        f"{r:.{1 if r >= 1.5 else 2}f}x" for r in sorted(ratios if is_whole else [case.ratio])
    )
    said = f"It is {' to '.join(factors)} slower for {sizes}, which no {kind} has."
    return replace(case, reason=" ".join(filter(None, [said, case.reason])))


def _can_resize(state: CaseState) -> bool:
    """A script's closure holds its tensors, and so cannot be given others."""
    infos = [variant.case and variant.case.benchmark for variant in state.plan.variants]
    is_ours = len(infos) == 2 and all(info and info.is_kernel for info in infos)
    case = state.plan.case
    is_fixed = state.plan.script or (isinstance(case, TestCase) and case.is_fixed)
    return is_ours and not is_fixed and len(final_state(state).live) == 2


def _trial(plan: CasePlan, parent: CaseState) -> tuple[CasePlan, Fingerprint]:
    trial = remade(plan, partial(dataclasses.replace, is_trial=True))
    return dataclasses.replace(trial, params=plan.params), Fingerprint(
        variants=trial.variants,
        capture=parent.capture,
        processes=1,
        margin=parent.threshold(parent.rules),
        traces=True,
        is_peer=False,
    )


def _ranges(
    sweep: Sweep,
    plans: Mapping[int, CasePlan],
    probed: Mapping[str, CaseState | None],
    measured: Mapping[str, CaseState],
    changes: Sequence[Changes],
) -> Iterator[Range]:
    """A size that base refuses is passed over, and one that is measured anyway ends a range."""
    family = (state for state in measured.values() if state.plan.name == sweep.parent.name)
    known = {_look(state, changes)[0] for state in family}
    looks = {
        size: _look(state, changes) if (state := probed.get(plan.label)) else (None, 1.0)
        for size, plan in plans.items()
        if plan.label in measured or _is_valid(probed.get(plan.label))
    }
    for look, group in itertools.groupby(looks, key=lambda size: looks[size][0]):
        sizes = list(group)
        if look and look.differs and look not in known:
            ends = {size: plans[size] for size in (sizes[0], sizes[-1])}
            yield Range(sweep, ends, max(looks[size][1] for size in sizes))


def _is_valid(state: CaseState | None) -> bool:
    if not (state and state.base):
        return False
    return any(samples.readings(state.base.variant) for samples in state.samples)


def _look(state: CaseState, changes: Sequence[Changes]) -> tuple[_Look, float]:
    """With head's time over base's, which is infinite if head alone failed."""
    head, base = (side.first for side in state.sides)
    if not (head and base):
        return _Look(None, True, True), float("inf")
    new, old = (typical(side.medians()) for side in state.sides)
    paths = tuple(
        each.within(Lines.union(p for t in state.traces(side) for p in (t.called, t.compiled)))
        for each, side in zip(changes, state.sides, strict=True)
    )
    # With no fingerprint, nothing shows that the work is the same.
    prints = digests(state)
    differs = not all(prints) or len(set(prints)) > 1
    return _Look(paths, differs, new > old * _LOOKS_SLOWER[head.timer]), new / old
