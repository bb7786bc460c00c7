"""The costly metrics in real workers, for every kind of case."""

import pytest

from kernelwatch.config import load_config
from kernelwatch.history.store import Store
from support.projects import Project

LIBRARY = """
import torch


def untouched(x):
    return -x


def product(a, b):
    return {left} @ b
"""
COARSE = "(a.float().view(torch.int32) & -4096).view(torch.float32).to(a.dtype)"
INPUTS = "import torch\nimport sample\ntorch.manual_seed(0)\nA, B = torch.randn(2, 8, 8)\n"
SUITES = {
    "benchmarks/b.py": INPUTS
    + """
from kernelwatch import KernelBenchmark

class Product(KernelBenchmark):
    def inputs(self):
        return torch.randn(8, 8), torch.randn(8, 8)

    def call(self, a, b):
        return sample.product(a, b)

    def reference(self, a, b):
        return a @ b

class Untouched(Product):
    def call(self, a, b):
        return sample.untouched(a)

    reference = None
""",
    "speed/test_speed.py": INPUTS
    + """
def test_fixture(kernel_benchmark):
    kernel_benchmark(sample.product, A, B)
""",
    "speed/script.py": INPUTS
    + """
from torch.utils.benchmark import Timer
Timer("sample.product(A, B)", globals=globals()).timeit(3)
""",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    settings = {"pytest": ["speed/test_speed.py"], "scripts": ["speed/script.py"], "factor": 100}
    project = Project(tmp_path_factory.mktemp("metrics"))
    project.configure({"benchmark_dir": "benchmarks"}, **settings)
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    base = {"sample.py": LIBRARY.format(left="a"), **SUITES}
    return project.pull_request(base, {"sample.py": LIBRARY.format(left=COARSE)})


def test_a_loss_of_precision_blocks_in_every_kind_of_case_that_reaches_it(project):
    run = project.continuous("main", "HEAD")
    metrics = {label: {m["name"]: m for m in case["metrics"]} for label, case in run.cases.items()}
    assert metrics.pop("b.Untouched.track_time") == {}
    assert [each["error"]["verdict"] for each in metrics.values()] == ["slower"] * 3
    assert run.status == 1 and "It is in output" in run.stdout.replace("`", "")
    assert all("It is in" in (run.out / name).read_text() for name in ("comment.md", "report.html"))


def test_the_history_has_them_at_first_and_wherever_a_commit_reaches_the_case(project):
    assert project.run("run", "change", "-b", "^b[.]").status == 0
    records = Store.of(load_config(project.root / "asv.conf.json")).records(pytest.fail)
    found = {(r.commit, each.name): each.metrics for r in records for each in r.results}
    old, new = (
        found[c, "b.Product.track_time"] for c in project.git("rev-parse", "main", "change").split()
    )
    assert old["error"] < 1e-6 and old["repeatable"] == new["repeatable"] == 1
    assert new["error"] > 1e-5 and {"eager_time", "first_call", "leak"} <= new.keys()
