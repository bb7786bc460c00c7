"""The order in which lanes get their cases."""

from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.runner.execute.jobs import Job, Needs
from kernelwatch.runner.execute.lanes import case_queue
from kernelwatch.runner.execute.queues import MemoryQueue
from support.executors import plan_of


def queue_of(footprints):
    return case_queue(
        [Job(plan_of(name), None, Needs()) for name in footprints], footprints, room=1
    )


def take_all_that_fit(queue):
    taken = []
    while queue._waiting and queue.next_of(queue._waiting):
        taken.append(queue.take())
    return taken


def test_the_module_of_the_largest_case_goes_first_and_begins_with_its_smallest():
    queue = queue_of({"a.A.t": 0.02, "b.Large.t": 0.2, "a.B.t": 0.01, "b.Small.t": 0.1})
    names = [case.plan.name for case in take_all_that_fit(queue)]
    assert names == ["b.Small.t", "b.Large.t", "a.B.t", "a.A.t"]


def test_small_cases_fill_the_gaps_but_never_keep_a_large_one_waiting():
    queue = queue_of({"a.A.t": 0.15, "a.B.t": 0.4} | {f"b.C{n}.t": 0.04 for n in range(9)})
    first, *small = take_all_that_fit(queue)
    assert (first.plan.name, len(small)) == ("a.A.t", 2)
    queue.finish(first, was_crowded=False)
    assert [case.plan.name for case in take_all_that_fit(queue)] == ["a.B.t"]


@given(st.dictionaries(st.from_regex(r"[ab]\.[A-H]\.t", fullmatch=True), st.floats(0, 0.9)))
def test_every_case_runs_once_and_only_a_lone_one_may_exceed_the_room(footprints):
    queue, running, done = queue_of(footprints), [], []
    while running := running + take_all_that_fit(queue):
        assert len(running) == 1 or sum(2 * footprints[case.plan.name] for case in running) < 1.0001
        done.append(running.pop())
        queue.finish(done[-1], was_crowded=False)
    assert sorted(case.plan.name for case in done) == sorted(footprints)


def test_untimed_cases_begin_with_one_of_each_benchmark():
    plans = [plan_of(name, {"n": str(n)}, sides=["base"]) for name in "AB" for n in range(3)]
    queue = case_queue([Job(plan, None, Needs()) for plan in plans], {}, room=1, spread=True)
    assert "".join(case.plan.name for case in take_all_that_fit(queue)) == "ABABAB"


def test_a_lane_gets_what_it_does_not_want_only_when_nothing_else_is_left():
    queue = MemoryQueue(dict.fromkeys("abc", 0.1), room=1)
    assert [queue.take(lambda item: item == "a") for _ in range(4)] == ["b", "c", "a", None]
