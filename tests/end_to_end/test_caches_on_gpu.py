"""A constant that Triton's key misses, in launched and tuned kernels on a real GPU."""

import pytest

from support.projects import Project

pytestmark = pytest.mark.gpu

KERNELS = """
import torch
import triton
import triton.language as tl

import sizes


@triton.jit
def changed(x, y, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + offsets)
    for _ in tl.static_range(sizes.STEPS):
        value = tl.sin(value)
    tl.store(y + offsets, value)


@triton.autotune([triton.Config(dict(BLOCK=block)) for block in (512, 1024, 2048)], key=[])
@triton.jit
def tuned(x, y, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, tl.load(x + offsets) + 1)


def run(name, x):
    y = torch.empty_like(x)
    if name == "changed":
        changed[(len(x) // 1024,)](x, y, 1024)
    else:
        tuned[lambda meta: (len(x) // meta["BLOCK"],)](x, y)
    return y
"""
BENCHMARKS = """
import torch

import sample
from kernelwatch import KernelBenchmark


class K(KernelBenchmark):
    params = ["changed", "tuned"]

    def inputs(self, name):
        return name, torch.randn(1 << 22, device=self.device)

    def call(self, name, x):
        return sample.run(name, x)
"""
SIZES = "import triton.language as tl\nSTEPS = tl.constexpr({})\n"


def test_each_side_runs_its_own_kernel_and_shares_what_is_unchanged(tmp_path):
    project = Project(tmp_path)
    project.environment["TRITON_CACHE_DIR"] = str(store := tmp_path / "triton")
    base = {"sample.py": KERNELS, "sizes.py": SIZES.format(1), "benchmarks/b.py": BENCHMARKS}
    project.pull_request(base, {"sizes.py": SIZES.format(20)})
    for _ in range(2):  # the second head is a new revision with nothing new to compile or tune
        cases = project.continuous("main", "HEAD").cases
        changed, tuned = (cases[f"b.K.track_time('{name}')"] for name in ("changed", "tuned"))
        assert (changed["verdict"], tuned["verdict"]) == ("slower", "unchanged")
        assert tuned["head"]["fingerprint"] == tuned["base"]["fingerprint"] is not None
        # The changed kernel is built for each side, and again in fp64 to find its error.
        assert [len(list(store.glob(f"*/{n}.cubin"))) for n in ("changed", "tuned")] == [4, 3]
        assert len(list(tmp_path.glob("cache/tuning/*/*"))) == 3
        project.commit({"README": "Text."})
    assert list(store.glob("*/*.so"))
