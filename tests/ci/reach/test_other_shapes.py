"""Code that a case reaches only in part, in the shapes that projects give it."""

import pytest

from kernelwatch.reach.unmeasured import missed_changes
from kernelwatch.verdicts.shards import merge
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Shard
from support.comparisons import comparison, timed
from support.reach import side

OPS = """
    import torch, triton, triton.language as tl
    from functools import partial

    if torch.version.hip:
        WARPS = 4
    else:
        WARPS = 8
    STAGES = 2 if torch.version.hip else 3
    WIDTH = 32
    TILES = {}
    TILES.update(large=256)

    def configs():
        return [triton.Config({}, num_warps=2)]  # prepared

    @triton.autotune(configs(), key=[])
    @triton.jit
    def scan_kernel(x):
        tl.store(x, WIDTH)

    def add_kernel(x):  # compiled
        tl.store(x, WIDTH + 1)  # compiled

    add_kernel = triton.jit(add_kernel)

    def make():
        @triton.jit  # prepared
        def inner(x):  # prepared
            tl.store(x, 77)
        return inner  # prepared

    def add(x, block=1024):
        add_kernel[(TILES["large"],)](x, block, num_warps=WARPS, num_stages=STAGES)  # ran
        if x.ndim > 2:  # ran
            if x.is_cuda:
                return x.flatten()
            raise ValueError
        return x + 5  # ran

    def sample(logits):
        logits.mul_(2)
        return torch.argmax(logits)

    def turn(x):
        from lib.fast import rope

        return rope(x)

    def padded(x, by):
        return torch.nn.functional.pad(x, (0, by))

    aligned = partial(padded, by=16)

    class Plain:
        BLOCK = 64

        def forward(self, x):
            return torch.sum(x, self.BLOCK)  # ran

    class Fused(Plain):
        BLOCK = 128

        def forward(self, x):
            return scan_kernel[(1,)](x)

    class Split(Fused):
        def join(self, x):
            return torch.cat(x)
"""
KERNEL = "import triton\n@triton.jit\ndef k(x):\n    x += 1\n"
FILES = {
    "lib/__init__.py": "from .fast import rope as turned",
    "lib/ops.py": OPS,
    "lib/fast.py": "import torch\nPOWER = 2\ndef rope(x):\n    return torch.cos(x) ** POWER\n",
    "lib/slow.py": "import torch\ndef rope(x):\n    return torch.sin(x)\n",
    "lib/norm/kernel.py": KERNEL,
    "lib/norm/test_norm.py": "",
    "lib/conversion.json": "[1]",
    "namespace/kernel.py": KERNEL,
    "src/plain/ops.py": "import torch\ndef f(x):\n    return torch.cos(x)",
    "tools/tuned.msgpack": "1",
    ".gitlab-ci.yml": "script: pip install triton==3.6.0",
}
VERSIONS = ({"triton": "3.6.0"},) * 2


def missed(folder, before, after, **seen):
    changed = sorted(file for file in {*before, *after} if before.get(file) != after.get(file))
    base, head = side(folder / "base", before, **seen), side(folder / "head", after, **seen)
    return missed_changes(changed, base, head, lambda: VERSIONS, is_built=True)


def edited(files, file, old, new):
    assert old in files[file]
    return {**files, file: files[file].replace(old, new)}


