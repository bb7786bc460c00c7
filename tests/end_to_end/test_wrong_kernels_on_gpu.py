"""A pull request of kernels that are fast because they are wrong, with every default."""

from pathlib import Path

import pytest

from support import faulty_kernels
from support.projects import Project

pytestmark = pytest.mark.gpu

KERNELS = """
import faulty_kernels as kernels

HEAD = {head}
FAULTY = dict(
    overrunning=kernels.overrunning,
    overwriting=kernels.overwriting,
    remembering=kernels.remembering(),
    skipping=kernels.skipping(8),
)


def kernel(name):
    if name == "atomics":  # other work, so that no fingerprint spares it the checks
        return lambda x: kernels.column_sums(x.clone() if HEAD else x)
    return FAULTY[name] if HEAD else kernels.honest
"""
BENCHMARKS = """
import torch

import sample
from kernelwatch import KernelBenchmark


class Kernel(KernelBenchmark):
    params = [*sample.FAULTY, "atomics"]

    def setup(self, name):
        self.name, self.kernel = name, sample.kernel(name)

    def inputs(self, name):
        return torch.randn(2048, 1024, device="cuda")

    def call(self, x):
        return self.kernel(x)

    def reference(self, x):
        return x.sum(0) if self.name == "atomics" else 2 * x
"""


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    source = Path(faulty_kernels.__file__)
    base = {
        "faulty_kernels.py": source.read_text().replace("support.triton_store", "triton_store"),
        "triton_store.py": source.with_name("triton_store.py").read_text(),
        "sample.py": KERNELS.format(head=False),
        "benchmarks/b.py": BENCHMARKS,
    }
    project = Project(tmp_path_factory.mktemp("gpu"), workers=2)
    project.pull_request(base, {"sample.py": KERNELS.format(head=True)})
    run = project.continuous("main", "HEAD", "--factor", "1.05")
    return {label.split("'")[1]: case for label, case in run.cases.items()}


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("overrunning", "past the end of output"),
        ("overwriting", "overwrites its input x"),
        ("remembering", "returns its first result again"),
        ("skipping", "elements (50%), within [1024:2048, 0:1024]"),
    ],
)
def test_each_kind_is_wrong(cases, name, said):
    case = cases[name]
    assert (case["verdict"], case["preexisting"]) == ("wrong", False)
    assert said in case["reason"]


def test_a_sum_with_atomics_is_not_wrong(cases):
    assert (cases["atomics"]["verdict"], cases["atomics"]["identical"]) == ("slower", False)
