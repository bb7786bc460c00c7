"""The one loop in which every case is measured: choose steps, take them, keep the evidence."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

from kernelwatch.runner.cases import CasePlan
from kernelwatch.runner.context import Budget
from kernelwatch.runner.decide import probes
from kernelwatch.runner.decide.fingerprints import sharing_bound
from kernelwatch.runner.decide.next_step import is_blocking_test, next_step
from kernelwatch.runner.decide.policy import Policy
from kernelwatch.runner.decide.state import state_of
from kernelwatch.runner.steps import Executor, Found, Probe, Step, Wave
from kernelwatch.verdicts.plan import Plan
from kernelwatch_reports.render.formatting import count_of


class Measuring:
    """After an interrupt, `states` still holds all that was finished."""

    def __init__(self, plans: Sequence[CasePlan], policy: Policy) -> None:
        self.policy = policy
        self.states = {plan: state_of(plan, ()) for plan in plans}

    def run(self, executor: Executor, budget: Budget, only: Sequence[CasePlan] = ()) -> None:
        steps: dict[CasePlan, Step] = {}
        stale, has_sampled, was_spent = list(only or self.states), False, False
        while True:
            # Judging is costly, so a step stands until its case has moved or the budget is spent.
            if budget.is_spent and not was_spent:
                stale, was_spent = list(steps or stale), True
            chosen = {p: next_step(self.states[p], self.policy, is_spent=was_spent) for p in stale}
            steps = {plan: step for plan, step in {**steps, **chosen}.items() if step}
            if not steps:
                return
            due = _due(steps, budget)
            first = max(due.values(), key=lambda step: len(step.variants))
            executor.run(due, first.title(count_of(len(due), "case")), self.deliver)
            # The sizes of the waves are fixed before the first one, as the bound needs.
            has_sampled |= first.stage()[0] > 0
            if not has_sampled:
                self.policy = sharing_bound(self.policy, list(self.states.values()))
            stale = list(due if has_sampled else steps)
            if isinstance(first, Wave) and not self.policy.has_blocking_test:
                is_found = any(is_blocking_test(self.states[plan], self.policy) for plan in due)
                self.policy = replace(self.policy, has_blocking_test=is_found)
                stale = list(steps) if is_found else stale

    def deliver(self, plan: CasePlan, found: Found) -> None:
        self.states[plan] = state_of(plan, (*self.states[plan].evidence, found))


def resume_unless_blocked(
    executor: Executor, rounds: Mapping[CasePlan, Measuring], budget: Budget
) -> None:
    """Goes on with the calls that were left for a blocking one, if these no longer hold any."""
    plain = {each: replace(each.policy, has_blocking_test=False) for each in rounds.values()}
    if not any(is_blocking_test(each.states[p], plain[each]) for p, each in rounds.items()):
        for each in [each for each in plain if each.policy.has_blocking_test]:
            each.policy = plain[each]
            each.run(executor, budget, [plan for plan in rounds if rounds[plan] is each])


def probe(
    executor: Executor,
    rounds: Mapping[CasePlan, Measuring],
    reach: probes.Reach,
    spare: float = 0,
    probed: Set[object] = frozenset(),
) -> Set[object]:
    """Takes the costly metrics of those among these finished cases that reach a change.

    `spare` is the probes' part of the bound for cases that did not run. It returns the changed code
    that they ran, whose compiles a later call that is given it as `probed` need not count again.
    """
    # The probes go by the plan in force, which may be the fallback of the one that was started.
    started = {each.states[plan].plan: plan for plan, each in rounds.items()}

    def cases() -> probes.Cases:
        return {now: (rounds[p].states[p], rounds[p].policy) for now, p in started.items()}

    def take(steps: Iterable[tuple[CasePlan, Probe]]) -> None:
        if due := {started[plan]: step for plan, step in steps}:
            title = next(iter(due.values())).title(count_of(len(due), "case"))
            executor.run(due, title, lambda plan, found: rounds[plan].deliver(plan, found))
            settled = probes.settled(cases(), code)
            for each in set(rounds.values()):
                each.policy = replace(each.policy, settled=settled)

    code = probes.changed_code(cases(), reach)
    take(probes.first_screens(cases(), code, reach, probed))
    take(probes.second_screens(cases()))
    if suspects := probes.suspects(cases()):
        # Both tests' parts of the bound are fixed before either has its figures.
        bound = spare + sum(each.policy.whole.probes_bound for each in rounds.values())
        last = Plan.for_probes(bound, len(suspects), is_last=True)
        take(probes.first_proofs(cases(), code, bound))
        take(probes.proofs(cases(), probes.suspects(cases()), last))
    return set[object]().union(*code.values())


def _due(steps: Mapping[CasePlan, Step], budget: Budget) -> dict[CasePlan, Step]:
    """Those of the earliest stage. When time is short, the likeliest regressions go first."""
    waiting = list(steps.items())
    if budget.is_short and any(isinstance(s, Wave) and s.is_urgent for s in steps.values()):
        waiting = [(plan, step) for plan, step in waiting if step.is_urgent]
    stage = min(step.stage() for _, step in waiting)
    due = [(plan, step) for plan, step in waiting if step.stage() == stage]
    if isinstance(first := due[0][1], Wave) and first.number:
        # A new order each time, so that no case always inherits the same one's leavings.
        random.SystemRandom().shuffle(due)
        if not budget.is_short:
            return dict(sorted(due, key=lambda pair: not pair[1].is_urgent))
    return dict(sorted(due, key=lambda pair: pair[1].priority))
