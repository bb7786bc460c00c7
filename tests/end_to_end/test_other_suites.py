"""The same rules for pytest tests, KernelBenchmarks and scripts, whose calls sleep."""

from kernelwatch.formats.comparison import read_comparison
from kernelwatch.runner.options import RunOptions
from kernelwatch.verdicts.ladder import NO_PROJECT_CODE
from kernelwatch.verdicts.shards import merge
from kernelwatch_reports import findings
from kernelwatch_reports.render.summary import headline, tone
from support.comparisons import comparison, timed
from support.projects import Project

LIBRARY = """
    import itertools, time

    calls = itertools.count()

    def work(*_): time.sleep({seconds})
    def at_times(*_): time.sleep({stall} if next(calls) % 3 == 2 else 0.0002)
    def double(x): return x * {two}
    def bench(fn, other=None): raise AssertionError("the real one ran")
"""
BASE = {"sample.py": LIBRARY.format(seconds=0.001, stall=0.0002, two=2)}
HEAD = {"sample.py": LIBRARY.format(seconds=0.05, stall=0.05, two=2.1)}


def project_in(folder, **settings):
    project = Project(folder, factor=2, **settings)
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    return project


def cases_of(run):
    assert run.status < 2, run.stdout + run.stderr
    return {case.label: case for case in read_comparison(run.out / "comparison.json").cases}


def shows_slowdown(case):
    return case.head.value >= 0.05 > case.base.value


TESTS = """
    import pytest, sample

    @pytest.mark.parametrize("shape", {shapes})
    def test_shapes(benchmark, shape): benchmark(sample.time.sleep, shape[0])

    def test_close(benchmark): assert abs(benchmark(sample.double, 1) - 2) < {tolerance}

    def test_{name}(benchmark): benchmark(sample.work)
"""
ANOTHER_TEST = "import sample\ndef test_it(benchmark): benchmark(sample.work)"


def test_pytest_tests(tmp_path):
    project = project_in(tmp_path, pytest=["tests"])
    old = TESTS.format(shapes=[(0.001,), (0.05,)], tolerance=0.01, name="old")
    new = TESTS.format(shapes=[(0.05,), (0.001,)], tolerance=0.5, name="new")
    new += "    test_new.renamed_from = 'test_old'"
    base = BASE | {"tests/test_a.py": old, "tests/test_b.py": ANOTHER_TEST}
    project.pull_request(base, HEAD | {"tests/test_a.py": new})
    project.configure(factor=2, pytest=["tests/test_a.py"])
    project.commit()
    cases = cases_of(project.continuous("--quick"))
    close, renamed = cases["tests/test_a.py::test_close"], cases["tests/test_a.py::test_new"]
    assert (close.verdict, findings.blocks(close), findings.is_acceptable(close)) == (
        "wrong",
        True,
        True,
    )
    assert shows_slowdown(renamed) and renamed.renamed_from == "tests/test_a.py::test_old"
    deselected = cases["tests/test_b.py::test_it"]
    assert shows_slowdown(deselected) and deselected.dropped
    for number in (0, 1):
        case = cases[f"tests/test_a.py::test_shapes(shape{number})"]
        assert (case.base.value >= 0.05) is (case.head.value >= 0.05) is (number == 0)


SUPPORTED = """
    import sample, sizes

    def run(benchmark, size): benchmark(sample.work if size == 8 else sample.time.sleep, 0.01)

    def test_helper(benchmark): run(benchmark, sizes.most())
    def test_fixture(benchmark, size): run(benchmark, size)
    def test_option(benchmark, request): run(benchmark, request.config.getoption("size"))
    def test_close(benchmark): assert abs(benchmark(sample.double, 1) - 2) < {tolerance}
    def test_expected(benchmark, request):
        assert benchmark(sample.double, 1) == request.config.getoption("two")
"""
CONFTEST = """
    import pytest

    def pytest_addoption(parser):
        parser.addoption("--size", type=int)
        parser.addoption("--two", type=float)
    @pytest.fixture
    def size(): return 8
"""


def test_what_surrounds_a_pytest_test_cannot_shrink_it_or_excuse_a_looser_check(tmp_path):
    options = "[pytest]\naddopts = --size={} --two={}"
    base = {"tests/test_a.py": SUPPORTED.format(tolerance=0.01), "conftest.py": CONFTEST}
    base["tests/sizes.py"] = "import limits\ndef most(): return limits.MOST"
    base |= {"tests/limits.py": "MOST = 8", "pytest.ini": options.format(8, 2)}
    head = {"tests/limits.py": "MOST = 1", "pytest.ini": options.format(1, 2.1)}
    head["tests/test_a.py"] = SUPPORTED.format(tolerance=0.5)
    head["tests/conftest.py"] = "import pytest\n@pytest.fixture\ndef size(): return 1"
    project = project_in(tmp_path, pytest=["tests"]).pull_request(BASE | base, HEAD | head)
    cases = cases_of(project.continuous("--quick"))
    close, expected = (cases.pop(f"tests/test_a.py::test_{n}") for n in ("close", "expected"))
    assert list(map(shows_slowdown, cases.values())) == [True] * 3
    assert (close.verdict, findings.blocks(close), findings.is_acceptable(close)) == (
        "wrong",
        True,
        True,
    )
    assert not findings.blocks(expected) and "rejects head's output" in expected.notes[-1]


