"""From a case's readings to decisions: on its main figure, and on those measured beside it."""

from __future__ import annotations

from dataclasses import dataclass

from kernelwatch.config import Settings
from kernelwatch.config.rules import Rules, rules_for
from kernelwatch.records import units
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.runner.options import RunOptions
from kernelwatch.verdicts.decision import Decision, decide, is_exact, typical
from kernelwatch.verdicts.plan import Plan
from kernelwatch_reports.comparison import Metric

# Name, unit and threshold. Launch time is a few microseconds of Python, noisier than any case.
_SIDE_METRICS = (("launch_time", "seconds", 0.10), ("peak_memory", "bytes", 0.0))
# Only sides that do not overlap reach this in the first wave.
_WORTH_ANOTHER_LOOK = 0.02


@dataclass(frozen=True)
class Judgement:
    decision: Decision
    threshold: float
    metrics: list[Metric]
    settled: bool


@dataclass(frozen=True)
class Judge:
    settings: Settings
    options: RunOptions
    plan: Plan

    @classmethod
    def for_cases(cls, settings: Settings, options: RunOptions, cases: int) -> Judge:
        # A metric that blocks is one more chance of a false alarm.
        tests = cases * (1 + len(set(settings.block_on)))
        return cls(settings, options, Plan.quick() if options.quick else Plan.for_cases(tests))

    def rules(self, measurement: Measurement) -> Rules:
        info = next((side.case.benchmark for side in measurement.sides if side.case), None)
        unit = info.unit if info else ""
        return rules_for(self.settings, measurement.label, unit, self.options.factor, info)

    def judge(self, measurement: Measurement) -> Judgement | None:
        """None unless both sides have readings from the same waves and the same timer."""
        base, head = measurement.base, measurement.head
        if not (base and base.first and head and head.first and head.case):
            return None
        if len(base.waves) != len(head.waves) or base.first.timer != head.first.timer:
            return None
        rules, info = self.rules(measurement), head.case.benchmark
        medians = base.medians(), head.medians()
        exact = info.is_exact_kind and not units.is_timing(info.unit) and is_exact(*medians)
        threshold = rules.threshold(head.first.timer, exact=exact)
        decision = decide(
            *medians, self.plan, threshold=threshold, higher_is_better=rules.higher_is_better
        )
        sides = [self._metric(base, head, *spec) for spec in _SIDE_METRICS]
        metrics = [metric for metric, _ in filter(None, sides)]
        settled = decision.settled and all(settled for _, settled in filter(None, sides))
        return Judgement(decision, threshold, metrics, settled)

    def wants_wave(self, measurement: Measurement) -> bool:
        """Whether the measurement needs its first wave, or would gain from another."""
        if not measurement.head or not measurement.live_sides:
            return False
        if measurement.waves_done == 0:
            return not measurement.is_untimed
        if (
            measurement.is_spared
            or len(measurement.live_sides) < 2
            or measurement.waves_done >= len(self.plan.waves)
        ):
            return False
        judgement = self.judge(measurement)
        is_short = measurement.waves_done < self.options.min_waves
        return judgement is not None and (is_short or not judgement.settled)

    def is_urgent(self, measurement: Measurement) -> bool:
        """Whether its next wave runs even on a spent budget.

        The first always does. That one cannot prove a change, so a case whose sides did not
        overlap in it gets the second too, or a long suite could never fail.
        """
        if measurement.waves_done != 1:
            return measurement.waves_done == 0
        judgement = self.judge(measurement)
        return judgement is not None and _looks_real(judgement.decision)

    def _metric(
        self, base: SideMeasurement, head: SideMeasurement, name: str, unit: str, threshold: float
    ) -> tuple[Metric, bool] | None:
        if getattr(base.first, name) is None or getattr(head.first, name) is None:
            return None
        values = [
            [[getattr(r, name) for r in wave] for wave in side.waves] for side in (base, head)
        ]
        decision = decide(values[0], values[1], self.plan, threshold=threshold)
        blocking = name in self.settings.block_on
        metric = Metric(
            name=name,
            unit=unit,
            base=typical(values[0]),
            head=typical(values[1]),
            verdict=decision.verdict,
            ratio=decision.ratio,
            interval=decision.interval,
            blocking=blocking,
        )
        return metric, decision.settled or not (blocking or _looks_real(decision))


def _looks_real(decision: Decision) -> bool:
    return decision.passes_threshold and decision.chance <= _WORTH_ANOTHER_LOOK
