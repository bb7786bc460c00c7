"""Setting a run's traces against the revisions' files."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial

from kernelwatch.config.gate import Gate
from kernelwatch.reach.coverage import KernelCoverage, coverage
from kernelwatch.reach.project import Project
from kernelwatch.reach.reached import Reached, Seen
from kernelwatch.reach.tables import words_in
from kernelwatch.reach.unmeasured import missed_changes
from kernelwatch.revisions.builds.recipe import NATIVE_ENDINGS, recipe_of
from kernelwatch.revisions.interpreters import describe_python
from kernelwatch.runner.context import Run
from kernelwatch.runner.decide.fingerprints import has_same_work, kernel_codes
from kernelwatch.runner.decide.probes import Reach
from kernelwatch.runner.decide.state import CaseState, SideState
from kernelwatch.runner.plan.projects import changes_on_each_side, project_of
from kernelwatch.runner.plan.selection import affected_patterns
from kernelwatch.runner.plan.sources import Sources
from kernelwatch.suites.source import Source
from kernelwatch.tracing.trace import Lines, Trace
from kernelwatch_reports.comparison import Case, Comparison, Unmeasured


def note_unmeasured(
    report: Comparison,
    run: Run,
    gate: Gate,
    sources: Sources,
    cases: Sequence[tuple[CaseState, Case]],
    *,
    is_shard: bool,
) -> None:
    """The checkouts must still be there."""
    base = [_seen_on(state, state.base, case) for state, case in cases if state.base]
    head = [_seen_on(state, state.head, case) for state, case in cases if state.head]
    note_unreached(report, run, gate, sources, (base, head), is_shard=is_shard)


def note_unreached(
    report: Comparison,
    run: Run,
    gate: Gate,
    sources: Sources,
    seen: tuple[Sequence[Seen], Sequence[Seen]],
    *,
    is_shard: bool = False,
) -> None:
    base, head = seen
    options, old, new = run.options, gate.base.settings, gate.head.settings
    files = sources.changed
    pythons, (base_variables, head_variables) = set(options.pythons or ()), options.environments
    report.same_code = not files and len(pythons) < 2 and base_variables == head_variables
    is_advisory = old.advisory and new.advisory
    report.unmeasured_required = run.config.settings.blocks("unmeasured") and not is_advisory

    def counts(file: str) -> bool:
        return any(affected_patterns(settings.paths, [file]) != [] for settings in (old, new))

    named, rest = missed_changes(
        list(filter(counts, files)),
        Reached(project_of(sources.base_own, base), base),
        Reached(project_of(sources.head, head), head),
        lambda: tuple(describe_python(s.python).versions for s in (sources.base, sources.head)),
        is_built=recipe_of(gate.head) is not None,
        compiles_itself=new.build == "none",
    )
    report.unmeasured = [each for each in _moved_submodules(sources) if counts(each.file)] + named
    report.also_missed = rest if is_shard else []


def unlaunched_kernels(source: Source, seen: Sequence[Seen]) -> list[Unmeasured]:
    """Another compiler changes every kernel, whatever the sources say."""
    kernels = coverage(project_of(source, seen), {str(at): each for at, each in enumerate(seen)})
    return [Unmeasured(file=k.file, name=k.name, kind="kernel") for k in kernels if k.cases == []]


def reach_between(run: Run, gate: Gate, sources: Sources) -> Reach:
    """Which cases deserve the costly probes. Other packages or variables may reach any."""
    options, head = run.options, project_of(sources.head, [])
    old, new = options.environments
    if sources.base.python != sources.head.python or old != new or gate.changes_set_up:
        return reach_of_files(sources.head, None)
    sides = cache(partial(changes_on_each_side, sources.head, sources.base_own))
    # A kernel may lie among the benchmarks, and no trace enters native code.
    beside = [f for f in sources.changed if f.endswith(NATIVE_ENDINGS) or not head.is_own(f)]

    def is_reached(trace: Trace) -> bool:
        return _runs_any(beside, trace) or any(side.reached_by(trace) for side in sides())

    return _reach(head, sources.changed, is_reached if sources.changed else lambda _: False)


def reach_of_files(source: Source, changed: Collection[str] | None) -> Reach:
    """For a lone revision, by whole files. With None, every case reaches a change."""
    is_reached = (lambda _: True) if changed is None else partial(_runs_any, changed, imports=True)
    return _reach(project_of(source, []), changed or (), is_reached)


def _runs_any(files: Collection[str], trace: Trace, *, imports: bool = False) -> bool:
    used = {*trace.called, *trace.compiled, *((*trace.set_up, *trace.opened) if imports else ())}
    return any(file in used or file.endswith(NATIVE_ENDINGS) for file in files)


def _reach(project: Project, changed: Collection[str], reaches: Callable[[Trace], bool]) -> Reach:
    def reached_by(traces: Sequence[Trace]) -> set[object] | None:
        if not any(map(reaches, traces or [Trace()])):
            return None
        ran = set(Lines.union(x for t in traces for x in (t.called, t.compiled)).places())
        entries = {("entry", place) for trace in traces for place in trace.entered}
        prepared = Lines.union(trace.prepared for trace in traces).places()
        own, before = ({p for p in places if p[0] in changed} for places in (ran, prepared))
        return {*entries, *(own or before or ran)}

    def uses_compile() -> bool:
        kinds = project.is_test, project.is_benchmark, project.is_own
        own = (f for f in project.files if f.endswith(".py") and any(is_(f) for is_ in kinds))
        return bool(project.mentioning("torch.compile", own))

    return Reach(reached_by, uses_compile)


def covered_kernels(source: Source, states: Sequence[CaseState]) -> list[KernelCoverage]:
    cases = {state.plan.label: _seen_on(state, state.sides[0]) for state in states}
    return coverage(project_of(source, list(cases.values())), cases)


def _seen_on(state: CaseState, side: SideState, case: Case | None = None) -> Seen:
    has_other_work = case is None or _has_other_work(state, case)
    is_new = case is not None and case.verdict == "added"
    inputs = side.first.inputs if side.first else None
    shapes = (layout.partition("[")[2] for layout in (inputs or {}).values())
    words = words_in(state.plan.label, *shapes)
    codes = kernel_codes(state, side)
    builds = {pair for each in state.sides for pair in (kernel_codes(state, each) or {}).items()}
    rebuilt = {name for name, code in builds if codes and codes.get(name, code) != code}
    symbols = None if codes is None else frozenset(codes)
    return Seen(state.traces(side), symbols, has_other_work, is_new, words, frozenset(rebuilt))


def _moved_submodules(sources: Sources) -> list[Unmeasured]:
    """Those that this clone lacks, whose files neither side had."""
    old = {part.path: part.commit for part in sources.base.checkout.parts}
    absent = [part for part in sources.head.checkout.parts if part.git_dir is None and part.commit]
    moved = (part.path for part in absent if old.get(part.path) != part.commit)
    return [Unmeasured(file=path, kind="native") for path in moved]


def _has_other_work(state: CaseState, case: Case) -> bool:
    if (is_same := has_same_work(state)) is not None:
        return not is_same or case.verdict in ("slower", "faster")
    is_moved = case.verdict not in ("unchanged", "inconclusive", "skipped")
    return is_moved or bool(case.output_differs)
