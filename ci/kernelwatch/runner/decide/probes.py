"""The costly metrics: which cases get them, and what their figures come to.

One process a side screens a case. Whatever looks materially worse is then measured in fresh
processes, and only those enter the rank test. So the suspects alone share the probes' bound.
The bound is on a comparison's having any alarm, so once some code has raised one, the screens
are enough for its other cases, and for any case's counts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from math import inf
from typing import Any

from kernelwatch.metrics import PROBED
from kernelwatch.metrics.kinds import Figure, Focus, ProbedMetric, Session
from kernelwatch.observations import has_narrow_floats
from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.decide.fingerprints import settled_by_fingerprints
from kernelwatch.runner.decide.judge import judge
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.decide.state import CaseState
from kernelwatch.runner.steps import Probe, Probed
from kernelwatch.tracing.trace import Trace
from kernelwatch.verdicts.decision import decide, typical
from kernelwatch.verdicts.plan import Plan
from kernelwatch_reports.comparison import Metric, Verdict
from kernelwatch_reports.render.formatting import join_words

_FURTHER_SCREENS = 2  # processes a side, for a time on the host that one process makes suspect
_PLAIN = 1.25  # a slowdown that no further run would undo
_ROUGH = 2  # by how much one reading of a time may be off
_FROM_NOTHING = 1e6  # a factor that says less than the two figures do
_SCREENED_SHARE = 0.75  # of a time's threshold, so that noise hides no change that is just past it

Cases = Mapping[CasePlan, tuple[CaseState, Policy]]
_Code = Mapping[CasePlan, frozenset[object]]  # what each case runs of the changed code


@dataclass(frozen=True)
class Reach:
    # What a case with these traces runs of the changed code, or None if nothing.
    reached_by: Callable[[Sequence[Trace]], Set[object] | None]
    uses_compile: Callable[[], bool]


@dataclass(frozen=True)
class ProbeVerdict:
    metric: Metric
    kind: ProbedMetric
    is_open: bool  # it looks materially worse, and that is not settled
    is_excused: bool
    cause: str | None


_Suspect = tuple[CasePlan, ProbeVerdict]


def changed_code(cases: Cases, reach: Reach) -> _Code:
    """Of those that can be probed and reach any, from the quickest to the longest."""
    code, seconds = {}, {}
    for plan, (state, _) in cases.items():
        final = settled_by_fingerprints(state) or state
        traces = [trace for side in state.sides for trace in state.traces(side)]
        if has_workload(final) and (lines := reach.reached_by(traces)) is not None:
            # Head's copy of a benchmark must not stand for base's.
            copies = tuple(id(variant.source) for variant in plan.variants)
            code[plan] = frozenset[object]((copies, line) for line in lines)
            seconds[plan] = typical(final.sides[0].medians())
    return {plan: code[plan] for plan in sorted(code, key=seconds.__getitem__)}


def first_screens(
    cases: Cases, code: _Code, reach: Reach, probed: Set[object]
) -> Iterator[tuple[CasePlan, Probe]]:
    blocked = _blocked(cases, code)
    left = [plan for plan in code if plan not in blocked]
    cold = _covering(left, code, probed)
    telling = sorted(left, key=lambda plan: _plainness(cases[plan][0]))[::-1]
    compiled = _covering(telling, code, probed) if left and reach.uses_compile() else set()
    # Of tests' calls that block anyway, a few are enough to show what else is wrong.
    samples = [plan for plan in code if plan in blocked and plan.is_test]
    samples.sort(key=lambda plan: -_harm(*cases[plan]))
    warm = code.keys() - samples | _covering(samples, code, frozenset())
    chosen = {Session.WARM: warm, Session.COLD: cold, Session.COMPILED: compiled}
    for plan in filter(code.__contains__, cases):
        state, policy = cases[plan]
        if (asked := policy.options.metrics) is not None:
            yield from _probe(state, [kind for kind in PROBED if kind.name in asked])
            continue
        kinds = [kind for kind in PROBED if plan in chosen[kind.session]]
        # Some are urgent, or a run that its waves had made late would never block on a metric.
        is_urgent, is_brief = (
            plan in cold or plan in compiled,
            bool(code[plan]) and plan not in cold,
        )
        yield from _probe(state, kinds, is_urgent=is_urgent, is_brief=is_brief)


def second_screens(cases: Cases) -> Iterator[tuple[CasePlan, Probe]]:
    for state, policy in cases.values():
        found = probe_verdicts(state, policy)
        rises = (each.kind for each in found if each.metric.loss and not each.metric.minor)
        kinds = [kind for kind in rises if kind.session is Session.WARM and _is_time(kind)]
        if kinds and _slowdown(state, policy) < _PLAIN:
            yield from _probe(state, kinds, processes=_FURTHER_SCREENS)


def first_proofs(cases: Cases, code: _Code, bound: float) -> Iterator[tuple[CasePlan, Probe]]:
    """One suspect is tested for each code, and one for all counts.

    It is the quickest with a plain rise, or else the worst.
    """
    places = {plan: place for place, plan in enumerate(code)}

    def merit(suspect: _Suspect) -> tuple[float, int]:
        plain = 2 * (1 + suspect[1].kind.threshold)
        return min(suspect[1].metric.ratio or inf, plain), -places[suspect[0]]

    found = sorted(suspects(cases), key=merit)
    tested = {each.kind.is_count or (code[p] or p, each.kind): (p, each) for p, each in found}
    return proofs(cases, list(tested.values()), Plan.for_probes(bound, len(tested), is_last=False))


def proofs(
    cases: Cases, tested: Sequence[_Suspect], proof: Plan
) -> Iterator[tuple[CasePlan, Probe]]:
    for plan, (state, _) in cases.items():
        kinds = [each.kind for other, each in tested if other is plan]
        yield from _probe(state, kinds, processes=proof.waves[0], proof=proof)


def settled(cases: Cases, code: _Code) -> dict[tuple[CasePlan, str], bool]:
    """See `Policy.settled`."""
    # A search for a commit needs each case's own answer.
    if any(policy.options.metrics is not None for _, policy in cases.values()):
        return {}
    tested = [p for p in code if any(found.step.proof for found in cases[p][0].probes)]
    outcomes = {
        (code[plan], each.kind.name): not each.is_excused
        for plan in tested
        for each in probe_verdicts(*cases[plan])
        if each.is_excused or (each.metric.verdict == "slower" and each.metric.blocking)
    }
    shared = {
        (p, name): x for (ran, name), x in outcomes.items() for p in code if ran and code[p] == ran
    }
    counts = [kind.name for kind in PROBED if kind.is_count and any(outcomes.values())]
    shared |= {(plan, name): True for plan in code for name in counts}
    return shared | {(plan, kind.name): True for plan in _blocked(cases, code) for kind in PROBED}


def suspects(cases: Cases) -> list[_Suspect]:
    return [(plan, each) for plan in cases for each in probe_verdicts(*cases[plan]) if each.is_open]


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


def probe_notes(state: CaseState, policy: Policy) -> dict[str, bool]:
    """On the metrics that head lacks, each with whether that is a doubt. Base's failure is none."""
    notes = {}
    if not state.probes and all((state.plan, kind.name) in policy.settled for kind in PROBED):
        notes["It was not probed, since another call of the same code blocks."] = False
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


