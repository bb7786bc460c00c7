"""From a case's readings to decisions: on its main figure, and on those measured beside it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import comb

import msgspec

from kernelwatch.config import Settings
from kernelwatch.config.rules import Rules, rules_for
from kernelwatch.metrics import METRICS, MetricKind
from kernelwatch.records import units
from kernelwatch.runner.context import Budget
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.outputs import input_difference
from kernelwatch.runner.sampling import shuffle
from kernelwatch.verdicts.decision import Decision, decide, is_exact, typical
from kernelwatch.verdicts.plan import Plan
from kernelwatch.worker.protocol import BenchmarkInfo
from kernelwatch_reports.comparison import Metric


@dataclass(frozen=True)
class Judgement:
    decision: Decision
    threshold: float
    metrics: list[Metric]
    settled: bool
    is_suspect: bool  # whether its main figure, or a metric that blocks, is likely to be `slower`


@dataclass(frozen=True)
class Judge:
    settings: Settings
    options: RunOptions
    plan: Plan
    base_settings: Settings | None = None  # given if base's rules hold wherever they are stricter
    was_stopped: bool = False  # by a signal, before every case had had its waves

    @classmethod
    def for_cases(
        cls,
        settings: Settings,
        options: RunOptions,
        cases: int,
        base_settings: Settings | None = None,
    ) -> Judge:
        # A metric that blocks is one more chance of a false alarm.
        metrics = sum(metric.name in settings.block_on for metric in METRICS)
        plan = Plan.quick() if options.quick else Plan.for_comparison(cases, metrics)
        return cls(settings, options, plan, base_settings)

    def rules(self, measurement: Measurement) -> Rules:
        old, new = self.rules_before_and_after(measurement)
        timer, exact = self.timer_of(measurement)
        return new.held_to(old, timer, exact=exact)

    def rules_before_and_after(self, measurement: Measurement) -> tuple[Rules, Rules]:
        """The case's rules as base's config and benchmark set them, and as head's do."""
        info, factor = _benchmark_of(measurement), self.options.factor
        unit = info.unit if info else ""
        new = rules_for(self.settings, measurement.label, unit, factor, info)
        if self.base_settings is None:
            return new, new
        if measurement.is_unlisted_on_base and measurement.base and measurement.base.first:
            # Nothing shows that base's benchmark had head's attributes too.
            return rules_for(self.base_settings, measurement.label, unit, factor), new
        if measurement.original is None:
            # A new case brings rules of its own, but the suite's are still base's.
            entries = self.settings.benchmarks
            settings = msgspec.structs.replace(self.base_settings, benchmarks=entries)
            return rules_for(settings, measurement.label, unit, factor, info), new
        own = measurement.original.benchmark
        old = rules_for(self.base_settings, measurement.labels[-1], own.unit, factor, own)
        if info and own.unit != unit and own.version != info.version:
            # It was rewritten to measure something else, and base's copy is judged beside it.
            old = replace(old, higher_is_better=new.higher_is_better)
        return old, new

    def timer_of(self, measurement: Measurement) -> tuple[str, bool]:
        """What the default threshold depends on: the timer, and whether the values are exact."""
        info = _benchmark_of(measurement)
        measured = [side for side in measurement.sides if side.first]
        likely = "graph" if info and info.is_kernel else "host"
        timer = next((side.first.timer for side in measured if side.first), likely)
        if info is None or not info.is_exact_kind or units.is_timing(info.unit):
            return timer, False
        return timer, len(measured) == 2 and is_exact(*(side.medians() for side in measured))

    def judge(self, measurement: Measurement) -> Judgement | None:
        """None unless both sides have readings from the same waves, timer and kinds of input."""
        base, head = measurement.base, measurement.head
        if not (base and base.first and head and head.first and head.case):
            return None
        if len(base.waves) != len(head.waves) or base.first.timer != head.first.timer:
            return None
        if input_difference(measurement):
            return None
        rules, (timer, exact) = self.rules(measurement), self.timer_of(measurement)
        medians = base.medians(), head.medians()
        threshold = rules.threshold(timer, exact=exact)
        decision = decide(
            *medians,
            self.plan,
            threshold=threshold,
            higher_is_better=rules.higher_is_better,
            means=(base.means(), head.means()),
        )
        others = list(filter(None, (self._metric(base, head, kind) for kind in METRICS)))
        watched = [decision, *(d for metric, d in others if metric.blocking or d.looks_real)]
        blocking = [decision, *(d for metric, d in others if metric.blocking)]
        return Judgement(
            decision,
            threshold,
            [metric for metric, _ in others],
            settled=all(each.settled for each in watched),
            is_suspect=any(each.is_suspect and not each.settled for each in blocking),
        )

    def wants_wave(self, measurement: Measurement) -> bool:
        """Whether the measurement needs its first wave, or would gain from another."""
        if not measurement.head or not measurement.live_sides or measurement.is_identical:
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
        # More processes show whether head's failures are its own doing.
        is_failing = _fails_on_head_alone(measurement) and not self.fails_too_often(measurement)
        is_short = measurement.waves_done < self.options.min_waves or is_failing
        return judgement is not None and (is_short or not judgement.settled)

    def fails_too_often(self, measurement: Measurement) -> bool:
        """Whether chance cannot explain that all the failures are head's: Fisher's exact test."""
        base, head = measurement.base, measurement.head
        if not (base and head and _fails_on_head_alone(measurement)):
            return False
        failures, tries = len(head.failures), len(head.failures) + head.passes
        return comb(tries, failures) / comb(tries + base.passes, failures) <= self.plan.significance

    def is_urgent(self, measurement: Measurement) -> bool:
        """Whether its next wave runs even on a spent budget.

        The first wave always does. That one cannot prove a change, so a likely regression goes on
        until it is proven or no longer likely. Otherwise a long suite could never fail.
        """
        judgement = self.judge(measurement)
        if judgement is None:
            return measurement.waves_done == 0
        is_clear = measurement.waves_done == 1 and judgement.decision.looks_real
        return judgement.is_suspect or is_clear

    def next_wave(self, measurements: list[Measurement], budget: Budget) -> list[Measurement]:
        """The cases to measure next, with the likeliest regressions first. Empty at the end."""
        waiting = list(filter(self.wants_wave, measurements))
        for measurement in waiting:
            measurement.is_urgent = self.is_urgent(measurement)
        urgent = [measurement for measurement in waiting if measurement.is_urgent]
        if budget.is_spent or (budget.is_short and urgent):
            waiting = urgent
        wave = min((measurement.waves_done for measurement in waiting), default=0)
        due = [measurement for measurement in waiting if measurement.waves_done == wave]
        if wave:
            # A new order each time, so that no case always inherits the same one's leavings.
            shuffle(due)
            due.sort(key=self._urgency if budget.is_short else lambda m: (not m.is_urgent,))
        return due

    def _urgency(self, measurement: Measurement) -> tuple[float, ...]:
        judgement = self.judge(measurement)
        return not measurement.is_urgent, *(judgement.decision.urgency if judgement else ())

    def _metric(
        self, base: SideMeasurement, head: SideMeasurement, kind: MetricKind
    ) -> tuple[Metric, Decision] | None:
        name, unit, threshold = kind.name, kind.unit, kind.threshold
        if not all(side.first and name in side.first.metrics for side in (base, head)):
            return None
        values = [[[r.metrics[name] for r in wave] for wave in side.waves] for side in (base, head)]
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
        return metric, decision


def _benchmark_of(measurement: Measurement) -> BenchmarkInfo | None:
    return next((side.case.benchmark for side in measurement.sides if side.case), None)


def _fails_on_head_alone(measurement: Measurement) -> bool:
    base, head = measurement.base, measurement.head
    return bool(base and head and base.passes and not base.failures and len(head.failures) > 1)
