"""KernelBenchmark on the CPU: checks, skips, baselines, and what must not leak between cases."""

import json
import subprocess
import sys

import pytest

from kernelwatch.source_hashes import source_hash
from support.projects import Project

CODE = """
import time
import torch

HEAD = {head}

def double(x):
    time.sleep(0.03 if HEAD else 0.001)
    return x * 2

def triple(x):
    return x * (2 if HEAD else 3)

def scale(x):
    return x * {factor}

def scale_reference(x):
    return x * {factor}

def increment(x):
    x += 2 if HEAD else 1

def cast(x):
    return x.to(torch.float8_e5m2) if HEAD else x

def unsupported(x):
    if HEAD:
        raise NotImplementedError("a real fault")
"""
BENCHMARKS = """
import time
from types import SimpleNamespace
import torch
import sample
from kernelwatch import Baseline, KernelBenchmark

class _Vector(KernelBenchmark):
    def inputs(self):
        return torch.randn(64, device=self.device)

class Double(_Vector):
    def call(self, x): return sample.double(x)
    def reference(self, x): return x + x
    def bytes_moved(self): return 512
    def baselines(self):
        return {"nap": Baseline(time.sleep, lambda: (0.2,)), "faulty": lambda x: 1 / 0}
    def peers(self): return {"peer": self.reference}

class Triple(_Vector):
    def call(self, x): return sample.triple(x)
    def reference(self, x): return x * 3

class AlwaysWrong(_Vector):
    def call(self, x): return x
    def reference(self, x): return -x

class Scale(_Vector):
    factor = 100
    def call(self, x): return sample.scale(x)
    def reference(self, x): return sample.scale_reference(x)

class InPlace(_Vector):
    def reset(self, x): x.fill_(1)
    def call(self, x): sample.increment(x)
    def reference(self, x): x += 1

class InPlaceModule(KernelBenchmark):
    def inputs(self): return torch.nn.Linear(4, 4).requires_grad_(False)
    def call(self, layer): sample.increment(layer.weight)
    def reference(self, layer): layer.weight += 1

class SharedBuffer(_Vector):
    def setup(self): self.out = torch.empty(64)
    def call(self, x): return self.out.copy_(sample.triple(x))
    def reference(self, x): return self.out.copy_(x * 3)

class InObject(_Vector):
    def call(self, x): return SimpleNamespace(data=sample.triple(x))
    def reference(self, x): return SimpleNamespace(data=x * 3)

class Coarser(_Vector):
    def call(self, x): return sample.cast(x)
    def reference(self, x): return x

class Unsupported(_Vector):
    def call(self, x): sample.unsupported(x)

class Declines(_Vector):
    def inputs(self): raise NotImplementedError("needs Blackwell")
    def call(self, x): pass
"""


def make_project(folder):
    project = Project(folder)
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    base = {"sample.py": CODE.format(head=False, factor=2), "benchmarks/b.py": BENCHMARKS}
    head = {"sample.py": CODE.format(head=True, factor=4)}
    return make_project(tmp_path_factory.mktemp("kernels")).pull_request(base, head)


@pytest.fixture(scope="module")
def cases(project):
    found = project.continuous("main", "HEAD").cases
    return {label.split(".")[1]: case for label, case in found.items()}


def test_outputs_are_checked_and_only_set_up_may_skip(cases):
    assert {name: case["verdict"] for name, case in cases.items()} == {
        "AlwaysWrong": "wrong",
        "Coarser": "wrong",
        "InObject": "wrong",
        "InPlaceModule": "wrong",
        "SharedBuffer": "wrong",
        "Declines": "skipped",
        "Double": "slower",
        "InPlace": "wrong",
        "Scale": "unchanged",
        "Triple": "wrong",
        "Unsupported": "broken",
    }
    assert [name for name, case in cases.items() if case["preexisting"]] == ["AlwaysWrong"]
    assert "relative error of 0.333" in cases["Triple"]["reason"]
    assert cases["Declines"]["reason"] == "needs Blackwell"


def test_a_reference_edited_in_the_code_under_test_marks_its_case(cases):
    assert [name for name, case in cases.items() if case["edited"]] == ["Scale"]


def test_baselines_are_timed_but_peers_are_not(cases):
    double = cases["Double"]
    assert double["head"]["speedups"].keys() == {"nap"} and double["head"]["speedups"]["nap"] > 1
    low, high = double["head"]["speedup_intervals"]["nap"]
    assert low <= double["head"]["speedups"]["nap"] <= high
    assert double["notes"] == ["faulty could not be timed: ZeroDivisionError: division by zero"]
    assert (double["work"]["bytes"], double["timer"]) == (512, "host")


