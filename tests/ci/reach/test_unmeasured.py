"""Which changes are named as unmeasured. A line that ends in `# ran` stands for one in a trace."""

import runpy
import sys
from dataclasses import replace

import pytest

from kernelwatch.reach.coverage import coverage
from kernelwatch.reach.project import Project
from kernelwatch.reach.reached import Reached, Seen
from kernelwatch.reach.tables import are_all_read, entries_in, words_in
from kernelwatch.reach.unmeasured import missed_changes
from kernelwatch.tracing.tracer import Tracer
from kernelwatch.verdicts.shards import merge
from kernelwatch_reports.comparison import Shard, Unmeasured
from support.comparisons import comparison, timed
from support.reach import side

OPS = '''
    """Operators."""
    import logging, torch, triton, triton.language as tl
    from .other import fast as chosen

    BLOCK = 128
    SPARE = 4
    TILES = {64: 1, 4096: 8}
    AUTHORS = ["a"]

    @triton.jit
    def add_kernel(x, EVEN: tl.constexpr):  # compiled
        WIDTH: tl.constexpr = 8
        STEP: tl.constexpr = 3
        if EVEN:
            v = tl.load(x + STEP)  # compiled
        else:
            v = tl.load(x, mask=x < WIDTH)
        tl.store(x, twice(v))  # compiled
        if EVEN:
            return
        tl.store(x + 1, v)

    @triton.jit
    def twice(v):  # compiled
        return v * 2 * lanes()  # compiled

    @triton.constexpr_function
    def lanes():
        return half() * 2

    @triton.constexpr_function
    def half():
        return 16

    @triton.constexpr_function
    def unused():
        return 17

    @triton.jit
    def rope_kernel(x):
        tl.store(x, tl.cos(x) * SPARE)

    def warps(n):
        return 4 if n < 99 else 8

    def add(x):
        if x.ndim != 2:  # ran
            raise ValueError("Two, please.")
        if x.numel() < 64:  # ran
            return x + 1
        try:
            add_kernel[(TILES[4096],)](x, BLOCK)  # ran
        except OSError:
            logging.info("No.")
        return x  # ran

    def rope(x):
        rope_kernel[(1,)](x, num_warps=warps(len(x)))
        return chosen(x)

    def wrapper(x):
        return rope(x)

    def version():
        return "1"

    class Block(torch.nn.Module):
        def forward(self, x):
            return self.a(x)

        def extra_repr(self):
            return "a"
'''
CUDA = """
    // Two kernels.
    __global__ void __launch_bounds__(256) copy(float* x) {
        x[0] = 1;
    }
    __global__ void scan(float* x) {
        x[0] = 2;
    }
"""
FILES = {
    "lib/__init__.py": "",
    "lib/ops.py": OPS,
    "lib/other.py": "def fast(x): return x\ndef slow(x): return x",
    "lib/table.json": '{"tile": 64}',
    "lib/README.md": "Words.",
    "csrc/ops.cu": CUDA,
    "tests/test_ops.py": "import torch\ndef test_it(): torch.ones(1)",
    "tests/utils.py": "import torch\ndef make(): return torch.ones(1)",
    "examples/train.py": "import torch\ndef train(): return torch.ones(1)",
    "benchmarks/b.py": "import torch\ndef unused(): return torch.ones(1)",
    ".github/labels.yml": "a: 1",
    "requirements.txt": "triton==3.6.0\ntorch>=2.4\ntorchvision==0.1",
}


