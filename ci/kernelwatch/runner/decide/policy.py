"""How far one run measures its cases."""

from __future__ import annotations

from dataclasses import dataclass

from kernelwatch.config import Settings
from kernelwatch.metrics import METRICS
from kernelwatch.runner.options import RunOptions
from kernelwatch.verdicts.plan import Plan


@dataclass(frozen=True, kw_only=True)
class Policy:
    settings: Settings
    options: RunOptions
    whole: Plan  # the waves, and the evidence that a verdict needs, if every case is measured
    plan: Plan  # the same for the cases that the fingerprints have left
    has_gpu: bool = False
    is_record: bool = False  # one revision alone
    fingerprints: bool = True
    traces: bool = False
    # Code beside a script has changed, and a call that seems a peer may be running that.
    doubts_peers: bool = False

    @classmethod
    def for_comparison(
        cls, settings: Settings, options: RunOptions, cases: float, *, has_gpu: bool = False
    ) -> Policy:
        # A metric that blocks is one more chance of a false alarm.
        metrics = sum(settings.blocks(metric.name) for metric in METRICS)
        plan = Plan.quick() if options.quick else Plan.for_comparison(cases, metrics)
        return cls(
            settings=settings,
            options=options,
            whole=plan,
            plan=plan,
            has_gpu=has_gpu,
            traces=options.gate,
            fingerprints=not (options.measure_all or options.quick),
        )
