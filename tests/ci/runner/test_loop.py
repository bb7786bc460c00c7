"""A case's life, from its plan to its verdict, on an executor that starts no process."""

import itertools
import random
from dataclasses import replace
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.fingerprints.fingerprint import PARTS, Fingerprint
from kernelwatch.observations import Observation
from kernelwatch.runner.context import Budget
from kernelwatch.runner.decide import next_step
from kernelwatch.runner.decide.conclusion import conclude
from kernelwatch.runner.decide.judge import judge
from kernelwatch.runner.loop import resume_unless_blocked
from kernelwatch.runner.steps import Baselines, Explain, Retry, Wave
from kernelwatch.suites.tests.found import TestCase
from kernelwatch.worker.protocol import CaseRef, Failed, Reading, Skipped
from kernelwatch_reports import findings
from support.executors import FakeExecutor, concluded, measure, plan_of, variant_of

KERNEL = {"is_kernel": True}


def reading(seconds=1.0, step=None, **fields):
    timer = "host" if step is None else "graph" if step.capture else "events"
    return Reading([float(seconds)], timer, {}, **fields)


def work_of(variant, code="same"):
    return Fingerprint(dict.fromkeys(PARTS, code), origin=variant.is_base)


def steps_taken(plans, answer, **keywords):
    measure(plans, executor := FakeExecutor(answer), **keywords)
    return executor.taken


def test_a_slower_kernel_gets_two_waves_and_then_its_extras():
    def answer(variant, step, checks):
        return reading(1 if variant.is_base else 2, step, has_baselines=True)

    steps = [step for _, step in steps_taken([plan_of(info=KERNEL)], answer)]
    assert list(map(type, steps)) == [Wave, Wave, Explain, Baselines]
    assert [len(step.checked) for step in steps[:2]] == [2, 0]


def test_only_the_failing_side_is_tried_again_and_the_others_wave_stands():
    def answer(variant, step, checks):
        return reading() if variant.is_base else Failed("timeout", "Too long.")

    steps = [step for _, step in steps_taken([plan_of()], answer)]
    assert [(type(step), len(step.variants)) for step in steps] == [(Wave, 2), (Retry, 1)]
    case = concluded(answer)
    assert (case.verdict, len(case.base.samples)) == ("broken", 4)


def test_a_side_that_recovers_alone_is_measured_again_beside_the_other():
    failures = [Failed("error", "Once.")]

    def answer(variant, step, checks):
        if variant.is_base and failures:
            return failures.pop()
        return reading(9 if isinstance(step, Retry) else 1)

    case = concluded(answer)
    assert (case.verdict, case.flaky, case.base.samples) == ("unchanged", True, [[1]] * 4)


def test_both_sides_start_again_with_events_if_one_cannot_be_captured():
    def answer(variant, step, checks):
        fails = step.capture and not variant.is_base
        return Failed("uncapturable", "it waits") if fails else reading(2 - step.capture, step)

    case = concluded(answer, plan_of(info=KERNEL))
    assert (case.verdict, case.timer, case.base.value, case.flaky) == (
        "unchanged",
        "events",
        2,
        False,
    )
    assert case.notes[0].startswith("Head can no longer be captured in a CUDA graph, though base")


@pytest.mark.parametrize(
    ("base_wrongs", "head_wrongs", "verdict", "blocks"),
    [
        (0, 1, "wrong", True),
        (2, 9, "wrong", True),
        (9, 9, "wrong", False),
        (9, 0, "fixed", False),
        (1, 0, "unchanged", False),
    ],
)
def test_a_wrong_head_counts_at_once_but_a_wrong_base_only_after_three_checks(
    base_wrongs, head_wrongs, verdict, blocks
):
    left = {True: base_wrongs, False: head_wrongs}

    def answer(variant, step, checks):
        left[variant.is_base] -= checks
        return reading(wrong="It is off." if checks and left[variant.is_base] >= 0 else None)

    case = concluded(answer)
    assert (case.verdict, findings.blocks(case)) == (verdict, blocks)


def test_base_falls_back_to_its_own_benchmark_only_once_heads_has_failed_there_for_good():
    plan, own = plan_of(), variant_of("base")
    fallback = replace(plan, variants=(plan.head, own), original=own.case)
    tried = []

    def answer(variant, step, checks):
        tried.append(variant)
        return Failed("error", "No such name.") if variant is plan.variants[1] else reading()

    case = concluded(answer, replace(plan, fallback=fallback))
    assert (case.verdict, case.edited, case.flaky) == ("unchanged", True, False)
    assert (tried.count(plan.variants[1]), tried.count(own)) == (5, 4)


