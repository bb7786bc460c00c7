"""From a case's waves to decisions: on its main figure, and on those measured beside it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from msgspec import structs

from kernelwatch.metrics import METRICS, MetricKind
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.decide.state import CaseState, SideState
from kernelwatch.verdicts.decision import Decision, decide, typical
from kernelwatch_reports.comparison import Metric


@dataclass(frozen=True)
class Judgement:
    decision: Decision
    threshold: float
    metrics: list[Metric]
    settled: bool
    is_suspect: bool  # whether its main figure, or a metric that blocks, is likely to be `slower`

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
    )
    kinds = [k for k in METRICS if k.name in base.first.metrics and k.name in head.first.metrics]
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
    base: SideState, head: SideState, kind: MetricKind, policy: Policy
) -> tuple[Metric, Decision]:
    old, new = ([[r.metrics[kind.name] for r in w] for w in side.waves] for side in (base, head))
    decision = decide(old, new, policy.plan, threshold=kind.threshold)
    metric = Metric(
        name=kind.name,
        unit=kind.unit,
        base=typical(old),
        head=typical(new),
        verdict=decision.verdict,
        ratio=decision.ratio,
        interval=decision.interval,
        blocking=policy.settings.blocks(kind.name),
    )
    return metric, decision
