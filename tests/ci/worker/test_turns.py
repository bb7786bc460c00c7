"""Taking turns on the GPU. Each `Turns` stands for one process."""

import fcntl
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import pytest

from kernelwatch.worker.turns import ALONE, NONE, SHARED, Turns


@pytest.fixture
def turns(tmp_path):
    made = [Turns(tmp_path) for _ in range(4)]
    yield made
    for each in made:
        each.close()


def is_free(folder):
    with closing((folder / "gpu.lock").open()) as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def test_the_gpu_is_shared_by_many_or_held_by_one(turns):
    inside, seen = [], set()

    def visit(each):
        for mode in [SHARED, ALONE] * 20:
            with each.holding(mode):
                inside.append(mode)
                time.sleep(0.001)
                seen.add(tuple(inside))
                inside.remove(mode)

    with ThreadPoolExecutor(len(turns)) as pool:
        list(pool.map(visit, turns))
    assert {company for company in seen if ALONE in company} == {(ALONE,)}
    assert any(len(company) > 1 for company in seen)


def test_those_who_want_it_alone_go_before_those_who_would_share_it(turns, tmp_path):
    first, alone, later, _ = turns
    order = []

    def take(each, mode):
        with each.holding(mode):
            order.append(each)

    with ThreadPoolExecutor() as pool, first.holding(), (tmp_path / "queue.lock").open() as queue:
        pool.submit(take, alone, ALONE)
        with suppress(BlockingIOError):
            while True:  # until that one is waiting
                fcntl.flock(queue, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(queue, fcntl.LOCK_UN)
                time.sleep(0.001)
        wait([pool.submit(take, later, SHARED)], 0.1)
    assert order == [alone, later]


@pytest.mark.parametrize("mode", [SHARED, ALONE])
def test_a_rest_frees_the_gpu_unless_it_comes_within_a_timing(turns, tmp_path, mode):
    with turns[0].holding(mode):
        with turns[0].resting():
            assert is_free(tmp_path) == (mode == SHARED)
        assert not is_free(tmp_path)


def test_a_thread_that_outlasts_its_request_takes_no_lock_back(turns, tmp_path):
    began, ended = threading.Event(), threading.Event()

    def compile_slowly():
        with turns[0].resting():
            began.set()
            ended.wait()

    with ThreadPoolExecutor() as pool:
        with turns[0].holding():
            pool.submit(compile_slowly)
            began.wait()
        ended.set()
    assert is_free(tmp_path)


def test_a_tuner_within_a_lanes_turn_does_not_wait_for_that_lane(turns, tmp_path):
    lane, worker, *_ = turns
    with lane.holding(ALONE), worker.fixed(), worker.holding(ALONE):
        assert not is_free(tmp_path)
    assert is_free(tmp_path)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_turn_alone(turns, tmp_path):
    with turns[0].holding():
        child = multiprocessing.get_context("fork").Process(target=turns[0].hold, args=[NONE])
        child.start()
        child.join()
        assert not is_free(tmp_path)