@pytest.fixture
def named(tmp_path):
    def find(edits, files=FILES, ran=("3.6.0", "3.6.0"), is_built=True, **seen):
        after = dict(files)
        for file, old, new in edits:
            assert old in after.get(file, "")
            after[file] = after.get(file, "").replace(old, new)
        base, head = side(tmp_path / "base", files, **seen), side(tmp_path / "head", after, **seen)
        versions = tuple({"triton": v, "cuda_tile": v, "torch": "2.11.0+cu130"} for v in ran)
        changed = [file for file in after if after[file] != files.get(file)]
        found, _ = missed_changes(changed, base, head, lambda: versions, is_built=is_built)
        return [(each.kind, each.name) for each in found]

    return find


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("tl.cos(x)", "tl.cos(tl.sin(x))", ("kernel", "rope_kernel")),
        ("constexpr = 8", "constexpr = 16", ("compiled_out", "add_kernel")),
        ("x < WIDTH", "x <= WIDTH", ("compiled_out", "add_kernel")),
        ("tl.store(x + 1, v)", "tl.store(x + 2, v)", ("compiled_out", "add_kernel")),
        ("x.numel() < 64", "x.numel() < 4096", ("branch", "add")),
        ("return x + 1", "return (x + 1).clone()", ("branch", "add")),
        ("        if x.numel() < 64:  # ran\n            return x + 1\n", "", ("removed", "add")),
        ("def version", "def gelu(x): return x * x\n    def version", ("function", "gelu")),
        ("return 17", "return 18", ("function", "unused")),
        ("4 if n", "1 if n", ("function", "warps")),
        ("return rope(x)", "return rope(rope(x))", ("function", "wrapper")),
        ("self.a(x)", "self.a(self.a(x))", ("function", "Block.forward")),
        ("SPARE = 4", "SPARE = 5", ("constant", "SPARE")),
        ("64: 1", "64: 2", ("data", "TILES")),
        ("fast as chosen", "slow as chosen", ("constant", "chosen")),
        (
            "@triton.jit\n    def rope",
            "@triton.jit(debug=True)\n    def rope",
            ("kernel", "rope_kernel"),
        ),
        ("return chosen(x)", "assert x.max() < 9\n        return chosen(x)", ("function", "rope")),
        ("def version", "def new(x): return torch.sin(x)\n    def version", ("function", "new")),
    ],
)
def test_a_change_that_no_case_reached_is_named(named, old, new, expected):
    assert named([("lib/ops.py", old, new)]) == [expected]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("lib/ops.py", "v * 2", "v + v"),
        ("lib/ops.py", "constexpr = 3", "constexpr = 5"),
        ("lib/ops.py", "return 16", "return 32"),
        ("lib/ops.py", "BLOCK = 128", "BLOCK = 256"),
        ("lib/ops.py", "return x  # ran", "return x.clone()  # ran"),
        ("lib/ops.py", "def rope(x):", 'def rope(x: torch.Tensor):\n        """Turns."""  # Why.'),
        ("lib/ops.py", "tl.cos(x) * SPARE)", "(\n tl.cos(x)\n) * SPARE)"),
        (
            "lib/ops.py",
            "def warps(n):\n        return 4 if n",
            "def warps(m):\n        return 4 if m",
        ),
        ("lib/ops.py", "def wrapper", "def renamed"),
        ("lib/ops.py", "    def wrapper(x):\n        return rope(x)\n", ""),
        ("lib/ops.py", "Two, please.", "It needs two."),
        ("lib/ops.py", 'logging.info("No.")', "return None"),
        ("lib/ops.py", "return chosen", "assert x.ndim, 'No.'\n        return chosen"),
        ("lib/ops.py", "return chosen", "if not x.ndim: raise TypeError\n        return chosen"),
        ("lib/ops.py", "return chosen", "logging.warning('Slow.')\n        return chosen"),
        ("lib/ops.py", 'return "1"', 'return "2"'),
        ("lib/ops.py", 'return "a"', 'return "b"'),
        ("lib/ops.py", '["a"]', '["a", "b"]'),
        ("lib/ops.py", "def version():", "def version(:"),
        ("lib/README.md", "Words", "More words"),
        ("lib/table.json", ": 64", ":\n  64"),
        ("csrc/ops.cu", "Two kernels.", "A pair. /* Yes. */"),
        ("tests/test_ops.py", "ones", "zeros"),
        ("tests/utils.py", "ones", "zeros"),
        ("examples/train.py", "ones", "zeros"),
        ("benchmarks/b.py", "ones", "zeros"),
        (".github/labels.yml", "1", "2"),
        ("requirements.txt", "torch>=2.4", "torch>=2.6"),
        ("requirements.txt", "vision==0.1", "vision==0.2"),
    ],
)
def test_what_was_reached_or_cannot_bear_on_the_gpu_is_not(named, file, old, new):
    assert named([(file, old, new)]) == []


