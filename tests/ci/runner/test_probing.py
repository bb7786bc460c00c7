"""What the controller makes of the probes' figures."""

import random

import pytest

from kernelwatch.metrics import PROBED
from kernelwatch.metrics.kinds import Figure, Session
from kernelwatch.runner.decide.probes import Reach
from kernelwatch.runner.steps import Probe
from kernelwatch.verdicts.plan import FALSE_ALARM_BOUND
from kernelwatch.worker.protocol import Failed
from kernelwatch_reports import findings
from support.probed import ProbingExecutor, probed_cases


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
    probed_cases(executor, 5, Reach(lambda _: {1}, lambda: False))
    sessions = [{kind.session for kind in step.kinds} for step in probes_in(executor)]
    assert sum(step.is_urgent for step in probes_in(executor)) == 1  # whatever the budget
    assert [sum(session in each for each in sessions) for session in Session] == [5, 1, 0]


def test_a_slower_kernel_is_not_reported_again_as_a_slower_loop():
    executor = giving("eager_time", 1.0, 2.0, seconds=lambda variant: 2.0 - variant.is_base)
    (case,) = probed_cases(executor)
    assert [finding.kind for finding in findings.of_case(case)] == [findings.Kind.SLOWER]
    (step,) = probes_in(executor)
    assert {kind.session for kind in step.kinds} == {Session.WARM}


@pytest.mark.parametrize(("head", "is_urgent"), [(1.0, True), (2.0, False)])
def test_a_proof_goes_past_the_budget_unless_the_case_blocks_anyway(head, is_urgent):
    executor = giving("syncs", 0, 1, seconds=lambda variant: 1.0 if variant.is_base else head)
    probed_cases(executor)
    assert [step.is_urgent for step in probes_in(executor) if step.is_proof] == [is_urgent]


def test_sizes_that_only_head_accepts_are_not_counted():
    base, head = Figure({8: 0}), Figure(dict.fromkeys(range(8, 20), 1))
    assert probed_cases(giving("compiles", base, head))[0].metrics[0].verdict == "unchanged"


def test_a_probe_that_fails_on_head_alone_is_amber():
    crash = Failed("crash", "It died.")
    (alone,), (both,) = (probed_cases(giving("compiles", base, crash)) for base in (0, crash))
    assert alone.unprobed and "It died." in alone.notes[0] and not both.unprobed


def test_wild_noise_raises_alarms_within_the_probes_part_of_the_bound():
    source = random.Random(0)

    def noise(*_):
        return {n: Figure({"": 100 * source.lognormvariate(0, 1)}) for n in ("first_call", "syncs")}

    executors = [ProbingExecutor(noise) for _ in range(150)]
    cases = [case for executor in executors for case in probed_cases(executor, 2)]
    assert sum(step.is_proof for executor in executors for step in probes_in(executor)) > 100
    assert sum(map(findings.blocks, cases)) <= FALSE_ALARM_BOUND * len(executors)
