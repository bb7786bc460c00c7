"""The costly metrics: which cases get them, and what their figures come to.

One process a side screens a case. Whatever looks materially worse is then measured in fresh
processes, and only those enter the rank test. So the suspects alone share the probes' bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from math import inf

from kernelwatch.metrics import PROBED
from kernelwatch.metrics.kinds import Figure, Focus, ProbedMetric, Session
from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.decide.fingerprints import settled_by_fingerprints
from kernelwatch.runner.decide.judge import judge
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.decide.state import CaseState
from kernelwatch.runner.steps import Probe, Probed
from kernelwatch.tracing.trace import Trace
from kernelwatch.verdicts.decision import decide, typical
from kernelwatch_reports.comparison import Metric, Verdict
from kernelwatch_reports.render.formatting import join_words

_FURTHER_SCREENS = 2  # processes a side, for a time on the host that one process makes suspect
_PLAIN = 1.25
_SCREENED_SHARE = 0.75  # of a time's threshold, so that noise hides no change that is just past it


@dataclass(frozen=True)
class Reach:
    # What a case with these traces runs of the changed code, or None if nothing.
    reached_by: Callable[[Sequence[Trace]], Set[object] | None]
    uses_compile: Callable[[], bool]


@dataclass(frozen=True)
class ProbeVerdict:
    metric: Metric
    kind: ProbedMetric
    is_open: bool  # it looks materially worse, and that is not proven
    cause: str | None


def first_probes(
    states: Mapping[CasePlan, CaseState], policy: Policy, reach: Reach
) -> dict[CasePlan, Probe]:
    ran, seconds = {}, {}
    for plan, state in states.items():
        final = settled_by_fingerprints(state) or state
        traces = [trace for side in state.sides for trace in state.traces(side)]
        if has_workload(final) and (lines := reach.reached_by(traces)) is not None:
            ran[plan], seconds[plan] = lines, typical(final.sides[0].medians())
    # Code that is plainly slower blocks anyway, and its author should hear of that soon.
    slow = [
        p for p in ran if _slowdown(states[p], policy) >= _PLAIN and not states[p].rules.advisory
    ]
    known = set[object]().union(*(ran[plan] for plan in slow))
    left = (plan for plan in ran if not (slow and ran[plan] <= known))
    smallest = sorted(left, key=seconds.__getitem__)
    chosen = {
        Session.WARM: set(ran),
        Session.COLD: _covering(smallest, ran),
        Session.COMPILED: _covering(smallest[::-1], ran)
        if smallest and reach.uses_compile()
        else (),
    }
    return {
        plan: Probe(
            variants=states[plan].plan.variants,
            capture=states[plan].capture,
            kinds=tuple(kind for kind in PROBED if plan in chosen[kind.session]),
            # Or a run that its waves had made late would never block on a metric.
            is_urgent=plan in chosen[Session.COLD] or plan in chosen[Session.COMPILED],
        )
        for plan in ran
    }


def second_screen(state: CaseState, policy: Policy) -> Probe | None:
    kinds = tuple(k for k in suspects(state, policy) if k.session is Session.WARM and _is_time(k))
    return _probe(state, policy, kinds, _FURTHER_SCREENS, is_proof=False)


def proof(state: CaseState, policy: Policy, processes: int) -> Probe | None:
    return _probe(state, policy, suspects(state, policy), processes, is_proof=True)


def suspects(state: CaseState, policy: Policy) -> tuple[ProbedMetric, ...]:
    return tuple(found.kind for found in probe_verdicts(state, policy) if found.is_open)


def probe_verdicts(state: CaseState, policy: Policy) -> Iterator[ProbeVerdict]:
    if len(state.sides) < 2 or not state.probes:
        return
    slowdown = _slowdown(state, policy)
    for kind in PROBED:
        screens = _figures(state, kind, is_proof=False)
        if screens and (focus := kind.focus(screens[0][0][0], screens[0][1][0])):
            yield _verdict(state, kind, focus, policy, slowdown if kind.follows_time else 1.0)


def recorded_figures(state: CaseState) -> dict[str, float]:
    """Of a lone revision."""
    taken = [found for p in state.probes for side in p.results.values() for found in side]
    figures = {
        kind: t.figures[kind.name] for kind in PROBED for t in taken if kind.name in t.figures
    }
    values = {k.name: f.value(fig) for k, fig in figures.items() if (f := k.focus(fig, fig))}
    return {name: float(f"{value:.4g}") for name, value in values.items() if value is not None}


def probe_notes(state: CaseState) -> dict[str, bool]:
    """On the metrics that head lacks, each with whether that is a doubt. Base's failure is none."""
    notes = {}
    for probed in state.probes:
        if not probed.is_whole:
            notes["Time ran out before all of its metrics were taken."] = True
        head, *others = (probed.results[variant] for variant in probed.step.variants)
        excused = {name for side in others or [head] for found in side for name in found.failures}
        failures = {name: failure for found in head for name, failure in found.failures.items()}
        for is_new, where in ((True, " on head alone"), (False, "")):
            if names := [name for name in failures if (name not in excused) == is_new]:
                listed = join_words([f"`{name}`" for name in names])
                notes[f"Probing {listed} fails{where}: {failures[names[0]].message}"] = is_new
    return notes