def test_a_kernel_that_moves_to_another_file_is_the_same_code(named):
    kernel = "    @triton.jit\n    def rope_kernel(x):\n        tl.store(x, tl.cos(x) * SPARE)\n"
    assert named([("lib/ops.py", kernel, ""), ("lib/rope.py", "", kernel)]) == []


@pytest.mark.parametrize("edit", [("lib/table.json", "64", "32"), ("lib/ops.py", "64: 1", "64: 2")])
def test_a_table_is_measured_only_if_some_cases_work_changed(named, edit):
    assert [kind for kind, _ in named([edit])] == ["data"]
    assert named([edit], has_other_work=True) == []
    assert named([edit], has_other_work=True, is_new=True) != []


SIZED = {
    "lib/ops.py": "import torch\nT = {table}\ndef f(x):\n    return torch.cat(T[x] + 1)  # ran",
    "lib/table.json": '{{"H100": {table}}}',
}


@pytest.mark.parametrize("file", SIZED)
@pytest.mark.parametrize(
    ("after", "cases", "is_named"),
    [
        ('{"64": 2, "4096": 1}', ["f(50)"], False),
        ('{"64": 2, "4096": 2}', ["f(64)"], True),
        ('{"64": 2}', ["f(64)"], True),
        ('{"64": 2, "4096": 2}', ["f(64)", "g(64)"], True),
        ('{"64": 2, "4096": 2}', ["f(64, 4096)", "g(64, 4096)"], True),
        ('{"64": 2, "4096": 2}', ["f(64)", "f(4096)"], False),
    ],
)
def test_each_changed_entry_needs_a_case_of_its_own(tmp_path, file, after, cases, is_named):
    def reached(name, table):
        files = {n: text.format(table=table if n == file else "{}") for n, text in SIZED.items()}
        one = side(tmp_path / name, files, has_other_work=True)
        return Reached(one.project, [replace(one.cases[0], words=words_in(c)) for c in cases])

    sides = reached("base", '{"64": 1, "4096": 1}'), reached("head", after)
    found, _ = missed_changes([file], *sides, tuple, is_built=False)
    assert [each.kind for each in found] == ["data"] * is_named


def test_the_first_entries_of_an_empty_table_need_no_further_case():
    new = entries_in("{('fp8', 64): 1, ('fp4', 64): 2}")
    assert are_all_read(entries_in("{}"), new, [words_in("f('fp8', 64)"), words_in("f('fp4', 64)")])


def test_work_that_another_change_explains_measures_no_entry(named):
    edits = [("lib/ops.py", "64: 1", "64: 2"), ("lib/ops.py", "v * 2", "v + v")]
    assert named(edits, has_other_work=True) == [("data", "TILES")]


@pytest.mark.parametrize(
    ("file", "text", "is_named"),
    [
        ("setup.py", "F = ['-O3']\nsetup(ext_modules=[CUDAExtension(extra_compile_args=F)])", True),
        ("setup.py", "F = []\nif A: F.append('-O3')\nsetup(ext_modules=[Extension(F)])", True),
        ("setup.py", "V = '1.3'\nsetup(version=V, ext_modules=[Extension('a')])", False),
        ("CMakeLists.txt", 'set(CMAKE_CUDA_FLAGS "-O3")', True),
        ("CMakeLists.txt", "project(a VERSION 1.3)  # -O3", False),
        ("csrc/Makefile", "OPT = -O3\na:\n\tnvcc $(OPT) ops.cu", True),
        ("Makefile", "a:\n\tnvcc ops.cu\ntest:\n\tpytest -n 3", False),
        ("pyproject.toml", "[tool.scikit-build]\ncmake.args = ['-DFAST=3']", True),
        ("pyproject.toml", "[project]\nversion = '3'", False),
    ],
)
def test_build_flags_are_unmeasured_unless_the_sides_were_built(named, file, text, is_named):
    edit, files = [(file, "3", "0")], {**FILES, file: text}
    assert named(edit, files, is_built=False) == [("native", None)] * is_named
    assert named(edit, files) == []


