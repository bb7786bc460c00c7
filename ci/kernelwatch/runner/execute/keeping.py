"""The executor of `--watch`, which keeps what it found on base."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace

from kernelwatch.metrics import SAMPLED
from kernelwatch.runner.cases import CaseList, CasePlan
from kernelwatch.runner.context import Run
from kernelwatch.runner.execute.executor import ProcessExecutor
from kernelwatch.runner.execute.workers import Workers
from kernelwatch.runner.steps import (
    Deliver,
    Fingerprint,
    Found,
    Samples,
    Sampling,
    Step,
    Tracing,
    Wave,
)
from kernelwatch.suites.source import Source
from kernelwatch.verdicts.decision import decide
from kernelwatch.verdicts.plan import Plan
from kernelwatch.worker.protocol import Reading

_PLAN = Plan.for_cases(1)  # a larger first wave than its own is for what already seems changed


@dataclass
class Kept:
    readings: dict[object, list[Reading]] = field(default_factory=dict)  # base's
    lists: Sequence[CaseList] = ()  # for as long as no edit can have changed them
    bandwidth: float | None = None
    flops: dict[str, float | None] | None = None

    @contextmanager
    def open_executor(self, run: Run) -> Iterator[_KeepingExecutor]:
        with closing(Workers(run)) as workers:
            yield _KeepingExecutor(workers, self)


class _KeepingExecutor(ProcessExecutor):
    """The machine drifts, so base's kept timings can show that nothing changed, and no more."""

    def __init__(self, workers: Workers, kept: Kept) -> None:
        super().__init__(workers)
        self._kept, self._bandwidth, self._flops = kept, kept.bandwidth, kept.flops
        self._kept_lists, kept.lists = kept.lists, ()

    def list_cases(self, *sources: Source) -> Sequence[CaseList]:
        if self._kept.lists:  # the run lists something else as well
            return super().list_cases(*sources)
        self._kept.lists = self._kept_lists or super().list_cases(*sources)
        return deepcopy(self._kept.lists)

    def run(self, steps: Mapping[CasePlan, Step], title: str, deliver: Deliver) -> None:
        kept = self._kept
        known = {
            p: kept.readings[k] for p, s in steps.items() if (k := _key(p, s)) in kept.readings
        }

        doubtful: dict[CasePlan, Step] = {}

        def with_base(plan: CasePlan, found: Found) -> None:
            if isinstance(found, Samples) and (key := _key(plan, step := steps[plan])):
                head, base = step.variants
                is_timed = plan in known and isinstance(step, Wave)
                if is_timed and not _is_unchanged(plan, known[plan], found.readings(head)):
                    doubtful[plan] = step
                    del known[plan]
                    return
                if plan in known:
                    files = {file for r in found.readings(head) for file in r.reference_files}
                    found = replace(
                        found,
                        step=step,  # type: ignore[arg-type]
                        results={**found.results, base: known[plan]},
                        has_other_reference=not all(
                            head.source.shares(f, base.source) for f in files
                        ),
                    )
                elif len(found.readings(base)) == found.step.processes and not found.is_peer:
                    kept.readings[key] = found.readings(base)
            deliver(plan, found)

        alone = {plan: replace(steps[plan], variants=steps[plan].variants[:1]) for plan in known}
        super().run({**steps, **alone}, title, with_base)
        if doubtful:
            super().run(dict(doubtful), title, with_base)
        kept.bandwidth, kept.flops = self._bandwidth, self._flops


def _is_unchanged(plan: CasePlan, base: list[Reading], head: list[Reading]) -> bool:
    """So clearly that no later wave will be asked for, and be tested together with this one."""
    if len(head) != len(base):
        return False
    threshold = min(rules.threshold(head[0].timer) for rules in (plan.rules, plan.base_rules))
    old, new = ([[statistics.median(r.samples) for r in side]] for side in (base, head))
    means = [[r.mean for r in base]], [[r.mean for r in head]]
    decision = decide(old, new, _PLAN, threshold=threshold, means=means)
    are_alike = (
        kind.alike(
            *(statistics.median(r.metrics.get(kind.name, 0) for r in s) for s in (base, head))
        )
        for kind in SAMPLED
    )
    return decision.settled and decision.verdict == "unchanged" and all(are_alike)


def _key(plan: CasePlan, step: Step) -> object:
    """All that base's readings depend on. None if they are not kept."""
    is_first = isinstance(step, Fingerprint | Tracing) or (
        isinstance(step, Wave) and not step.number and step.processes <= _PLAN.waves[0]
    )
    if not (is_first and isinstance(step, Sampling)):
        return None
    if [variant.is_base for variant in step.variants] != [False, True]:
        return None
    base = step.variants[1]
    manner = type(step), step.processes, step.capture, step.traces, base in step.checked
    return base.source.content_id, plan.label, base.case and base.case.benchmark, manner
