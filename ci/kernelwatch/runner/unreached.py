"""Leaving alone the cases that a change cannot reach, on the evidence of their traces.

The evidence is kept for each revision's exact files. Where a large suite has none, each case runs
once on base to give it. Whatever it cannot rule out is measured.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from msgspec import Struct

from kernelwatch.caches import Memo
from kernelwatch.files import FOR_PEOPLE
from kernelwatch.reach.footprint import Footprint
from kernelwatch.reach.saves import Save, is_same_code
from kernelwatch.revisions.builds.recipe import BUILD_FILES, NATIVE_ENDINGS
from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.context import Run
from kernelwatch.runner.decide.state import CaseState, SideState, state_of
from kernelwatch.runner.plan.projects import project_of
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.runner.steps import Executor, Found, Samples, Tracing
from kernelwatch.runner.summary import describe_device
from kernelwatch.suites.edits.definitions import words_of
from kernelwatch.suites.source import Source
from kernelwatch.suites.tests.found import TestCase
from kernelwatch_reports.comparison import Case, Device
from kernelwatch_reports.render.formatting import count_of

_REASON = "Its trace on base shows that the change cannot reach it, so it did not run."
_LIBRARYS_VARIABLE = re.compile("TRITON|TORCH|PYTORCH|CUBLAS|CUDNN")
_FORMAT = 3  # of the evidence
_WORTH_TRACING = 16  # fewer cases would not repay a further round of workers


class _Traced(Struct):
    benchmark: tuple[str, str]  # its entry and its version
    footprint: Footprint
    peer: bool | None
    variables: str  # a digest of those that may have steered it
    device: Device | None


class Evidence:
    """What the cases of one revision ran, by their labels."""

    def __init__(self, run: Run, source: Source) -> None:
        self._source, project = source, project_of(source, [])
        self._words = cache(lambda file: words_of(project.text(file)))
        self._variables = cache(self._find_variables)
        files = hashlib.sha256(ascii(sorted(source.checkout.digests.items())).encode()).hexdigest()
        key = files, source.python, sorted(source.variables.items()), run.device.model
        self._memo = Memo("traces", dict[str, _Traced], _FORMAT, *key, _packages())

    def read(self) -> dict[str, _Traced]:
        found = (self._memo.read() or {}).items()
        return {k: v for k, v in found if v.variables == self._variables(v.footprint.imported)}

    def add(
        self, states: Iterable[CaseState], device: Device | None, others: Mapping[str, _Traced] = {}
    ) -> dict[str, _Traced]:
        found = dict(others)
        for state, side in [(each, side) for each in states for side in each.sides]:
            variant, benchmark = side.variant, _benchmark_of(side.variant)
            is_ours = variant.source is self._source and not isinstance(variant.case, TestCase)
            if is_ours and benchmark and (footprint := footprint_of(state, side)):
                variables = self._variables(footprint.imported)
                traced = _Traced(benchmark, footprint, state.is_peer, variables, device)
                found[state.plan.label] = traced
        self._memo.update(found)
        return found

    def _find_variables(self, files: Collection[str]) -> str:
        """Those of the environment that the code names, whole or by their first word."""
        words = set[str]().union(*map(self._words, files))
        named = [
            (name, value)
            for name, value in os.environ.items()
            if _LIBRARYS_VARIABLE.match(name) or {name, f"{name.partition('_')[0]}_"} & words
        ]
        return hashlib.sha256(ascii(sorted(named)).encode()).hexdigest()


class Unreached:
    def __init__(
        self, run: Run, sources: Sources, plans: Sequence[CasePlan], executor: Executor
    ) -> None:
        self._run, self._sources, options = run, sources, run.options
        # Only then is it the files alone that differ, and all of them are the checkouts'.
        is_apart = any(path.is_absolute() for s in sources.head.suites for path in s.paths())
        self._applies = options.gate and options.spares_peers and not is_apart
        self._base = Evidence(run, sources.base_own)
        self.plans: dict[CasePlan, _Traced] = {}
        if self._applies and sources.changed and not options.patterns:
            changed, earlier = self._changed_files(), self._base.read()
            # At best, the cases have loaded every file that base has.
            if _are_traceable(
                sources.base_own, sources, changed, sources.base_own.checkout.digests
            ):
                earlier |= self._trace_base(executor, plans, earlier)
                self.plans = self._find(plans, changed, earlier)

    @property
    def device(self) -> Device | None:
        return next((traced.device for traced in self.plans.values()), None)

    def cases(self) -> list[Case]:
        return [
            Case(
                name=plan.name,
                params=plan.params,
                verdict="unchanged",
                unreached=True,
                reason=_REASON,
                advisory=plan.rules.advisory,
                peer=traced.peer,
            )
            for plan, traced in self.plans.items()
        ]

    def keep(self, states: Sequence[CaseState], device: Device | None) -> None:
        """Head's too, as it is the base of what follows. What it left alone still holds there."""
        if self._applies and self._run.options.known is None:  # not for each save of a watch
            if states:
                self._base.add(states, device)
            spared = {plan.label: traced for plan, traced in self.plans.items()}
            Evidence(self._run, self._sources.head).add(states, device, spared)

    def _changed_files(self) -> list[str]:
        sources, config = self._sources, self._run.config
        # A working tree may hold what `run` has recorded.
        stores = {config.results_dir, config.folder / ".asv"}
        new = sources.head.checkout.digests.keys() - sources.base_own.checkout.digests.keys()
        ours = {
            file for file in new if stores.intersection((config.repository.root / file).parents)
        }
        return [file for file in sources.changed if file not in ours]

    def _trace_base(
        self, executor: Executor, plans: Sequence[CasePlan], earlier: Mapping[str, _Traced]
    ) -> dict[str, _Traced]:
        """It costs far less than comparing a case, and compiles what that would have had to.

        A script's or a test's calls are left out, as each costs a run of all that precedes it.
        """
        lone = [
            replace(plan, variants=(base,), fallback=None)
            for plan in plans
            if (own := plan.original) and plan.label not in earlier and not plan.is_dropped
            if not (plan.script or plan.is_test or own.benchmark.works_untraced)
            for base in [Variant(self._sources.base_own, own, is_base=True)]
            if len({_benchmark_of(variant) for variant in (base, *plan.variants)}) == 1
        ]
        # A case that is skipped or fails leaves no evidence, and so would count every time.
        if len(lone) < max(_WORTH_TRACING, len(plans) / 2):
            return {}
        states: list[CaseState] = []

        def deliver(plan: CasePlan, found: Found) -> None:
            assert isinstance(found, Samples)
            states.append(state_of(plan, [found]).only([found]))

        steps = {p: Tracing(variants=p.variants, checked=p.variants, processes=1) for p in lone}
        executor.run(steps, f"Tracing {count_of(len(steps), 'case')} on base", deliver)
        return self._base.add(states, describe_device(self._run, executor, states))

    def _find(
        self, plans: Sequence[CasePlan], changed: Sequence[str], earlier: Mapping[str, _Traced]
    ) -> dict[CasePlan, _Traced]:
        known = {
            plan: traced
            for plan in plans
            if (traced := earlier.get(plan.label)) and plan.original and not plan.is_dropped
            if {_benchmark_of(variant) for variant in plan.variants} == {traced.benchmark}
        }
        sources = self._sources
        footprints = [each.footprint for each in earlier.values()]
        if not (save := known and save_between(sources.base_own, sources, changed, footprints)):
            return {}
        return {plan: each for plan, each in known.items() if not save.reaches(each.footprint)}


