"""One failure is not a fact, and a fault of the machine is no revision's."""

import errno
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest

from kernelwatch.errors import UserError
from kernelwatch.formats.comparison import read_comparison
from kernelwatch.runner.faults import refuse_fault_of_machine
from kernelwatch.worker.machine_faults import is_fault_of_machine, refusal_by_gpu
from kernelwatch.worker.protocol import Failed
from kernelwatch_reports.render.conditions import base_name, head_name
from support.projects import Project

BENCHMARKS = """
    import errno, os, sample, time

    def fails(name, on, tries):
        if sample.COST == on:
            with open(os.path.join(os.environ["COUNTS"], name), "a") as count:
                count.write("x")
                if count.tell() in tries:
                    raise OSError("a passing fault")
        return sample.COST

    def track_base_at_first(): return fails("a", 1, [1])
    def track_base_later(): return fails("b", 1, [5])
    def track_head_at_first(): return fails("c", 2, [1]) * 0 + 1
    def track_base_always(): return fails("d", 1, range(99))
    def track_head_often(): return fails("e", 2, range(0, 99, 2)) * 0 + 1
    def track_base_once_head_always(): return fails("f", 1, [1]) + fails("g", 2, range(99))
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
    return project.continuous("-b", "base|head|crash")


@pytest.mark.parametrize(
    ("name", "verdict", "side"),
    [
        ("base_at_first", "slower", "base"),
        ("base_later", "slower", "base"),
        ("crash_once", "slower", "base"),
        ("head_at_first", "unchanged", "head"),
    ],
)
def test_the_readings_that_exist_are_judged_and_the_case_is_called_flaky(run, name, verdict, side):
    case = run.cases[f"b.track_{name}"]
    assert (case["verdict"], case["flaky"]) == (verdict, True)
    assert case["notes"][0].startswith(f"It is flaky on {side}: 1 of ")


def test_only_a_base_that_fails_every_time_excuses_head(run):
    assert run.verdicts["b.track_base_always"] == "fixed"
    case = run.cases["b.track_base_once_head_always"]
    assert (case["verdict"], case["preexisting"]) == ("broken", False)


def test_a_head_that_alone_fails_often_is_broken(run):
    assert run.verdicts["b.track_head_often"] == "broken"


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


def compiler_error(output):
    return subprocess.CalledProcessError(1, "nvcc", output)


def wrapped(cause):
    error = RuntimeError("Compiling failed.")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "is_machines"),
    [
        (wrapped(OSError(errno.EDQUOT, "")), True),
        (subprocess.CalledProcessError(1, "ptxas", stderr="No space left on device"), True),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (RuntimeError("Triton Error [CUDA]: uncorrectable ECC error encountered\nHint."), True),
        (wrapped(compiler_error(b"a.cu:9: fatal error: closing a.s: Disk quota exceeded\n")), True),
        (compiler_error("OSError: [Errno 5] Input/output error: '/tmp/a'"), True),
        (compiler_error("  7 |   return 1  // reason: Input/output error"), False),
        (compiler_error("ValueError: Input/output error"), False),
        (ValueError("Input/output error: shapes differ"), False),
        (RuntimeError("Input/output error"), False),
        (OSError("No space left on device for this tile"), False),
        (AssertionError("CUDA error: uncorrectable ECC error encountered"), False),
        (RuntimeError("The GPU is lost in a loop, and its queue is busy or unavailable"), False),
        (wrapped(FileNotFoundError(errno.ENOENT, "")), False),
    ],
)
def test_the_machines_faults_are_told_from_the_codes(error, is_machines):
    assert is_fault_of_machine(error) is is_machines
    assert refusal_by_gpu(error) is None


def test_a_crash_on_a_full_disk_is_the_machines(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1 << 30, free=0))
    with pytest.raises(UserError, match="is full"):
        refuse_fault_of_machine(Failed("crash", "It was killed by SIGBUS."), tmp_path)
