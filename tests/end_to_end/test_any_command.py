"""Scripts that are run in other ways than by their path, or that have no known timer."""

import json

import pytest

from support.projects import Project

TOY = """
    import time, torch

    def op(x):
        time.sleep({seconds})
        return x + 1

    def sin(x):
        return op(x).sin()

    def scale_(x, by):
        time.sleep(0.02)  # so that the timer has time for one call
        x.numpy()[:] *= by

    def timer(functions, args=()):
        started, times = time.perf_counter(), []
        for function in functions.values():
            function(*args)
            while time.perf_counter() < started + 0.02 * (1 + len(times)):
                function(*args)
            times.append((function.__name__, time.perf_counter() - started))
        return times

    class Layer(torch.nn.Module):
        def forward(self, x):
            return op(x)
"""
MODEL = """
    import toy, torch
    model = torch.nn.Sequential(*(toy.Layer() for _ in range(6)), torch.nn.ReLU())
    def train(steps):
        for step in range(steps):
            model(torch.ones(4, 8))
    train(1)
    train(3)
"""
HANDED = """
    import os, toy, torch, triton.testing
    x = toy.op(torch.ones(int(os.environ["ROWS"])))
    triton.testing.do_bench(lambda: toy.op(x))
    toy.timer({"torch": torch.sin, "ours": toy.op}, (x,))
    for function in (torch.sin, toy.sin):
        toy.timer({"one": function}, (x,))
    for by in (1.0, -1.0):
        toy.timer({"in place": lambda: toy.scale_(x, 1)})
"""
HARNESS = """
    import time, torch
    from . import op
    def main():
        for rows in (2, 3):
            x, started = torch.ones(rows), time.time()
            for _ in range(3):
                op(x)
            print(time.time() - started)
"""
TESTS = """
    import pytest, toy, torch, triton.testing
    @pytest.mark.parametrize("n", [1, 2, 3])
    def test_op(n, rows):
        assert n != 1, "no such size"
        triton.testing.do_bench(lambda: toy.op(torch.ones(rows)))
"""
CONFTEST = """
    import pytest
    def pytest_addoption(parser): parser.addoption("--rows", type=int)
    @pytest.fixture
    def rows(request): return request.config.getoption("rows")
"""
FILES = {
    "toy/__init__.py": TOY.format(seconds=0.001),
    "toy/harness.py": HARNESS,
    "toy/__main__.py": "from .harness import main\nmain()",
    "model.py": MODEL,
    "handed.py": HANDED,
    "perf/test_op.py": TESTS,
    "perf/conftest.py": CONFTEST,
    "child.py": "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'pass'])",
    "ranks.py": "import os\nrank = os.environ['LOCAL_RANK']",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("commands"))
    made.environment["CUDA_VISIBLE_DEVICES"] = ""
    return made.pull_request(FILES, {"toy/__init__.py": TOY.format(seconds=0.01)})


def table(project, *commands):
    run = project.report("table", "--processes", 1, *(f"--script={each}" for each in commands))
    rows = json.loads((run.out / "table.json").read_text())["rows"]
    return {(r["name"], *r["params"].values()): r["seconds"] or r["remarks"][0] for r in rows}


def test_a_models_call_is_weighed_by_its_number_in_a_step(project):
    run = project.continuous("--script", "model.py", "--factor", 2)
    case = run.cases["model.py('Layer.forward', '4x8')"]
    assert run.status == 1, run.stdout
    assert (case["verdict"], case["calls_a_step"], len(run.cases)) == ("slower", 6, 1)
    assert "With 6 calls, it adds " in run.stdout


def test_what_an_unknown_timer_calls_is_a_case_beside_what_a_known_one_does(project):
    found = table(project, "ROWS=5 python -u handed.py")
    assert [key[1:] for key in found] == [
        (),
        ("'op'", "'5'"),
        ("'sin'", "'5'"),
        ("'scale_'", "'5'", "1.0"),
        ("'scale_'", "'5'", "-1.0"),
    ]
    assert all(found["ROWS=5 handed.py", name, "'5'"] > 0.01 for name in ("'op'", "'sin'"))


def test_a_harness_may_lie_in_the_package(project):
    assert list(table(project, "python3 -m toy")) == [("-m toy", "'op'", f"'{n}'") for n in (2, 3)]


def test_pytest_takes_its_options_and_a_failing_test_costs_only_itself(project):
    command = "pytest perf --rows 4 -k 'not 3'"
    found = table(project, f"python -m {command}")
    assert found.pop((f"{command} (the script)",)) == "AssertionError: no such size"
    assert list(found) == [(f"{command}::test_op[2]",)]


def test_a_name_that_matches_nothing_gets_the_nearest(project):
    run = project.report("table", "--script", "-m toy", "-b", "toy call=opp, size=3")
    assert run.status == 2 and "nearest are: -m toy call=op, size=3;" in run.stderr


def test_work_in_other_processes_is_refused(project):
    found = table(project, "child.py", "ranks.py")
    assert ["in other processes" in reason for reason in found.values()] == [True, True]


TUNER = """
    import multiprocessing, os, pathlib, torch
    class AutotuneCacheBase:
        def autotune(self):
            (trial := multiprocessing.Process(target=os.getpid)).start()
            trial.join()
            return torch.ones(1) * {step}
    class LocalAutotuneCache(AutotuneCacheBase):
        def _get_local_cache_path(self): return pathlib.Path("none")
"""
TUNED = """
    import functools
    from .autotuner.local_cache import LocalAutotuneCache
    config = functools.cache(lambda: LocalAutotuneCache().autotune())
    def add(x): return x + config()
"""


def test_helions_search_may_start_processes_and_a_change_to_it_is_unmeasured(tmp_path):
    project, tuner = Project(tmp_path), "helion/autotuner/local_cache.py"
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    script = "import helion, torch\nfor _ in range(3): helion.add(torch.ones(4))"
    files = {tuner: TUNER.format(step=1), "helion/__init__.py": TUNED, "add.py": script}
    project.pull_request(files, {tuner: TUNER.format(step="1.0")})
    run = project.continuous("--script", "add.py", "--quick")
    report = json.loads((run.out / "comparison.json").read_text())
    assert [case["params"]["call"] for case in report["cases"]] == ["'add'"]
    assert [each["file"] for each in report["unmeasured"]] == [tuner]
