"""What a script is told on a real GPU, and which of its calls are cases and peers."""

import json

import pytest

from support.projects import Project

pytestmark = pytest.mark.gpu

SCRIPT = """
import os
import torch, triton, triton.language as tl
from torch._inductor.runtime.benchmarking import benchmarker
from triton.testing import do_bench, do_bench_cudagraph
import toy

@triton.autotune([triton.Config(dict(BLOCK=block)) for block in (256, 1024)], key=[])
@triton.jit
def double(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))

x = torch.randn(1 << 26, device="cuda", requires_grad=True)
y, scaled = torch.empty_like(x), toy.scale(x)
closures = {
    "torch": lambda: torch.mul(x.detach(), 2, out=y),
    "own kernel": lambda: double[lambda meta: (len(x) // meta["BLOCK"],)](x, y) and None,
    "backward": lambda: scaled.backward(y, retain_graph=True),
}
closures["own kernel"]()
told = []
for provider, closure in closures.items():
    timer = {"torch": do_bench, "own kernel": do_bench_cudagraph}.get(provider)
    told.append((timer or benchmarker.benchmark_gpu)(closure, grad_to_none=[x]))
with open(os.environ["FIGURES"], "a") as file:
    print(*told, file=file)
"""


def test_a_script_is_told_the_gpus_times_and_only_torchs_call_is_a_peer(tmp_path):
    project = Project(tmp_path)
    project.environment["FIGURES"] = str(figures := tmp_path / "figures")
    project.commit({"toy/__init__.py": "def scale(x):\n    return 2 * x", "bench/b.py": SCRIPT})
    run = project.report("table", "--processes", 1, "--script", "bench/b.py")
    rows = json.loads((run.out / "table.json").read_text())["rows"]
    assert run.status == 0, run.stdout
    assert [list(row["speedups"]) for row in rows] == [[], ["torch"], ["torch"]]
    (told,) = set(figures.read_text().splitlines())
    for milliseconds, row in zip(told.split(), rows, strict=True):
        assert 0.5 < float(milliseconds) / 1e3 / row["seconds"] < 4


WAITING = """
import os, torch, triton, toy

with open(os.environ["STARTS"], "a") as file:
    file.write("x")
for size in range(1, 9):
    x = torch.ones(size << 16, device="cuda")
    triton.testing.do_bench(lambda: toy.scale(x))
"""


def test_calls_that_wait_for_the_gpu_do_not_each_cost_a_run_of_the_script(tmp_path):
    project = Project(tmp_path)
    project.environment["STARTS"] = str(starts := tmp_path / "starts")
    scale = "def scale(x):\n    return x * x[0].item()"
    project.commit({"toy/__init__.py": scale, "bench/b.py": WAITING})
    run = project.report("table", "--processes", 1, "--script", "bench/b.py")
    rows = json.loads((run.out / "table.json").read_text())["rows"]
    assert (run.status, sum(row["seconds"] > 0 for row in rows)) == (0, 8), run.stdout
    assert len(starts.read_text()) < 8
