"""Suites that were written for asv run as they do there, and lose no benchmark in silence."""

import pytest

from support.projects import Project

LIBRARY = """
    _handle = None

    def __getattr__(name):
        if not name.startswith("lazy"):
            raise AttributeError(name)
        return globals().setdefault(name, object())

    def handle():
        global _handle
        if _handle is None:
            _handle = object()
        return _handle

    def mode():
        return globals().get("MODE", 0)
"""
LAZY = """
    import os, sample

    def setup(n):
        global data
        data = [n]

    def track_pid(n):
        getattr(sample, f"lazy{n}"), sample.handle()
        return os.getpid()

    track_pid.params = [1, 2, 3]
"""
OTHERS = """
    import os, sample

    def track_1_adds_a_setting():
        sample.MODE = 5
        return 1

    def track_2_neighbour():
        return sample.mode()

    def track_variables():
        return len([os.environ[f"ASV_ENV_{name}"] for name in ("NAME", "TYPE", "DIR")])

    class Counted:
        reprs = 0

        def __repr__(self):
            Counted.reprs += 1
            return "counted"

    def track_reprs(value):
        return Counted.reprs

    track_reprs.params = [Counted() for _ in range(20)]

    def track_same_names(a, b):
        return 10 * a + b

    track_same_names.params, track_same_names.param_names = [[1, 2], [3, 4]], ["n", "n"]

    class Bound:
        def __init__(self):
            self.params = [Reader(self)]

        def setup(self, reader):
            self.value = 7

        def track_it(self, reader):
            return reader.owner.value

    class Reader:
        def __init__(self, owner):
            self.owner = owner

    def track_nothing(n): ...

    track_nothing.params = [[]]

    def _made(value):
        def track_made():
            return value
        return track_made

    track_first, track_second = _made(1), _made(2)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("asv"))
    files = {"sample/__init__.py": LIBRARY, "benchmarks/a.py": LAZY, "benchmarks/b.py": OTHERS}
    project.commit({**files, "setup.py": "", "benchmarks/c.py": "import sample._version"})
    return project.continuous("--quick")


def values(run, name):
    cases = (case for case in run.comparison["cases"] if case["name"] == name)
    return [case[side]["value"] for case in cases for side in ("base", "head")]


def test_globals_that_are_filled_in_lazily_cost_no_worker(run):
    pids = values(run, "a.track_pid")
    assert (len(pids), len(set(pids))) == (6, 2)


def test_a_global_that_a_benchmark_adds_does_not_reach_the_next_case(run):
    assert values(run, "b.track_2_neighbour") == [0, 0]


def test_a_benchmark_sees_asvs_variables(run):
    assert values(run, "b.track_variables") == [3, 3]


def test_a_worker_describes_the_parameters_once_and_not_for_each_case(run):
    counts = values(run, "b.track_reprs")
    # Loading describes all 20 twice, for their names and to tell look-alikes apart.
    assert sorted(set(counts)) == [2 * 20 + case for case in range(1, 21)]


def test_parameters_may_share_a_name_or_belong_to_the_instance(run):
    assert values(run, "b.track_same_names")[::2] == [13, 14, 23, 24]
    assert values(run, "b.Bound.track_it") == [7, 7]


def test_a_benchmark_without_values_or_a_name_of_its_own_is_not_dropped(run):
    assert run.verdicts["b.track_nothing"] == "skipped"
    assert values(run, "b.track_made") + values(run, "b.track_made (track_second)") == [1, 1, 2, 2]


def test_a_module_that_a_build_would_make_points_at_the_build_setting(run):
    assert any('{"build": "pip"}' in (w["remedy"] or "") for w in run.comparison["warnings"])
