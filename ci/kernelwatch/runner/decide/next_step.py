"""A case's life: fingerprints, waves until it is decided, a second look at outputs, then extras."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

from kernelwatch.runner.decide.failures import chance_of_only_head_failing
from kernelwatch.runner.decide.fingerprints import (
    fingerprinted,
    may_have_fingerprint,
    must_check_base,
    settled_by_fingerprints,
)
from kernelwatch.runner.decide.judge import Judgement, judge
from kernelwatch.runner.decide.outputs import CONFIRMING_PROCESSES, wants_confirming
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.decide.probes import has_workload
from kernelwatch.runner.decide.state import CaseState, SideState
from kernelwatch.runner.steps import (
    Baselines,
    Confirm,
    Explain,
    Fingerprint,
    FingerprintedWave,
    Retry,
    Step,
    Tracing,
    Wave,
)


def next_step(state: CaseState, policy: Policy, *, is_spent: bool = False) -> Step | None:
    """None once the case is done. With the budget spent, only an urgent wave is chosen."""
    if not (state.head and state.live):
        return None
    if state.extras:  # they come last, and change nothing that the earlier steps go by
        return _baselines(state, policy)
    if settled := settled_by_fingerprints(state):
        return _tracing(settled, policy) or (
            _baselines(settled, policy) if policy.is_record else None
        )
    if step := _fingerprints(state, policy) or _first_wave(state, policy):
        return step
    judgement = judge(state, policy)
    wave = _later_wave(state, policy, judgement) if judgement else None
    if wave and (wave.is_urgent or not (is_spent or is_needless(state, policy))):
        return wave
    return (
        _confirm(state)
        or _tracing(state, policy)
        or _explain(state, policy, judgement)
        or _baselines(state, policy)
    )


def is_blocking_test(state: CaseState, policy: Policy) -> bool:
    if policy.options.metrics is not None:  # a search for a commit needs each case's own answer
        return False
    is_gated = state.plan.is_test and not state.rules.advisory
    judgement = judge(state, policy) if is_gated and not state.plan.is_recheck else None
    return bool(judgement and judgement.blocking_ratios)


def is_needless(state: CaseState, policy: Policy) -> bool:
    """Tests' calls are only samples of the changed code, so one that blocks settles the matter."""
    return policy.has_blocking_test and state.plan.is_test


def _fingerprints(state: CaseState, policy: Policy) -> Step | None:
    # A fallback starts afresh.
    taken = [s for s in state.samples if set(s.step.variants) <= set(state.plan.variants)]
    if taken and not (len(taken) == 1 and must_check_base(state)):
        return None
    if not may_have_fingerprint(state, policy):
        return None
    fields = _sampling(state, policy, state.sides, checks=True)
    if policy.is_record:
        return FingerprintedWave(processes=policy.plan.waves[0], **fields)
    if not taken:
        fields["checked"] = state.plan.variants[:1]
    return Fingerprint(processes=1, **fields)


def _first_wave(state: CaseState, policy: Policy) -> Step | None:
    size = policy.plan.waves[0]
    failing = [side for side in state.live if side.tries.failures and not side.tries.passes]
    if failing := failing or _likely_replaced(state):
        return Retry(processes=size, **_sampling(state, policy, failing, checks=True))
    if not all(side.waves for side in state.live):
        fields = _sampling(state, policy, state.live, checks=True)
        return Wave(number=0, processes=size, is_ahead=state.plan is policy.likeliest, **fields)
    return None


def _likely_replaced(state: CaseState) -> list[SideState]:
    """Sides with a fallback that failed beside their fingerprint. A wave would be wasted."""
    brief, fallback = fingerprinted(state), state.plan.fallback
    if not (brief and fallback) or len(state.samples) > 1:
        return []
    failed = {side.variant for side in brief.sides if side.failure or side.tries.failures}
    return [side for side in state.live if side.variant in failed - set(fallback.variants)]