def test_the_table_has_peers_too(project):
    run = project.run("table", "-b", "Double", "--processes", "1")
    head, _, row = run.stdout.splitlines()[:3]
    assert head == "| Kernel | Case | Time | Rate | Of ceiling | vs `nap` | vs `peer` |"
    assert row.count("±") == 2
    assert row.startswith("| `Double` |") and "the CPU" in run.stdout and run.status == 0


def test_the_history_keeps_a_benchmarks_own_factor(project):
    assert project.run("run", "main^!", "-b", "Scale").status == 0
    (record,) = (project.root / ".asv/history/records").rglob("*.json")
    assert [result["threshold"] for result in json.loads(record.read_text())["results"]] == [99]


COMPILED = """
import torch
import sample

def graphs_of(function, sizes):
    graphs = []
    def backend(graph, inputs):
        graphs.append(any(isinstance(value, torch.SymInt) for value in inputs))
        return graph
    for size in sizes:
        torch.compile(function, backend=backend, dynamic=None if len(sizes) == 1 else False)(
            torch.ones(size)
        )
    return graphs

class Shapes:
    params = list(range(2, 13))

    def track_static_graphs(self, size):
        return graphs_of(sample.scale, [size]).count(False)

class Settings:
    params = [1, 2]

    def track_changed(self, _):
        import torch._inductor.config as inductor
        changed = [
            inductor.coordinate_descent_tuning,
            torch.get_default_dtype() != torch.float32,
            not torch.is_grad_enabled(),
            torch.get_float32_matmul_precision() != "highest",
            torch.backends.cuda.matmul.allow_tf32,
        ]
        inductor.coordinate_descent_tuning = True
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("high")
        return sum(changed)

def track_too_many_shapes():
    return len(graphs_of(sample.scale, range(2, 13)))

def track_through_inductor():
    return torch.compile(lambda x: sample.operator(x))(torch.eye(32))[0, 0].item() - 1

track_through_inductor.timeout = 400
"""
# Inductor's cache key covers the traced graph, which names this operator but not what it does.
OPERATOR = """
import torch

library = torch.library.Library("sample", "DEF")
library.define("operator(Tensor x) -> Tensor")
# A product is left to a library, so Inductor needs no slow C++ compiler.
library.impl("operator", lambda x: x.addmm(x, x, beta={factor}), "CompositeImplicitAutograd")
operator = torch.ops.sample.operator.default

def scale(x):
    return x * 2
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("compiled"))
    # Each of a dozen workers would otherwise spend seconds on importing the compiler.
    project.configure(preload=["torch", "triton", "torch._inductor.compile_fx"])
    project.commit({"sample.py": OPERATOR.format(factor=2), "benchmarks/b.py": COMPILED})
    project.write({"sample.py": OPERATOR.format(factor=3)})
    project.environment["TORCHINDUCTOR_CACHE_DIR"] = str(project.folder / "shared")
    # Probing the CPU's vector units and precompiling headers would take a minute a side.
    project.environment["TORCHINDUCTOR_VEC_ISA_OK"] = "0"
    project.environment["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] = "0"
    return project.continuous("--quick").cases


def head_values(cases, name):
    return [case["head"]["value"] for label, case in cases.items() if name in label]


def test_each_case_compiles_afresh_for_its_own_shape(compiled):
    assert head_values(compiled, "static_graphs") == [1] * 11


def test_torch_and_inductor_settings_do_not_outlive_a_case(compiled):
    assert head_values(compiled, "track_changed") == [0, 0]


def test_reaching_the_recompile_limit_is_an_error(compiled):
    assert "RecompileLimit" in compiled["b.track_too_many_shapes"]["reason"]


def test_inductor_never_serves_one_revisions_code_to_the_other(compiled):
    case = compiled["b.track_through_inductor"]
    assert (case["base"]["value"], case["head"]["value"]) == (2, 3)


def test_the_controller_never_imports_torch():
    script = "import sys, kernelwatch.cli.app, kernelwatch.runner.comparison; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_a_version_follows_what_is_measured_and_not_layout_or_parameters(tmp_path, monkeypatch):
    bodies = [
        "    def call(self): return 1",
        '    "Docs."\n    params = [1]\n    def call(self):\n        return 1  # why',
        "    def call(self): return 2",
    ]
    monkeypatch.syspath_prepend(tmp_path)
    for number, body in enumerate(bodies):
        (tmp_path / f"versioned{number}.py").write_text(f"class Cast:\n{body}\n")
    classes = [__import__(f"versioned{number}").Cast for number in range(3)]
    first, reworded, edited = (source_hash([c], "timer 1") for c in classes)
    assert first == reworded != edited
    assert first != source_hash(classes[:1], "timer 2")
