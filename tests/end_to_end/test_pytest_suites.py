import pytest

from kernelwatch.config import load_config
from kernelwatch.history.store import Store
from kernelwatch.suites.pytest.files import files_with_benchmarks
from support.projects import Project

PYTEST_INI = """
    [pytest]
    addopts = --benchmark-disable -m "not slow" -n 2 --strict-markers
    markers = slow
    filterwarnings = error
"""
LIBRARY = "import time\nANSWER = {}\ndef work(n):\n    time.sleep({})\n    return n\n"
TIMED = """
    import pytest
    import sample

    @pytest.mark.slow
    @pytest.mark.parametrize("n", ["a::b[1]"])
    def test_work(benchmark, n):
        assert benchmark.pedantic(sample.work, (n,), rounds=3) == n
"""
VARIOUS = """
    import pytest
    import sample

    def test_answer(benchmark, answer):
        assert benchmark(lambda: sample.ANSWER) == answer

    class TestKinds:
        def test_skipped(self, benchmark):
            pytest.skip("No GPU.")

        def test_raises(self, benchmark):
            benchmark(lambda: 1 / (43 - sample.ANSWER))

    def test_no_benchmark():
        raise SystemExit
"""
CONFTEST = "import pytest\n@pytest.fixture\ndef answer():\n    return 42\n"
ONE_TEST = "import sample\ndef test_{0}(benchmark):\n    benchmark(sample.{1}, 1)\n"


def test_an_existing_suite_finds_a_slowdown_without_any_config(tmp_path):
    base = {
        "asv.conf.json": None,
        "pytest.ini": PYTEST_INI,
        "sample/__init__.py": LIBRARY.format(42, 0),
        "tests/__init__.py": "",
        "tests/test_work.py": TIMED,
    }
    # Head's file runs on base too, and must not bring head's library with it.
    head = {
        "sample/__init__.py": LIBRARY.format(42, 0.02),
        "tests/test_work.py": TIMED + "    # Edited",
    }
    run = Project(tmp_path).pull_request(base, head).continuous("--pytest", "tests")
    assert run.verdicts == {"tests/test_work.py::test_work(a::b[1])": "slower"}, run.stdout
    (case,) = run.cases.values()
    assert (run.status, case["edited"]) == (1, False)
    assert len(case["head"]["samples"]) >= 8
    assert run.comparison["false_alarm_bound"] == 0.01
    assert "--pytest tests" in case["reproduce"]


def test_each_way_that_a_test_can_end_has_its_verdict(tmp_path):
    base = {
        "sample/__init__.py": LIBRARY.format(42, 0),
        "benchmarks/script.py": "raise SystemExit('Not an asv suite.')",
        "tests/conftest.py": CONFTEST,
        "tests/test_various.py": VARIOUS,
        "tests/test_gone.py": ONE_TEST.format("gone", "work"),
        "tests/test_renamed.py": ONE_TEST.format("it", "work"),
    }
    head = {
        "sample/__init__.py": LIBRARY.format(43, 0).replace("work", "labour"),
        "tests/test_gone.py": None,
        "tests/test_renamed.py": ONE_TEST.format("it", "labour"),
        "tests/test_new.py": ONE_TEST.format("new", "labour"),
        "tests/test_bad.py": "import no_benchmark_library",
    }
    run = Project(tmp_path, pytest=["tests"]).pull_request(base, head).continuous("--quick")
    cases = {label.removeprefix("tests/"): case for label, case in run.cases.items()}
    assert {label: case["verdict"] for label, case in cases.items()} == {
        "test_various.py::test_answer": "wrong",
        "test_various.py::TestKinds::test_skipped": "skipped",
        "test_various.py::TestKinds::test_raises": "broken",
        "test_gone.py::test_gone": "removed",
        "test_renamed.py::test_it": "inconclusive",
        "test_new.py::test_new": "added",
        "test_bad.py": "broken",
    }
    assert "assert 43 == 42" in cases["test_various.py::test_answer"]["reason"]
    assert cases["test_various.py::TestKinds::test_skipped"]["reason"] == "No GPU."
    assert "No module named 'no_benchmark_library'" in cases["test_bad.py"]["reason"]
    assert cases["test_renamed.py::test_it"]["edited"]


def test_our_fixture_runs_under_continuous_beside_asvs_benchmarks(tmp_path):
    project = Project(tmp_path, asv={"benchmark_dir": "benchmarks"}, pytest=["benchmarks"])
    test = (
        "import torch\ndef test_it(kernel_benchmark):\n    kernel_benchmark(abs, torch.ones(4))\n"
    )
    project.commit(
        {"benchmarks/test_k.py": test, "benchmarks/b.py": "def track_a():\n    return 1"}
    )
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    run = project.continuous("--quick")
    assert run.cases.keys() == {"b.track_a", "benchmarks/test_k.py::test_it"}
    assert "torch" in run.comparison["device"]["versions"]
    assert run.cases["benchmarks/test_k.py::test_it"]["base"]["value"] > 0