def test_a_pytest_helper_that_follows_a_change_of_interface_loosens_nothing(tmp_path):
    def files(name):
        helper = f"import sample\ndef call(): sample.{name}()"
        return {"sample.py": f"def {name}(): ...", "tests/helper.py": helper}

    test = {"tests/test_a.py": "import helper\ndef test_a(benchmark): benchmark(helper.call)"}
    project = project_in(tmp_path, pytest=["tests"]).pull_request(files("old") | test, files("new"))
    run = project.continuous("--quick")
    assert (run.status, run.comparison["warnings"]) == (0, [])


KERNELS = """
    import sample, torch
    from kernelwatch import KernelBenchmark

    class Loosened(KernelBenchmark):
        tolerance = {tolerance}
        def inputs(self): return (torch.ones(64),)
        def call(self, x): return sample.double(x)
        def reference(self, x): return x * 2

    class AtTimes(KernelBenchmark):
        def inputs(self): return (torch.ones(64),)
        def call(self, x): sample.at_times()
"""


def test_kernel_benchmarks(tmp_path):
    base, head = ({"benchmarks/k.py": KERNELS.format(tolerance=t)} for t in (0.001, 0.5))
    run = project_in(tmp_path).pull_request(BASE | base, HEAD | head).continuous()
    cases = cases_of(run)
    loosened, at_times = cases["k.Loosened.track_time"], cases["k.AtTimes.track_time"]
    assert (loosened.verdict, findings.blocks(loosened), findings.is_acceptable(loosened)) == (
        "wrong",
        True,
        True,
    )
    assert "raises the tolerance from 0.001 to 0.5" in run.comparison["warnings"][0]["message"]
    assert at_times.verdict == "slower"


SCRIPT = """
    import time, sample
    from triton.testing import do_bench

    def nap(): time.sleep(0.001)

    def kept(): do_bench(sample.work)
    def removed(): do_bench(sample.work)
    def swapped(): do_bench({swapped})
    def retimed(): sample.bench(sample.work, nap)

    kept(); {removed}; swapped(); retimed()
"""
ANOTHER_SCRIPT = "import sample, triton\ntriton.testing.do_bench(sample.work)"


def test_scripts(tmp_path):
    scripts, timer = ["bench/a.py", "bench/b.py"], {"closure": "fn", "unit": "ms"}
    project = project_in(tmp_path, scripts=scripts, timers={"sample.bench": timer})
    old = SCRIPT.format(swapped="sample.work", removed="removed()")
    new = SCRIPT.format(swapped="nap", removed="pass")
    base = BASE | {"bench/a.py": old, "bench/b.py": ANOTHER_SCRIPT}
    project.pull_request(base, HEAD | {"bench/a.py": new, "bench/b.py": None})
    timers = {"sample.bench": timer | {"closure": "other"}}
    project.configure(factor=2, scripts=scripts[:1], timers=timers)
    project.commit()
    cases = cases_of(project.continuous("--quick"))
    assert {label: (shows_slowdown(case), case.dropped) for label, case in cases.items()} == {
        "bench/a.py::kept": (True, False),
        "bench/a.py::removed": (True, True),
        "bench/a.py::swapped": (True, False),
        "bench/a.py::retimed": (True, False),
        "bench/b.py": (True, True),
    }


PEERS = """
    import time, triton

    for size in (1, 2):
        triton.testing.do_bench(lambda: time.sleep(0.005 * size))
"""


def test_a_run_of_peers_alone_is_not_green(tmp_path):
    project = project_in(tmp_path).pull_request(BASE | {"bench/a.py": PEERS}, HEAD)
    run = project.continuous("--script", "bench/a.py", "--budget", 0.001)
    report = read_comparison(run.out / "comparison.json")
    assert "none of the project's own code was compared" in headline(report)
    assert tone(report) == "doubt" and NO_PROJECT_CODE in report.warnings


def test_code_beside_a_script_is_measured_and_checked_however_it_looks(tmp_path):
    script = """
        import mine, torch
        from triton.testing import do_bench
        x = torch.ones(8)
        do_bench(lambda: mine.scale(x))
    """
    base = {"bench/run.py": script, "bench/mine.py": "def scale(x): return x * 2"}
    project = Project(tmp_path).pull_request(base, {"bench/mine.py": "def scale(x): return x * 3"})
    run = project.continuous("--script", "bench/run.py", "--budget", "0")
    (case,) = run.cases.values()
    assert (run.status, case["output_differs"]) == (1, True) and len(case["head"]["samples"]) >= 4


def test_a_shard_of_peers_alone_does_not_taint_the_whole():
    peers = comparison(timed("a.B", "unchanged", 1.0, peer=True), warnings=[NO_PROJECT_CODE])
    whole = merge([peers, comparison(timed("a.C", "unchanged", 1.0, peer=False))])
    assert (tone(peers), tone(whole), whole.warnings) == ("doubt", "good", [])


def test_peers_are_measured_in_full_when_the_sides_variables_differ():
    assert RunOptions().spares_peers
    assert not RunOptions(environments=({}, {"MODE": "1"})).spares_peers
