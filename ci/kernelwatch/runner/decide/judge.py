"""From a case's waves to decisions: on its main figure, and on those measured beside it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from msgspec import structs

from kernelwatch.metrics import SAMPLED
from kernelwatch.metrics.kinds import SampledMetric
from kernelwatch.runner.decide.fingerprints import has_same_work
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.decide.state import CaseState, SideState
from kernelwatch.verdicts.decision import Decision, decide, is_exact, typical
from kernelwatch.verdicts.plan import METRIC_WEIGHT
from kernelwatch_reports.comparison import Metric


@dataclass(frozen=True)
class Judgement:
    decision: Decision
    threshold: float
    metrics: list[Metric]
    settled: bool
    is_suspect: bool  # whether its main figure, or a metric that blocks, is likely to be `slower`

    @property
    def blocking_ratios(self) -> list[float]:
        """Of its main figure and its metrics, as far as they are proven worse and block."""
        figures: list[Decision | Metric] = [each for each in self.metrics if each.blocking]
        figures.append(self.decision)
        return [each.ratio or 1.0 for each in figures if each.verdict == "slower"]

    def as_identical(self) -> Judgement:
        """One process a side gives figures, but no interval."""
        decision = replace(self.decision, verdict="unchanged", interval=None, basis="medians")
        metrics = [structs.replace(m, verdict="unchanged", interval=None) for m in self.metrics]
        return replace(self, decision=decision, metrics=metrics)


def judge(state: CaseState, policy: Policy) -> Judgement | None:
    """None unless both sides have readings from the same waves, timer and kinds of input."""
    base, head = state.base, state.head
    if not (state.rounds and base and base.first and head and head.first):
        return None
    if base.first.timer != head.first.timer or state.input_difference:
        return None
    rules = state.rules
    threshold = state.threshold(rules)
    decision = decide(
        base.medians(),
        head.medians(),
        policy.plan,
        threshold=threshold,
        higher_is_better=rules.higher_is_better,
        means=(base.means(), head.means()),
        is_same_work=bool(has_same_work(state)),
    )
    kinds = [k for k in SAMPLED if k.name in base.first.metrics and k.name in head.first.metrics]
    others = [_metric(base, head, kind, policy) for kind in kinds]
    watched = [decision, *(d for metric, d in others if metric.blocking or d.looks_real)]
    blocking = [decision, *(d for metric, d in others if metric.blocking)]
    return Judgement(
        decision,
        threshold,
        [metric for metric, _ in others],
        settled=all(each.settled for each in watched),
        is_suspect=any(each.is_suspect and not each.settled for each in blocking),
    )


def _metric(
    base: SideState, head: SideState, kind: SampledMetric, policy: Policy
) -> tuple[Metric, Decision]:
    old, new = ([[r.metrics[kind.name] for r in w] for w in side.waves] for side in (base, head))
    # One that cannot block raises no alarm, so it needs no share of the bound.
    is_blocking, significance = policy.settings.blocks(kind.name), policy.plan.significance
    plan = replace(policy.plan, significance=significance * (METRIC_WEIGHT if is_blocking else 1))
    decision = decide(old, new, plan, threshold=kind.threshold)
    # The bound is on there being any alarm, so after one an exact figure needs no test.
    if policy.has_blocking_test and decision.is_worse and is_exact(old, new):
        decision = replace(decision, verdict="slower", settled=True)
    size = typical(head.medians()), head.readings[0].input_bytes
    matters = kind.name in policy.settings.block_on or kind.matters(
        typical(old), typical(new), *size
    )
    is_minor = decision.is_worse and not matters
    metric = Metric(
        name=kind.name,
        unit=kind.unit,
        base=typical(old),
        head=typical(new),
        verdict=decision.verdict,
        ratio=decision.ratio,
        interval=decision.interval,
        blocking=is_blocking and not is_minor,
        minor=is_minor,
        loss=kind.loss if decision.is_worse else None,
    )
    return metric, decision
