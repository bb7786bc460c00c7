"""Helper or code under test: one pull request that edits every kind of file that a benchmark uses.

asv's costs are computed and not timed. The others sleep, and differ tenfold.
"""

import pytest

from kernelwatch.formats.comparison import read_comparison
from kernelwatch_reports import findings
from kernelwatch_reports.findings import Kind
from support.projects import Project

BENCHMARKS = """
    import json, pathlib, subprocess
    import sample, wrapper
    from sample import ops, shapes, tuned
    from . import kernels, launcher, sizes
    HERE = pathlib.Path(__file__).parent

    def track_kernel_beside(): return kernels.cost()
    def track_launcher_beside(): return launcher.run()
    def track_size_beside(): return sample.steady(sizes.size())
    def track_size_elsewhere(): return sample.steady(shapes.GROWN)
    def track_hidden_elsewhere(): return sample.slowed(shapes.SHRUNK)
    def track_hidden_by_function(): return sample.slowed(shapes.shrunk())
    def track_hidden_by_glob():
        return sum(sample.slowed(json.loads(f.read_text())) for f in HERE.glob("models/*.json"))
    def track_tuning_table(): return tuned.cost()
    def track_constant(): return tuned.blocked()
    def track_loose(): return wrapper.run()
    def track_hidden_by_wrapper(): return wrapper.shrunk()
    def track_number(): return ops.run(ops.ROWS)
    def noisy(f): return f()
    def track_through_a_helper(): return noisy(lambda: sample.fixed())
    def track_untouched(): return sample.steady(1)
"""
BUILT = """
    import pathlib, subprocess
    def track_flags():
        return int(subprocess.check_output(["sh", pathlib.Path(__file__).with_name("build.sh")]))
"""
TUNED = """
    import json, pathlib
    from . import config
    TABLE = json.loads(pathlib.Path(__file__).with_name("table.json").read_text())
    def cost(): return TABLE
    def blocked(): return config.BLOCK
"""


