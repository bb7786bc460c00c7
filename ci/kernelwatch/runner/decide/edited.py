"""What else to measure, once a case's traces have shown which of head's changes it uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import hypot, isclose
from pathlib import Path

from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.decide.conclusion import final_state
from kernelwatch.runner.decide.state import CaseState, state_of
from kernelwatch.runner.plan.pairing import Pairing
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.suites.edits.observed import Observed
from kernelwatch.suites.edits.roles import Edits, Use
from kernelwatch.verdicts.decision import typical
from kernelwatch.verdicts.outputs import lasting_input_difference


def edits_in(sources: Sources, states: Sequence[CaseState], later: Sequence[CaseState]) -> Edits:
    """`later` are the same cases, as last measured. At first base had head's benchmark files."""
    pairs = zip(_with_baselines(states), map(_observed, later), strict=True)
    observed = [replace(seen, latest=dict(reversed(last.traces))) for seen, last in pairs]
    return Edits(sources.base_own, sources.head, sources.changed, observed)


def replanned(
    pairing: Pairing, edits: Edits, states: Sequence[CaseState], scratch: Path
) -> tuple[list[CaseState], Sources]:
    """Each case with its recheck. One that was given the wrong files starts again."""
    sources, moved_on_base, moved_on_head = pairing.sources.mixed(edits, scratch)
    again, found = pairing.under(sources), []
    for state, use, seen in zip(states, edits.uses, edits.cases, strict=True):
        plan, evidence, new = state.plan, state.evidence, again.counterpart(state.plan)
        parts = {*use.tested, *use.helpers, *(() if final_state(state).rounds else use.params)}
        moved = moved_on_head if plan.is_dropped else moved_on_base
        if any(part.file in moved for part in (*parts, *use.unsure)) or (
            new.head and not plan.head
        ):
            plan, evidence = new, ()
        plan = replace(plan, is_baseline=seen.is_baseline)
        found.append(state_of(_with_recheck(plan, again, use), evidence))
    return found, sources


def own_copies(state: CaseState, recheck: CaseState) -> CasePlan | None:
    """Each side under its own copy of everything, if the edit alone seems to have made it worse.

    The edit may be to the work that is asked for, or to code under test that passed for a helper.
    """
    head, base = final_state(state).head, final_state(recheck).base
    if not (head and head.first and base and base.first and state.base) or head.outcome:
        return None
    if state.base.variant.case is state.plan.original:
        return None  # that is how it was measured
    old, new = ([reading.inputs for reading in side.readings] for side in (base, head))
    units = {side.variant.case.benchmark.unit for side in (base, head) if side.variant.case}
    if len(units) > 1 or lasting_input_difference(old, new, same_benchmark=False):
        return None
    was, now = typical(base.medians()), typical(head.medians())
    loss = was - now if state.rules.higher_is_better else now - was
    if loss <= abs(was) * state.threshold(state.rules) / 2:
        return None
    variants = (head.variant, base.variant)
    return replace(state.plan, variants=variants, fallback=None, recheck=None, is_recheck=True)


def _with_recheck(plan: CasePlan, pairing: Pairing, use: Use) -> CasePlan:
    # A script's version also follows the kernels that it holds.
    is_edited = bool(use.helpers) or (plan.is_edited and not (plan.script and plan.original))
    recheck = pairing.recheck(plan, is_edited=is_edited or bool(use.unsure))
    is_timing_only = bool(use.helpers or use.unsure) and not use.edits_benchmark_files
    plan, *fallback = (
        replace(each, is_edited=is_edited, trusts_recheck=not is_timing_only)
        for each in filter(None, (plan, plan.fallback))
    )
    if use.wrappers and (source := pairing.sources.base_wrapped) and len(plan.variants) == 2:
        head, base = plan.variants
        own = replace(plan, variants=(head, replace(base, source=source)), fallback=None)
        own = replace(own, is_recheck=True, rewrites_wrapper=use.rewrites_wrapper)
        plan = replace(plan, own_wrappers=own)
    if use.doubts and (source := pairing.sources.head_undone) and len(plan.variants) == 2:
        head, base = plan.variants
        variants = (replace(head, source=source), base)
        undone = replace(plan, variants=variants, fallback=None, is_recheck=True)
        plan = replace(plan, undone=undone)
    return replace(plan, recheck=recheck, fallback=next(iter(fallback), None))


def _task(state: CaseState) -> tuple[str | None, frozenset[str]]:
    inputs = next((side.first.inputs for side in state.sides if side.first), None)
    return state.plan.script, frozenset((inputs or {}).values())


def _with_baselines(states: Sequence[CaseState]) -> Iterator[Observed]:
    """Of a script's calls with the same task, those that show less of the project than others."""
    seen = list(map(_observed, states))
    ranks = [0 if s.is_peer else 1 + o.shows_project for s, o in zip(states, seen, strict=True)]
    tasks = defaultdict(list)
    for state, rank in zip(states, ranks, strict=True):
        tasks[_task(state)].append((state, rank))
    for state, each, rank in zip(states, seen, ranks, strict=True):
        ours = (other for other, higher in tasks[_task(state)] if higher > rank)
        may_be = state.is_peer or (state.plan.script and each.has_inputs and each.is_plain)
        is_baseline = may_be and any(state.is_peer or _may_agree(state, other) for other in ours)
        yield replace(each, is_baseline=bool(is_baseline))


def _may_agree(*states: CaseState) -> bool:
    """By their outputs' norms, and roughly, since each call may have its own random inputs."""
    seen = ([side.first.seen for side in state.sides if side.first] for state in states)
    one, other = (
        [hypot(*o.norms) for s in each if s for found in s.outputs[:1] for o in found.values()]
        for each in seen
    )
    return not (one and other) or any(isclose(a, b, rel_tol=0.1) for a in one for b in other)


def _observed(state: CaseState) -> Observed:
    variant = next((v for v in state.plan.variants if v.case), state.plan.variants[0])
    sides = final_state(state).sides
    traces = [(s.variant.source.root, trace) for s in state.sides for trace in state.traces(s)]
    has_inputs = any(side.first and side.first.inputs for side in sides)
    has_outputs = any(any(seen.outputs) for seen in state.observations or ())
    observed = replace(Observed.of(variant.source, variant.case, traces), has_outputs=has_outputs)
    return replace(observed, has_inputs=has_inputs, inputs_differ=bool(state.input_difference))