def _blocked(cases: Cases, code: _Code) -> set[CasePlan]:
    """Those whose code is plainly worse. It blocks anyway, and its author should hear soon."""
    gated = (plan for plan in code if not cases[plan][0].rules.advisory)
    slow = [plan for plan in gated if _harm(*cases[plan]) >= _PLAIN]
    known = set[object]().union(*(code[plan] for plan in slow))
    # Tests' calls are only samples of the code that they share. A recheck's verdict may not stand.
    calls = [plan for plan in code if plan.is_test]
    sampled = set[object]().union(*(code[p] for p in calls if p in slow and not p.is_recheck))
    alike = (plan for plan in calls if code[plan] & sampled)
    return {*slow, *alike, *(plan for plan in code if code[plan] and code[plan] <= known)}


def _harm(state: CaseState, policy: Policy) -> float:
    """The largest proven factor by which its time or its memory rose."""
    judgement = judge(state, policy)
    return max(judgement.blocking_ratios, default=1.0) if judgement else 1.0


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


def _plainness(state: CaseState) -> tuple[int, bool]:
    """A compiler's harm shows most in a call with little other work, and in narrow types."""
    first = (settled_by_fingerprints(state) or state).sides[0].first
    layouts = ((first and first.inputs) or {}).values()
    return -len(layouts), has_narrow_floats(layouts)