def asv_files(n):
    """n is 1 on base, and 4 on head."""
    return {
        "sample/__init__.py": "def steady(size): return size\n"
        f"def slowed(size): return {n} * size\ndef fixed(): return {n}",
        "sample/shapes.py": f"GROWN = {n}\nSHRUNK = {4 // n}\ndef shrunk(): return SHRUNK",
        "src/wrapper.py": "import sample\n"
        f"def run(): return sample.steady({n})\ndef shrunk(): return sample.slowed({4 // n})",
        "sample/ops.py": f"ROWS = {n}\ndef run(rows): return rows",
        "sample/tuned.py": TUNED,
        "sample/table.json": str(n),
        "sample/config.py": f"BLOCK = {n}",
        "benchmarks/b.py": BENCHMARKS,
        "benchmarks/kernels.py": f"def cost(): return {n}",
        "benchmarks/launcher.py": f"import sample\nB = {n}\ndef run(): return sample.steady(B)",
        "benchmarks/sizes.py": f"def size(): return {n}",
        "benchmarks/models/llama.json": str(4 // n),
    }


def cases_of(run):
    report = read_comparison(run.out / "comparison.json")
    return {case.label.rpartition("track_")[2]: case for case in report.cases}


def kinds(case):
    return {finding.kind for finding in findings.of_case(case)}


@pytest.fixture(scope="module")
def asv(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("edits"))
    return cases_of(project.pull_request(asv_files(1), asv_files(4)).continuous())


@pytest.mark.parametrize("name", ["kernel_beside", "tuning_table", "constant", "through_a_helper"])
def test_what_the_call_runs_or_names_is_under_test_wherever_it_lies(asv, name):
    assert (asv[name].ratio, findings.blocks(asv[name])) == (4, True)


@pytest.mark.parametrize(
    "name", ["hidden_elsewhere", "hidden_by_function", "hidden_by_glob", "hidden_by_wrapper"]
)
def test_a_smaller_size_does_not_hide_a_slowdown(asv, name):
    assert (asv[name].ratio, findings.blocks(asv[name]), asv[name].edited) == (4, True, True)


@pytest.mark.parametrize(
    "name", ["size_beside", "size_elsewhere", "launcher_beside", "loose", "number"]
)
def test_a_larger_size_is_named_but_does_not_block(asv, name):
    assert (asv[name].verdict, kinds(asv[name])) == ("unchanged", {Kind.EDIT})


def test_a_case_that_uses_no_edit_is_left_alone(asv):
    assert kinds(asv["untouched"]) == {Kind.UNCHANGED} and not asv["untouched"].edited


def test_what_a_started_program_reads_is_each_sides_own(tmp_path):
    base = {"benchmarks/built.py": BUILT, "benchmarks/build.sh": "echo 1"}
    run = Project(tmp_path).pull_request(base, {"benchmarks/build.sh": "echo 4"}).continuous()
    assert run.status == 1 and cases_of(run)["flags"].ratio == 4


MADE = """
    import pathlib, subprocess
    def track_size():
        return int(subprocess.check_output(["sh", pathlib.Path(__file__).with_name("size.sh")]))
"""


@pytest.mark.parametrize(("name", "status"), [("ROWS", 0), ("PASSES", 1)])
def test_a_programs_number_blocks_only_if_the_librarys_sources_use_it(tmp_path, name, status):
    def files(n):
        return {"benchmarks/size.sh": f"{name}={n}\necho ${name}"}

    base = files(1) | {"benchmarks/made.py": MADE, "csrc/k.c": "int passes = PASSES;"}
    run = Project(tmp_path).pull_request(base, files(4)).continuous()
    assert run.status == status and kinds(cases_of(run)["size"]) != {Kind.UNCHANGED}


CHECKED = """
    import sample, triton.testing as tt
    @tt.perf_report(tt.Benchmark(["n"], [1], "who", ["a"], ["a"], "plot", {{}}))
    def point(n, who):
        tt.do_bench(sample.error)
        assert sample.error() {in_point}, "in the point"
    point.run()
    tt.do_bench(sample.error)
    assert sample.error() {at_end}, "at the end"
"""


def test_an_assertion_after_a_timing_call_is_rechecked(tmp_path):
    def files(error, relaxed, moved):
        return {
            "sample/__init__.py": f"def error(): return {error}",
            "bench/relaxed.py": CHECKED.format(in_point=relaxed, at_end=relaxed),
            "bench/moved.py": CHECKED.format(in_point="", at_end=moved),
        }

    project = Project(tmp_path, scripts=["bench/relaxed.py", "bench/moved.py"])
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    run = project.pull_request(files(1, "< 2", "== 1"), files(5, "< 9", "== 5")).continuous(
        "--quick"
    )
    broken = {label: c["reason"] for label, c in run.cases.items() if c["verdict"] == "broken"}
    assert run.status == 1 and broken == {
        "bench/relaxed.py::plot(1, 'a')": "AssertionError: in the point",
        "bench/relaxed.py": "AssertionError: at the end",
    }
    assert "changes what bench/moved.py expects" in str(run.comparison["warnings"])


SCRIPT = """
    import time, torch
    from triton.testing import do_bench

    DELAY = {delay}
    def kernel(x): time.sleep(DELAY)
    x = torch.ones({size})
    do_bench(lambda: kernel(x))
"""
TEST = """
    import time, kernels, sizes
    def test_kernel(benchmark): benchmark(kernels.run)
    def test_size(benchmark): benchmark(time.sleep, sizes.SECONDS)
"""


def timed_files(n):
    return {
        "bench/alone.py": SCRIPT.format(delay=0.002 * n, size=n),
        "tests/test_speed.py": TEST,
        "tests/kernels.py": f"import time\ndef run(): time.sleep({0.01 * n})",
        "tests/sizes.py": f"SECONDS = {0.01 * n}",
    }


def test_scripts_and_pytest_tests_are_told_apart_in_the_same_way(tmp_path):
    project = Project(tmp_path, scripts=["bench/alone.py"], pytest=["tests"])
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    cases = cases_of(project.pull_request(timed_files(1), timed_files(10)).continuous("--quick"))
    ratios = {name.rpartition("/")[2]: c.head.value / c.base.value for name, c in cases.items()}
    assert not any(case.inputs_differ for case in cases.values())
    assert ratios["alone.py"] > 3 and ratios["test_speed.py::test_kernel"] > 3
    assert ratios["test_speed.py::test_size"] < 3
