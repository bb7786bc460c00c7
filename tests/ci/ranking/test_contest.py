"""Who is timed and who wins, among candidates whose times are drawn."""

import math
import random
from collections import Counter

import pytest

from kernelwatch.fingerprints.fingerprint import PARTS, Fingerprint
from kernelwatch.ranking.contest import rank_sizes
from kernelwatch.ranking.heats import Arena
from kernelwatch.worker.protocol import Failed, Reading


class Drawn(Arena):
    """Each seat has a bias of its own, as a process does."""

    has_bound, seconds = True, math.inf

    def __init__(self, times, spread=0.002, seed=0, timer="graph", fault=None, work=None):
        self.times, self.spread, self.timer, self.work = times, spread, timer, work or {}
        self.fault, self.chance = fault or (lambda name, heat, crowd: None), random.Random(seed)
        self.seats = Counter()

    def open(self, names, heat):
        self.seats.update(names)
        biased = [self.times[n] * self.chance.lognormvariate(0, self.spread) for n in names]
        seats = zip(names, biased, strict=True)
        return [self.fault(name, heat, len(names)) or (name, time, heat) for name, time in seats]

    def sample(self, seat):
        return seat[1] * self.chance.lognormvariate(0, 0.001)

    def finish(self, seat):
        name, _, heat = seat
        parts = dict.fromkeys(PARTS, self.work.get(name, name))
        return Reading(
            [],
            heat.timer or ("events" if name == "eager" else self.timer),
            {"kind": "gpu", "name": "H100"},
            {"bytes": 1.0},
            fingerprint=Fingerprint(parts, origin=self.chance.getrandbits(40)),
        )

    def close(self):
        pass

    def ceilings(self, math):
        return 2.0, {}

    def ranked(self, has_reference=True):
        return rank_sizes(list(self.times), lambda _: self, None, has_reference=has_reference)


def verdicts(ranking):
    return {standing.name: standing.verdict for standing in ranking}


def test_a_small_lead_is_proven_and_a_clear_loser_gets_one_process():
    arena = Drawn({"far": 1.5, "near": 1.02, "equal": 1.001, "quick": 0.999})
    ranking = arena.ranked()
    assert [standing.verdict for standing in ranking] == ["best", "tied", "slower", "slower"]
    assert [standing.name for standing in ranking][2:] == ["near", "far"]
    assert arena.seats["far"] == 1 < arena.seats["near"]
    low, high = ranking["near"].interval
    assert 1.005 < low < ranking["near"].ratio < high < 1.04
    assert ranking["far"].ceiling_share == pytest.approx(1 / 3, rel=0.02)


@pytest.mark.parametrize(("spread", "needs_more"), [(0.001, False), (0.012, True)])
def test_a_smaller_loss_is_clear_only_where_processes_were_seen_to_agree(spread, needs_more):
    arena = Drawn({"a": 1.0, "b": 1.02, "c": 1.025, "behind": 1.07}, spread)
    assert arena.ranked()["behind"].verdict == "slower"
    assert (arena.seats["behind"] > 1) == needs_more


def test_one_process_shows_a_tie_only_under_a_graph():
    graph, host = (Drawn({"a": 1.0, "b": 1.0}, 0.001, timer=each) for each in ("graph", "host"))
    assert set(verdicts(graph.ranked()).values()) == set(verdicts(host.ranked()).values())
    assert (graph.seats["a"], host.seats["a"]) == (1, 5)


def test_equal_candidates_seldom_lose_however_many_they_are():
    times = dict.fromkeys("abcdefgh", 1.0)
    rankings = (Drawn(times, 0.08, seed, "host").ranked() for seed in range(30))
    # Without an allowance for their number, about a quarter of these would have a loser.
    assert sum("slower" in verdicts(ranking).values() for ranking in rankings) <= 3


def test_a_busy_hosts_processes_drop_no_equal_candidate_early():
    rankings = (Drawn(dict.fromkeys("abcd", 1.0), 0.4, seed, "host").ranked() for seed in range(20))
    assert sum("slower" in verdicts(ranking).values() for ranking in rankings) <= 3


def test_those_with_the_same_gpu_work_are_timed_once():
    arena = Drawn({"a": 1.0, "copy": 1.0, "b": 1.02}, work={"copy": "a"})
    ranking = arena.ranked()
    assert verdicts(ranking) == {"a": "best", "copy": "tied", "b": "slower"}
    assert arena.seats["copy"] == 1
    assert "same work as a" in ranking["copy"].reason


def test_a_leader_that_fails_late_gives_way_to_those_that_it_had_beaten():
    def fault(name, heat, crowd):
        return Failed("crash", "It died.") if "flaky" in name and not heat.checks else None

    ranking = Drawn({"flaky": 1.0, "flaky too": 1.03, "a": 2.0, "b": 2.04}, fault=fault).ranked()
    assert list(verdicts(ranking).values()) == ["best", "slower", "broken", "broken"]
    assert ranking.best == "a"


def test_a_first_candidate_that_fails_is_not_the_reference():
    def fault(name, heat, crowd):
        return Failed("error", "It raised.") if heat.stand_in == "first" else None

    ranking = Drawn({"first": 1.0, "a": 2.0, "b": 3.0}, fault=fault).ranked(has_reference=False)
    assert verdicts(ranking) == {"a": "best", "b": "slower", "first": "broken"}
    assert "checked against a's" in ranking.notes[0]


def test_candidates_that_do_not_fit_together_take_turns():
    def fault(name, heat, crowd):
        return Failed("memory", "Out of memory.") if crowd > 2 or name == "huge" else None

    ranking = Drawn({"a": 1.0, "b": 1.03, "c": 2.0, "d": 3.0, "huge": 0.5}, fault=fault).ranked()
    assert list(verdicts(ranking).values()) == ["best", "slower", "slower", "slower", "broken"]


def test_all_share_the_timer_that_one_needs():
    ranking = Drawn({"a": 1.0, "eager": 2.0}).ranked()
    assert ranking.timer == "events"
    assert "No CUDA graph can hold eager" in str(ranking)


def test_a_sweep_is_won_only_by_one_that_is_right_at_every_size():
    def arena_for(size):
        wrong = Failed("wrong", "It is off.") if size == (2,) else None
        times = {"partial": 0.1, "small": size[0] ** 3, "even": 2.0}
        return Drawn(times, fault=lambda name, *_: wrong if name == "partial" else None)

    ranking = rank_sizes(["partial", "small", "even"], arena_for, [1, 2], has_reference=True)
    assert [each.best for each in ranking.sizes.values()] == ["partial", "even"]
    assert verdicts(ranking) == {"even": "best", "small": "slower", "partial": "wrong"}
    assert ranking["partial"].reason == "At 2: It is off."
