"""What a case is. Nothing here changes while it is measured."""

from __future__ import annotations

from dataclasses import dataclass, field

from kernelwatch.config.rules import Rules
from kernelwatch.suites.source import Source
from kernelwatch.suites.tests.found import TestCase
from kernelwatch.worker.protocol import BenchmarkInfo, CaseRef, Entry, Failed, Skipped
from kernelwatch_reports.comparison import ChosenTests, Notice, case_label


@dataclass
class CaseList:
    """The cases that one source offers."""

    cases: dict[str, CaseRef] = field(default_factory=dict)  # by label
    unimportable: dict[Entry, Failed | Skipped] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    chosen: ChosenTests | None = None  # if so, it may well have no case

    def stopped_scripts(self) -> dict[str, bool]:
        """By its label, whether each script that stopped early had given a case by then."""
        given = {case.benchmark.entry for case in self.cases.values()}
        return {entry.label: entry in given for entry in self.unimportable if entry.is_script}

    def import_problem(self, entry: Entry) -> Failed | Skipped | None:
        """Why this entry, or a package above it, could not be imported."""
        return next((p for other, p in self.unimportable.items() if other.contains(entry)), None)


@dataclass(frozen=True, eq=False)
class Variant:
    """One way to run a case: a revision's code, under a copy of the benchmark."""

    source: Source
    case: CaseRef | None = None
    problem: Failed | Skipped | None = None  # why it has no case
    is_base: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class CasePlan:
    name: str
    params: dict[str, str]
    variants: tuple[Variant, ...]  # head's first
    rules: Rules  # as head's config and benchmark set them
    base_rules: Rules  # as base's do; the stricter of the two apply
    notes: tuple[str, ...] = ()
    original: CaseRef | None = None  # the case as base's own benchmarks have it
    is_dropped: bool = False  # head's benchmarks lack it
    is_edited: bool = False  # its benchmark differs between the revisions
    trusts_recheck: bool = True  # False if it mixes parts of the project, which may not fit
    # It takes over if the variant that it replaces fails for good.
    fallback: CasePlan | None = None
    # Base's copy of a benchmark that head has edited, on both sides. The worse result stands.
    recheck: CasePlan | None = None
    is_recheck: bool = False
    # Head's benchmark on both sides, each with its own copy of the wrappers that the call runs.
    own_wrappers: CasePlan | None = None
    undone: CasePlan | None = None  # head has base's copy of what may set the task
    is_baseline: bool = False  # another call with its inputs shows more of the project
    rewrites_wrapper: bool = False  # in more than its values

    @property
    def head(self) -> Variant | None:
        return next((variant for variant in self.variants if not variant.is_base), None)

    @property
    def case(self) -> CaseRef | None:
        return next((variant.case for variant in self.variants if variant.case), None)

    @property
    def benchmark(self) -> BenchmarkInfo | None:
        return self.case.benchmark if self.case else None

    @property
    def label(self) -> str:
        return case_label(self.name, self.params)

    @property
    def labels(self) -> list[str]:
        """Its label on head, and then any other that a side gives it."""
        own, case = self.original, self.case
        old = case_label(own.benchmark.name, own.params) if own else None
        listed = case.listed_as if case else None
        return list(dict.fromkeys(filter(None, [self.label, listed, old])))

    @property
    def is_test(self) -> bool:
        """Whether it is an ordinary test, or a call that one makes."""
        return isinstance(self.case, TestCase)

    @property
    def script(self) -> str | None:
        """The script that must be run from its start to reach the case."""
        case = self.case
        return case.benchmark.entry.name if case and case.order is not None else None
