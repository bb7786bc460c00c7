"""Ordinary tests as the only benchmarks, through the real command line and on the host's clock."""

import pytest

from support.projects import Project

OPS = """
import time
import torch

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(ctx, gradient):
        time.sleep({seconds})
        x, weight = ctx.saved_tensors
        return gradient * weight, (gradient * x).sum(0)

class Layer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        if len(x) > 5000:
            raise ValueError("The grid is too large.")
        return Scale.apply(x, self.weight)
"""
OTHER = "def shift(x):\n    return x + {}\n"
LAYER_TEST = """
import pytest, torch
from toy.ops import Layer

@pytest.mark.parametrize("rows", [4, 33])
def test_layer(rows):
    x = torch.randn(rows, 64, requires_grad=True)
    Layer(64)(x).sum().backward()
    assert torch.equal(x.grad, torch.ones_like(x))
"""
SHIFT_TEST = """
import os, pathlib, torch
from toy.other import shift

def test_shift():
    with pathlib.Path(os.environ["SHIFT_LOG"]).open("a") as log:
        log.write("ran")
    assert shift(torch.zeros(3)).sum() == 3
"""
# Were it in force while the call is measured, it would hide the slowdown.
CONFTEST = """
import time, pytest, torch
from unittest.mock import patch

@pytest.fixture(autouse=True)
def slow_allocations():
    stock = torch.empty_like
    with patch("torch.empty_like", lambda *a, **k: (time.sleep(0.05), stock(*a, **k))[1]):
        yield
"""


def project_with(tmp_path, base, head):
    project = Project(tmp_path)
    project.environment["SHIFT_LOG"] = str(tmp_path / "shift.log")
    files = {
        "asv.conf.json": None,
        "benchmarks/__init__.py": None,
        "toy/__init__.py": "",
        "toy/ops.py": OPS.format(seconds=0.002),
        "toy/other.py": OTHER.format(1),
        "tests/test_layer.py": LAYER_TEST,
        "tests/test_shift.py": SHIFT_TEST,
    }
    return project.pull_request(files | base, head)


def test_a_slower_backward_pass_blocks_at_both_sizes_and_later_runs_leave_other_tests(tmp_path):
    head = {"toy/ops.py": OPS.format(seconds=0.03)}
    project = project_with(tmp_path, {"tests/conftest.py": CONFTEST}, head)
    run = project.continuous("--tests", "tests", "--factor", "1.5")
    name = "tests/test_layer.py::test_layer(33, Layer with backward, {}x64)"
    # Base refuses the next larger size.
    assert run.verdicts == {name.format(33): "slower", name.format(4224): "slower"}, run.stderr
    assert (run.status, run.comparison["unmeasured"]) == (1, [])
    assert "3 tests ran, and made 2 calls that reached" in " ".join(run.stdout.split())
    assert "Left: the search of other sizes, as a call blocks" in " ".join(run.stdout.split())
    (tmp_path / "shift.log").unlink()
    again = project.continuous("--tests", "tests", "--quick")
    assert again.comparison["tests"]["unaffected"] == 1
    assert again.cases.keys() == run.cases.keys()
    assert not (tmp_path / "shift.log").exists()
    asked = project.continuous("--tests", "tests", "--quick", "-b", "shift.*, 3\\)")
    assert list(asked.cases) == ["tests/test_shift.py::test_shift(shift, 3)"], asked.stderr


TROUBLED = """
import os, time, pytest, torch
from toy.other import shift

def test_fails_on_both():
    raise KeyError("old news")

def test_kills_its_process():
    os._exit(3)

@pytest.mark.timeout(1)
def test_hangs():
    time.sleep(100)

def test_skips():
    pytest.skip("needs two GPUs")
"""


def test_a_test_that_fails_only_on_head_blocks_and_other_trouble_is_only_named(tmp_path):
    base = {"tests/test_troubled.py": TROUBLED, "tests/test_lost.py": "import no_such_module"}
    project = project_with(
        tmp_path, base, {"toy/other.py": "def shift(x):\n    assert x is None\n"}
    )
    project.configure(tests=["tests"])
    run = project.continuous("--quick")
    assert run.status == 1, run.stderr
    assert run.verdicts == {"tests/test_shift.py::test_shift": "broken"}
    assert "assert x is None" in run.cases["tests/test_shift.py::test_shift"]["reason"]
    warned = [warning["message"] for warning in run.comparison["warnings"]]
    for name, why in {
        "test_fails_on_both": "old news",
        "test_kills_its_process": "status 3",
        "test_hangs": "Timed out",
        "test_skips": "needs two GPUs",
        "test_lost.py": "no_such_module",
    }.items():
        assert any(name in message and why in message for message in warned), warned


def test_no_test_runs_for_a_change_of_the_docs_and_an_untested_change_is_named(tmp_path):
    project = project_with(tmp_path, {}, {"README.md": "Words."})
    run = project.continuous("--tests", "tests")
    assert (run.status, run.cases) == (0, {}), run.stderr
    assert not (tmp_path / "shift.log").exists()
    project.commit({"tests/test_new.py": "def test_new(): pass"})
    assert project.continuous("--tests", "tests").comparison["tests"]["ran"] == 1
    project.commit({"toy/new.py": "import torch\ndef double(x):\n    return torch.add(x, x)\n"})
    run = project.continuous("--tests", "tests/test_shift.py")
    assert [each["name"] for each in run.comparison["unmeasured"]] == ["double"]
    assert "Nothing got worse" not in run.stdout


