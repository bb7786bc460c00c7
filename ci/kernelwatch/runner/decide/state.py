"""Where a case stands: a reading of its evidence, which every decision starts from."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernelwatch.config.rules import Rules
from kernelwatch.observations import Observation
from kernelwatch.records import units
from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.decide.failures import Tries, is_uncapturable, tries_of, wrong_output
from kernelwatch.runner.steps import Confirm, Evidence, Extras, Probed, Samples, Tracing
from kernelwatch.tracing.trace import Trace
from kernelwatch.verdicts import outputs
from kernelwatch.verdicts.decision import is_exact
from kernelwatch.worker.protocol import Failed, Reading, Skipped

# One process a side is off by far less, so beyond this a peer is measured in full after all.
_LARGEST_DISAGREEMENT = 1.1
_APART = (Confirm, Tracing)  # their timings are not kept


@dataclass(frozen=True)
class SideState:
    variant: Variant
    tries: Tries
    waves: Sequence[Sequence[Reading]]  # those that count

    @property
    def outcome(self) -> Failed | Skipped | None:
        return self.tries.outcome

    @property
    def failure(self) -> Failed | None:
        return self.outcome if isinstance(self.outcome, Failed) else None

    @property
    def first(self) -> Reading | None:
        """The reading of the process that checked the output."""
        return self.waves[0][0] if self.waves else None

    @property
    def readings(self) -> list[Reading]:
        return [reading for wave in self.waves for reading in wave]

    def medians(self) -> list[list[float]]:
        return [[statistics.median(reading.samples) for reading in wave] for wave in self.waves]

    def means(self) -> list[list[float]]:
        return [[reading.mean for reading in wave] for wave in self.waves]


@dataclass(frozen=True)
class CaseState:
    plan: CasePlan  # the one in force, which may be the fallback of the one that was started
    evidence: Evidence
    sides: tuple[SideState, ...]
    rounds: Sequence[Samples]  # in which all sides were measured together, and which count

    @property
    def head(self) -> SideState | None:
        return next((side for side in self.sides if not side.variant.is_base), None)

    @property
    def base(self) -> SideState | None:
        return next((side for side in self.sides if side.variant.is_base), None)

    @property
    def live(self) -> list[SideState]:
        return [side for side in self.sides if side.outcome is None]

    @property
    def samples(self) -> list[Samples]:
        return [found for found in self.evidence if isinstance(found, Samples)]

    @property
    def extras(self) -> list[Extras]:
        return [found for found in self.evidence if isinstance(found, Extras)]

    @property
    def probes(self) -> list[Probed]:
        return [found for found in self.evidence if isinstance(found, Probed)]

    @property
    def capture(self) -> bool:
        """False once one side could not be captured, since all must have the same timer."""
        return not any(map(_needs_events, self.samples))

    @property
    def is_peer(self) -> bool | None:
        """Whether it is a script's call that runs none of the project's code."""
        return next((s.is_peer for s in self.samples if s.is_peer is not None), None)

    @property
    def is_spared(self) -> bool:
        """Whether it is a peer for which one process a side was enough."""
        return any(map(_was_spared, self.rounds))

    @property
    def may_be_spared(self) -> bool:
        return not any(map(_shows_peer_differs, self.samples))

    @property
    def input_difference(self) -> str | None:
        """A sentence, if no process of head's had inputs of the shapes and dtypes of base's."""
        base, head = self.base, self.head
        if not (base and base.waves and head and head.waves):
            return None
        versions = {side.variant.case.benchmark.version for side in self.sides if side.variant.case}
        inputs = ([reading.inputs for reading in side.waves[0]] for side in (base, head))
        return outputs.lasting_input_difference(*inputs, same_benchmark=len(versions) == 1)

    @property
    def observations(self) -> tuple[Observation, Observation] | None:
        """What base's and head's checking processes saw, if they were given the same task."""
        seen = [side.first.seen for side in self.sides if side.first and side.first.seen]
        return (seen[1], seen[0]) if len(seen) == 2 and not self.input_difference else None

    @property
    def output_difference(self) -> str | None:
        """What one process a side suggests. It is reported only once others have confirmed it."""
        return outputs.output_difference(*pair) if (pair := self.observations) else None

    def traces(self, side: SideState) -> list[Trace]:
        """Every process's. One may miss what an earlier case of its worker has cached."""
        readings = (r for samples in self.samples for r in samples.readings(side.variant))
        return [reading.trace for reading in readings if reading.trace]

    def threshold(self, rules: Rules) -> float:
        """The default depends on the timer, and on whether the values are exact."""
        info, measured = self.plan.benchmark, [side for side in self.sides if side.first]
        likely = "graph" if info and info.is_kernel else "host"
        timer = next((side.first.timer for side in measured if side.first), likely)
        if getattr(self.plan.case, "waits", False):  # much of its time is the host's
            timer = "host"
        may_be_exact = bool(info and info.is_exact_kind and not units.is_timing(info.unit))
        exact = may_be_exact and len(measured) == 2 and is_exact(*(s.medians() for s in measured))
        return rules.threshold(timer, exact=exact)

    @property
    def rules(self) -> Rules:
        """The stricter of head's and base's in each respect. No direction is, so base's stands."""
        new, old = self.plan.rules, self.plan.base_rules
        tighter = min(new, old, key=self.threshold)
        return Rules(tighter.factor, new.advisory and old.advisory, old.higher_is_better)

    def only(self, rounds: Sequence[Samples]) -> CaseState:
        """The state that these rounds alone would give."""
        return _state(self.plan, self.evidence, rounds)


