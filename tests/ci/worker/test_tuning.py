"""Triton's real Autotuner under a worker's management, with its kernel and its clock faked."""

import runpy
import subprocess
import sys

import pytest

from kernelwatch.internals.triton import tuned_source

pytest.importorskip("triton")

SCRIPT = """
import fcntl, sys
from pathlib import Path
from kernelwatch.worker.tuning import Tuning

folder = Path(sys.argv[1])
tuning = Tuning(folder, folder)

import triton
import triton.language as tl

@triton.jit
def kernel(m, k, BLOCK: tl.constexpr):
    pass

launches = []
kernel.run = lambda m, k, BLOCK, **_: launches.append((m, BLOCK))

def clock(launch, quantiles):
    try:
        fcntl.flock((folder / "gpu.lock").open(), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        print("alone", end=" ")
    launch()
    m, block = launches[-1]
    return [abs(m - block)] * 3

configs = [triton.Config({"BLOCK": block}) for block in (16, 128)]
# Triton 3.2's `autotune` drops `do_bench`, and then asks for a GPU.
tuned = triton.runtime.Autotuner(kernel, kernel.arg_names, configs, ["k"], [], [], do_bench=clock)
for m in (16, 128):
    tuning.begin_case(f"m={m}")
    with tuning.holding_gpu():
        tuned.run(m, 64)
    print(tuning.choices()["kernel"].split(",")[0])
    tuning.end_case()
"""


def test_each_case_tunes_for_itself_alone_and_later_workers_reuse_it(tmp_path):
    (tmp_path / "worker.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "worker.py", tmp_path]
    first, second = (subprocess.check_output(command, text=True).splitlines() for _ in range(2))
    assert first == ["alone alone BLOCK: 16", "alone alone BLOCK: 128"]
    assert second == ["BLOCK: 16", "BLOCK: 128"]


KERNELS = """
import triton
import triton.language as tl
{comment}
WIDTH = tl.constexpr({width})

@triton.jit
def innermost(x):
    return x + {addend}

@triton.jit
def inner(x):
    return innermost(x) * WIDTH

@triton.jit
def kernel(x):
    tl.store(x, inner(tl.load(x)))

kernel = triton.runtime.Autotuner(kernel, ["x"], [triton.Config({{}})], [], [], [], do_bench=print)
"""


def test_kept_timings_follow_all_that_a_kernel_calls_and_names_but_not_its_line(tmp_path):
    def source(**changes):
        file = tmp_path / f"{next(iter(changes), 'plain')}.py"
        file.write_text(KERNELS.format(**{"comment": "", "width": 4, "addend": 1, **changes}))
        return tuned_source(runpy.run_path(str(file))["kernel"])

    assert source() == source(comment="\n# Moved down.\n")
    assert source(addend=2) != source() != source(width=8)
