"""Triton's real compiler, in workers of one revision after another."""

import re

import pytest

pytest.importorskip("triton")

from support.triton_workers import Workers

RUN = """
from kernels import kernel
{before}
asm = kernel[(1,)](X).asm
result = asm["ttir"].count("math.sin"), len(seen.front_ends), len(seen.back_ends), asm["ttir"]
"""
KERNEL = """
import sizes
{names}
@triton.jit
def sines(v, STEPS: tl.constexpr = {default}):
    for _ in tl.static_range({steps}):
        v = tl.sin(v)
    return v

@triton.jit
def kernel(x):
    tl.store(x, sines(tl.load(x)))
"""
WAYS = {
    "module": {"steps": "sizes.STEPS"},
    "class": {"steps": "sizes.Sizes.STEPS"},
    "default": {"names": "N = sizes.STEPS", "default": "N", "steps": "STEPS"},
    "global": {"names": "N = sizes.STEPS", "steps": "N"},
}


def revision(steps, way="module", before="", **others):
    kernel = KERNEL.format(**{"names": "", "default": 0, **WAYS[way]})
    sizes = f"STEPS = tl.constexpr({steps})\nclass Sizes: STEPS = STEPS"
    files = {"kernels.py": kernel, "sizes.py": sizes}
    return files | {"main.py": RUN.format(before=before)} | others


@pytest.fixture
def work(tmp_path, monkeypatch):
    return Workers(tmp_path, monkeypatch)


@pytest.mark.parametrize("way", WAYS)
def test_a_changed_constant_gives_a_new_kernel_however_it_is_reached(work, way):
    assert [work(revision(steps, way))[0] for steps in (2, 5)] == [2, 5]


def test_a_new_revision_runs_only_the_front_end_and_a_known_one_nothing(work):
    other = revision(2, README="")
    ends = [work(files)[1:3] for files in (revision(2), other, other)]
    assert ends == [(1, 1), (1, 0), (0, 0)]


def test_a_reused_kernel_names_its_own_checkout_file_and_lines(work):
    def lines(files):
        found = re.findall(r'"([^"]+)":(\d+):\d+', work(files)[3])
        return {(file.removeprefix(f"{work.root}/"), int(line)) for file, line in found}

    first = lines(revision(2))
    assert {file for file, _ in first} == {"kernels.py"}
    assert lines(revision(2)) == lines(revision(2, README="")) == first
    lower = revision(2) | {"kernels.py": "\n" + revision(2)["kernels.py"]}
    assert lines(lower) == {(file, line + 1) for file, line in first}
    twin = revision(2, before="kernel[(1,)](X); from twin import kernel")
    assert lines(twin | {"twin.py": twin["kernels.py"]}) == {("twin.py", n) for _, n in first}


def test_a_constant_from_the_environment_is_not_kept_between_runs(work, monkeypatch):
    files = revision("int(__import__('os').environ['STEPS'])")
    for steps in (2, 5):
        monkeypatch.setenv("STEPS", str(steps))
        assert work(files)[0] == steps


@pytest.mark.parametrize("where", ["shell", "config", "benchmark"])
def test_a_cache_folder_of_the_users_is_shared_as_safely(work, monkeypatch, tmp_path, where):
    theirs = {"TRITON_CACHE_DIR": str(tmp_path / "theirs")}
    if where == "shell":
        monkeypatch.setenv(*theirs.copy().popitem())
    before = f"import os; os.environ.update({theirs})" if where == "benchmark" else ""
    sides = [revision(2, before=before), revision(5, before=before)]
    sides.append(sides[0] | {"README": ""})
    results = [work(files, theirs if where == "config" else {})[:3] for files in sides]
    assert results == [(2, 1, 1), (5, 1, 1), (2, 1, 0)]
    assert list((tmp_path / "theirs").glob("*/kernel.cubin"))


def test_what_plain_triton_left_in_the_shared_folder_is_not_used(work, tmp_path):
    plain = f"""
import os
os.environ["TRITON_CACHE_DIR"] = "{tmp_path}/cache/triton"
triton.compiler.compile = triton.compiler.compile.__wrapped__
"""
    assert work(revision(2, before=plain))[0] == 2
    assert list(tmp_path.glob("cache/triton/*/kernel.cubin"))
    assert work(revision(5))[0] == 5


def test_a_benchmark_that_empties_the_cache_compiles_in_full(work):
    cold = "import os, sizes; os.environ['TRITON_CACHE_DIR'] = sizes.__file__ + '.cache'"
    assert [work(revision(2, before=text))[2] for text in ("", cold, cold)] == [1, 1, 1]


def test_a_profiled_kernel_has_the_real_path_in_its_machine_code(work):
    files = revision(2)
    files["main.py"] += "result = asm['cubin']"
    work(files)
    for _ in range(2):
        assert work(files, real_paths=True).count(bytes(work.root))


def test_launchers_are_built_once_for_all_revisions(work):
    main = """
        build = vars(triton.runtime.build)
        driver = triton.backends.backends["nvidia"].driver.__init__.__globals__
        cache = (build.get("get_cache_manager") or driver["get_cache_manager"])("ab" * 32)
        result = cache.get_file("launcher.so") is not None
        cache.put(b"built", "launcher.so")
    """
    assert [work({"main.py": main, name: ""}) for name in "ab"] == [False, True]


def test_flashinfer_under_test_does_not_load_an_installed_wheels_kernels(work, tmp_path):
    (tmp_path / "flashinfer_jit_cache").mkdir()
    main = f"""
        import importlib.util, sys
        sys.path.append("{tmp_path}")
        result = importlib.util.find_spec("flashinfer_jit_cache") is not None
    """
    assert work({"main.py": main}, project_names=["its_user"])
    assert not work({"main.py": main}, project_names=["flashinfer"])
