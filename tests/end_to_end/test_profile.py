import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.projects import Project

pytest.importorskip("torch")

LIBRARY = """
import os

def double(x):
    print("{side}", len(x), "in process", os.getpid())
    if len(x) == 13:
        raise ValueError("unlucky")
    return x * 2
"""
BENCHMARKS = """
import torch
import sample
from kernelwatch import KernelBenchmark

class Double(KernelBenchmark):
    params, param_names = [[(4,), (13,), (40,)]], ["shape"]

    def inputs(self, shape):
        return (torch.ones(shape),)

    def call(self, x):
        return sample.double(x)

def time_plain():
    sample.double("abc")
"""
SCRIPT = """
import torch, torch.utils.benchmark as benchmark
import sample

for size in (2, 3, 5):
    x = torch.ones(size)
    benchmark.Timer("sample.double(x)", globals=globals()).timeit(10)
"""
# It runs the command that it is given, and answers with tables that the real one wrote.
NCU = """#!/bin/sh
if [ "$1" = --import ]; then exec cat "$TABLES/$(basename "$2" .ncu-rep).ncu.csv"; fi
while [ "$1" != --export ]; do shift; done
if [ -n "$REFUSAL" ]; then echo "==ERROR== $REFUSAL"; exit 1; fi
report=$2; shift 2; "$@" > "$report"
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("profile"))
    files = {"benchmarks/cases.py": BENCHMARKS, "bench.py": SCRIPT}
    project.commit({**files, "sample.py": LIBRARY.format(side="old")})
    project.write({"sample.py": LIBRARY.format(side="new")})
    return project


def test_a_revisions_case_runs_in_this_process_once_to_warm_up_and_then_as_asked(project):
    arguments = "profile", "-b", "cases.Double shape=(4,)", "main", "--calls", 2
    with project.start(*arguments) as process:
        stdout, _ = process.communicate(timeout=200)
    assert (process.returncode, stdout) == (0, f"old 4 in process {process.pid}\n" * 3)


def test_a_script_runs_up_to_the_call_and_no_further(project):
    run = project.run("profile", "--script", "bench.py", "-b", r"\(3\)")
    assert (run.status, [line[:5] for line in run.stdout.splitlines()]) == (0, ["new 3"] * 2)


def test_the_debugger_stops_in_the_benchmarks_own_code(project):
    command = [sys.executable, "-m", "kernelwatch", "profile", "-b", "plain", "--pdb"]
    options = {"cwd": project.root, "env": project.environment, "text": True, "timeout": 200}
    done = subprocess.run(command, input="where\nquit\n", capture_output=True, **options)
    assert "cases.py" in done.stdout.splitlines()[1] and "new 3" not in done.stdout
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)


def test_a_case_that_raises_shows_its_traceback(project):
    run = project.run("profile", "-b", "13")
    assert run.status == 2 and "ValueError: unlucky" in run.stderr and "--pdb" in run.stderr


def test_a_pattern_that_matches_several_cases_lists_them(project):
    run = project.run("profile", "-b", "Double.*4")
    assert (run.status, run.stdout) == (2, "")
    assert "matches 2 cases" in run.stderr and "cases.Double.track_time((40,))" in run.stderr


def with_ncu(project, tmp_path, monkeypatch, **variables):
    (tmp_path / "ncu").write_text(NCU)
    (tmp_path / "ncu").chmod(0o755)
    variables["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    variables["TABLES"] = str(Path(__file__).parents[1] / "reports/render/h100")
    monkeypatch.setattr(project, "environment", project.environment | variables)
    return project.report("profile", "-b", "plain", "--ncu")


def test_ncu_runs_each_sides_own_code_and_its_counters_are_compared(project, tmp_path, monkeypatch):
    run = with_ncu(project, tmp_path, monkeypatch)
    assert run.status == 0 and "global load requests" in run.stdout
    ran = [(run.out / f"{side}.ncu-rep").read_text()[:5] for side in ("base", "head")]
    assert ran == ["old 3", "new 3"]


def test_counters_that_the_driver_withholds_get_their_remedy(project, tmp_path, monkeypatch):
    run = with_ncu(project, tmp_path, monkeypatch, REFUSAL="ERR_NVGPUCTRPERM - No permission")
    assert run.status == 2 and "NVreg_RestrictProfilingToAdminUsers" in run.stderr