def test_a_fallback_is_found_without_a_wave_and_has_its_own_fingerprints():
    plan, own = plan_of(info=KERNEL), variant_of("base", **KERNEL)
    fallback = replace(plan, variants=(plan.head, own), original=own.case)

    def answer(variant, step, checks):
        if variant is plan.variants[1]:
            return Failed("error", "No such name.")
        return reading(1, step, fingerprint=work_of(variant))

    plans = [replace(plan, fallback=fallback)]
    measuring = measure(plans, executor := FakeExecutor(answer), has_gpu=True)
    assert conclude(*measuring.states.values(), measuring.policy).identical
    assert Wave not in {type(step) for _, step in executor.taken}


@pytest.mark.parametrize(
    ("code", "factor", "verdict", "is_last"),
    [
        ("same", 1, "unchanged", True),
        ("other", 1, "inconclusive", False),
        ("same", 2, "slower", True),
    ],
)
def test_one_noisy_wave_can_confirm_equal_fingerprints(code, factor, verdict, is_last):
    noise = {True: itertools.cycle([1, 1.1, 1.2, 1.3]), False: itertools.cycle([1.3, 1.2, 1.1, 1])}

    def answer(variant, step, checks):
        seconds = next(noise[variant.is_base]) * (1 if variant.is_base else factor)
        work = work_of(variant, "same" if variant.is_base else code)
        return reading(seconds, step, fingerprint=work)

    measuring = measure([plan_of(info=KERNEL)], FakeExecutor(answer), has_gpu=True)
    (state,) = measuring.states.values()
    assert (conclude(state, measuring.policy).verdict, len(state.rounds) == 1) == (verdict, is_last)


def test_equal_fingerprints_excuse_no_stalls_among_noisy_processes():
    noise = {is_base: itertools.cycle([1, 1.02, 1.04, 0.98]) for is_base in (True, False)}
    stalls = itertools.cycle([3, 3, 1, 1])

    def answer(variant, step, checks):
        seconds = next(noise[variant.is_base])
        mean = seconds * (1 if variant.is_base else next(stalls))
        return reading(seconds, step, fingerprint=work_of(variant), mean_of_calls=mean)

    case = concluded(answer, plan_of(info=KERNEL), has_gpu=True)
    assert findings.Kind.MAYBE_SLOWER in {each.kind for each in findings.of_case(case)}


@pytest.mark.parametrize("code", ["same", "other"])
def test_other_work_that_shows_no_output_is_unchecked(code):
    def answer(variant, step, checks):
        seen = Observation(fixed_inputs=True, outputs=[{}]) if checks else None
        return reading(
            1, step, fingerprint=work_of(variant, code if variant.is_base else "same"), seen=seen
        )

    case = concluded(answer, plan_of(info=KERNEL), has_gpu=True)
    assert case.output_unchecked == (code == "other") and not findings.blocks(case)


@pytest.mark.parametrize(
    ("fields", "seconds", "is_unchecked"),
    [
        ({"seen": Observation(True, {("x",): 1}, outputs=[{}])}, 0.5, True),
        ({"seen": Observation(True, {("x",): 1}, outputs=[{}])}, 1, False),
        ({"seen": Observation(True, outputs=[{}])}, 0.5, False),
        ({"notes": ["There was too little memory."]}, 0.5, True),
        ({}, 0.5, False),
    ],
    ids=["on tensors", "no faster", "on no tensors", "not checked", "without torch"],
)
def test_without_fingerprints_a_gain_with_no_output_is_unchecked(fields, seconds, is_unchecked):
    def answer(variant, step, checks):
        return reading(1 if variant.is_base else seconds, **(fields if checks else {}))

    case = concluded(answer, plan_of())
    assert (case.verdict == "faster", case.output_unchecked) == (seconds < 1, is_unchecked)


def wide_or_slow():
    spread = {is_base: itertools.cycle([1, 2, 3, 4]) for is_base in (True, False)}

    def answer(variant, step, checks):
        if variant.case.benchmark.name == "wide":
            return reading(next(spread[variant.is_base]))
        return reading(1 if variant.is_base else 2)

    return answer


def test_a_spent_budget_stops_doubtful_cases_but_not_a_likely_regression():
    answer = wide_or_slow()
    measuring = measure([plan_of("wide"), plan_of("slow")], FakeExecutor(answer), budget=0)
    wide, slow = (conclude(state, measuring.policy) for state in measuring.states.values())
    assert (wide.verdict, len(wide.head.samples), slow.verdict) == ("inconclusive", 4, "slower")


@pytest.mark.parametrize(("kind", "processes"), [(TestCase, 8), (CaseRef, 32)])
def test_a_tests_slower_call_ends_the_waves_of_its_others_but_a_benchmarks_does_not(
    kind, processes
):
    answer = wide_or_slow()
    measuring = measure([plan_of(n, kind=kind) for n in ("wide", "slow")], FakeExecutor(answer))
    wide, slow = (conclude(state, measuring.policy) for state in measuring.states.values())
    assert (wide.verdict, slow.verdict) == ("inconclusive", "slower")
    assert len(wide.head.samples) == processes
    assert ("another call blocks" in wide.reason) == (kind is TestCase)


