"""Pairing each of head's cases with the way that base will run it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from kernelwatch.config.gate import Gate
from kernelwatch.config.rules import earlier_name
from kernelwatch.records.renames import earlier_names
from kernelwatch.runner.context import Run
from kernelwatch.runner.discovery import refuse_outside_code
from kernelwatch.runner.listing import list_cases
from kernelwatch.runner.loosening import loosens_tolerance
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.runner.retries import refuse_fault_of_machine
from kernelwatch.runner.sources import Sources
from kernelwatch.suites.edits import Edits
from kernelwatch.worker.protocol import CaseRef, Failed
from kernelwatch_reports.comparison import Notice, case_label

_Key = tuple[str, frozenset[tuple[str, str]]]


class Pairing:
    def __init__(self, run: Run, gate: Gate, sources: Sources) -> None:
        self.sources, self._settings = sources, run.config.settings
        self.head, self.base = list_cases(run, sources.head, sources.base_own)
        run.warn(*self.head.notices)
        for problem in self.head.unimportable.values():
            refuse_outside_code(problem)
        for problem in (*self.head.unimportable.values(), *self.base.unimportable.values()):
            refuse_fault_of_machine(problem, run.scratch)
        self._by_value: dict[_Key, list[CaseRef]] = defaultdict(list)
        for case in self.base.cases.values():
            self._by_value[_key(case.benchmark.name, case)].append(case)
        self._on_head = {_key(c.benchmark.name, c) for c in self.head.cases.values()}
        self._edits = Edits(frozenset(), touches_all=gate.changes_set_up)
        # A script that holds its own kernel differs between the sides, but is lent to neither.
        is_lent = (sources.head_old.root, sources.base.root) != (
            sources.head.root,
            sources.base_own.root,
        )
        self._has_other_benchmarks = sources.head_old is not sources.head and (
            is_lent or gate.changes_set_up
        )
        if self._has_other_benchmarks and not gate.changes_set_up:
            self._edits = Edits.between(sources.base_own, sources.head)
        self._not_lent = Edits(frozenset())
        if is_lent:
            self._not_lent = Edits.not_lent(sources.base_own, sources.base, sources.head)
        run.warn(*self._unlisted_on_base())

    def measurements(self) -> list[Measurement]:
        """Every case of either revision, in an order that all shards agree on."""
        measurements = [self._paired(case) for case in self.head.cases.values()]
        kept = {id(measurement.original) for measurement in measurements}
        lost = [case for case in self.base.cases.values() if id(case) not in kept]
        measurements += map(self._lost, lost)
        for entry, problem in self.head.unimportable.items():
            if not any(entry.contains(case.benchmark.entry) for case in lost):
                on_base = self.base.import_problem(entry)
                base = SideMeasurement(self.sources.base_own, None, on_base) if on_base else None
                head = SideMeasurement(self.sources.head, None, problem)
                measurements.append(Measurement(entry.label, {}, head, base))
        for measurement in measurements:
            measurement.recheck = self._recheck(measurement)
        return sorted(measurements, key=lambda measurement: measurement.name)

    def fall_back_to_own_benchmark(self, measurement: Measurement) -> None:
        """If head's benchmark did not run on base, starts again with base's own copy of it."""
        base, head, own = measurement.base, measurement.head, measurement.original
        if not (base and base.outcome and base.source is self.sources.base and head and head.case):
            return
        if base.is_flaky:
            return
        if own is None or not _comparable(own, head.case):
            # A module that base cannot import is a fault there; a case that it lacks is not.
            problem = self.base.import_problem(head.case.benchmark.entry)
            measurement.base = (
                SideMeasurement(self.sources.base_own, None, problem) if problem else None
            )
        elif self.sources.base_own is not self.sources.base:
            measurement.base = SideMeasurement(self.sources.base_own, own)
            measurement.start_again()

    def fall_back_to_own_tolerance(self, measurement: Measurement) -> None:
        """If base's benchmark cannot run on head, checks head's with base's tolerance instead."""
        recheck, own, head = measurement.recheck, measurement.original, measurement.head
        if not (recheck and recheck.head and own and head and head.case):
            return
        tried = recheck.head
        is_wrong = tried.failure and tried.failure.kind == "wrong"
        if tried.source is head.source or tried.outcome is None or is_wrong:
            return
        if loosens_tolerance(own.benchmark, head.case.benchmark):
            benchmark = replace(head.case.benchmark, tolerance=own.benchmark.tolerance)
            case = replace(head.case, benchmark=benchmark, imposes_tolerance=True)
            recheck.head = SideMeasurement(head.source, case)
            recheck.start_again()

    def is_edited(self, measurement: Measurement) -> bool:
        base, head, own = measurement.base, measurement.head, measurement.original
        if not (base and head and head.case) or measurement.is_dropped:
            return False
        references = {side.first.reference_hash for side in measurement.sides if side.first}
        return (
            (base.source is not self.sources.base and base.first is not None)
            or (own is None and not self.base.import_problem(head.case.benchmark.entry))
            or (own is not None and own.benchmark.version != head.case.benchmark.version)
            or len(references - {None}) > 1
        )

    def passes_on_base(self, measurement: Measurement) -> bool:
        """Whether head's copy of the benchmark ran on base's code, and accepted its output."""
        base, own = measurement.base, measurement.original
        if not base or base.source is not self.sources.base or base.outcome:
            return False
        if own and self._not_lent.touch(own.benchmark, own.params):
            return False  # base ran it with its own copy of an edited helper
        # A peer that was spared its timing runs nothing of the project's, so base cannot fail it.
        return base.first is not None or measurement.is_untimed

    def _paired(self, case: CaseRef) -> Measurement:
        head = SideMeasurement(self.sources.head, case)
        base = SideMeasurement(self.sources.base, replace(case, index=None))
        name = case.benchmark.name
        measurement = Measurement(name, case.params, head, base)
        names = [name]
        if earlier := earlier_name(self._settings, measurement.label, case.benchmark.renamed_from):
            # A name that head still uses belongs to that benchmark.
            candidates = earlier_names(name, earlier)
            names += [n for n in candidates if case_label(n, case.params) not in self.head.cases]
        measurement.original = next(filter(None, (self._own(n, case) for n in names)), None)
        if measurement.original is not None:
            return measurement
        problem = self.base.import_problem(case.benchmark.entry)
        measurement.is_unlisted_on_base = self._has_other_benchmarks and isinstance(problem, Failed)
        if earlier:
            measurement.notes.append(f"Base has no such case of {earlier}, its renamed_from.")
        return measurement

    def _own(self, name: str, case: CaseRef) -> CaseRef | None:
        """Base's case with these values. Parameters may have been reordered or renamed."""
        found = self.base.cases.get(case_label(name, case.params))
        if alike := self._by_value.get(_key(name, case)):
            return found if found in alike else alike[0]
        if found is None or _key(case.benchmark.name, found) in self._on_head:
            return None
        # With the same names in another order, the same label is another case.
        is_reordered = found.params != case.params and found.params.keys() == case.params.keys()
        return None if is_reordered else found

    def _lost(self, case: CaseRef) -> Measurement:
        """A case that only base lists. Head dropped it, unless it cannot import its entry."""
        problem = self.head.import_problem(case.benchmark.entry)
        measurement = self._from_base(case)
        if measurement.label in self.head.cases:  # where it now stands for other values
            measurement.params = {**case.params, "only on": "base"}
        if problem is None:
            return replace(measurement, is_dropped=True)
        return replace(measurement, head=SideMeasurement(self.sources.head, None, problem))

    def _unlisted_on_base(self) -> Iterator[Notice]:
        for entry, problem in self.base.unimportable.items():
            is_news = self._has_other_benchmarks and not self.head.import_problem(entry)
            if is_news and isinstance(problem, Failed):
                yield Notice(
                    message=f"Base's copy of {entry.label} cannot be listed, so the cases and the "
                    f"rules that it holds are unknown: {problem.message}",
                    loosened=problem.kind == "timeout",  # it had one try, so its cases may be sound
                )

    def _from_base(self, case: CaseRef) -> Measurement:
        """Base's benchmark on both sides, if there is a way to run it on head."""
        head = None
        if self.sources.head_old is not self.sources.head:
            head = SideMeasurement(self.sources.head_old, replace(case, index=None))
        base = SideMeasurement(self.sources.base_own, case)
        return Measurement(case.benchmark.name, case.params, head, base, original=case)

    def _recheck(self, measurement: Measurement) -> Measurement | None:
        """An edit of a benchmark applies to both sides, so it could hide what the old one shows."""
        own, head = measurement.original, measurement.head
        if not (own and head) or measurement.is_dropped or isinstance(head.outcome, Failed):
            return None
        if not self._has_other_benchmarks:
            return None
        old, new = own.benchmark, head.case and head.case.benchmark
        is_same = new and (old.version, old.entry.label) == (new.version, new.entry.label)
        if is_same and not self._edits.touch(old, own.params):
            return None
        return replace(self._from_base(own), name=measurement.name, params=measurement.params)


def _key(name: str, case: CaseRef) -> _Key:
    """A value that its label only numbers goes by what it holds, if no other holds the same."""
    values = list(case.params.values())
    for axis, alike in case.look_alikes.items():
        if alike.digests.count(digest := alike.digests[alike.position]) == 1:
            values[axis] = digest
    return name, frozenset(zip(case.params, values, strict=True))


def _comparable(one: CaseRef, other: CaseRef) -> bool:
    first, second = one.benchmark, other.benchmark
    return (first.is_kernel, first.unit) == (second.is_kernel, second.unit)