EVERY_STYLE = {
    "asv.conf.json": None,
    "pyproject.toml": """
        [tool.pytest.ini_options]
        addopts = "--import-mode=importlib --ignore=sample/tests/test_cuda.py"
        python_files = ["*.py"]
    """,
    "sample/__init__.py": "",
    "sample/code.py": "def work(benchmark=True): return 1",
    "sample/bases.py": """
        class Timed:
            def test_inherited(self, benchmark):
                benchmark(int)
    """,
    "sample/tests/__init__.py": "",
    "sample/tests/conftest.py": """
        import pytest

        @pytest.fixture
        def timer(benchmark):
            return benchmark

        def pytest_collection_modifyitems(items):
            items[:] = [item for item in items if "deselected" not in item.name]
    """,
    "sample/tests/test_indirect.py": """
        from sample.code import work

        def test_own_fixture(timer):
            assert timer(work) == 1

        def test_deselected(timer): ...
    """,
    "sample/tests/test_class.py": "from sample.bases import Timed\nclass TestIt(Timed): ...",
    "sample/tests/test_cuda.py": "import no_such_benchmark_library",
    "sample/tests/test_plain.py": "import no_such_library",
    "sample/tests/speed.py": """
        import time, pytest

        @pytest.mark.benchmark(max_rounds=3)
        @pytest.mark.parametrize("seconds", [0.02])
        def test_marked(seconds):
            time.sleep(seconds)

        def test_late(request):
            request.getfixturevalue("benchmark")(int)

        def test_codspeed(codspeed_benchmark):
            codspeed_benchmark(int)
    """,
}


def test_no_style_of_test_is_dropped_and_heads_code_stays_off_base(tmp_path):
    project = Project(tmp_path, workers=1)
    project.pull_request(EVERY_STYLE, {"sample/code.py": "def work(benchmark=True): return 2"})
    run = project.continuous("--quick", "--pytest", "sample/tests")
    cases = {label.rpartition("/")[2]: case for label, case in run.cases.items()}
    assert {label: case["verdict"] for label, case in cases.items()} == {
        "speed.py::test_marked(0.02)": "inconclusive",
        "speed.py::test_late": "inconclusive",
        "speed.py::test_codspeed": "inconclusive",
        "test_class.py::TestIt::test_inherited": "inconclusive",
        "test_cuda.py": "skipped",
        "test_indirect.py::test_deselected": "skipped",
        "test_indirect.py::test_own_fixture": "wrong",
    }
    assert cases["speed.py::test_marked(0.02)"]["head"]["value"] >= 0.02
    assert not cases["test_indirect.py::test_own_fixture"]["preexisting"]
    names = [name for name in EVERY_STYLE if name.endswith(".py")]
    assert "sample/code.py" not in files_with_benchmarks(project.root, names, ["sample"])


MANY = """
    import os, pytest

    def pytest_generate_tests(metafunc):
        with open(os.environ["LOG"], "a") as log:
            log.write("collected ")
        metafunc.parametrize("n", range(12))

    def test_many(benchmark, n):
        benchmark(int)
"""
CLEANING_UP = """
    import os

    def pytest_sessionfinish():
        with open(os.environ["LOG"], "a") as log:
            log.write("finished ")
"""


@pytest.mark.parametrize("conftest", ["", CLEANING_UP], ids=["plain", "cleaning up"])
def test_a_file_is_collected_once_a_worker_unless_its_session_must_end(tmp_path, conftest):
    project = Project(tmp_path, pytest=["tests"])
    project.commit({"tests/test_many.py": MANY, "tests/conftest.py": conftest})
    project.environment["LOG"] = str(log := tmp_path / "log")
    run = project.continuous("--quick", "-b", r"\([123]\)")
    assert set(run.verdicts.values()) == {"inconclusive"}
    events = log.read_text().split()
    # Each side has three workers: to list its cases, to measure them, and to trace them.
    expected = (14, 14) if conftest else (6, 0)
    assert (events.count("collected"), events.count("finished")) == expected


LONG = """
    import os, time, pytest

    @pytest.mark.benchmark
    def test_long():
        with open(os.environ["LOG"], "a") as log:
            log.write("called ")
        time.sleep(0.26)
"""


def test_a_long_test_with_only_the_mark_is_called_few_times(tmp_path):
    project = Project(tmp_path, pytest=["tests"], workers=1)
    project.commit({"tests/test_long.py": LONG})
    project.environment["LOG"] = str(log := tmp_path / "log")
    assert project.run("run", "--quick").status == 0
    assert len(log.read_text().split()) == 1
    log.unlink()
    assert project.run("run").status == 0
    (record,) = Store.of(load_config(project.root / "asv.conf.json")).records(print)
    (result,) = record.results
    assert result.value >= 0.26
    assert len(log.read_text().split()) == 3 * len(result.samples) + 1  # and one for its trace


COUNTING = """
    import gc, os, pytest

    @pytest.mark.parametrize("n", range(111))
    def test_many(benchmark, n):
        if n % 50 == 10:
            with open(os.environ["LOG"], "a") as log:
                log.write(f"{len(gc.get_objects())} ")
        benchmark.pedantic(int)
"""


def test_the_collector_has_no_more_to_walk_through_after_many_cases(tmp_path):
    project = Project(tmp_path, pytest=["tests"], workers=1)
    project.commit({"tests/test_many.py": COUNTING})
    project.environment["LOG"] = str(log := tmp_path / "log")
    assert project.run("run", "--quick").status == 0
    first, _, last = map(int, log.read_text().split())
    assert last < 1.5 * first
