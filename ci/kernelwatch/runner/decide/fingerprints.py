"""Which cases their fingerprints spare the waves.

A case is fingerprinted, checked and briefly timed in one process a side. If all of that agrees,
those readings are its figures. Otherwise they are left aside, so no reading that helped to choose
a case takes part in its verdict.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from kernelwatch.fingerprints.fingerprint import NO_GRAPH, OTHER_OUTPUTS, difference
from kernelwatch.metrics import SAMPLED
from kernelwatch.metrics.memory import PEAK_MEMORY
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.decide.state import CaseState, SideState
from kernelwatch.runner.steps import Fingerprint, Samples
from kernelwatch.verdicts.decision import differ
from kernelwatch.worker.protocol import Reading

_NO_GPU = "It has no fingerprint, because there is no GPU."
_TROUBLED = "It did not run cleanly on both sides, so their work was not compared."
_SAME_WORK = "The sides give the GPU the same work, but"
_STALL_MARGIN = 0.25
_PLAINLY_WORSE = 1.2  # in one brief reading a side
# A wave that can prove a change costs about twice as much as the usual first one.
_SHARE_WORTH_A_LARGER_WAVE = 1 / 3


def may_have_fingerprint(state: CaseState, policy: Policy) -> bool:
    infos = [variant.case and variant.case.benchmark for variant in state.plan.variants]
    is_timed_by_us = all(info and (info.is_kernel or info.uses_kernel_fixture) for info in infos)
    has_sides = policy.is_record or len(infos) == 2
    return policy.fingerprints and policy.has_gpu and has_sides and is_timed_by_us


def fingerprinted(state: CaseState) -> CaseState | None:
    """The case by its latest round of fingerprints alone."""
    return state.only([latest]) if (latest := _latest(state)) else None


def settled_by_fingerprints(state: CaseState) -> CaseState | None:
    """The same, if the case needs no wave."""
    brief = fingerprinted(state)
    if brief is None or _is_troubled(brief):
        return None
    is_enough = len(brief.sides) == 1 or brief.is_spared
    return brief if is_enough or not (_disagreement(brief) or must_check_base(state)) else None


def must_check_base(state: CaseState) -> bool:
    """Where the work is the same, head's check speaks for base, unless their references differ."""
    latest, brief = _latest(state), fingerprinted(state)
    if not (latest and brief and brief.base and brief.head) or _is_troubled(brief):
        return False
    base, head = brief.base, brief.head
    if base.variant in latest.step.checked or not (base.first and head.first):
        return False
    return latest.has_other_reference and not difference(
        base.first.fingerprint, head.first.fingerprint
    )


def why_measured(state: CaseState, policy: Policy) -> str | None:
    """A sentence on why its fingerprints did not spare a case with two sides."""
    brief = fingerprinted(state)
    if brief is None:
        is_paired = [variant.problem for variant in state.plan.variants] == [None, None]
        if not (policy.fingerprints and is_paired) or may_have_fingerprint(state, policy):
            return None
        return NO_GRAPH if policy.has_gpu else _NO_GPU
    if not state.capture and not brief.rounds:
        return NO_GRAPH
    if _is_troubled(brief):
        return _TROUBLED if state.may_be_spared else None
    return None if brief.is_spared else _disagreement(brief)


def digests(state: CaseState) -> list[str | None]:
    """Each side's fingerprint, if all its processes gave the same."""
    latest = _latest(state)
    readings = [latest.readings(side.variant) if latest else [] for side in state.sides]
    found = [{r.fingerprint.digest if r.fingerprint else None for r in side} for side in readings]
    return [side.pop() if len(side) == 1 else None for side in found]


def has_same_work(state: CaseState) -> bool | None:
    """None unless both sides have a fingerprint."""
    found = digests(state)
    return found[0] == found[1] if len(found) == 2 and all(found) else None


def kernel_codes(state: CaseState, side: SideState) -> dict[str, str] | None:
    readings = latest.readings(side.variant) if (latest := _latest(state)) else []
    found = readings[0].fingerprint if readings else None
    return found.kernels if found and not found.unknown else None


def sharing_bound(policy: Policy, states: Sequence[CaseState]) -> Policy:
    """An identical case cannot raise an alarm, so the cases that are left share the whole bound."""
    if policy.is_record:
        return policy
    left = [s for s in states if s.head and s.live and not settled_by_fingerprints(s)]
    plan = policy.whole.for_share(max(len(left), 1) / len(states))
    if sum(map(_seems_changed, left)) >= _SHARE_WORTH_A_LARGER_WAVE * len(left):
        plan = plan.decisive_at_once(policy.settings.workers)
    harms = {s.plan: _seeming_harm(s) for s in left if s.plan.is_test}
    worse = (each for each in harms if harms[each] >= _PLAINLY_WORSE)
    return replace(policy, plan=plan, likeliest=max(worse, key=harms.__getitem__, default=None))


def _latest(state: CaseState) -> Samples | None:
    return next((s for s in reversed(state.samples) if s.step.takes_fingerprints), None)


def _is_troubled(brief: CaseState) -> bool:
    """Whether it failed, was skipped or could not be captured."""
    is_whole = [samples.step.variants for samples in brief.rounds] == [brief.plan.variants]
    return not is_whole or any(side.outcome or side.tries.failures for side in brief.sides)


def _brief_readings(brief: CaseState) -> tuple[Reading, Reading, float]:
    (samples,) = brief.rounds
    assert isinstance(samples.step, Fingerprint)
    head, base = (side.readings[0] for side in brief.sides)
    return base, head, samples.step.margin


def _disagreement(brief: CaseState) -> str | None:
    """A sentence on why one reading a side is not enough, or None if it is."""
    base, head, margin = _brief_readings(brief)
    if reason := difference(base.fingerprint, head.fingerprint):
        return reason
    # `unchanged` promises to rule out twice the threshold.
    if _times_differ(base, head, 2 * margin):
        return f"{_SAME_WORK} their brief timings disagreed."
    if _unevenness(head) > _unevenness(base) * (1 + _STALL_MARGIN):
        return f"{_SAME_WORK} some of head's calls took far longer than the rest."
    if base.inputs != head.inputs:
        return f"{_SAME_WORK} their inputs differ."
    for metric in SAMPLED:
        if not metric.alike(base.metrics.get(metric.name, 0), head.metrics.get(metric.name, 0)):
            return f"{_SAME_WORK} their {metric.name.replace('_', ' ')} differs."
    return OTHER_OUTPUTS if brief.output_difference else None  # a pytest test's own checks have run


def _seems_changed(state: CaseState) -> bool:
    brief = fingerprinted(state)
    return bool(brief and not _is_troubled(brief) and _times_differ(*_brief_readings(brief)))


def _seeming_harm(state: CaseState) -> float:
    """The largest factor by which its time or its memory rose in the brief readings."""
    if not (brief := fingerprinted(state)) or _is_troubled(brief):
        return 0.0
    base, head, _ = _brief_readings(brief)
    pairs = [(statistics.median(base.samples), seconds := statistics.median(head.samples))]
    old, new = (reading.metrics.get(PEAK_MEMORY.name, 0) for reading in (base, head))
    if PEAK_MEMORY.matters(old, new, seconds, head.input_bytes):
        pairs.append((old, new))
    return max(now / was if was else inf for was, now in pairs)


def _times_differ(base: Reading, head: Reading, margin: float) -> bool:
    return differ(statistics.median(base.samples), statistics.median(head.samples), margin)


def _unevenness(reading: Reading) -> float:
    return reading.mean / statistics.median(reading.samples)
