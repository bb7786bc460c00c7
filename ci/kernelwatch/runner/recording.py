"""One revision on its own: for the history, and for the table of kernels beside their peers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.config import Config
from kernelwatch.config.loading import matcher
from kernelwatch.config.rules import rules_for
from kernelwatch.reach.coverage import KernelCoverage
from kernelwatch.records.result import Result
from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.context import Run, open_run
from kernelwatch.runner.decide.conclusion import final_state, result_of
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.execute.executor import open_executor
from kernelwatch.runner.loop import Measuring, probe
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.peers import add_speedups
from kernelwatch.runner.plan.selection import selected
from kernelwatch.runner.plan.shares import Share
from kernelwatch.runner.plan.sources import source_alone
from kernelwatch.runner.reaching import covered_kernels, reach_of_files
from kernelwatch.runner.summary import describe_run
from kernelwatch.runner.unreached import Evidence
from kernelwatch.suites.script.matching import as_recorded
from kernelwatch.suites.source import Source
from kernelwatch.verdicts.plan import Plan
from kernelwatch_reports.comparison import Device, Notice, case_label


@dataclass(frozen=True)
class RevisionResults:
    device: Device | None  # None if nothing ran
    results: list[Result]
    duration: float
    warnings: list[Notice]
    kernels: Sequence[KernelCoverage] = ()


def measure_revision(
    config: Config,
    commit: str | None,
    options: RunOptions,
    *,
    processes: int = 4,
    kernels_only: bool = False,
    at_most: int | None = None,
    share: Share[Source] | None = None,
    fingerprints: bool = False,
    covers: bool = False,
) -> RevisionResults:
    """Measures a commit, or with None the working tree, under its own benchmarks.

    `kernels_only` and `at_most` narrow the selected cases, but keep unimportable modules. With
    `covers`, the cases are traced, and the result lists the project's kernels.
    """
    matcher(options.patterns)  # refuses a bad pattern before any work is done
    with open_run(config, options) as run, open_executor(run) as executor:
        source = share.prepared.use(run) if share else source_alone(run, commit)
        (listed,) = executor.list_cases(source)
        cases = as_recorded(listed.cases, options.recorded_names).values()
        plans = [_plan(run, c.benchmark.name, c.params, Variant(source, c)) for c in cases]
        for entry, problem in listed.unimportable.items():
            plans.append(_plan(run, entry.label, {}, Variant(source, problem=problem)))
        plans = selected(plans, options.patterns, listed, source)
        kept = [p for p in plans if p.benchmark and (p.benchmark.is_kernel or not kernels_only)]
        plans = kept[:at_most] + [plan for plan in plans if not plan.benchmark]
        one_wave = Plan((1 if options.quick else processes,), 0.0)
        is_probed = commit in options.earlier_commits and not options.quick
        # Pull requests branch off the newest commit, and can then leave alone what they miss.
        tips = map(config.repository.find_commit, ("HEAD", config.main_branch))
        is_base = is_probed and commit in tips
        policy = Policy(
            settings=config.settings,
            options=options,
            whole=one_wave,
            plan=one_wave,
            has_gpu=bool(run.device.identity),
            is_record=True,
            fingerprints=fingerprints,
            traces=covers or is_probed,
            traces_for_probes=not (covers or is_base),
        )
        measuring = Measuring(share.take(plans) if share else plans, policy)
        measuring.run(executor, run.budget)
        if commit and is_probed:
            changed = _changed_since(config, options.earlier_commits[commit], commit)
            rounds = dict.fromkeys(measuring.states, measuring)
            probe(executor, rounds, reach_of_files(source, changed))
        run.device.note_state(busy=False)
        states = list(map(final_state, measuring.states.values()))
        results = [result_of(state, state.sides[0]) for state in states]
        # Only the names that calls have today say which of them are each other's peers.
        today = {case.identity: case.params for case in listed.cases.values() if case.identity}
        params = (today.get(result.identity or "", result.params) for result in results)
        add_speedups(list(zip(results, params, (s.is_peer for s in states), strict=True)))
        run.warn(*listed.notices)
        device = describe_run(run, executor, states)
        if is_base:
            Evidence(run, source).add(list(measuring.states.values()), device)
        kernels = covered_kernels(source, states) if covers else ()
        return RevisionResults(device, results, run.budget.elapsed, run.notices, kernels)


def _changed_since(config: Config, earlier: str | None, commit: str) -> set[str] | None:
    options = "--name-only", "--no-renames", "-z"
    listing = earlier and config.repository.git("diff-tree", "-r", *options, earlier, commit)
    return None if listing is None else set(listing.split("\0"))


def _plan(run: Run, name: str, params: dict[str, str], variant: Variant) -> CasePlan:
    info, label = variant.case and variant.case.benchmark, case_label(name, params)
    unit = info.unit if info else ""
    rules = rules_for(run.config.settings, label, unit, run.options.factor, info)
    return CasePlan(name=name, params=params, variants=(variant,), rules=rules, base_rules=rules)
