"""Failures that only real processes show: crashes, a second listing, and the machine's own."""

import shutil
import time

import pytest

from kernelwatch.formats.comparison import read_comparison
from kernelwatch_reports.render.conditions import base_name, head_name
from support.computed_suites import FAILING
from support.projects import Project

BENCHMARKS = f"""{FAILING}
    def track_crash_once():
        try:
            return fails("h", 1, [1])
        except OSError:
            os.abort()

    def track_machine(): raise OSError(errno.ENOSPC, "the disk")
    def track_stuck():
        open(os.path.join(os.environ["COUNTS"], "began"), "w")
        time.sleep(300)
"""
UNLISTED = """
    import sample
    from .b import fails

    fails("i", 1, [1, 2])

    def track_base_unlisted(): return sample.COST
    track_base_unlisted.advisory = True
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("failures"))
    project.environment["COUNTS"] = str(project.folder)
    base = {"sample.py": "COST = 1", "benchmarks/b.py": BENCHMARKS, "benchmarks/c.py": UNLISTED}
    return project.pull_request(base, {"sample.py": "COST = 2"})


@pytest.fixture(scope="module")
def run(project):
    return project.continuous("-b", "unlisted|crash")


def test_a_case_that_crashed_once_is_judged_and_called_flaky(run):
    case = run.cases["b.track_crash_once"]
    assert (case["verdict"], case["flaky"]) == ("slower", True)
    assert case["notes"][0].startswith("It is flaky on base: 1 of ")


def test_a_benchmark_that_head_left_alone_keeps_its_rules_though_base_cannot_list_it(project, run):
    case = run.cases["c.track_base_unlisted"]
    assert (project.folder / "i").stat().st_size > 2
    assert (case["verdict"], case["advisory"], run.comparison["warnings"]) == ("slower", True, [])


@pytest.fixture
def out(run, tmp_path):
    """A folder that holds an earlier report."""
    return shutil.copytree(run.out, tmp_path / "out")


def test_a_fault_of_the_machine_exits_2_and_replaces_the_earlier_report(project, out):
    run = project.run("continuous", "-b", "machine", "--out", out, out=out)
    assert run.status == 2 and "The machine failed" in run.comparison["error"] and not run.cases
    report = read_comparison(out / "comparison.json")
    assert base_name(report) == f"main ({project.git('rev-parse', 'main')[:8]})"
    assert head_name(report) == "working tree"


@pytest.mark.parametrize("mistake", ["continuous --oops", "continuous --head-env=EMPTY", "merge"])
def test_a_mistake_in_the_command_leaves_no_earlier_report(project, out, mistake):
    assert project.run(*mistake.split(), "--out", out).status == 2
    assert list(out.iterdir()) == []


def test_a_mistake_spares_a_report_that_was_to_be_merged(project, out):
    assert project.run("merge", out, "--oops", "--out", out).status == 2
    assert (out / "comparison.json").exists()


def test_a_killed_run_leaves_no_earlier_report(project, out):
    with project.start("continuous", "-b", "stuck", "--out", out) as process:
        while process.poll() is None and not (project.folder / "began").exists():
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -9 and list(out.iterdir()) == []
