"""Stock asv, offline, through the checkout environment."""

import json

import pytest

from support.projects import Project

BENCHMARKS = """
import sample

def track_size():
    return sample.SIZE
"""
KERNEL = """
import torch
from kernelwatch import KernelBenchmark

class Negate(KernelBenchmark):
    params = [8, 0]

    def inputs(self, size):
        if not size:
            raise NotImplementedError
        return torch.randn(size, device=self.device)

    def call(self, x):
        return -x
"""


def make_project(tmp_path, launch_method):
    project = Project(tmp_path, name="mein Prójekt")
    plugin = {"plugins": [".kernelwatch.asv_plugin"], "environment_type": "checkout"}
    project.configure(asv={**plugin, "launch_method": launch_method})
    # As an editable install would, this offers the working tree to every commit.
    project.environment.update(HOME=str(tmp_path), PYTHONPATH=str(project.root))
    base = {"sample/__init__.py": "SIZE = 10", "benchmarks/b.py": BENCHMARKS}
    project.pull_request(base, {"sample/__init__.py": "SIZE = 20"})
    asv(project, "machine", "--yes")
    return project


def asv(project, *arguments):
    return project.run(*arguments, program="asv")


@pytest.mark.parametrize("launch_method", ["forkserver", "spawn"])
def test_each_commit_runs_its_own_code_and_our_report_follows(tmp_path, launch_method):
    project = make_project(tmp_path, launch_method)
    run = asv(project, "continuous", "main", "HEAD")
    assert run.status == 1 and "PERFORMANCE DECREASED" in run.stdout
    assert " 2 | b.track_size" in asv(project, "compare", "main", "HEAD").stdout
    ours = project.report("compare", "main", "HEAD")
    assert ours.cases["b.track_size"]["ratio"] == 2 and "no false-alarm bound" in ours.stdout


def test_asv_stores_a_kernel_benchmarks_samples_and_publishes_them(tmp_path):
    project = make_project(tmp_path, "forkserver")
    project.write({"benchmarks/k.py": KERNEL})
    assert asv(project, "run", "main^!", "--record-samples", "-b", "^k").status == 0
    (path,) = (project.root / "results").glob("*/*-checkout-*.json")
    stored = json.loads(path.read_text())
    assert list(stored["results"]) == ["k.Negate.track_time"]
    row = dict(
        zip(stored["result_columns"], stored["results"]["k.Negate.track_time"], strict=False)
    )
    timed, skipped = row["samples"]
    assert len(timed) == 18 and min(timed) > 0 and skipped is None
    assert asv(project, "publish").status == 0 and (project.root / "html/index.html").exists()


def test_a_commit_without_the_package_fails_rather_than_timing_the_working_tree(tmp_path):
    project = make_project(tmp_path, "spawn")
    project.commit({"sample/__init__.py": None})
    project.write({"sample/__init__.py": "SIZE = 30"})
    run = asv(project, "run", "HEAD^!", "-e")
    assert run.status != 0 and "outside the checkout" in run.stdout


def test_compare_follows_the_direction_that_asv_stored(tmp_path):
    project = make_project(tmp_path, "spawn")
    project.write({"benchmarks/b.py": f"{BENCHMARKS}track_size.higher_is_better = True"})
    asv(project, "continuous", "main", "HEAD")
    assert project.report("compare", "main", "HEAD").verdicts == {"b.track_size": "faster"}
