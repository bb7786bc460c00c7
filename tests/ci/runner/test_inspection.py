"""From launches and builds to a kernel's verdict. Nothing is compiled."""

from types import SimpleNamespace

import pytest

from kernelwatch.inspecting.evidence import Compiled, Launch, Outcome, Recording
from kernelwatch.machine_code.cubin import Build
from kernelwatch.runner.execute.code_changes import CodeChanges
from kernelwatch.runner.inspection import native
from kernelwatch.runner.inspection.conclusion import conclude
from kernelwatch.runner.inspection.pairs import most_telling_first, pairs_of
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison, Inspection, LaunchedKernel, Revision
from kernelwatch_reports.render.inspection import harms_between


def launch(key, block, name="kernel", *, is_trial=False):
    return Launch(key, ("a.py", name), {"BLOCK": str(block)}, {}, {}, [1], is_trial)


def pairs(base, head):
    (found,) = pairs_of(*(Recording({"test": Outcome(side)}) for side in (base, head))).values()
    return found


def concluded(base, head, **spills):
    builds = {key: Compiled({"code_hash": str(n), "spills": n}) for key, n in spills.items()}
    return conclude(("a.py", "kernel"), "sm_90", pairs(base, head), builds, None, CodeChanges())


def test_a_tuners_configs_are_paired_by_their_values_whatever_their_order():
    found = pairs([launch("a", 32), launch("b", 64)], [launch("B", 64), launch("A", 32)])
    assert {pair.keys for pair in found} == {("a", "A"), ("b", "B")}


def test_a_renamed_kernel_is_compared_with_the_one_that_it_replaces():
    assert [p.keys for p in pairs([launch("a", 1, "old")], [launch("b", 1, "new")])] == [("a", "b")]


@pytest.mark.parametrize(("is_trial", "first"), [(False, "256"), (True, "32")])
def test_the_largest_tile_is_compiled_first_unless_a_tuner_may_pass_it_over(is_trial, first):
    head = [launch(str(size), size, is_trial=is_trial) for size in (8, 32, 256)]
    assert next(most_telling_first(pairs([], head))).head.key == first


def test_equal_code_is_the_same_only_once_every_build_that_may_differ_is_compiled():
    sides = [launch("a", 32), launch("b", 64)], [launch("A", 32), launch("B", 64)]
    partly = concluded(*sides, a=0, A=0)
    assert (partly.verdict, partly.uncompiled) == ("unknown", 1)
    assert concluded(*sides, a=0, A=0, b=0, B=0).verdict == "same"
    assert concluded(*sides, a=0, A=0, b=0, B=9).harms == ["new spills (0 → 9 registers)"]


def test_a_config_or_a_kernel_that_head_no_longer_launches_is_not_the_same():
    base = [launch("a", 32), launch("b", 64)]
    assert [concluded(base, head).verdict for head in (base[:1], [])] == ["changed", "removed"]


@pytest.mark.parametrize(
    ("base", "head", "harm"),
    [
        ({"spills": 100}, {"spills": 110}, None),
        ({"occupancy": 0.5}, {"occupancy": 0.44}, None),
        ({"occupancy": 0.5}, {"occupancy": 0.25}, "lower occupancy"),
        ({"HGMMA.64": 4}, {"FFMA": 64}, "no tensor-core instructions"),
        ({"v_mfma_f32_32x32x8_f16": 4}, {"v_fma_f32": 64}, "no tensor-core instructions"),
        ({"buffer_load_dwordx4": 2}, {"buffer_load_ushort": 16}, "narrower loads (128 → 16"),
        ({"FADD": 90, "IADD3.X": 2}, {"FADD": 90, "IADD3.X": 30}, "more 64-bit integer"),
        ({"FADD": 90, "IADD3.X": 10}, {"FADD": 360, "IADD3.X": 40}, None),
    ],
    ids=str,
)
def test_only_what_an_engineer_would_look_at_is_a_harm(base, head, harm):
    def kernel(facts):
        is_field = facts.keys() <= {"spills", "occupancy"}
        return LaunchedKernel(name="k", **(facts if is_field else {"instructions": facts}))

    found = [words for _, words in harms_between(kernel(base), kernel(head))]
    assert [words[: len(harm or "")] for words in found] == ([harm] if harm else [])


def test_an_extensions_kernels_are_compared_for_the_architectures_that_it_holds(
    tmp_path, monkeypatch
):
    triton = pytest.importorskip("triton", minversion="3.3")
    global tl
    import triton.language as tl

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))

    @triton.jit
    def fill(x, ATOMIC: tl.constexpr):
        tl.atomic_add(x, 1.0) if ATOMIC else tl.store(x, 1.0)

    def held(is_atomic):
        source = triton.compiler.ASTSource(fill, {"x": "*fp32"}, {"ATOMIC": is_atomic})
        target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
        return {"fill": Build(triton.compile(source, target=target).asm["cubin"], "fill")}

    libraries = {"base": {"sm_80": held(False), "sm_86": held(False)}}
    libraries["head"] = {"sm_80": held(True), "sm_86": held(False)}
    monkeypatch.setattr(native, "builds_by_architecture", lambda p: libraries[p.split("/")[-2]])
    sides = []
    for side in libraries:
        (tmp_path / side).mkdir()
        (tmp_path / side / "_C.so").touch()
        sides.append(SimpleNamespace(rules=SimpleNamespace(import_path=[tmp_path / side])))
    changed, same = native.native_kernels(*sides, CodeChanges())
    assert (changed.architecture, changed.harms) == ("sm_80", ["new atomics (0 → 1)"])
    assert (same.architecture, same.verdict) == ("sm_86", "same")


@pytest.mark.parametrize(
    ("left", "is_amber"),
    [({"files_left": 9, "covered": True}, False), ({"files_left": 1}, True), ({}, False)],
)
def test_files_that_were_left_are_a_doubt_unless_the_change_was_covered(left, is_amber):
    found = Inspection(architectures=["sm_90"], **left)
    report = Comparison(schema=1, base=Revision(), head=Revision(), cases=[], inspection=found)
    kinds = [finding.kind for finding in findings.of(report)]
    assert (findings.Kind.TESTS_LEFT in kinds) == is_amber
