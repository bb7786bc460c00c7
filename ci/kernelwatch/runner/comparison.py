"""Two revisions, measured side by side."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property

from msgspec.structs import replace

from kernelwatch.config import Config
from kernelwatch.config.gate import Gate
from kernelwatch.config.loading import matcher
from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.context import Run, open_run
from kernelwatch.runner.decide.conclusion import conclude, final_state
from kernelwatch.runner.decide.edited import edits_in, own_copies, replanned
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.decide.probes import Reach
from kernelwatch.runner.decide.rechecks import (
    loosened_rules,
    with_late_check,
    with_own_copies,
    with_own_wrappers,
    with_recheck,
    with_undone,
)
from kernelwatch.runner.decide.state import CaseState, state_of
from kernelwatch.runner.execute.executor import ProcessExecutor, open_executor
from kernelwatch.runner.faults import refuse_outside_code
from kernelwatch.runner.inspecting import inspect_alone, inspect_others
from kernelwatch.runner.loop import Measuring, probe, resume_unless_blocked
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.plan.late_checks import LateCheck, late_checks
from kernelwatch.runner.plan.loosening import loosened_selection
from kernelwatch.runner.plan.notices import report_broken_build
from kernelwatch.runner.plan.pairing import Pairing
from kernelwatch.runner.plan.projects import changes_on_each_side
from kernelwatch.runner.plan.reproducing import command_for
from kernelwatch.runner.plan.selection import affected, selected
from kernelwatch.runner.plan.shares import Share, deal
from kernelwatch.runner.plan.sources import HeadDoesNotBuild, Sources
from kernelwatch.runner.reaching import note_unmeasured, reach_between
from kernelwatch.runner.searching import Range, differing_ranges, with_range
from kernelwatch.runner.steps import Executor
from kernelwatch.runner.summary import describe_run
from kernelwatch.runner.unreached import Unreached
from kernelwatch.suites.edits.roles import Edits
from kernelwatch.suites.script.matching import as_recorded, matched
from kernelwatch.verdicts.ladder import NO_PROJECT_CODE, refuse_empty_scripts, refuse_unmeasured
from kernelwatch.verdicts.plan import FALSE_ALARM_BOUND
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Comparison, Inspection, Revision, Shard
from kernelwatch_reports.render.case_names import case_title

INTERRUPTED = "The run was interrupted, so this report holds only what was finished."
# The share of the false-alarm bound that is kept for base's copies of edited benchmarks, by whether
# a file near the benchmarks changed. Only the traces will show which were edited.
_KEPT_FOR_EDITS = {True: 0.5, False: 0.05}
_KEPT_FOR_SIZES = 0.05  # likewise, for the sizes that a search finds

OpenExecutor = Callable[[Run], AbstractContextManager[Executor]]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with the report of what was finished."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    states: list[CaseState]  # one for each of its cases that ran
    unreached: Unreached | None = None


def compare_revisions(
    config: Config,
    base_commit: str | None,
    head_commit: str | None,
    options: RunOptions,
    share: Share[Sources] | None = None,
    executor_for: OpenExecutor = open_executor,
) -> Compared:
    """None stands for the working tree."""
    matcher(options.patterns)  # refuses a bad pattern before any work is done
    report = Comparison(
        schema=1,
        base=describe_revision(config, base_commit),
        head=describe_revision(config, head_commit),
        cases=[],
        false_alarm_bound=FALSE_ALARM_BOUND,
        strict=options.strict,
        exact=options.exact,
        started_at=datetime.now(timezone.utc).isoformat(timespec="seconds"),
    )
    gate = gate_of(config, base_commit, head_commit, options)
    comparer = None
    try:
        with open_run(gate.strictest, options, gate) as run, executor_for(run) as executor:
            if options.untimed:
                assert isinstance(executor, ProcessExecutor)
                report.false_alarm_bound = None
                report.inspection = Inspection(architectures=[])  # even if it fails
                inspect_alone(report, executor.workers, gate)
                return Compared(report, [])
            comparer = _Comparer(run, executor, gate, report, share)
            comparer.measure()
            compared = comparer.concluded()
    except HeadDoesNotBuild as error:
        run.progress.say(f"{error.failure.cause}\n{error.failure.remedy}")
        report_broken_build(report, error.failure, gate, options)
        return Compared(report, [])
    except KeyboardInterrupt:
        report.error = INTERRUPTED
        raise Interrupted(comparer.concluded().comparison if comparer else report) from None
    return compared


def gate_of(config: Config, base: str | None, head: str | None, options: RunOptions) -> Gate:
    return Gate.between(config, base, head) if options.gate and base else Gate(config, config)


def describe_revision(config: Config, commit: str | None) -> Revision:
    if commit is None:
        return Revision(label="working tree")
    return Revision(commit=commit, subject=config.repository.subject(commit))


class _Comparer:
    def __init__(
        self,
        run: Run,
        executor: Executor,
        gate: Gate,
        report: Comparison,
        share: Share[Sources] | None,
    ) -> None:
        self._run, self._executor, self._report = run, executor, report
        options, commits = run.options, (report.base.commit, report.head.commit)
        run.progress.say("Checking out both revisions and finding their benchmarks")
        if share:
            sources = share.prepared.use(run)
        else:
            sources = Sources.check_out(run, gate, *commits, expect=executor.expect)
        head, base = executor.list_cases(sources.head, sources.base_own)
        self._gate, self._sources = gate, sources
        self._is_shard, self._shares = bool(share or options.shard), share.count if share else 1
        is_first = (share.index if share else 1) == (options.shard or [1])[0] == 1
        self._inspects = options.gate and options.explain and is_first
        head.cases, base.cases = matched(
            head.cases, as_recorded(base.cases, options.recorded_names)
        )
        self._stopped = head.stopped_scripts()
        pairing = Pairing(gate, options, sources, head, base)
        wanted, report.tests = pairing.plans(), head.chosen
        if wanted or options.patterns or not head.chosen:
            wanted = selected(wanted, options.patterns, head, sources.head)
        plans = affected(wanted, gate, sources) if options.use_paths else wanted
        self._left_out = list(set(wanted).difference(plans))
        report.left_out = sorted({plan.name for plan in wanted} - {plan.name for plan in plans})
        known = options.known or ()
        plans = [p for p in plans if not (p.label in known and p.head and p.head.case)]
        run.warn(*pairing.notices(), *gate.loosened())
        run.warn(*loosened_selection(gate, wanted, sources.head.checkout.digests))
        self._pairing, self._count = pairing, len(plans)
        self._kept = _KEPT_FOR_EDITS[sources.edits_near_benchmarks()]
        is_ours = any(plan.benchmark and plan.benchmark.is_kernel for plan in plans)
        self._searches = is_ours and bool(sources.changed) and options.gate and not options.quick
        policy = self._policy(len(plans) / (1 - self._kept - _KEPT_FOR_SIZES * self._searches))
        self._whole_policy = policy
        if options.shard:
            index, count = options.shard
            report.shard = Shard(index=index, count=count, total_cases=len(plans))
            # Machines that share a comparison by --shard would not agree on the costs.
            plans = deal(plans, count, {})[index - 1]
        self._reserve = [plan for plan in plans if plan.case and plan.case.is_reserve]
        plans = [plan for plan in plans if plan not in self._reserve]
        plans = share.take(plans) if share else plans
        self._unreached = Unreached(run, sources, plans, executor)
        self._first = Measuring([p for p in plans if p not in self._unreached.plans], policy)
        self._rounds, self._plans = [self._first], list(self._first.states)
        self._own_copies: dict[CasePlan, CasePlan] = {}
        self._undone: dict[CasePlan, CasePlan] = {}
        self._listed, self._late_checks = (head, base), dict[CasePlan, LateCheck]()
        self._found: dict[CasePlan, tuple[int, Range]] = {}

    def measure(self) -> None:
        self._first.run(self._executor, self._run.budget)
        if self._plans and (self._sources.changed or self._gate.changes_set_up):
            self._follow_edits()
        self._say_what_blocks()
        if self._searches and self._plans and not self._run.budget.is_spent:
            if self._report.tests and any(p.is_test for p in self._blocking()):
                self._report.tests.sizes_held_back = True
            else:
                self._search_sizes()
        probed = self._probe(self._plans, len(self._unreached.plans))
        # These go last, or they could spend the budget that the rest needs.
        if self._reserve and not self._holds_back_reserve():
            self._rounds.append(measuring := Measuring(self._reserve, self._whole_policy))
            self._plans += self._reserve
            measuring.run(self._executor, self._run.budget)
            self._probe(self._reserve, 0, probed)
        self._run.device.note_state(busy=False)
        if self._inspects and isinstance(self._executor, ProcessExecutor):
            inspect_others(self._report, self._executor.workers, self._gate, self._sources)

    def _probe(
        self, plans: list[CasePlan], unreached: int, probed: Set[object] = frozenset()
    ) -> Set[object]:
        """Returns the code that they ran. Cases that did not run leave their bound to these."""
        for plan in plans:
            base = self._state(plan)[0].base
            refuse_outside_code(base and base.outcome)
        if not self._run.options.probes or self._run.options.quick:
            return probed
        plans = [*plans, *(other for p in plans for other in (p.recheck, p.own_wrappers) if other)]
        spare = unreached * self._whole_policy.whole.probes_bound
        return probe(self._executor, self._rounds_of(plans), self._reach, spare, probed)

    def _rounds_of(self, plans: list[CasePlan]) -> dict[CasePlan, Measuring]:
        """The latest that measured each."""
        return {plan: each for plan in plans for each in self._rounds if plan in each.states}

    @cached_property
    def _reach(self) -> Reach:
        return reach_between(self._run, self._gate, self._sources)

    def _follow_edits(self) -> None:
        first = list(self._first.states.values())
        edits = edits_in(self._sources, first, first)
        sources = self._measure_under(edits, first)
        # A wrapper that base had from head could not show that it now asks for less.
        if any(self._state(plan)[0] is not self._first.states[plan] for plan in self._plans):
            later = edits_in(self._sources, first, [self._state(plan)[0] for plan in self._plans])
            if later.uses != edits.uses:
                sources = self._measure_under(later, first)
        # The call that blocked may have been given the wrong files.
        resume_unless_blocked(self._executor, self._rounds_of(self._plans), self._run.budget)
        edited = {plan: plan.recheck for plan in self._plans if plan.recheck}
        for plan, recheck in edited.items():
            copies = filter(None, (plan, recheck, plan.own_wrappers))
            is_slower = any(conclude(*self._state(p)).verdict == "slower" for p in copies)
            own = own_copies(self._state(plan)[0], self._state(recheck)[0])
            if own and not (is_slower or self._run.options.quick):
                self._own_copies[plan] = own
        doubted = (p for p in self._plans if conclude(*self._state(p)).verdict != "slower")
        self._undone = {p: p.undone for p in doubted if p.undone and not self._run.options.quick}
        self._measure_further([*self._own_copies.values(), *self._undone.values()])
        # What fails before a timing call has shown in that call's recheck.
        failing = {p.script for p, old in edited.items() if len(self._state(old)[0].live) < 2}
        passing = [plan for plan in edited if plan.script not in failing]
        self._late_checks = late_checks(self._executor, sources, self._listed, passing)

    def _measure_under(self, edits: Edits, first: list[CaseState]) -> Sources:
        states, sources = replanned(self._pairing, edits, first, self._run.scratch)
        self._first.states |= {state.plan: state for state in states}
        plans = self._plans = [state.plan for state in states]
        anew = [state.plan for state in states if not state.evidence]
        others = (*(plan.recheck for plan in plans), *(plan.own_wrappers for plan in plans))
        self._measure_further([*anew, *filter(None, others)])
        return sources

    def _blocking(self) -> list[CasePlan]:
        kept = (plan for plan in self._plans if not self._is_invalid_size(plan))
        return [plan for plan in kept if findings.blocks(self._case(plan))]

    def _say_what_blocks(self) -> None:
        """The search and the probes can take longer than all that has gone before."""
        options = self._run.options
        if options.gate and options.probes and not options.quick and (plans := self._blocking()):
            first = case_title(plans[0].name, plans[0].params)
            more = f" and {len(plans) - 1:,} more" if plans[1:] else ""
            self._run.progress.say(f"Blocked so far by {first}{more}. Ctrl-C gives the report now.")

    def _holds_back_reserve(self) -> bool:
        """Further builds of the same lines could only lengthen a report that blocks already."""
        tests = self._report.tests
        if not (tests and self._blocking()):
            return False
        left = sum(not (plan.case and plan.case.size) for plan in self._reserve)
        tests.chosen, tests.held_back = tests.chosen - left, left
        return True

    def _search_sizes(self) -> None:
        changes = changes_on_each_side(self._sources.head, self._sources.base_own)
        states = [self._state(plan)[0] for plan in self._plans]
        ranges = differing_ranges(self._executor, changes, states, lengthen=not self._blocking())
        ends = {p.label: (p, (size, each)) for each in ranges for size, p in each.ends.items()}
        if plans := [plan for plan, _ in ends.values()]:
            shards = self._report.shard.count if self._report.shard else 1
            policy = self._policy(len(plans) * shards * self._shares / _KEPT_FOR_SIZES)
            self._rounds.append(measuring := Measuring(plans, policy))
            self._found, self._plans = dict(ends.values()), [*self._plans, *plans]
            measuring.run(self._executor, self._run.budget)

    def _measure_further(self, plans: list[CasePlan]) -> None:
        if plans:
            cases = self._count * max(1, len(plans) / len(self._plans)) / self._kept
            self._rounds.append(measuring := Measuring(plans, self._policy(cases)))
            measuring.run(self._executor, self._run.budget)

    def _policy(self, cases: float) -> Policy:
        run, has_gpu = self._run, bool(self._run.device.identity)
        policy = Policy.for_comparison(run.config.settings, run.options, cases, has_gpu=has_gpu)
        traces = policy.traces or bool(self._sources.changed)
        doubts_peers = any(map(self._sources.is_near_benchmarks, self._sources.changed))
        return dataclasses.replace(policy, traces=traces, doubts_peers=doubts_peers)

    def _state(self, plan: CasePlan) -> tuple[CaseState, Policy]:
        latest = next(each for each in reversed(self._rounds) if plan in each.states)
        return latest.states[plan], latest.policy

    def _case(self, plan: CasePlan) -> Case:
        def concluded(plan: CasePlan) -> Case:
            return conclude(*self._state(plan), was_stopped=self._report.error is not None)

        case = concluded(plan)
        if plan.recheck:
            state, recheck = self._state(plan)[0], self._state(plan.recheck)[0]
            old, strict = concluded(plan.recheck), self._report.strict
            case, notice = with_recheck(case, old, state, recheck, strict=strict)
            self._run.warn(*filter(None, [notice]))
        if own := plan.own_wrappers:
            case = with_own_wrappers(case, concluded(own), self._state(own)[0])
        if own := self._own_copies.get(plan):
            case = with_own_copies(case, concluded(own))
        if undone := self._undone.get(plan):
            case = with_undone(case, concluded(undone))
        if plan in self._found:
            size, found = self._found[plan]
            ends = {n: concluded(end) for n, end in found.ends.items() if end in self._found}
            case = with_range(case, size, found, ends)
        if check := self._late_checks.get(plan):
            case, notice = with_late_check(case, check)
            self._run.warn(notice)
        return case

    def _is_invalid_size(self, plan: CasePlan) -> bool:
        """Nobody asked for it, so it costs nothing. Shards have counted the grown ones."""
        is_ours = plan in self._found or (plan.case and plan.case.size and not self._is_shard)
        base = self._state(plan)[0].base
        return bool(is_ours and base and base.outcome)

    def concluded(self) -> Compared:
        run, report = self._run, self._report
        self._plans = [plan for plan in self._plans if not self._is_invalid_size(plan)]
        states = [final_state(self._state(plan)[0]) for plan in self._plans]
        left_out = [state_of(plan, ()) for plan in self._left_out]
        run.warn(*loosened_rules([*states, *left_out]))
        was_stopped, report.cases = report.error is not None, []
        for plan in self._plans:
            case = self._case(plan)
            named = self._found[plan][1].sweep.parent if plan in self._found else plan
            command = command_for(named, run, report.base, report.head) if plan.head else None
            stopped = case.stopped or plan.name in self._stopped
            report.cases.append(replace(case, reproduce=command, stopped=stopped))
        if run.options.gate and not was_stopped:
            cases = list(zip(states, report.cases, strict=True))
            rechecks = zip((plan.recheck for plan in self._plans), report.cases, strict=True)
            cases += [(final_state(self._state(plan)[0]), case) for plan, case in rechecks if plan]
            note_unmeasured(report, run, self._gate, self._sources, cases, is_shard=self._is_shard)
        report.device = describe_run(run, self._executor, states) or self._unreached.device
        report.cases += self._unreached.cases()
        if self._unreached.plans:
            report.cases.sort(key=lambda case: case.name)
        if not was_stopped:
            self._unreached.keep(states, report.device)
        report.duration = round(run.budget.elapsed, 1)
        report.warnings += run.notices
        heads = [(s.head.first, s.is_peer) for s in states if s.head and s.head.first]
        if heads and not any(first.imported_project and not is_peer for first, is_peer in heads):
            report.warnings.append(NO_PROJECT_CODE)
        refuse_empty_scripts(report, [name for name, gave in self._stopped.items() if not gave])
        if not report.shard:
            refuse_unmeasured(report)
        return Compared(report, states, self._unreached)
