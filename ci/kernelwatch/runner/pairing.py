"""Pairing each of head's cases with the way that base will run it."""

from __future__ import annotations

from dataclasses import replace

from kernelwatch.runner.context import Run
from kernelwatch.runner.discovery import refuse_outside_code
from kernelwatch.runner.listing import list_cases
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.runner.sources import Sources
from kernelwatch.worker.protocol import CaseRef


class Pairing:
    def __init__(self, run: Run, sources: Sources) -> None:
        self.sources = sources
        self.head, self.base = list_cases(run, sources.head, sources.base_own)
        run.warn(*self.head.notices)
        for problem in self.head.unimportable.values():
            refuse_outside_code(problem)

    def measurements(self) -> list[Measurement]:
        """Every case of either revision, in an order that all shards agree on."""
        measurements = [self._paired(case) for case in self.head.cases.values()]
        lost = [case for label, case in self.base.cases.items() if label not in self.head.cases]
        measurements += map(self._lost, lost)
        for entry, problem in self.head.unimportable.items():
            if not any(entry.contains(case.benchmark.entry) for case in lost):
                on_base = self.base.import_problem(entry)
                base = SideMeasurement(self.sources.base_own, None, on_base) if on_base else None
                head = SideMeasurement(self.sources.head, None, problem)
                measurements.append(Measurement(entry.label, {}, head, base))
        return sorted(measurements, key=lambda measurement: measurement.name)

    def fall_back_to_own_benchmark(self, measurement: Measurement) -> None:
        """If head's benchmark did not run on base, starts again with base's own copy of it."""
        base, head = measurement.base, measurement.head
        if not (base and base.outcome and base.source is self.sources.base and head and head.case):
            return
        own = self.base.cases.get(measurement.label)
        if own is None or not _comparable(own, head.case):
            # A module that base cannot import is a fault there; a case that it lacks is not.
            problem = self.base.import_problem(head.case.benchmark.entry)
            measurement.base = (
                SideMeasurement(self.sources.base_own, None, problem) if problem else None
            )
        elif self.sources.base_own is not self.sources.base:
            measurement.base = SideMeasurement(self.sources.base_own, own)
            measurement.start_again()

    def is_edited(self, measurement: Measurement) -> bool:
        if not (measurement.base and measurement.head and measurement.head.case):
            return False
        own = self.base.cases.get(measurement.label)
        references = {side.first.reference_hash for side in measurement.sides if side.first}
        return (
            (
                measurement.base.source is not self.sources.base
                and measurement.base.first is not None
            )
            or (own is None and not self.base.import_problem(measurement.head.case.benchmark.entry))
            or (
                own is not None and own.benchmark.version != measurement.head.case.benchmark.version
            )
            or len(references) > 1
        )

    def _paired(self, case: CaseRef) -> Measurement:
        head = SideMeasurement(self.sources.head, case)
        base = SideMeasurement(self.sources.base, replace(case, index=None))
        return Measurement(case.benchmark.name, case.params, head, base)

    def _lost(self, case: CaseRef) -> Measurement:
        """A case that only base lists: removed, unless head cannot import its entry."""
        problem = self.head.import_problem(case.benchmark.entry)
        head = SideMeasurement(self.sources.head, None, problem) if problem else None
        return Measurement(
            case.benchmark.name, case.params, head, SideMeasurement(self.sources.base_own, case)
        )


def _comparable(one: CaseRef, other: CaseRef) -> bool:
    first, second = one.benchmark, other.benchmark
    return (first.is_kernel, first.unit) == (second.is_kernel, second.unit)
