"""Leaving alone the cases that a change cannot reach, on the evidence of their earlier traces.

The evidence is kept for each revision's exact files. Whatever it cannot rule out is measured.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cache
from importlib import metadata

from msgspec import Struct

from kernelwatch.caches import Memo
from kernelwatch.reach.saves import Footprint, Save
from kernelwatch.revisions.builds.recipe import BUILD_FILES, recipe_of
from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.context import Run
from kernelwatch.runner.decide.state import CaseState, SideState
from kernelwatch.runner.plan.projects import project_of
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.suites.edits.definitions import words_of
from kernelwatch.suites.edits.roles import FOR_PEOPLE
from kernelwatch.suites.source import Source
from kernelwatch.suites.tests.found import TestCase
from kernelwatch.tracing.trace import PROGRAM
from kernelwatch_reports.comparison import Case, Device

_REASON = "Its earlier trace on base shows that the change cannot reach it, so it did not run."
_WORKS_UNSEEN = {"Thread", "ThreadPoolExecutor", "ProcessPoolExecutor", "multiprocessing"}
_LIBRARYS_VARIABLE = re.compile("TRITON|TORCH|PYTORCH|CUBLAS|CUDNN")


class _Traced(Struct):
    benchmark: tuple[str, str]  # its entry and its version
    footprint: Footprint
    peer: bool | None
    variables: str  # a digest of those that may have steered it


class _Evidence(Struct):
    cases: dict[str, _Traced] = {}  # by label
    device: Device | None = None


class Unreached:
    def __init__(self, run: Run, sources: Sources, plans: Sequence[CasePlan]) -> None:
        self._run, self._sources, options = run, sources, run.options
        # Only then is it the files alone that differ, and all of them are the checkouts'.
        is_apart = any(path.is_absolute() for s in sources.head.suites for path in s.paths())
        self._applies = options.gate and options.spares_peers and not is_apart
        self._projects = cache(lambda source: project_of(source, []))
        self._words = cache(lambda source, file: words_of(self._projects(source).text(file)))
        self._earlier = (self._applies and self._memo(sources.base_own).read()) or _Evidence()
        is_wanted = self._earlier.cases and not options.patterns and self._is_traceable()
        self.plans = self._find(plans) if is_wanted else []

    @property
    def device(self) -> Device | None:
        return self._earlier.device

    def case_of(self, plan: CasePlan) -> Case:
        return Case(
            name=plan.name,
            params=plan.params,
            verdict="unchanged",
            unreached=True,
            reason=_REASON,
            advisory=plan.rules.advisory,
            peer=self._earlier.cases[plan.label].peer,
        )

    def keep(self, states: Sequence[CaseState], device: Device | None) -> None:
        """Head's too, as it is the base of what follows. What it left alone still holds there."""
        for source in (self._sources.base_own, self._sources.head) if self._applies else ():
            found = {plan.label: self._earlier.cases[plan.label] for plan in self.plans}
            for state in states:
                sides = (side for side in state.sides if side.variant.source is source)
                if traced := next((self._traced(state, side) for side in sides), None):
                    found[state.plan.label] = traced
            memo = self._memo(source)
            memo.write(_Evidence((memo.read() or _Evidence()).cases | found, device))

    def _is_traceable(self) -> bool:
        """Native code reads its sources, its flags and its data where no trace sees it."""
        changed, project = self._sources.changed, self._projects(self._sources.base_own)
        used = {file for each in self._earlier.cases.values() for file in each.footprint.files}
        # Code that no case has loaded may be looked for by an import, or be run by the build.
        is_apart = project.is_test if recipe_of(self._run.config) else project.is_beside_the_library
        code = {f for f in changed if f.endswith(".py") and (f in used or is_apart(f))}
        return bool(changed) and all(
            (f in code or f.endswith(FOR_PEOPLE)) and not f.endswith(BUILD_FILES) for f in changed
        )

    def _find(self, plans: Sequence[CasePlan]) -> list[CasePlan]:
        sources, earlier = self._sources, self._earlier.cases
        known = {
            plan: traced.footprint
            for plan in plans
            if (traced := earlier.get(plan.label)) and plan.original and not plan.is_dropped
            if {_benchmark_of(variant) for variant in plan.variants} == {traced.benchmark}
            if traced.variables == self._variables(sources.base_own, traced.footprint)
        }
        roots = sources.base_own.checkout.root, sources.head.checkout.root
        footprints = [each.footprint for each in earlier.values()]
        save = Save(sources.changed, *roots, footprints, sources.is_near_benchmarks, thorough=True)
        return [plan for plan, footprint in known.items() if not save.reaches(footprint)]

    def _memo(self, source: Source) -> Memo[_Evidence]:
        files = hashlib.sha256(ascii(sorted(source.checkout.digests.items())).encode()).hexdigest()
        names = ("kernelwatch", "torch", "triton")
        versions = [each.version for name in names for each in metadata.distributions(name=name)]
        key = files, source.python, sorted(source.variables.items()), self._run.device.model
        return Memo("traces", _Evidence, *key, versions)

    def _traced(self, state: CaseState, side: SideState) -> _Traced | None:
        """None unless it ran cleanly, and did all its work where the trace could see."""
        traces, source = state.traces(side), side.variant.source
        is_clean = side.first and not (side.outcome or side.tries.failures)
        is_seen = traces and all(trace.called and PROGRAM not in trace.readers for trace in traces)
        benchmark = _benchmark_of(side.variant)
        if not (is_clean and is_seen and benchmark) or isinstance(side.variant.case, TestCase):
            return None
        footprint = footprint_of(state, side)
        if any(_WORKS_UNSEEN & self._words(source, file) for file in footprint.imported):
            return None
        return _Traced(benchmark, footprint, state.is_peer, self._variables(source, footprint))

    def _variables(self, source: Source, footprint: Footprint) -> str:
        """Those of the environment that its code names, whole or by their first word."""
        words = [self._words(source, file) for file in footprint.imported]
        named = [
            (name, value)
            for name, value in os.environ.items()
            if _LIBRARYS_VARIABLE.match(name)
            or any(name in each or f"{name.partition('_')[0]}_" in each for each in words)
        ]
        return hashlib.sha256(ascii(sorted(named)).encode()).hexdigest()


def footprint_of(state: CaseState, side: SideState) -> Footprint:
    root = side.variant.source.root
    readings = (reading for each in state.samples for reading in each.readings(side.variant))
    judges = (os.path.relpath(file, root) for each in readings for file in each.reference_files)
    return Footprint.of(state.traces(side), root, judges)


def _benchmark_of(variant: Variant) -> tuple[str, str] | None:
    info = variant.case and variant.case.benchmark
    return (info.entry.name, info.version) if info else None
