"""Which ptxas a worker's Triton kernels get must not depend on what Inductor has compiled."""

import os
import subprocess
import sys

import pytest

WORKER = """
import os, sys
from torch._inductor.runtime import compile_tasks
from kernelwatch.worker.isolation import Isolation

def after_a_first_compile(*, in_worker):
    compile_tasks._set_triton_ptxas_path.cache_clear()
    if in_worker:
        Isolation()
    compile_tasks._set_triton_ptxas_path()
    return os.environ.pop("TRITON_PTXAS_PATH", None)

compile_tasks.__file__ = sys.argv[1]
assert after_a_first_compile(in_worker=False), "torch no longer brings its own"
assert after_a_first_compile(in_worker=True) is None
os.environ["TRITON_PTXAS_PATH"] = "mine"
assert after_a_first_compile(in_worker=True) == "mine"
"""


def test_inductor_does_not_change_the_assembler_and_the_user_may(tmp_path):
    pytest.importorskip("torch")
    for folder in (tmp_path / "bin", tmp_path / "_inductor/bin"):  # torch's versions differ
        folder.mkdir(parents=True)
        (folder / "ptxas").touch(0o755)
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_PTXAS_PATH"}
    file = tmp_path / "_inductor/runtime/compile_tasks.py"
    subprocess.run([sys.executable, "-c", WORKER, file], env=environment, check=True)
