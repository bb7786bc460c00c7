"""Pairing each of head's cases with the way that base will run it."""

from __future__ import annotations

from dataclasses import replace

from kernelwatch.jobs.sources import Sources
from kernelwatch.measuring.catalogue import (
    Catalogue,
    discover,
    module_label,
    params_of,
    refuse_outside_code,
)
from kernelwatch.measuring.lab import Lab
from kernelwatch.measuring.trial import Arm, Trial
from kernelwatch.revisions.source import own_benchmark_dir
from kernelwatch.worker.protocol import CaseRef


class Pairing:
    def __init__(self, lab: Lab, sources: Sources) -> None:
        self.sources = sources
        self.head = discover(lab, sources.head)
        lab.notices += self.head.notices
        for problem in self.head.unimportable.values():
            refuse_outside_code(problem)
        # Benchmarks that head only borrows from the working tree count as base's too.
        is_new = own_benchmark_dir(lab.config, sources.head.checkout) and not own_benchmark_dir(
            lab.config, sources.base.checkout
        )
        is_new = is_new and not sources.base_own.test_files
        self.base = Catalogue() if is_new else discover(lab, sources.base_own)

    def trials(self) -> list[Trial]:
        """Every case of either revision, in an order that all shards agree on."""
        trials = [self._paired(case) for case in self.head.cases.values()]
        lost = [case for label, case in self.base.cases.items() if label not in self.head.cases]
        trials += map(self._lost, lost)
        for module, problem in self.head.unimportable.items():
            if not any(f"{case.benchmark.module}.".startswith(f"{module}.") for case in lost):
                on_base = self.base.import_problem(module)
                base = Arm(self.sources.base_own, None, on_base) if on_base else None
                head = Arm(self.sources.head, None, problem)
                trials.append(Trial(module_label(module), {}, head, base))
        return sorted(trials, key=lambda trial: trial.name)

    def fall_back_to_own_benchmark(self, trial: Trial) -> None:
        """If head's benchmark did not run on base, starts again with base's own copy of it."""
        base, head = trial.base, trial.head
        if not (base and base.outcome and base.source is self.sources.base and head and head.case):
            return
        own = self.base.cases.get(trial.label)
        if own is None or not _comparable(own, head.case):
            # A module that base cannot import is a fault there; a case that it lacks is not.
            problem = self.base.import_problem(head.case.benchmark.module)
            trial.base = Arm(self.sources.base_own, None, problem) if problem else None
        elif self.sources.base_own is not self.sources.base:
            trial.base = Arm(self.sources.base_own, own)
            trial.start_again()

    def is_edited(self, trial: Trial) -> bool:
        if not (trial.base and trial.head and trial.head.case):
            return False
        own = self.base.cases.get(trial.label)
        references = {arm.first.reference_fingerprint for arm in trial.arms if arm.first}
        return (
            (trial.base.source is not self.sources.base and trial.base.first is not None)
            or (own is None and not self.base.import_problem(trial.head.case.benchmark.module))
            or (own is not None and own.benchmark.version != trial.head.case.benchmark.version)
            or len(references) > 1
        )

    def _paired(self, case: CaseRef) -> Trial:
        head = Arm(self.sources.head, case)
        base = Arm(self.sources.base, replace(case, index=None))
        return Trial(case.benchmark.name, params_of(case), head, base)

    def _lost(self, case: CaseRef) -> Trial:
        """A case that only base lists: removed, unless head cannot import its module."""
        problem = self.head.import_problem(case.benchmark.module)
        head = Arm(self.sources.head, None, problem) if problem else None
        return Trial(case.benchmark.name, params_of(case), head, Arm(self.sources.base_own, case))


def _comparable(one: CaseRef, other: CaseRef) -> bool:
    first, second = one.benchmark, other.benchmark
    return (first.is_kernel, first.unit) == (second.is_kernel, second.unit)
