"""What the controller makes of the probes' figures."""

import random
from dataclasses import replace

import pytest

from kernelwatch.metrics import PROBED
from kernelwatch.metrics.kinds import Figure, Session
from kernelwatch.runner import loop, reaching
from kernelwatch.runner.decide.conclusion import conclude
from kernelwatch.runner.decide.probes import Reach
from kernelwatch.runner.steps import Probe
from kernelwatch.suites.tests.found import TestCase
from kernelwatch.tracing.trace import Lines, Trace
from kernelwatch.verdicts.plan import FALSE_ALARM_BOUND
from kernelwatch.worker.protocol import CaseRef, Failed, Reading
from kernelwatch_reports import findings
from support.executors import measure, plan_of, variant_of
from support.probed import EVERYTHING, ProbingExecutor, probed_cases

SAME_CODE = Reach(lambda _: {1}, lambda: False)


def own_code():
    return Reach(lambda _: {object()}, lambda: False)


def giving(name, base, head, **keywords):
    def figures(variant, _):
        found = base if variant.is_base else head
        return {name: found if isinstance(found, Failed | Figure) else Figure({"": found})}

    return ProbingExecutor(figures, **keywords)


def probes_in(executor):
    return [step for _, step in executor.taken if isinstance(step, Probe)]


@pytest.mark.parametrize(
    ("name", "base", "harmless", "harmful"),
    [
        ("eager_time", 10e-6, 13e-6, 20e-6),
        ("eager_time", 1e-3, 1.1e-3, 1.2e-3),
        ("syncs", 0, 0.25, 1),
        ("leak", 0, 0, 4096),
        ("first_call", 0.05, 1.0, 2.0),
        ("first_call", 10, 13, 16),
        ("compiles", 1, 4, 5),
        ("compiled_time", 50e-6, 53e-6, 95e-6),
    ],
)
def test_only_a_material_rise_blocks(name, base, harmless, harmful):
    (clean,), (worse,) = (probed_cases(giving(name, base, head)) for head in (harmless, harmful))
    assert findings.harm(clean) == findings.Harm.NONE
    assert findings.blocks(worse) and findings.is_acceptable(worse)


@pytest.mark.parametrize("kind", PROBED, ids=lambda kind: kind.name)
def test_the_label_accepts_each_and_allow_reports_it_without_blocking(kind):
    def figures(variant, _):
        steady, errs = variant.is_base, 1e-7 if variant.is_base else 1e-3
        special = {
            "repeatable": {"output": "aaaa" if steady else random.sample(range(10**9), 4)},
            "graph_breaks": dict.fromkeys(["", "with messages"], 0 if steady else 1),
            "error": {("setting", "float32_matmul_precision"): errs},
        }
        return {kind.name: Figure(special.get(kind.name, {"": 0 if steady else 4096}))}

    (worse,), (allowed,) = (
        probed_cases(ProbingExecutor(figures), settings={"allow": names})
        for names in ([], [kind.name])
    )
    assert findings.blocks(worse) and findings.is_acceptable(worse)
    assert allowed.metrics[0].verdict == "slower" and not findings.blocks(allowed)


def test_a_case_that_reaches_no_change_is_not_probed():
    executor = giving("syncs", 0, 1)
    (case,) = probed_cases(executor, reach=Reach(lambda _: None, lambda: True))
    assert not (probes_in(executor) or case.metrics)


def test_one_case_stands_for_those_with_its_lines_in_the_costliest_probes():
    executor = giving("syncs", 0, 0)
    probed_cases(executor, 5, SAME_CODE)
    sessions = [{kind.session for kind in step.kinds} for step in probes_in(executor)]
    assert sum(step.is_urgent for step in probes_in(executor)) == 1  # whatever the budget
    assert sum(step.is_brief for step in probes_in(executor)) == 4
    assert [sum(session in each for each in sessions) for session in Session] == [1, 0, 5]


def test_a_slower_kernel_is_not_reported_again_as_a_slower_loop():
    executor = giving("eager_time", 1.0, 2.0, seconds=lambda variant: 2.0 - variant.is_base)
    (case,) = probed_cases(executor)
    assert [finding.kind for finding in findings.of_case(case)] == [findings.Kind.SLOWER]
    (step,) = probes_in(executor)
    assert {kind.session for kind in step.kinds} == {Session.WARM}