def test_tests_that_all_skip_are_an_error(tmp_path):
    skipping = "import pytest\ndef test_it():\n    pytest.skip('needs a GPU')\n"
    project = project_with(
        tmp_path, {"gpu/test_it.py": skipping}, {"toy/other.py": OTHER.format(2)}
    )
    run = project.continuous("--tests", "gpu")
    assert run.status == 2
    assert "No test passed. Skipped: gpu/test_it.py::test_it. needs a GPU" in run.stderr


THRESHOLD = """
import time

def shift(x):
    if len(x) <= 64:
        time.sleep({})
    else:
        time.sleep(0.002)
    return x + 1
"""
BENCHMARK = """
import torch
from kernelwatch import KernelBenchmark
from toy.other import shift

class Shift(KernelBenchmark):
    params, param_names = [[1000]], ["rows"]

    def inputs(self, rows):
        if rows % 67 == 0:
            raise ValueError("Not a size that it takes.")
        return torch.zeros(rows)

    def call(self, x):
        return shift(x)
"""


def test_a_slowdown_at_sizes_that_no_benchmark_has_is_found_and_named(tmp_path):
    base = {"toy/__init__.py": "", "toy/other.py": THRESHOLD.format(0.002)}
    project = Project(tmp_path).pull_request(
        base | {"benchmarks/shift.py": BENCHMARK}, {"toy/other.py": THRESHOLD.format(0.02)}
    )
    run = project.continuous("--factor", "1.5")
    slower = {c["params"]["rows"]: c for c in run.cases.values() if c["verdict"] == "slower"}
    assert (run.status, slower.keys()) == (1, {"1", "64"}), run.stderr
    assert "x slower for 1 to 64 rows, which no benchmark has." in slower["64"]["reason"]
    assert "for 1 to 64 rows" in (run.out / "comment.md").read_text()
    assert not run.comparison["unmeasured"]
    assert "(67)" not in str(run.verdicts)


def test_a_recorded_call_keeps_its_name_when_lines_move_and_that_name_selects_it(tmp_path):
    project = project_with(tmp_path, {}, {"tests/test_layer.py": "\n\n" + LAYER_TEST})
    project.configure(tests=["tests/test_layer.py"])
    project.commit()
    recorded = project.run("run", "main^!")
    assert recorded.status == 0, recorded.stderr
    stored = "".join(path.read_text() for path in project.root.glob(".asv/history/**/*.json"))
    assert '"Layer with backward"' in stored
    name = "tests/test_layer.py::test_layer id=33, call=Layer with backward, size=33x64"
    profiled = project.run("profile", "-b", name)
    assert profiled.status == 0, profiled.stderr
    assert f"Running {name}" in " ".join(profiled.stderr.split())


def test_code_that_lies_beside_its_tests_is_the_projects(tmp_path):
    op = "import torch\ndef op(x):\n    return torch.add(x, {})\n"
    test = "import torch\nfrom op import op\ndef test_op():\n    assert op(torch.ones(1)) > 0"
    base = {"kernels/op.py": op.format(1), "kernels/test_op.py": test}
    project = Project(tmp_path).pull_request(base, {"kernels/op.py": op.format(-1)})
    run = project.continuous("--tests", "kernels", "--quick", "-b", "test_op$")
    assert (run.status, run.verdicts) == (1, {"kernels/test_op.py::test_op": "broken"}), run.stderr


def test_a_test_that_skips_is_no_error_when_the_map_spares_the_others(tmp_path):
    skipping = "import pytest\ndef test_it():\n    pytest.skip('needs a GPU')\n"
    unused = OTHER.format(1) + "def unused(x):\n    return x.add({})\n"
    base = {"tests/test_gpu.py": skipping, "toy/other.py": unused.format(1)}
    project = project_with(tmp_path, base, {"toy/other.py": unused.format(2)})
    runs = [project.continuous("--tests", "tests") for _ in range(2)]
    assert [(run.status, run.comparison["tests"]["ran"]) for run in runs] == [(0, 4), (0, 1)]


SCANS = """
def scan(x, rows):
    {}
    return x[:rows] + 1
def drain(parts):
    return scan(parts.pop(), 2)
"""
SCAN_TEST = """
import torch
from hypothesis import given, strategies
from toy.scans import drain, scan
def test_drain():
    drain([torch.ones(2, 64)])
@given(strategies.integers(3, 9))
def test_scan(rows):
    scan(torch.ones(rows, 4), rows)
"""


def test_a_number_grows_with_the_rows_and_a_call_that_cannot_repeat_gives_way(tmp_path):
    pytest.importorskip("hypothesis")
    base = {"toy/scans.py": SCANS.format(""), "tests/test_scan.py": SCAN_TEST}
    project = project_with(tmp_path, base, {"toy/scans.py": SCANS.format("assert rows < 10")})
    run = project.continuous("--tests", "tests/test_scan.py", "--quick")
    (broken,) = (case for case in run.cases.values() if case["verdict"] == "broken")
    assert (broken["params"]["call"], broken["resized"]) == ("scan", True), run.stderr
    assert [name for name in run.cases if name.endswith(" 3x4)")]
    assert "drain" not in str(run.verdicts)
    assert "left out, as it fails when repeated: IndexError" in str(run.comparison["warnings"])


def test_a_function_that_is_renamed_is_compared_with_what_it_was(tmp_path):
    def files(name, seconds):
        return {
            "toy/__init__.py": f"import time\ndef {name}(x): return time.sleep({seconds}) or x + 1",
            "tests/test_a.py": f"import toy, torch\ndef test_a(): toy.{name}(torch.ones(()))",
        }

    project = Project(tmp_path).pull_request(files("shift", 0), files("move", 0.1))
    (case,) = project.continuous("--tests", "tests", "--quick").cases.values()
    assert case["base"]["value"] < 0.1 < case["head"]["value"]