@pytest.mark.parametrize(("kept", "processes"), [(1, 32), (2, 8)])
def test_calls_that_were_left_for_a_blocking_one_go_on_once_it_is_void(kept, processes):
    answer = wide_or_slow()
    plans = [plan_of(name, kind=TestCase) for name in ("wide", "slow")]
    measuring = measure(plans, executor := FakeExecutor(answer))
    resume_unless_blocked(executor, dict.fromkeys(plans[:kept], measuring), Budget(1e9))
    wide = conclude(measuring.states[plans[0]], measuring.policy)
    assert len(wide.head.samples) == processes
    assert ("another call blocks" in wide.reason) == (kept == 2)


@pytest.mark.parametrize(("seconds", "peak"), [(2, 100), (1, 200), (2, 200), (1, 100)])
def test_the_call_that_looks_worst_goes_first_and_once_it_blocks_the_rest_are_brief(seconds, peak):
    def answer(variant, step, checks):
        is_harmed = variant.case.benchmark.name == "worst" and not variant.is_base
        memory = (peak if is_harmed else 100) << 20
        return reading(seconds if is_harmed else 1, step, metrics={"peak_memory": memory})

    plans = [plan_of(name, info=KERNEL, kind=TestCase) for name in ("other", "worst")]
    measuring = measure(plans, executor := FakeExecutor(answer), has_gpu=True)
    waves = [(plan.name, step) for plan, step in executor.taken if isinstance(step, Wave)]
    worst = conclude(measuring.states[plans[1]], measuring.policy)
    is_harmed = (seconds, peak) != (1, 100)
    assert findings.blocks(worst) == (waves[0][0] == "worst") == is_harmed
    assert (worst.metrics[0].verdict == "slower") == (peak > 100)
    assert [step.margin for name, step in waves if name == "other"] == [inf if is_harmed else 0.01]
    # Only the memory's own proof takes further waves, for which the times need not be exact.
    later = {step.margin for _, step in waves if step.number}
    assert later == ({inf} if peak > 100 * seconds else set())


OUTCOMES = [
    None,
    "wrong",
    Skipped("Not here."),
    *(Failed(kind, "No.") for kind in ("error", "crash", "timeout", "wrong", "uncapturable")),
]


@given(st.lists(st.sampled_from(OUTCOMES), min_size=1), st.lists(st.sampled_from(OUTCOMES)))
def test_any_mix_of_outcomes_ends_and_a_doubled_time_is_never_unchanged(on_head, on_base):
    rng = random.Random(0)

    def answer(variant, step, checks):
        outcome = rng.choice((on_base or [None]) if variant.is_base else on_head)
        if isinstance(outcome, Failed | Skipped):
            return outcome
        return reading(1 if variant.is_base else 2, step, wrong=outcome if checks else None)

    case = concluded(answer, plan_of(info=KERNEL))
    assert case.verdict not in ("unchanged", "faster")
    if case.verdict == "slower":
        assert case.ratio == 2


def test_one_case_that_keeps_failing_does_not_have_the_others_judged_again(monkeypatch):
    def answer(variant, step, checks):
        fails = variant.case.benchmark.name == "failing" and not (variant.is_base or checks)
        return Failed("error", "No.") if fails else reading(2 - variant.is_base, has_baselines=True)

    judged = []
    monkeypatch.setattr(next_step, "judge", lambda s, p: judged.append(s.plan.name) or judge(s, p))
    taken = steps_taken([plan_of("failing"), plan_of("other")], answer)
    assert sum(plan.name == "failing" for plan, _ in taken) > 3
    assert judged.count("other") == 2  # once after each of its waves


@pytest.mark.parametrize("later", [Skipped("Not here."), Failed("error", "As on base.")])
def test_a_wrong_output_beside_a_fingerprint_stands_whatever_the_wave_gives(later):
    def answer(variant, step, checks):
        if not step.takes_fingerprints:
            return later
        return reading(1, step, wrong=None if variant.is_base else "It is off.")

    case = concluded(answer, plan_of(info=KERNEL), has_gpu=True)
    assert (case.verdict, findings.blocks(case)) == ("wrong", True)


def test_a_base_that_worked_only_alone_is_not_said_to_have_been_interrupted():
    def answer(variant, step, checks):
        fails = variant.is_base and not isinstance(step, Retry)
        return Failed("error", "No.") if fails else reading()

    case = concluded(answer)
    assert (case.verdict, case.flaky) == ("inconclusive", True)
    assert case.reason.startswith("Base stopped working")