def names(entries):
    return [each.name or each.file for each in entries]


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("lib/ops.py", "WARPS = 4", "WARPS = 1", ["WARPS"]),
        ("lib/ops.py", "STAGES = 2", "STAGES = 1", ["STAGES"]),
        ("lib/ops.py", "large=256", "large=2", ["TILES"]),
        ("lib/ops.py", "num_warps=2", "num_warps=1", ["configs"]),
        ("lib/ops.py", "x, 77", "x, 78", ["make.inner"]),
        ("lib/ops.py", "block=1024", "block=16", ["add"]),
        ("lib/ops.py", "block=1024", "block=1024, out=None", []),
        ("lib/ops.py", "WIDTH + 1", "WIDTH + 2", []),
        ("lib/ops.py", "x.flatten()", "x.flatten().clone()", ["add"]),
        ("lib/ops.py", "mul_(2)", "pow_(2)", ["sample"]),
        ("lib/ops.py", "by=16", "by=4096", ["aligned"]),
        ("lib/ops.py", "BLOCK = 128", "BLOCK = 1", ["BLOCK"]),
        ("lib/ops.py", "Split(Fused)", "Split(Plain)", ["Split"]),
        (
            "lib/ops.py",
            "        def forward(self, x):\n            return scan_kernel[(1,)](x)\n",
            "",
            ["Fused.forward"],
        ),
        ("lib/ops.py", "lib.fast", "lib.slow", ["rope"]),
        ("lib/__init__.py", "fast", "slow", ["turned"]),
        ("lib/norm/kernel.py", "1", "2", ["k"]),
        ("namespace/kernel.py", "1", "2", ["k"]),
        ("src/plain/ops.py", "cos", "sin", ["f"]),
        ("lib/conversion.json", "1", "2", ["lib/conversion.json"]),
        ("tools/tuned.msgpack", "1", "2", ["tools/tuned.msgpack"]),
        (".gitlab-ci.yml", "3.6.0", "3.7.0", ["triton 3.6.0 → 3.7.0"]),
    ],
)
def test_what_no_case_reached_is_named(tmp_path, file, old, new, expected):
    after = edited(FILES, file, old, new)
    assert names(missed(tmp_path, FILES, after, opened=["tools/tuned.msgpack"])[0]) == expected


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("lib/fast.py", "POWER = 2", "POWER = 3", ["POWER"]),
        ("lib/ops.py", "x + 5", "x + 6", []),
    ],
)
def test_a_renamed_file_is_compared_with_its_old_self(tmp_path, file, old, new, expected):
    after = edited(FILES, file, old, new)
    after["lib/renamed.py"] = after.pop(file)
    assert names(missed(tmp_path, FILES, after)[0]) == expected


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [("", "POWER = 2", []), ("", "POWER = 3", ["POWER"]), ("POWER = 3", "POWER = 3", ["POWER"])],
)
def test_a_constant_that_is_now_imported_keeps_its_value(tmp_path, before, after, expected):
    head = edited(FILES, "lib/fast.py", "POWER = 2", "from .common import POWER")
    sides = {**FILES, "lib/common.py": before}, {**head, "lib/common.py": after}
    assert names(missed(tmp_path, *sides)[0]) == expected


def test_another_languages_kernel_in_a_closure_counts_once_the_work_differs(tmp_path):
    files = edited(FILES, "lib/ops.py", "@triton.jit  #", "@T.prim_func  #")
    files = edited(files, "lib/ops.py", "# ran", "")
    after = edited(files, "lib/ops.py", "x, 77", "x, 78")
    assert names(missed(tmp_path, files, after)[0]) == ["make.inner"]
    assert missed(tmp_path, files, after, has_other_work=True)[0] == []


def test_so_does_one_that_a_scripts_call_holds(tmp_path):
    files = {"lib/__init__.py": "import helion\n@helion.kernel  # held\ndef add(x):\n    x += 1"}
    after = edited(files, "lib/__init__.py", "1", "2")
    assert names(missed(tmp_path, files, after)[0]) == ["add"]
    assert missed(tmp_path, files, after, has_other_work=True)[0] == []


def test_a_release_or_a_further_submodule_is_no_change(tmp_path):
    module = "import torch\n__version__ = '1'\ndef key():\n    return torch.rand(1), __version__"
    after = module.replace("'1'", "'2'\nimport torch.nn")
    assert missed(tmp_path, {"lib/__init__.py": module}, {"lib/__init__.py": after})[0] == []


HOST = "def pick(n):\n    if n > 9:  # ran\n        return 4\n    return 8  # ran\n"
CUDA = "__global__ void copy() {\n  a(1);\n}\n__global__ void scan() {\n  b(1);\n}\n"


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("lib/ops.py", "WIDTH = 32", "WIDTH = 16", ["scan_kernel"]),
        ("lib/host.py", "4", "1", ["pick"]),
        ("lib/host.py", "8", "1", []),
        ("tools/tuned.msgpack", "1", "2", ["tools/tuned.msgpack"]),
        ("csrc/a.cu", "(1)", "(2)", ["scan"]),
    ],
)
@pytest.mark.parametrize("idle_index", [1, 2])
def test_a_shard_that_ran_none_of_it_hides_nothing(tmp_path, file, old, new, expected, idle_index):
    def shard(index, files, **seen):
        named, rest = missed(tmp_path / str(index), files, edited(files, file, old, new), **seen)
        return comparison(
            timed(f"b{index}", "unchanged", 1.0),
            shard=Shard(index=index, count=2, total_cases=2),
            unmeasured=named,
            unmeasured_required=True,
            also_missed=rest,
        )

    files = {**FILES, "lib/host.py": HOST, "csrc/a.cu": CUDA}
    seen = {"has_other_work": True, "kernels": frozenset({"copy"})} if ".cu" in file else {}
    busy = shard(3 - idle_index, files, opened=["tools/tuned.msgpack"], **seen)
    idle = shard(idle_index, {name: text.replace("  # ", "  #") for name, text in files.items()})
    assert names(merge([busy, idle]).unmeasured) == names(busy.unmeasured) == expected
    # Only all of them together know what none reached.
    assert findings.exit_status(idle) == 0
    assert findings.exit_status(merge([busy, idle])) == bool(expected)