def test_a_table_that_no_case_opens_is_named_whatever_else_changed(named):
    assert named([("lib/b200.json", "", "{}")], has_other_work=True) == [("data", None)]


@pytest.mark.parametrize("home", ["", "lib/"])
def test_a_table_that_only_unreached_code_reads_is_named_in_any_layout(named, home):
    files = {"lib/__init__.py": "", f"{home}k.py": "def f(): open('k.json')", f"{home}k.json": "1"}
    assert named([(f"{home}k.json", "1", "2")], files) == [("data", None)]


@pytest.mark.parametrize(
    ("name", "count"),
    [("gemm.cu.in", 1), ("k.cl", 1), ("k.mlir", 1), ("ops.pyi", 0), ("logo.png", 0), ("OWNERS", 0)],
)
def test_any_file_that_a_package_may_run_or_read_is_named(named, name, count):
    assert len(named([(f"lib/sources/{name}", "", "64")])) == count


DISPATCH = """
    import torch
    def run(x, decode=False):
        splits = 1  # ran
        warps = 4  # ran
        kernels = {torch.half: fast, torch.float: fast}  # ran
        stages = (2, 3)[x.ndim]  # ran
        options = {"tile": 64}  # ran
        if decode:  # ran
            torch.zeros(splits)
        def launch():
            return torch.ones(warps)  # ran
        if x.dtype in (torch.half, torch.bfloat16):  # ran
            return kernels[x.dtype](x, stages, **options)  # ran
        return launch()  # ran
"""


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("splits = 1", "splits = 9", "branch"),
        ("half: fast", "half: slow", "data"),
        ("(2, 3)", "(2, 5)", "data"),
        (", torch.bfloat16)", ",)", "data"),
        ("(torch.half, torch.bfloat16)", "(torch.bfloat16, torch.half)", None),
        ("warps = 4", "warps = 8", None),
        ("64", "128", None),
    ],
)
def test_a_line_that_ran_is_unmeasured_if_what_changed_in_it_may_not_have_been_used(
    named, old, new, kind
):
    edit, files = [("lib/ops.py", old, new)], {"lib/__init__.py": "", "lib/ops.py": DISPATCH}
    assert named(edit, files) == [(kind, "run")] * bool(kind)


def test_a_native_kernel_is_measured_only_if_it_was_built_and_launched(named):
    edits = [("csrc/ops.cu", "= 1", "= 3"), ("csrc/ops.cu", "= 2", "= 4")]
    seen = {"has_other_work": True, "kernels": frozenset({"_Z4copyPf"})}
    assert named(edits[:1], **seen) == []
    assert named(edits, **seen) == [("native", "scan")]
    assert named(edits[:1], **seen, is_built=False) == named(edits[:1]) == [("native", None)]


