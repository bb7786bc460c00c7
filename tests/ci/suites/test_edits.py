"""Which of base's benchmarks must be run again, because head has edited them."""

import pytest

from kernelwatch.suites.edits import Edits
from kernelwatch.worker.protocol import BenchmarkInfo, Entry

FILES = {
    "bench/__init__.py": "",
    "bench/sizes.py": "SMALL = 1\nLARGE = 2\ndef inputs():\n    return [0] * LARGE\n",
    "bench/rows.csv": "1,2",
    "bench/casts.py": (
        "import lib\nfrom .sizes import SMALL, inputs\n"
        "def time_small():\n    lib.cast(SMALL)\n"
        "class Large:\n    factor = 1.1\n    def time_it(self):\n        lib.cast(inputs())\n"
    ),
    "bench/gemm.py": "def time_table():\n    open('rows.csv')\n",
}
BENCHMARKS = {
    "small": ("casts", None, "time_small"),
    "large": ("casts", "Large", "time_it"),
    "table": ("gemm", None, "time_table"),
}


def info(module, *member):
    name = ".".join(filter(None, (module, *member)))
    return BenchmarkInfo(name=name, entry=Entry("", module, module), version="", member=member)


@pytest.mark.parametrize(
    ("file", "old", "new", "touched"),
    [
        ("sizes.py", "SMALL = 1", "SMALL = 0", {"small"}),
        ("sizes.py", "LARGE = 2", "LARGE = 0", {"large"}),
        ("rows.csv", "1,2", "1", {"table"}),
        ("casts.py", "import lib\n", "import other as lib\n", {"small", "large"}),
        ("casts.py", "import lib\n", "import lib\nlib.cast = print\n", {"small", "large"}),
        ("casts.py", "import lib\n", "import lib\ndef setup(): lib.skip()\n", {"small", "large"}),
        ("casts.py", "import lib\n", "import lib(\n", {"small", "large"}),
        ("__init__.py", "", "import os\nos.environ['FAST'] = '1'", set(BENCHMARKS)),
        ("casts.py", "import lib\n", '"""Casts."""\nimport lib  # ours\n\n', set()),
        ("casts.py", "factor = 1.1", "factor = 3", set()),
        ("casts.py", "class Large", "def time_new():\n    lib.new()\nclass Large", set()),
    ],
)
def test_an_edit_touches_the_benchmarks_that_depend_on_it(file, old, new, touched):
    after = FILES | {f"bench/{file}": FILES[f"bench/{file}"].replace(old, new)}
    edits = Edits.of(*({name: text.encode() for name, text in f.items()} for f in (FILES, after)))
    assert {name for name, parts in BENCHMARKS.items() if edits.touch(info(*parts), {})} == touched


@pytest.mark.parametrize(
    ("value", "touched"),
    [("<function large>", True), ("<Shape object> (1)", True), ("8", False), ("<K.A: 1>", False)],
)
def test_an_edit_of_params_counts_only_where_the_label_would_not_show_it(value, touched):
    text = "def large(): return {}\nclass A:\n    params = [large]\nclass B(A): ...\n"
    edits = Edits.of(*({"b.py": text.format(size).encode()} for size in (8, 1)))
    assert edits.touch(info("b", "B", "time_it"), {"shape": value}) == touched