def _covering(plans: Sequence[CasePlan], code: _Code, probed: Set[object]) -> set[CasePlan]:
    chosen, covered = set(() if probed else plans[:1]), set(probed)
    for plan in (plan for plan in plans if not code[plan] <= covered):
        chosen.add(plan)
        covered |= code[plan]
    return chosen


def _probe(
    state: CaseState, kinds: Sequence[ProbedMetric], **fields: Any
) -> Iterator[tuple[CasePlan, Probe]]:
    if in_turn := tuple(kind for kind in PROBED if kind in kinds):
        plan = state.plan
        yield plan, Probe(variants=plan.variants, capture=state.capture, kinds=in_turn, **fields)


def _figures(
    state: CaseState, kind: ProbedMetric, *, is_proof: bool
) -> list[tuple[list[Figure], list[Figure]]]:
    """Base's and head's, for each round that has both."""

    def of(probed: Probed, place: int) -> list[Figure]:
        found = probed.results[probed.step.variants[place]]
        return [each.figures[kind.name] for each in found if kind.name in each.figures]

    rounds = [(of(p, 1), of(p, 0)) for p in state.probes if bool(p.step.proof) == is_proof]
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
    interval, is_excused, is_real = None, False, None
    is_minor = focus.is_minor and kind.name not in policy.settings.block_on
    blocks = policy.settings.blocks(kind.name) and not is_minor
    if old:
        tests = (p.step.proof for p in reversed(state.probes) if kind in p.step.kinds)
        decision = decide(old, new, next(filter(None, tests)), threshold=threshold)
        base, head, interval = typical(old), typical(new), decision.interval
        fresh = [[figure for found in proofs for figure in found[side]] for side in (0, 1)]
        is_excused = bool(kind.excuse and kind.excuse(*fresh))
        if is_material(base, head) and not is_excused:
            verdict = "slower" if decision.verdict == "slower" else "inconclusive"
    else:
        base, head = (min(map(min, side), default=0.0) for side in _values(screens, focus))
        # What cannot block raises no alarm, and so needs no test.
        is_real = policy.settled.get((state.plan, kind.name), None if blocks else True)
        if is_real and is_material(base, head):
            is_rough = blocks and _is_time(kind) and len(screens) == 1
            verdict = "inconclusive" if is_rough else "slower"
            is_minor |= is_rough and slowdown > 1 and head < _ROUGH * base * slowdown
        elif is_real is None and is_material(base, head, _SCREENED_SHARE if _is_time(kind) else 1):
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
        ratio=ratio if 0 < ratio < _FROM_NOTHING else None,
        interval=interval,
        blocking=blocks and not (is_implied or is_minor),
        minor=(is_implied or is_minor) and is_worse,
        loss=kind.loss if is_worse else None,
        cause=cause if is_worse else None,
    )
    is_open = is_worse and verdict == "inconclusive" and is_real is None
    return ProbeVerdict(metric, kind, is_open, is_excused, cause)


def _is_time(kind: ProbedMetric) -> bool:
    return kind.unit == "seconds"
