"""Real kernels, compiled for an H100 and disassembled. No GPU is needed."""

import runpy
import subprocess

import pytest

from kernelwatch.machine_code import listings, tools
from kernelwatch.machine_code.cubin import Build, code_sections, machine_code_hash
from kernelwatch.machine_code.diff import diff_listings
from kernelwatch.machine_code.listings import Line
from kernelwatch.profiling.triton_kernels import build_of
from kernelwatch.runner.execute import code_changes
from kernelwatch.runner.execute.code_changes import CodeChanges
from kernelwatch_reports.render.instructions import mix_differences

triton = pytest.importorskip("triton", minversion="3.3")

KERNEL = """
import triton
import triton.language as tl
{above}
@triton.jit
def scale(x, y):
    at = tl.arange(0, 4096)
    values = tl.load(x + at)
    {body}
    tl.store(y + at, values)
"""
PRODUCT = "m = values.reshape(64, 64); values = {}.reshape(4096).to(tl.float16)"


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))

    def compile_kernel(body="values *= 3", above="", aligned=(0, 1), **options):
        path = tmp_path / f"kernel{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text(KERNEL.format(above=above, body=body))
        hints = {(at,): [["tt.divisibility", 16]] for at in aligned}
        kernel = runpy.run_path(str(path))["scale"]
        source = triton.compiler.ASTSource(kernel, {"x": "*fp16", "y": "*fp16"}, {}, hints)
        target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
        return build_of(triton.compile(source, target=target, options=options))

    return compile_kernel


def as_listed(build):
    return {"name": "scale", "code_hash": machine_code_hash(build), "builds": [build]}


def compare(before, after, changes=None):
    base, head = as_listed(before), as_listed(after)
    assert (changes or CodeChanges()).describe([base], [head]) == []
    assert "builds" not in base | head
    mix = mix_differences(base.get("instructions", {}), head.get("instructions", {}))
    return [difference.words for difference in mix], head.get("code_diffs")


def changed_lines(diff):
    return [line for line in diff.splitlines() if line[0] in "+-"]


def test_lost_vectorisation_is_narrower_loads_in_every_language(build):
    words, diffs = compare(build(), build(aligned=[1]))
    assert words[0] == "narrower loads (128 → 16 bits)"
    assert "-LDG.E.128 R, [R.64]" in diffs["SASS"] and "+LDG.E.U16 R, [R.64]" in diffs["SASS"]
    # Triton 3.9's line table puts the loads on the line that uses their values.
    assert diffs["SASS"].startswith(("@@ kernel1.py:8\n", "@@ kernel1.py:9\n"))
    assert "-ld.global.v4.b32" in diffs["PTX"] and "tt.divisibility" in diffs["TTGIR"]


def test_a_spill_is_new_local_memory(build):
    body = "values = values.to(tl.float32); values = (values / tl.sum(values)).to(tl.float16)"
    words, _ = compare(build(body, num_warps=1), build(body, num_warps=1, maxnreg=32))
    assert any(each.startswith("new spills") for each in words)


def test_a_product_that_left_the_tensor_cores_is_named(build):
    words, _ = compare(build(PRODUCT.format("tl.dot(m, m)")), build(PRODUCT.format("(m * m)")))
    assert words[0].startswith("no tensor-core instructions")


def test_only_the_real_change_shows_though_lines_moved_and_values_were_renumbered(build):
    before = build("values = values * 3 + 1")
    after = build("other = values * 5; values = other + 1", above="# two more\n# lines\n")
    _, diffs = compare(before, after)
    assert all(line[1:].startswith("HFMA2") for line in changed_lines(diffs["SASS"]))
    assert all("arith.constant" in line for line in changed_lines(diffs["TTGIR"]))
    assert all(map(changed_lines, diffs.values()))


def test_the_same_code_is_not_disassembled(build, monkeypatch):
    monkeypatch.setattr(listings, "run_tool", pytest.fail)
    assert compare(build(), build(above="# moved\n")) == ([], None)


def test_a_run_holds_each_diff_once_and_all_within_its_limit(build, monkeypatch):
    monkeypatch.setattr(code_changes, "MAX_BYTES_OF_ALL_DIFFS", 2 * 1500)
    changes, before, after = CodeChanges(shards=2), build(), build(aligned=[])
    words, diffs = compare(before, after, changes)
    assert 1000 < sum(len(diff.encode()) for diff in diffs.values()) <= 1500
    assert compare(before, after, changes) == (words, None)


def test_what_was_read_ahead_is_not_disassembled_again(build, monkeypatch):
    changes, before, after = CodeChanges(), build(), build(aligned=[])
    changes.read_ahead([([as_listed(before)], [as_listed(after)])])
    monkeypatch.setattr(tools, "_copies", lambda name: [])
    assert "LDG.E" in compare(before, after, changes)[1]["SASS"]


def test_code_that_cannot_be_read_becomes_a_note(build, monkeypatch):
    changes, base, head = CodeChanges(), as_listed(build()), as_listed(build(aligned=[]))
    monkeypatch.setattr(tools, "_copies", lambda name: [])
    changes.read_ahead([([base], [head])])
    (note,) = changes.describe([base], [head])
    assert "nvdisasm was not found" in note and "instructions" not in head


def test_one_function_of_a_native_cubin_is_read_alone(tmp_path):
    entry = ".visible .entry {}(.param .u64 p) {{ .reg .b64 a; ld.param.u64 a, [p]; {} ret; }}\n"
    bodies = {"narrow": "st.global.u8 [a], 1;", "wide": "st.global.u64 [a], a;"}
    source = "".join(entry.format(*each) for each in bodies.items())
    (tmp_path / "a.ptx").write_text(f".version 8.0\n.target sm_90\n.address_size 64\n{source}")
    ptxas = tools._copies("ptxas")[0]
    subprocess.run([ptxas, "-arch=sm_90", "a.ptx", "-o", "a.cubin"], cwd=tmp_path, check=True)
    cubin = (tmp_path / "a.cubin").read_bytes()
    assert set(code_sections(cubin)) == set(bodies)
    counts = [listings.instruction_counts(listings.sass(Build(cubin, name))) for name in bodies]
    assert [[op for op in each if "STG" in op] for each in counts] == [["STG.E.U8"], ["STG.E.64"]]


def test_an_instruction_that_moved_shows_only_if_it_left_its_block():
    def diff(*listings):
        lines = ([Line(text) for text in listing.split()] for listing in listings)
        return changed_lines(diff_listings(*lines, limit=1000, scheduled=True))

    assert diff("A B C D label: E", "B C D A label: E") == []
    assert diff("A B C D label: E", "B C D label: E A") == ["-A", "+A"]
