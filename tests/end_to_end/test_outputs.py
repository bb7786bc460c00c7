"""One pull request whose kernels are wrong, different or differently fed, in each kind of suite."""

import shutil
from pathlib import Path

import pytest

from support.projects import Project

CODE = """
import os
import torch
from support import faulty_kernels as faulty

HEAD = {head}
DEVICE = "cuda" if torch.cuda.device_count() else "cpu"

def batch(rows=64):
    return torch.randn(rows, 96, device=DEVICE)

def grown_batch():
    return batch(128 if HEAD else 64)

def kernel(name):
    changed = dict(
        overrunning=faulty.overrunning,
        inside=faulty.overrunning_inside,
        overwriting=faulty.overwriting,
        remembering=faulty.remembering(),
        addressing=faulty.remembering(torch.Tensor.data_ptr),
        skipping=faulty.skipping(),
        tripling=lambda x: 3 * x,
    )
    return changed[name] if HEAD and name in changed else faulty.honest

class Scaling(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return context.factor * gradient, None

def scaled(x, name):
    return Scaling.apply(x, 3 if HEAD and "tripling" in name else 2)

def unseeded():
    return 1 + int.from_bytes(os.urandom(4), "big") ** 2
"""
BENCHMARKS = """
import sample
from kernelwatch import KernelBenchmark

class _Doubling(KernelBenchmark):
    def setup(self, name):
        self.kernel = sample.kernel(name)
    def inputs(self, name):
        return sample.grown_batch() if name == "grown" else sample.batch()
    def call(self, x):
        return self.kernel(x)

class Checked(_Doubling):
    params = ["overrunning", "inside", "overwriting", "remembering", "addressing", "skipping"]
    def reference(self, x):
        return 2 * x

class Unchecked(_Doubling):
    params = ["grown", "same", "tripling"]

class Plain:
    params = ["same", "tripling"]
    def setup(self, name):
        self.x, self.kernel = sample.batch(), sample.kernel(name)
    def time_it(self, name):
        return self.kernel(self.x)

class Unseeded(_Doubling):
    params = ["same"]
    def setup(self, name):
        weight = float(sample.unseeded())
        self.kernel = lambda x: x * weight
"""
TESTS = """
import pytest
import sample

@pytest.mark.parametrize("name", ["grown", "same", "tripling"])
def test_fixture(kernel_benchmark, name):
    x = sample.grown_batch() if name == "grown" else sample.batch()
    kernel_benchmark(sample.kernel(name), x)

@pytest.mark.parametrize("name", ["same", "tripling"])
def test_plain(benchmark, name):
    benchmark(sample.kernel(name), sample.batch())
"""
SCRIPT = """
from triton.testing import do_bench
import sample

shared = sample.batch()
for name in ("in place", "same", "tripling", "grown"):
    x = sample.grown_batch() if name == "grown" else shared
    kernel = sample.kernel(name)
    do_bench(lambda: kernel(x.add_(1) if name == "in place" else x))

for name in ("same backward", "tripling backward"):
    y = sample.scaled(shared.requires_grad_(), name)
    do_bench(lambda: y.backward(shared.detach(), retain_graph=True))
"""
NAMES = {
    "class": "b.Unchecked.track_time('{}')",
    "fixture": "speed/test_speed.py::test_fixture({})",
    "script": "perf/bench.py('{}')",
}
TIMED_BY_OTHERS = {"asv": "b.Plain.time_it('{}')", "pytest": "speed/test_speed.py::test_plain({})"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("outputs"))
    suites = {"pytest": ["speed"], "scripts": ["perf/bench.py"]}
    project.configure({"benchmark_dir": "benchmarks"}, **suites)
    (project.root / "support").mkdir()
    for name in ("faulty_kernels.py", "triton_store.py"):
        shutil.copy(Path(__file__).parents[1] / "support" / name, project.root / "support")
    files = {"benchmarks/b.py": BENCHMARKS, "speed/test_speed.py": TESTS, "perf/bench.py": SCRIPT}
    base, head = ({"sample.py": CODE.format(head=head)} for head in (False, True))
    return project.pull_request(files | base, head).continuous("main", "HEAD", "--quick")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("overrunning", "The call writes past the end of output"),
        ("inside", "The call writes past the end of a buffer of 24,580 bytes"),
        ("overwriting", "The call overwrites its input x, which base leaves alone: up to 768 of"),
        ("remembering", "On other inputs it returns its first result again."),
        ("addressing", "When its inputs' values change, it returns its old result."),
        ("skipping", "3,072 of 6,144 elements (50%), within [32:64, 0:96]"),
    ],
)
def test_a_fast_but_wrong_kernel_is_wrong(run, name, said):
    case = run.cases[f"b.Checked.track_time('{name}')"]
    assert case["verdict"] == "wrong" and said in case["reason"] and not case["preexisting"]


@pytest.mark.parametrize("kind", NAMES)
def test_a_case_with_other_inputs_is_marked_and_not_compared(run, kind):
    case = run.cases[NAMES[kind].format("grown")]
    assert (case["verdict"], case["inputs_differ"], case["ratio"]) == ("inconclusive", True, None)
    assert "is float32[64, 96] on base and float32[128, 96] on head." in case["reason"]


@pytest.mark.parametrize("label", [*NAMES.values(), *TIMED_BY_OTHERS.values()])
def test_an_output_is_compared_with_bases(run, label):
    same, changed = (run.cases[label.format(name)] for name in ("same", "tripling"))
    assert (same["output_differs"], same["notes"]) == (False, [])
    assert changed["output_differs"] and changed["output_required"]
    (note,) = changed["notes"]
    assert note.startswith("Its output differs from base's: output is off by a relative error of")


def test_a_backward_pass_that_returns_nothing_is_judged_by_its_gradients(run):
    names = "same backward", "tripling backward"
    same, changed = (run.cases[NAMES["script"].format(name)] for name in names)
    assert (same["output_differs"], changed["output_differs"]) == (False, True)
    assert "the gradient of shared is off" in changed["notes"][0] and same["timer"] != "events"


def test_identical_code_raises_no_alarm(run):
    assert run.cases[NAMES["script"].format("in place")]["output_differs"] is False
    unseeded = run.cases["b.Unseeded.track_time('same')"]
    assert (unseeded["output_differs"], unseeded["notes"]) == (None, [])


def test_the_first_line_counts_them(run):
    assert run.status == 1
    line = " ".join(run.stdout.split())
    for words in ("6 cases are wrong", "6 give different outputs", "3 have different inputs"):
        assert words in line
