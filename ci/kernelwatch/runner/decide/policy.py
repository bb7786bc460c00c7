"""How far one run measures its cases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from kernelwatch.config import Settings
from kernelwatch.metrics import SAMPLED
from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.options import RunOptions
from kernelwatch.verdicts.plan import METRIC_WEIGHT, PROBES_WEIGHT, Plan


@dataclass(frozen=True, kw_only=True)
class Policy:
    settings: Settings
    options: RunOptions
    whole: Plan  # the waves, and the evidence that a verdict needs, if every case is measured
    plan: Plan  # the same for the cases that the fingerprints have left
    # By case and metric, whether a rise is real, where a case with the same code has settled that.
    settled: Mapping[tuple[CasePlan, str], bool] = field(default_factory=dict)
    likeliest: CasePlan | None = None  # a test's call whose brief timing looked plainly worse
    has_blocking_test: bool = False  # a test's call is proven worse, so the others need no verdict
    has_gpu: bool = False
    is_record: bool = False  # one revision alone
    fingerprints: bool = True
    traces: bool = False
    traces_for_probes: bool = False  # and for nothing else
    # Code beside a script has changed, and a call that seems a peer may be running that.
    doubts_peers: bool = False

    @classmethod
    def for_comparison(
        cls, settings: Settings, options: RunOptions, cases: float, *, has_gpu: bool = False
    ) -> Policy:
        # A metric that blocks is one more chance of a false alarm.
        metrics = PROBES_WEIGHT + METRIC_WEIGHT * sum(settings.blocks(m.name) for m in SAMPLED)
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
