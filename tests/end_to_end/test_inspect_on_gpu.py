"""What `inspect` says with no GPU, against what the GPU itself says."""

import json
import subprocess
import sys

import pytest

from support.projects import Project

pytestmark = pytest.mark.gpu

KERNELS = """
import torch
import triton
import triton.language as tl

@triton.jit
def light(x, n):
    at = tl.arange(0, 1024)
    {store}(x + at, tl.load(x + 1024 + at, at < n) * 3)

@triton.jit
def spilling(x, N: tl.constexpr):
    values = tl.load(x + tl.arange(0, N))
    tl.store(x + tl.arange(0, N), tl.exp(values - tl.max(values)) / tl.sum(values))

@triton.jit
def product(x, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    square = tl.load(x + at).to(tl.float16)
    tl.store(x + at, tl.dot(square, square))

def launch_all(x):
    return [light[(1,)](x, 1000), spilling[(1,)](x, 1 << 14, num_warps=1), product[(1,)](x, 128)]
"""
SCRIPT = """
import json, torch, kernels
built = kernels.launch_all(torch.ones(1 << 14, device="cuda"))
if __import__("sys").argv[1:]:
    print(json.dumps({k.name: [k.n_regs, k.n_spills, k.metadata.shared] for k in built}))
"""
BENCHMARK = """
import torch, kernels
from kernelwatch import KernelBenchmark

class Light(KernelBenchmark):
    def inputs(self):
        return (torch.zeros(2048, device="cuda"),)

    def call(self, x):
        kernels.light[(1,)](x, 1000)
"""


@pytest.fixture
def own_architecture():
    import torch

    from kernelwatch.machine_code.architectures import ARCHITECTURES

    name = "sm_{}{}".format(*torch.cuda.get_device_capability())
    if torch.version.hip or name not in ARCHITECTURES:
        pytest.skip("needs an NVIDIA GPU that can be pretended")
    return name


def test_registers_spills_and_shared_memory_are_those_that_the_gpu_reports(
    tmp_path, own_architecture
):
    project = Project(tmp_path)
    project.commit({"kernels.py": KERNELS.format(store="tl.store"), "launch.py": SCRIPT})
    command = [sys.executable, "launch.py", "report"]
    real = json.loads(subprocess.check_output(command, cwd=project.root))
    run = project.report("inspect", "--all", "--script", "launch.py", "--arch", own_architecture)
    said = {
        kernel["name"]: [kernel["head"][n] for n in ("registers", "spills", "shared_memory")]
        for kernel in run.comparison["inspection"]["kernels"]
    }
    assert said == real and real["spilling"][1] > 0 and real["product"][2] > 0


def test_continuous_times_its_own_gpu_and_inspects_the_other_architectures(
    tmp_path, own_architecture
):
    others = [name for name in ("sm_80", "sm_100", "gfx942") if name != own_architecture]
    project = Project(tmp_path, architectures=[own_architecture, *others]).pull_request(
        {"kernels.py": KERNELS.format(store="tl.store"), "benchmarks/light.py": BENCHMARK},
        {"kernels.py": KERNELS.format(store="tl.atomic_add")},
    )
    run = project.continuous("--quick")
    assert run.comparison["device"]["kind"] == "gpu" and len(run.cases) == 1
    kernels = run.comparison["inspection"]["kernels"]
    assert [kernel["architecture"] for kernel in kernels] == others
    assert all("new atomics" in " ".join(kernel["harms"]) for kernel in kernels)
    assert "1 kernel's code looks worse" in " ".join(run.stdout.split())