def proofs_in(executor):
    """How many processes a side each test took."""
    return [step.processes for step in probes_in(executor) if step.proof]


@pytest.mark.parametrize(("head", "is_note"), [(3.0, True), (5.0, False)])
def test_one_reading_of_a_loop_beside_a_slower_kernel_is_not_called_proven(head, is_note):
    executor = giving("eager_time", 1.0, head, seconds=lambda variant: 2.0 - variant.is_base)
    (case,) = probed_cases(executor)
    assert len(findings.of_case(case)) == 2 - is_note
    assert case.metrics[0].verdict == "inconclusive" and len(probes_in(executor)) == 1


def test_a_proof_goes_past_the_budget_and_a_lone_suspect_needs_six_processes_a_side():
    executor = giving("syncs", 0, 1)
    assert findings.blocks(*probed_cases(executor)) and proofs_in(executor) == [6]
    assert all(step.is_urgent for step in probes_in(executor))


@pytest.mark.parametrize(("seconds", "allowed"), [(2.0, []), (1.0, ["syncs"])])
def test_a_rise_that_cannot_decide_the_outcome_is_reported_with_no_proof(seconds, allowed):
    executor = giving("syncs", 0, 1, seconds=lambda variant: 1.0 if variant.is_base else seconds)
    (case,) = probed_cases(executor, settings={"allow": allowed})
    assert case.metrics[0].verdict == "slower" and not proofs_in(executor)


@pytest.mark.parametrize(
    ("kind", "lines", "sessions"),
    [
        (TestCase, {1}, set()),
        (TestCase, {1, 3}, {Session.WARM}),
        (TestCase, {3}, {Session.WARM, Session.COLD}),
        (CaseRef, {1}, {Session.WARM}),
        (CaseRef, {1, 3}, {Session.WARM, Session.COLD}),
    ],
)
def test_a_plainly_slower_call_spares_only_calls_of_the_same_code(kind, lines, sessions):
    def seconds(variant):
        return 2.0 if variant.case.benchmark.name == "b0" and not variant.is_base else 1.0

    ran, executor = iter([{1, 2}, lines]), ProbingExecutor(lambda *_: {}, seconds)
    _, other = probed_cases(executor, 2, Reach(lambda _: next(ran), lambda: False), kind)
    steps = [s for plan, s in executor.taken if plan.name == "b1" and isinstance(s, Probe)]
    assert {each.session for step in steps for each in step.kinds} == sessions
    assert any("not probed" in note for note in other.notes) == (not sessions)


@pytest.mark.parametrize(("megabytes", "is_spared"), [(120, False), (160, True)])
def test_code_that_plainly_needs_more_memory_gets_none_of_the_costliest(megabytes, is_spared):
    def reading(variant, *_):
        peak = (100 if variant.is_base else megabytes) << 20
        return Reading([1.0], "graph", {}, metrics={"peak_memory": peak})

    (case,) = probed_cases(executor := ProbingExecutor(lambda *_: {}, reading=reading))
    sessions = {kind.session for step in probes_in(executor) for kind in step.kinds}
    assert findings.blocks(case) and (sessions == {Session.WARM}) == is_spared


@pytest.mark.parametrize(("reach", "tests"), [(SAME_CODE, 1), (own_code(), 5), (EVERYTHING, 5)])
def test_one_proof_serves_the_cases_that_are_known_to_run_the_same_code(reach, tests):
    executor = giving("leak", 0, 4096)
    assert all(map(findings.blocks, probed_cases(executor, 5, reach)))
    assert len(proofs_in(executor)) == tests


@pytest.mark.parametrize("reach", [own_code(), EVERYTHING])
def test_one_proof_serves_every_cases_counts(reach):
    executor = giving("syncs", 0, 1)
    assert all(map(findings.blocks, probed_cases(executor, 5, reach)))
    assert len(proofs_in(executor)) == 1


def test_the_quickest_case_that_plainly_rose_is_the_one_tested():
    def figures(variant, _):
        head = {"b0": 1.2, "b1": 5, "b2": 50}[variant.case.benchmark.name]
        return {"eager_time": Figure({"": 1 if variant.is_base else head})}

    executor = ProbingExecutor(figures, lambda each: 1 + float(each.case.benchmark.name[1]))
    probed_cases(executor, 3, SAME_CODE)
    assert [plan.name for plan, step in executor.taken if getattr(step, "proof", None)] == ["b1"]


