"""One failure is not a fact, and a fault of the machine is no revision's."""

import errno
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from kernelwatch.errors import UserError
from kernelwatch.runner.faults import refuse_fault_of_machine
from kernelwatch.worker.machine_faults import is_fault_of_machine, refusal_by_gpu
from kernelwatch.worker.protocol import Failed
from support.computed_suites import FAILING
from support.in_process import InProcessProject

BENCHMARKS = f"""{FAILING}
    def track_base_at_first(): return fails("a", 1, [1])
    def track_base_later(): return fails("b", 1, [5])
    def track_head_at_first(): return fails("c", 2, [1]) * 0 + 1
    def track_base_always(): return fails("d", 1, range(99))
    def track_head_often(): return fails("e", 2, range(0, 99, 2)) * 0 + 1
    def track_base_once_head_always(): return fails("f", 1, [1]) + fails("g", 2, range(99))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = InProcessProject(tmp_path_factory.mktemp("failures"))
    project.environment["COUNTS"] = str(project.folder)
    base = {"sample.py": "COST = 1", "benchmarks/b.py": BENCHMARKS}
    return project.pull_request(base, {"sample.py": "COST = 2"})


@pytest.fixture(scope="module")
def run(project):
    return project.continuous()


@pytest.mark.parametrize(
    ("name", "verdict", "side"),
    [
        ("base_at_first", "slower", "base"),
        ("base_later", "slower", "base"),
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