def _slowdown(state: CaseState, policy: Policy) -> float:
    """As far as it is proven."""
    judgement = judge(state, policy)
    is_slower = judgement and judgement.decision.verdict == "slower"
    return (judgement.decision.ratio or 1.0) if judgement and is_slower else 1.0


def has_workload(state: CaseState) -> bool:
    info, head = state.plan.benchmark, state.head
    if not (info and head and head.first) or state.is_peer or state.input_difference:
        return False
    has_tensors = bool(head.first.seen and any(head.first.seen.outputs))
    is_sound = all(side.first and not side.outcome for side in state.sides)
    return is_sound and (info.is_kernel or info.uses_kernel_fixture or has_tensors)


def _covering(plans: Sequence[CasePlan], ran: Mapping[CasePlan, Set[object]]) -> set[CasePlan]:
    chosen, covered = set(plans[:1]), set[object]()
    for plan in (plan for plan in plans if not ran[plan] <= covered):
        chosen.add(plan)
        covered |= ran[plan]
    return chosen


def _probe(
    state: CaseState, policy: Policy, kinds: tuple[ProbedMetric, ...], count: int, *, is_proof: bool
) -> Probe | None:
    if not kinds:
        return None
    return Probe(
        variants=state.plan.variants,
        capture=state.capture,
        kinds=kinds,
        processes=count,
        is_proof=is_proof,
        is_urgent=_slowdown(state, policy) < _PLAIN,  # or it blocks whatever they show
    )


def _figures(
    state: CaseState, kind: ProbedMetric, *, is_proof: bool
) -> list[tuple[list[Figure], list[Figure]]]:
    """Base's and head's, for each round that has both."""

    def of(probed: Probed, place: int) -> list[Figure]:
        found = probed.results[probed.step.variants[place]]
        return [each.figures[kind.name] for each in found if kind.name in each.figures]

    rounds = [(of(p, 1), of(p, 0)) for p in state.probes if p.step.is_proof == is_proof]
    return list(filter(all, rounds))


def _values(rounds: Sequence[Sequence[list[Figure]]], focus: Focus) -> list[list[list[float]]]:
    """By side, and then by round."""
    both = [[[v for v in map(focus.value, side) if v is not None] for side in r] for r in rounds]
    return [[values[side] for values in both if all(values)] for side in (0, 1)]


def _verdict(
    state: CaseState, kind: ProbedMetric, focus: Focus, policy: Policy, slowdown: float
) -> ProbeVerdict:
    screens, proofs = (_figures(state, kind, is_proof=is_proof) for is_proof in (False, True))

    # Whoever lets the case's own time rise by more has said the same of these.
    threshold = max(kind.threshold, state.threshold(state.rules) * _is_time(kind))

    def is_material(base: float, head: float, share: float = 1.0) -> bool:
        least = share * max(threshold * base, kind.least, focus.least)
        return head > base and head - base >= least

    old, new = _values(proofs, focus)
    verdict: Verdict = "unchanged"
    interval = None
    if old:
        decision = decide(old, new, policy.probing, threshold=threshold)
        base, head, interval = typical(old), typical(new), decision.interval
        fresh = [[figure for found in proofs for figure in found[side]] for side in (0, 1)]
        if is_material(base, head) and not (kind.excuse and kind.excuse(*fresh)):
            verdict = "slower" if decision.verdict == "slower" else "inconclusive"
    else:
        base, head = (min(map(min, side), default=0.0) for side in _values(screens, focus))
        if is_material(base, head, _SCREENED_SHARE if _is_time(kind) else 1.0):
            verdict = "inconclusive"
        elif is_material(head, base):
            verdict = "inconclusive" if _is_time(kind) else "faster"
    # The case's own verdict has proven this much, so it needs no test and is no further finding.
    is_implied = slowdown > 1 and head > base and not is_material(base * slowdown, head)
    if is_implied and verdict == "inconclusive":
        verdict = "slower"
    latest = (proofs or screens)[-1]
    cause = focus.where or kind.cause(latest[0][0], latest[1][0])
    ratio = head / base if base else 1.0 if head == base else inf
    is_worse = verdict in ("slower", "inconclusive") and head > base
    metric = Metric(
        name=kind.name,
        unit=kind.unit,
        base=float(base),
        head=float(head),
        verdict=verdict,
        ratio=ratio if 0 < ratio < inf else None,
        interval=interval,
        blocking=policy.settings.blocks(kind.name) and not is_implied,
        minor=is_implied and is_worse,
        loss=kind.loss if is_worse else None,
        cause=cause if is_worse else None,
    )
    return ProbeVerdict(metric, kind, is_worse and verdict == "inconclusive", cause)


def _is_time(kind: ProbedMetric) -> bool:
    return kind.unit == "seconds"