def test_where_that_proof_fails_each_other_case_gets_its_own():
    def figures(variant, step):
        is_fluke = variant.case.benchmark.name == "b0"
        head = (0 if step.proof else 9) if is_fluke else 2
        return {"syncs": Figure({"": 1 if variant.is_base else 1 + head})}

    cases = probed_cases(executor := ProbingExecutor(figures), 3, SAME_CODE)
    assert (
        list(map(findings.blocks, cases)) == [False, True, True] and len(proofs_in(executor)) == 3
    )


def test_one_excuse_serves_them_too():
    executor = giving("repeatable", Figure({"output": "aaaa"}), Figure({"output": "abcd"}))
    assert not any(map(findings.harm, probed_cases(executor, 5, SAME_CODE)))
    assert len(proofs_in(executor)) == 1


def test_metrics_that_are_asked_for_are_taken_of_every_case_and_no_others():
    executor = giving("compiles", 0, 12)
    cases = probed_cases(executor, 3, SAME_CODE, metrics=frozenset(["compiles"]))
    assert all(map(findings.blocks, cases))
    assert {kind.name for step in probes_in(executor) for kind in step.kinds} == {"compiles"}


def test_sizes_that_only_head_accepts_are_not_counted():
    base, head = Figure({8: 0}), Figure(dict.fromkeys(range(8, 20), 1))
    assert probed_cases(giving("compiles", base, head))[0].metrics[0].verdict == "unchanged"


def test_a_probe_that_fails_on_head_alone_is_amber():
    crash = Failed("crash", "It died.")
    (alone,), (both,) = (probed_cases(giving("compiles", base, crash)) for base in (0, crash))
    assert alone.unprobed and "It died." in alone.notes[0] and not both.unprobed


@pytest.mark.parametrize("reach", [EVERYTHING, SAME_CODE])
def test_wild_noise_raises_alarms_within_the_probes_part_of_the_bound(reach):
    source = random.Random(0)

    def noise(*_):
        return {n: Figure({"": 100 * source.lognormvariate(0, 1)}) for n in ("first_call", "syncs")}

    executors = [ProbingExecutor(noise) for _ in range(150)]
    cases = [case for executor in executors for case in probed_cases(executor, 2, reach)]
    assert sum(len(proofs_in(executor)) for executor in executors) > 100
    assert sum(map(findings.blocks, cases)) <= FALSE_ALARM_BOUND * len(executors)


@pytest.mark.parametrize("syncs", [0, 1])
def test_cases_whose_base_fell_back_to_its_own_benchmark_are_probed_like_any(syncs):
    def falling_back(name):
        plan, own = (
            plan_of(name, info={"is_kernel": True}),
            variant_of("base", name, is_kernel=True),
        )
        return replace(plan, fallback=replace(plan, variants=(plan.head, own)))

    def reading(variant, *_):
        fails = any(variant is plan.variants[1] for plan in plans)
        return Failed("error", "ImportError") if fails else Reading([1.0], "graph", {})

    plans, executor = (
        [falling_back("a"), falling_back("b")],
        giving("syncs", 0, syncs, reading=reading),
    )
    measuring = measure(plans, executor)
    loop.probe(executor, dict.fromkeys(plans, measuring), SAME_CODE)
    cases = [conclude(state, measuring.policy) for state in measuring.states.values()]
    assert [(len(case.metrics), findings.blocks(case)) for case in cases] == [(1, bool(syncs))] * 2


def test_cases_that_reach_a_change_only_beforehand_stand_for_each_other_whatever_else_they_run():
    def code_of(called, prepared):
        trace = Trace(called=Lines({"gemm.py": called}), prepared=Lines(prepared))
        return reaching._reach(None, ["cast.py"], lambda _: True).reached_by([trace])

    assert code_of(0b10, {"cast.py": 0b10}) == code_of(0b100, {"cast.py": 0b10})
    assert code_of(0b10, {"cast.py": 0b10}) != code_of(0b10, {"cast.py": 0b100})
    assert code_of(0b10, {}) != code_of(0b100, {})  # as when native code has changed
