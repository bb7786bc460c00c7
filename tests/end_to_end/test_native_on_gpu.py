"""A project that runs nvcc itself, on a header that no trace sees it read."""

import shutil

import pytest

from support.projects import Project

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")]

HEADER = """
__global__ void twice(const float* x, float* y) {{
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    for (int pass = 0; pass < {passes}; pass++) {{
        ((volatile float*)y)[at] = 2 * ((const volatile float*)x)[at];
    }}
}}
"""
LAUNCHER = """
#include "twice.cuh"
extern "C" void launch(float* x, float* y, int count, cudaStream_t stream) {
    twice<<<count / 256, 256, 0, stream>>>(x, y);
}
"""
LIBRARY = """
import ctypes, functools, os, pathlib, subprocess, torch

@functools.cache
def library():
    built = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], "twice.so")
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        source = pathlib.Path(__file__).with_name("launch.cu")
        partial = built.with_suffix(f".{os.getpid()}")
        command = ["nvcc", "-arch=native", "-shared", "-Xcompiler=-fPIC", source, "-o", partial]
        subprocess.run(command, check=True)
        partial.rename(built)
    return ctypes.CDLL(str(built))

def twice(x):
    y, address = torch.empty_like(x), ctypes.c_void_p
    stream = address(torch.cuda.current_stream().cuda_stream)
    library().launch(address(x.data_ptr()), address(y.data_ptr()), len(x), stream)
    return y
"""
BENCHMARK = """
import sample, torch
from kernelwatch import KernelBenchmark

class Twice(KernelBenchmark):
    def inputs(self): return torch.randn(1 << 22, device=self.device)
    def call(self, x): return sample.twice(x)
"""


def test_a_slower_header_is_blocked_and_counts_as_measured(tmp_path):
    base = {
        "sample/__init__.py": LIBRARY,
        "sample/launch.cu": LAUNCHER,
        "sample/twice.cuh": HEADER.format(passes=1),
        "benchmarks/b.py": BENCHMARK,
    }
    head = {"sample/twice.cuh": HEADER.format(passes=8)}
    run = Project(tmp_path).pull_request(base, head).continuous()
    assert run.status == 1, run.stdout + run.stderr
    assert [(c["verdict"], c["edited"]) for c in run.cases.values()] == [("slower", False)]
    assert not run.comparison.get("unmeasured")