def _later_wave(state: CaseState, policy: Policy, judgement: Judgement) -> Wave | None:
    done, waves = len(state.rounds), policy.plan.waves
    if state.is_spared or len(state.live) < 2 or done >= len(waves):
        return None
    if is_needless(state, policy) and judgement.blocking_ratios:
        return None
    head, base = state.sides
    # More processes show whether head's failures are its own doing.
    chance = chance_of_only_head_failing(base.tries, head.tries)
    is_failing = chance is not None and chance > policy.plan.significance
    if judgement.settled and done >= policy.options.min_waves and not is_failing:
        return None
    # The first wave cannot prove a change, so a likely regression goes on until it is proven or no
    # longer likely, whatever the budget. Otherwise a long suite could never fail.
    is_urgent = judgement.is_suspect or (done == 1 and judgement.decision.looks_real)
    fields = _sampling(state, policy, state.sides, checks=False)
    if judgement.is_suspect and judgement.decision.settled:  # it is only for a metric
        fields["margin"] = inf
    return Wave(
        number=done,
        processes=waves[done],
        is_urgent=is_urgent,
        priority=(not is_urgent, *judgement.decision.urgency),
        is_ahead=is_urgent and state.plan is policy.likeliest,
        **fields,
    )


def _sampling(
    state: CaseState, policy: Policy, sides: Sequence[SideState], *, checks: bool
) -> dict[str, Any]:
    variants = tuple(side.variant for side in sides)
    # Where base falls back to its own benchmark, it also has its own config's variables.
    is_pair = len(variants) == 2 and variants[0].source.variables == variants[1].source.variables
    may_spare = is_pair and policy.options.spares_peers and state.may_be_spared
    margin = inf if is_needless(state, policy) else state.threshold(state.rules)
    return {
        "variants": variants,
        "capture": state.capture,
        "margin": 0.0 if policy.is_record else margin,
        "checked": variants if checks else (),
        "patience": {side.variant: side.tries.patience for side in sides},
        "traces": policy.traces and checks,
        "is_peer": state.is_peer,
        "spares_peer": may_spare and checks and not policy.doubts_peers,
        "checks_peer": policy.doubts_peers,
    }


def _confirm(state: CaseState) -> Step | None:
    if not (patience := wants_confirming(state)):
        return None
    return Confirm(
        variants=state.plan.variants,
        capture=state.capture,
        processes=CONFIRMING_PROCESSES,
        patience=patience,
        is_peer=False,
    )


def _tracing(state: CaseState, policy: Policy) -> Step | None:
    if policy.traces_for_probes and not has_workload(state):
        return None
    untraced = [side.variant for side in state.sides if side.first and not state.traces(side)]
    if not (policy.traces and untraced) or any(isinstance(s.step, Tracing) for s in state.samples):
        return None
    return Tracing(variants=tuple(untraced), capture=state.capture, processes=1, is_peer=False)


def _explain(state: CaseState, policy: Policy, judgement: Judgement | None) -> Step | None:
    options, head = policy.options, state.head
    if not (options.explain and judgement and head and head.first) or options.quick:
        return None
    is_kernel = all(v.case and v.case.benchmark.is_kernel for v in state.plan.variants)
    verdicts = {judgement.decision.verdict, *(metric.verdict for metric in judgement.metrics)}
    has_changed = head.failure or verdicts & {"slower", "faster"}
    if not (has_changed and is_kernel and head.first.timer != "host"):
        return None
    # The worst first, which is the order in which they deserve what is left of the budget.
    priority = (-(judgement.decision.ratio or 1.0),)
    return Explain(variants=state.plan.variants, priority=priority)


def _baselines(state: CaseState, policy: Policy) -> Step | None:
    head, plan, options = state.head, state.plan, policy.options
    is_wanted = options.baselines and (policy.is_record or policy.settings.baselines)
    if not is_wanted or options.quick or plan.is_dropped or plan.is_recheck:
        return None
    if not (head and head.first) or head.outcome:
        return None
    if any(isinstance(found.step, Baselines) for found in state.extras):
        return None
    if not (head.first.has_baselines or (policy.is_record and head.first.has_peers)):
        return None
    return Baselines(
        variants=(head.variant,),
        capture=head.first.timer == "graph",
        is_urgent=policy.is_record,
        with_peers=policy.is_record,
    )
