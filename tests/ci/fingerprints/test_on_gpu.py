"""Equal work has equal fingerprints in two processes, and no change in the catalogue has."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ci.fingerprints import catalogue
from kernelwatch.fingerprints.fingerprint import PARTS, Fingerprint, difference

pytestmark = pytest.mark.gpu

NVCC = shutil.which("nvcc")
SIDES = ("base", "head")


def run_together(commands):
    processes = [subprocess.Popen(command, env=env) for command, env in commands]
    assert [process.wait(timeout=400) for process in processes] == [0] * len(processes)


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs clusters and TMA")
    folder = tmp_path_factory.mktemp("fingerprints")
    source = Path(catalogue.__file__).with_name("native.cu")
    build = [NVCC, "-arch=native", "-shared", "-Xcompiler", "-fPIC", source]
    run_together(
        (
            [
                *build,
                f"-DADDEND={addend}",
                f"-DKERNEL=add{min(addend, 1)}",
                "-o",
                folder / f"native{addend}.so",
            ],
            None,
        )
        for addend in range(3 if NVCC else 0)
    )
    run_together(
        (
            [sys.executable, catalogue.__file__, side, folder],
            {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(folder / f"inductor-{side}")},
        )
        for side in SIDES
    )
    return [pickle.loads((folder / side).read_bytes()) for side in SIDES]


@pytest.mark.parametrize("name", catalogue.WORK)
def test_the_sides_differ_in_what_was_changed_and_in_nothing_before_it(sides, name):
    work = catalogue.WORK[name]
    if work.is_native and not NVCC:
        pytest.skip("needs nvcc")
    base, head = (side[name] for side in sides)
    assert isinstance(base, Fingerprint), base
    assert isinstance(head, Fingerprint), head
    found = difference(base, head)
    if work.finding is None:
        assert found is None
        assert base.digest == head.digest is not None
    else:
        assert PARTS.get(work.finding, work.finding) in (found or "nothing")
        assert head.digest is None or head.digest != base.digest