def test_other_machine_code_shows_that_a_project_compiled_its_own_native_kernel(named):
    edits = [("csrc/ops.cu", "= 1", "= 3"), ("csrc/ops.cu", "= 2", "= 4")]
    copy = frozenset({"_Z4copyPf"})
    seen = {"has_other_work": True, "kernels": copy, "rebuilt": copy, "is_built": False}
    assert named(edits[:1], **seen) == []
    assert named(edits[1:], **seen) == [("native", None)]
    assert named(edits, **seen) == [("native", "scan")]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("requirements.txt", "triton==3.6.0  # pinned"),
        ("requirements/cuda.txt", "triton == 3.6.0; sys_platform == 'linux'"),
        ("constraints.txt", "pytorch-triton==3.6.0"),
        ("pyproject.toml", 'dependencies = ["numpy", "triton~=3.6.0"]'),
        ("pyproject.toml", 'triton = { version = "3.6.0" }'),
        ("pyproject.toml", 'triton = "^3.6.0"'),
        ("setup.py", 'setup(install_requires=["triton>=3.0,<=3.6.0"])'),
        ("uv.lock", '[[package]]\nname = "triton"\nversion = "3.6.0"'),
        ("Pipfile.lock", '"triton": {"version": "==3.6.0"}'),
        ("environment.yml", "dependencies:\n  - triton=3.6.0"),
        ("environment.yml", "dependencies:\n  - triton-gpu=3.6.0"),
        (".github/workflows/ci.yml", "triton-version: ['3.5.0', '3.6.0']"),
        ("docker/Dockerfile.cuda", "ARG TRITON_VERSION=3.6.0"),
        (".github/workflows/ci.yml", "run: pip install triton==3.6.0"),
        ("requirements.txt", "cuda-tile==3.6.0"),
        ("Makefile", "MIN_TRITON = 3.6.0"),
        ("build.sh", "new_triton_version=3.6.0"),
        (".github/workflows/ci.yml", "install-triton: 3.6.0"),
        (".ci/docker/triton_version.txt", "3.6.0\n"),
    ],
)
def test_a_moved_pin_is_unmeasured_unless_the_sides_ran_those_versions(named, file, text):
    edit, files = [(file, "3.6.0", "3.7.1")], {file: text}
    assert [kind for kind, _ in named(edit, files)] == ["pin"]
    assert [kind for kind, _ in named(edit, files, ran=("3.7.1", "3.7.1"))] == ["pin"]
    assert named(edit, files, ran=("3.6.0", "3.7.1")) == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", '[project]\nname = "vector-quantize-pytorch"\nversion = "3.6.0"'),
        ("pyproject.toml", 'jax-triton = "^3.6.0"'),
        ("pins/torchbench.txt", "3.6.0"),
        ("pyproject.toml", '[project]\nname = "helion"\nversion = "3.6.0"'),
        ("uv.lock", 'name = "helion"\nversion = "3.6.0"\nsource = { editable = "." }'),
        ("requirements.txt", "open_clip_torch[training]==3.6.0"),
        ("environment.yml", "dependencies:\n  - lion-pytorch=3.6.0"),
    ],
)
def test_the_projects_version_or_a_package_whose_name_ends_alike_is_no_pin(named, file, text):
    assert named([(file, "3.6.0", "3.7.1")], {file: text}) == []


@pytest.mark.parametrize(("version", "count"), [("3.6.0", 0), ("3.7.1", 1)])
def test_a_new_file_may_pin_only_what_ran_or_what_was_pinned_before(named, version, count):
    assert len(named([("constraints.txt", "", f"triton=={version}")], {})) == count
    before = {"requirements.txt": "triton==3.6.0"}
    moved = [
        ("requirements.txt", "triton==3.6.0", ""),
        ("requirements/a.txt", "", f"triton=={version}"),
    ]
    assert len(named(moved, before, ran=("3.5.0", "3.5.0"))) == count


@pytest.mark.parametrize(
    "name", ["nvidia-cutlass-dsl[cu13]", "nvidia_cutlass_dsl", "TileLang", "quack-kernels"]
)
def test_a_kernel_compilers_or_librarys_pin_counts_too(named, name):
    found = named([("requirements.txt", "4.6", "4.7")], {"requirements.txt": f"{name}==4.6"})
    assert [kind for kind, _ in found] == ["pin"]


def test_other_versions_than_the_pinned_ones_do_not_measure_the_move(named):
    found = named([("requirements.txt", "3.6.0", "3.7.1")], ran=("3.6.0", "3.9.0"))
    assert found == [("pin", "triton 3.6.0 → 3.7.1")]


def test_shards_leave_only_what_none_of_them_reached():
    def shard(index, **lines):
        found = [Unmeasured(file="a.py", name=n, kind="branch", lines=x) for n, x in lines.items()]
        part = Shard(index=index, count=2, total_cases=2)
        return comparison(timed(f"b{index}", "unchanged", 1.0), shard=part, unmeasured=found)

    merged = merge([shard(1, f=[1, 2], g=[5], h=[7]), shard(2, f=[2, 3], h=[8])])
    assert [(each.name, each.lines) for each in merged.unmeasured] == [("f", [2])]


def test_coverage_lists_each_kernel_that_the_host_can_launch(tmp_path):
    reached = side(tmp_path, FILES, kernels=frozenset({"_Z4copyPf"}))
    found = coverage(reached.project, {"add": reached.cases[0]})
    expected = {"copy": ["add"], "scan": [], "add_kernel": ["add"], "rope_kernel": []}
    assert {kernel.name: kernel.cases for kernel in found} == expected