def save_between(
    old: Source,
    new: Sources,
    changed: Sequence[str],
    footprints: Sequence[Footprint],
    *,
    is_watched: bool = False,
) -> Save | None:
    """None if a file may be used where no trace sees it."""
    used = {file for each in footprints for file in (*each.imported, *each.opened)}
    if not _are_traceable(old, new, changed, used, is_watched=is_watched):
        return None
    roots = old.checkout.root, new.head.checkout.root
    return Save(changed, *roots, footprints, new.is_near_benchmarks, is_watched=is_watched)


def _are_traceable(
    old: Source,
    new: Sources,
    changed: Sequence[str],
    used: Container[str],
    is_watched: bool = False,
) -> bool:
    """Native code reads its sources, its flags and its data unseen. Code that no case has loaded
    may be looked for by an import, or be run by the build.

    A watch leaves an edit of such code to be reported as not measured, and goes by who opened a
    data file.
    """
    project, roots = project_of(old, []), (old.checkout.root, new.head.checkout.root)
    is_built = any(not Path(folder).is_relative_to(old.root) for folder in old.rules.import_path)
    is_apart = project.is_test if is_built else project.is_beside_the_library

    def is_traceable(file: str) -> bool:
        is_edited = all((root / file).is_file() for root in roots)
        if is_watched and (file in used or (is_edited and file.endswith(".py"))):
            return not file.endswith(NATIVE_ENDINGS)
        if file.endswith(".py"):
            return file in used or is_apart(file) or is_same_code(*roots, file)
        return file.endswith(FOR_PEOPLE)

    return all(is_traceable(f) and not f.endswith(BUILD_FILES) for f in changed)


def footprint_of(state: CaseState, side: SideState) -> Footprint | None:
    """None unless it was traced, and ran cleanly."""
    traces, info = state.traces(side), side.variant.case and side.variant.case.benchmark
    if not (traces and info and side.first) or side.outcome or side.tries.failures:
        return None
    if info.works_untraced:
        return None
    # One side's check may have spoken for both.
    judges = (
        os.path.relpath(file, variant.source.root)
        for samples in state.samples
        for variant in samples.results
        for reading in samples.readings(variant)
        for file in reading.reference_files
    )
    shares_set_up = not info.entry.driver.endswith(":AsvDriver")
    return Footprint.of(traces, side.variant.source.root, judges, shares_set_up=shares_set_up)


def _benchmark_of(variant: Variant) -> tuple[str, str] | None:
    info = variant.case and variant.case.benchmark
    return (info.entry.name, info.version) if info else None


def _packages() -> list[str]:
    """With their versions, since another may call other parts of the project."""
    found = (each for folder in filter(None, sys.path) for each in Path(folder).glob("*.dist-info"))
    ours = ("kernelwatch-", "torch-", "triton-")
    return sorted(
        each.name
        for each in found
        if each.name.startswith(ours) or not (each / "direct_url.json").exists()
    )
