import runpy

import pytest

from kernelwatch.machine_code.cubin import machine_code_hash
from kernelwatch.profiling.triton_kernels import (
    build_of,
    describe_config,
    recording_triton_launches,
)

triton = pytest.importorskip("triton")

KERNEL = """
import triton
import triton.language as tl
{comment}
@triton.jit
def add(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)) + {addend})
"""


def build(path, comment="", addend=1):
    path.write_text(KERNEL.format(comment=comment, addend=addend))
    signature = {"x": "*fp32", "BLOCK": "constexpr"}
    if triton.__version__.startswith("3.2."):
        del signature["BLOCK"]
    source = triton.compiler.ASTSource(runpy.run_path(str(path))["add"], signature, {"BLOCK": 256})
    return triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32))


def test_machine_code_is_the_same_after_a_move_and_differs_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    original = build(tmp_path / "a.py")
    moved = build(tmp_path / "moved.py", comment="# two more\n# lines\n")
    edited = build(tmp_path / "c.py", addend=2)
    assert original.kernel != moved.kernel
    hashes = [machine_code_hash(build_of(kernel)) for kernel in (original, moved, edited)]
    assert hashes[0] == hashes[1] != hashes[2]
    assert describe_config(original) == "BLOCK=256, num_warps=4, num_stages=3"


def test_a_first_launch_has_its_spills_and_no_bare_address(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    kernel = build(tmp_path / "a.py")
    monkeypatch.setattr(type(kernel), "launch_metadata", lambda *_: None)  # it would load it
    with recording_triton_launches() as launches:
        kernel.launch_metadata((1,), None, 0x7F0000000000, 256)
        kernel.n_spills = 6  # as loading it on a GPU does
    assert [(each.name, each.spills, each.arguments) for each in launches] == [("add", 6, {})]