def test_a_case_that_base_cannot_run_measures_only_new_functions(named):
    new = (
        "lib/ops.py",
        "def version",
        "def new(x):\n        return x.sin()  # ran\n    def version",
    )
    assert named([new, ("lib/ops.py", "v * 2", "v + v")], is_new=True) == [("kernel", "twice")]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="its code has no columns")
@pytest.mark.parametrize(
    ("body", "is_named"),
    [
        ("if n > 9: return {0}\n    return 1", True),
        ("if n < 9: return {0}\n    return 1", False),
        ("if n > 9: n = {0}; n += 1", True),
        ("if n < 9: n = {0}", False),
        ("for _ in range(n - 1): n += {0}", True),
        ("return {0} if n > 9 else 1", True),
        ("return {0} if n < 9 else 1", False),
        ("return 1 if n < 9 else {0}", True),
        ("return 1 if n > 9 else {0}", False),
        ("return max(n, abs({0}) if n > 9 else -n)", True),
        ("return (\n        {0}\n        if n > 9\n        else 1\n    )", True),
        ("return (\n        {0}\n        if n < 9\n        else 1\n    )", False),
        ("return [lambda: 1, lambda: {0}][0]()", True),
        ("return [lambda: 1, lambda: n * {0}][1]()", False),
        pytest.param(
            "return [lambda: 1, lambda: {0}][1]()",
            False,
            marks=pytest.mark.xfail(
                sys.version_info[:2] == (3, 12), reason="a lambda of one constant has no columns"
            ),
        ),
        ("return [{0} if x else 0 for x in (0, 1)]", False),
        ("return n or abs({0})", True),
        ("return n and abs({0})", False),
        ("if n > 9 and abs({0}): n += 1", True),
        ("return (\n        n\n        or abs({0})\n    )", True),
        ("return 5 < n < abs({0})", True),
        ("return 0 < n < abs({0})", False),
        ("return [abs({0}) for _ in range(n - 1)]", True),
        ("return [abs({0}) for _ in range(n)]", False),
        ("def g(x): return x * {0}\n    return n", True),
        ("def g(x): return x * {0}\n    return g(n)", False),
        ("try:\n        return n\n    except OSError:\n        return abs({0})", True),
        ("try:\n        n /= 0\n    except ArithmeticError:\n        n = {0}", False),
        ("try:\n        n += 1\n    except KeyError:\n        n = {0}", True),
        ("try:\n        n += 1\n    except KeyError:\n        abs({0})\n        raise", False),
        ("try:\n        n += 1\n    except KeyError as e:\n        f(e, {0})", False),
        ("try:\n        n += 1\n    except KeyError:\n        return 'No {0}.'", False),
    ],
)
def test_a_branch_is_told_from_the_condition_on_its_line(tmp_path, body, is_named):
    def traced(number):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "lib.py").write_text(f"def f(n: 'Tensor'):\n    {body.format(number)}\n")
        function, tracer = runpy.run_path(str(folder / "lib.py"))["f"], Tracer()
        tracer.start(str(folder), [])
        with tracer.call():
            function(1)
        return Reached(Project(folder, ["lib.py"], ["."], [], ["lib.py"]), [Seen([tracer.take()])])

    found, _ = missed_changes(["lib.py"], traced(2), traced(3), tuple, is_built=False)
    assert len(found) == is_named


INDIRECT = {
    "lib/__init__.py": "",
    "lib/ops.py": """
        import torch
        class Base:
            def step(self): return torch.ones(self.size)
        class Between(Base): pass
        class Callable:
            def __call__(self, x): return torch.sin(x)
        made = Callable()
        TABLE = {"a": made}
        def plain(n: int): return torch.ones(rounded(n))
        def rounded(n: int): return n + 1
    """,
    "lib/far.py": """
        from .ops import Between, TABLE, made as other
        from . import ops
        class Child(Between):
            def __init__(self): super().__init__(size=1)
        def by_value(x): return other(x, 1)
        def by_table(x): return TABLE["a"](x, 1)
        def by_module(x): return ops.made(x, 1)
        def a(x): return b(x, 1)
        def b(x): return c(x)
        def c(x): return d(x)
        def d(x): return e(x)
        def e(x): return other(x)
        class Config:
            def rows(self): return 1
        def configured(x): return other(x, Config())
        def generate(code): code.append("x = tl.load(p + 1)")
        class Meter:
            def add(self, n): self.total += 1
        def title(text): return text.center(1)
    """,
}


