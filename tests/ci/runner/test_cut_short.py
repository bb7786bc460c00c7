"""Work is left undone for a test's call only while that call really blocks."""

from types import SimpleNamespace

import pytest

from kernelwatch.metrics.kinds import Figure
from kernelwatch.runner import loop
from kernelwatch.runner.comparison import Compared, _Comparer
from kernelwatch.runner.decide.conclusion import conclude
from kernelwatch.runner.decide.probes import Reach
from kernelwatch.runner.watching import lasting_states
from kernelwatch.suites.tests.found import TestCase
from kernelwatch.worker.protocol import CaseRef, Failed, Reading
from kernelwatch_reports import findings
from support.executors import FakeExecutor, measure, plan_of
from support.probed import ProbingExecutor


def seconds(variant):
    return 2.0 if variant.case.benchmark.name == "slow" and not variant.is_base else 1.0


def answer(variant, *_):
    return Reading([seconds(variant)], "graph", {})


def cases_of(measuring):
    return [conclude(state, measuring.policy) for state in measuring.states.values()]


def test_a_slower_recheck_which_may_not_stand_spares_no_other_call_its_probes():
    fields = {"info": {"is_kernel": True}, "kind": TestCase}
    plans = [plan_of("slow", is_recheck=True, **fields), plan_of("leaky", **fields)]
    executor = ProbingExecutor(lambda v, _: {"leak": Figure({"": 4096 * (not v.is_base)})}, seconds)
    measuring = measure(plans, executor)
    loop.probe(executor, dict.fromkeys(plans, measuring), Reach(lambda _: {object()}, bool))
    assert findings.blocks(cases_of(measuring)[1])


@pytest.mark.parametrize(("metrics", "verdict"), [(None, "inconclusive"), (frozenset(), "slower")])
def test_a_search_for_a_commit_gets_each_calls_own_verdict(metrics, verdict):
    def with_memory(variant, *_):
        harms = {"slow": (3.0, 100), "both": (1.1, 200)} if not variant.is_base else {}
        time, megabytes = harms.get(variant.case.benchmark.name, (1.0, 100))
        return Reading([time], "graph", {}, metrics={"peak_memory": megabytes << 20})

    plans = [plan_of(name, info={"is_kernel": True}, kind=TestCase) for name in ("slow", "both")]
    plans += [plan_of(f"idle{number}") for number in range(9)]
    measuring = measure(plans, FakeExecutor(with_memory), has_gpu=True, metrics=metrics)
    assert cases_of(measuring)[1].verdict == verdict


@pytest.mark.parametrize(("kind", "kept"), [(TestCase, ["slow"]), (CaseRef, ["slow", "other"])])
def test_a_watch_measures_again_what_a_blocking_call_has_cut_short(kind, kept):
    measuring = measure([plan_of("slow", kind=kind), plan_of("other")], FakeExecutor(answer))
    compared = Compared(SimpleNamespace(cases=cases_of(measuring)), [*measuring.states.values()])
    assert [state.plan.name for state in lasting_states(compared)] == kept


@pytest.mark.parametrize("size", [None, (0, 4096)])
def test_a_grown_size_that_the_report_drops_as_invalid_holds_nothing_back(size):
    def failing(variant, *_):
        return Failed("error", "It is too large." if variant.is_base else "No grid fits.")

    plan = plan_of(kind=lambda *fields: TestCase(*fields, size=size))
    comparer = _Comparer.__new__(_Comparer)
    vars(comparer).update(
        _plans=[plan],
        _rounds=[measure([plan], FakeExecutor(failing))],
        _report=SimpleNamespace(error=None),
        _is_shard=False,
        **{name: {} for name in ("_found", "_own_copies", "_undone", "_late_checks")},
    )
    assert comparer._blocking() == ([] if size else [plan])