def state_of(plan: CasePlan, evidence: Evidence) -> CaseState:
    """By the waves. No fault met while a fingerprint is taken counts, but for a wrong output."""
    samples = [found for found in evidence if isinstance(found, Samples)]
    waves = [s for s in samples if not (s.step.takes_fingerprints or isinstance(s.step, _APART))]
    state = _state(plan, evidence, waves)
    if plan.fallback and any(_gives_way(side, plan.fallback) for side in state.sides):
        return state_of(plan.fallback, evidence)
    for fingerprinted in (state.only([s]) for s in samples if s.step.takes_fingerprints):
        head = fingerprinted.head
        wrong = head and next(iter([*head.tries.wrongs, head.failure]))
        state = _with_wrong_head(state, wrong if wrong and wrong.kind == "wrong" else None)
    return state


def timer_note(state: CaseState) -> str | None:
    """Why the case was timed with events, if a side failed to be captured."""
    for samples in filter(_needs_events, state.samples):
        lost = {v: r for v, rs in samples.results.items() for r in rs if is_uncapturable(r)}
        for variant, failure in lost.items():
            if "graph" not in _timers(samples) or len(lost) == len(samples.results):
                who = "It cannot be captured in a CUDA graph"
            elif variant.is_base:
                who = "Base cannot be captured in a CUDA graph, though head can"
            else:
                who = "Head can no longer be captured in a CUDA graph, though base could"
            assert isinstance(failure, Failed)
            return f"{who} ({failure.message}). Timed with events instead."
    return None


def _state(plan: CasePlan, evidence: Evidence, rounds: Sequence[Samples]) -> CaseState:
    tries = tries_of(plan.variants, rounds)
    capture = not any(_needs_events(found) for found in evidence if isinstance(found, Samples))
    usable = [
        samples
        for samples in rounds
        if samples.is_whole and samples.step.capture == capture and not _shows_peer_differs(samples)
    ]

    def counts(samples: Samples, variant: Variant) -> bool:
        wrong = wrong_output(readings := samples.readings(variant))
        return bool(readings) and (not wrong or tries[variant].outcome in tries[variant].wrongs)

    together = [s for s in usable if all(counts(s, variant) for variant in plan.variants)]
    sides = []
    for variant in plan.variants:
        # A variant that was measured alone needs a new wave, unless no other is left to join it.
        is_alone = all(tries[other].outcome for other in plan.variants if other is not variant)
        own = together or [samples for samples in usable if is_alone and counts(samples, variant)]
        waves = [samples.readings(variant) for samples in own[: len(together) or 1]]
        sides.append(SideState(variant, tries[variant], waves))
    state = CaseState(plan, evidence, tuple(sides), together)
    return _with_wrong_head(state, _fault_that_base_lacks(state))


def _with_wrong_head(state: CaseState, wrong: Failed | None) -> CaseState:
    head = state.head
    # A head that is still to be measured gets its wave first, so that the report has its time.
    if not (wrong and head and (head.first or head.outcome)):
        return state
    if head.failure and head.failure.kind == "wrong":
        return state
    ended = replace(head, tries=replace(head.tries, outcome=wrong))
    return replace(state, sides=tuple(ended if side is head else side for side in state.sides))


def _fault_that_base_lacks(state: CaseState) -> Failed | None:
    base, head = (side and side.first for side in (state.base, state.head))
    if not (base and head):
        return None
    # The default tolerance follows the output's dtype, so head could widen its own.
    if head.coarser_than_reference and not base.coarser_than_reference:
        return Failed("wrong", f"{head.coarser_than_reference} On base it was as precise as that.")
    fault = outputs.new_fault(*pair) if (pair := state.observations) else None
    return Failed("wrong", fault) if fault else None


def _gives_way(side: SideState, fallback: CasePlan) -> bool:
    if side.variant in fallback.variants or side.outcome is None or side.tries.is_flaky:
        return False
    # A head that is wrong by base's benchmark is what a recheck is there to find.
    return side.variant.is_base or not (side.failure and side.failure.kind == "wrong")


def _timers(samples: Samples) -> set[str]:
    return {reading.timer for variant in samples.results for reading in samples.readings(variant)}


def _needs_events(samples: Samples) -> bool:
    failed = any(is_uncapturable(r) for results in samples.results.values() for r in results)
    return samples.step.capture and (failed or _timers(samples) == {"graph", "events"})


def _was_spared(samples: Samples) -> bool:
    return samples.step.spares_peer and bool(samples.is_peer)


def _shows_peer_differs(samples: Samples) -> bool:
    if not _was_spared(samples):
        return False
    times = [statistics.median(r.samples) for v in samples.results for r in samples.readings(v)]
    return bool(times) and max(times) > _LARGEST_DISAGREEMENT * min(times)