@pytest.mark.parametrize(
    ("start", "name"),
    [
        ("size=", "Child.__init__"),
        ("by_value(x): return other(x, ", "by_value"),
        ('["a"](x, ', "by_table"),
        ("ops.made(x, ", "by_module"),
        ("b(x, ", "a"),
        ("rows(self): return ", "Config.rows"),
        ("p + ", "generate"),
        ("n + ", "rounded"),
        ("total += ", None),
        ("center(", None),
    ],
)
def test_code_bears_on_the_gpu_however_indirectly_it_leads_to_work_or_serves_it(named, start, name):
    file = next(file for file, text in INDIRECT.items() if f"{start}1" in text)
    found = named([(file, f"{start}1", f"{start}2")], INDIRECT)
    assert found == [("function", name)] * bool(name)


SETS_UP = """
    import logging, os, torch
    from os import environ
    from torch.backends import cudnn
    FAST = True
    cudnn.allow_tf32 = FAST
    def unused(): torch.set_num_threads(1)
    def configure():
        torch.set_flush_denormal(True)  # prepared
    def op(x):
        return x  # ran
    pass
"""


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("pass", "torch.backends.cudnn.benchmark = True", "torch.backends.cudnn.benchmark"),
        ("pass", "torch.use_deterministic_algorithms(True)", "torch.use_deterministic_algorithms"),
        ("pass", "if FAST: torch.set_default_dtype(torch.half)", "torch.set_default_dtype"),
        ("pass", "os.environ['TRITON_DEBUG'] = '1'", "os.environ['TRITON_DEBUG']"),
        ("pass", "environ['TRITON_DEBUG'] = '1'", "environ['TRITON_DEBUG']"),
        ("pass", "os.environ.setdefault('TRITON_DEBUG', '1')", "os.environ.setdefault"),
        ("pass", "setattr(cudnn, 'enabled', False)", "cudnn"),
        ("pass", "unused()", "torch.set_num_threads"),
        ("cudnn.allow_tf32 = FAST", "", "cudnn.allow_tf32"),
        ("FAST = True", "FAST = False", "cudnn.allow_tf32"),
        ("denormal(True)", "denormal(False)", "torch.set_flush_denormal"),
        ("pass", "logging.root.setLevel(10)", None),
        ("pass", "torch.library.define('a::b', '() -> ()')", None),
        ("pass", "op.is_fast = True", None),
        ("pass", "import os as _os; _os.environ['A'] = '1'", "_os.environ['A']"),
        ("pass", "torch.manual_seed(0)", None),
        ("pass", "torch._dynamo.allow_in_graph(op)", None),
        ("True)  #", "True); y[torch.isnan(y)] = 0  #", None),
        ("True)  #", "True); torch.diagonal(y)[:] = 0  #", None),
        ("True)  #", "True); torch.index_put_(y, i, v)  #", None),
    ],
)
def test_a_setting_for_the_whole_process_is_unmeasured_though_it_ran(named, old, new, name):
    found = named([("lib/ops.py", old, new)], {"lib/__init__.py": "", "lib/ops.py": SETS_UP})
    assert found == [("setting", name)] * bool(name)


def test_an_old_setting_that_only_a_new_case_makes_is_no_change(tmp_path):
    base = side(tmp_path / "base", {"ops.py": SETS_UP.replace("# prepared", "")})
    head = side(tmp_path / "head", {"ops.py": SETS_UP}, is_new=True)
    assert missed_changes(["ops.py"], base, head, tuple, is_built=False)[0] == []


def test_a_setting_that_moves_to_another_file_is_no_change(named):
    line = "import torch; torch.backends.cudnn.benchmark = True"
    edits = [("lib/ops.py", line, ""), ("lib/other.py", "", line)]
    assert named(edits, {"lib/__init__.py": "", "lib/ops.py": line}) == []
