"""Which other sizes are tried for a changed heuristic."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from kernelwatch.observations import TensorPath
from kernelwatch.reach.changes import Changes
from kernelwatch.reach.heuristics import Heuristic, Row, heuristics_in
from kernelwatch.reach.project import Project
from kernelwatch.runner.cases import CasePlan, Variant
from kernelwatch.runner.decide.sweeps import sweeps_for
from kernelwatch.suites.tests.found import TestCase
from kernelwatch.worker.protocol import CaseRef


def measured(name="bench", layout="float32[128, 256]", seconds=1e-5, **params):
    params = {key: str(value) for key, value in params.items()}
    variants = (Variant(None, CaseRef(None, params, 0)),)
    plan = CasePlan(name=name, params=params, variants=variants, rules=None, base_rules=None)
    first = SimpleNamespace(inputs={TensorPath(["x"]): layout})
    return SimpleNamespace(
        plan=plan, sides=[SimpleNamespace(first=first, medians=lambda: [[seconds]])]
    )


def threshold(*numbers, file="lib.py", rows=()):
    return Heuristic(file, None, list(numbers), list(rows))


def sizes(*uses):
    return {(sweep.parent.name, sweep.what): set(sweep.sizes) for sweep in sweeps_for(uses)}


def test_a_threshold_on_elements_is_met_along_a_benchmarks_parameters():
    found = sizes((measured(M=128, N=256), [threshold(100_000)]))
    assert {390, 391} <= found["bench", "M"]
    assert {781, 782} <= found["bench", "N"]


def test_a_far_threshold_is_tried_only_while_the_input_stays_small():
    found = sizes((measured(M=128), [threshold(20_000, 1 << 31)]))["bench", "M"]
    assert 20_000 in found
    assert max(found) * 256 <= 1 << 24


@pytest.mark.parametrize(("seconds", "most"), [(0.3, 513), (0.11, 20_001)])
def test_a_call_whose_time_grows_is_not_tried_at_sizes_that_would_take_seconds(seconds, most):
    small, large = (
        measured(seconds=0.1, M=128),
        measured("bench", "float32[256, 256]", seconds, M=256),
    )
    found = sizes((small, [threshold(500, 20_000)]), (large, []))["bench", "M"]
    assert max(found) == most


def test_bases_threshold_is_tried_however_many_numbers_head_has():
    found = sizes((measured(M=128), [threshold(11, 22, 33, 44, 55), threshold(777)]))
    assert {776, 777, 778} <= found["bench", "M"]


def test_each_heuristic_is_searched_beside_a_table_and_after_many_benchmarks():
    table = threshold(file="table.json", rows=[Row([64, 512, 9], "", [[64, 512, 9], [8, 512, 7]])])
    uses = [(measured(f"b{n}", "int64[128]"), [threshold(40)]) for n in range(5)]
    uses += [(measured("late", "int64[128]"), [threshold(90, file="other.py")])]
    found = sizes((measured("gemm", M=8, N=512), [table]), *uses)
    assert found["gemm", "M"] == {9, 64, 65}
    assert 91 in found["late", "rows"]
    assert len(found) == 4


def of_test(*shape, seconds=1e-5):
    state = measured("test", f"float32{list(shape)}", call="op")
    variant = Variant(None, TestCase(None, {}, None, shape=shape))
    state.plan = replace(state.plan, variants=(variant,))
    state.sides[0].medians = lambda: [[seconds]]
    return state


@pytest.mark.parametrize(
    ("state", "long"),
    [
        (of_test(2, 8, 4), {"shape[1]": [2048]}),
        (of_test(2, 3, 5, 5), {"shape[1]": [1536], "shape[2]": [1280]}),
        (of_test(4, 8), {"columns": [2048]}),
        (of_test(2, 8, 4, seconds=0.01), {"shape[1]": [128]}),
        (of_test(2, 8, 4, seconds=0.1), {}),
        (of_test(4, 4096), {}),
    ],
)
def test_a_tests_other_axes_are_each_tried_at_one_length_that_stays_cheap(state, long):
    assert {s.what: s.sizes for s in sweeps_for([(state, [])], lengthen=True)} == long
    assert not sweeps_for([(state, [])])


def test_a_threshold_is_met_along_the_sequence_too():
    assert {699, 700, 701} <= sizes((of_test(2, 8, 4), [threshold(700)]))["test", "shape[1]"]


CHOOSER = "import torch\n{}\ndef op(x):\n    if len(x) < {}:\n        return torch.add(x, @)\n"


@pytest.mark.parametrize(
    ("files", "number"),
    [
        ({"op.py": CHOOSER.format("", "1e4")}, 10_000),
        ({"op.py": CHOOSER.format("", "3 * 2**10")}, 3072),
        ({"op.py": CHOOSER.format("from .c import ROWS", "ROWS"), "c.py": "ROWS = 9_000"}, 9000),
        ({"op.py": CHOOSER.format("from . import c", "c.ROWS"), "c.py": "ROWS = 1 << 9"}, 512),
        ({"op.py": CHOOSER.format("", "70").replace("@", "@, @1, @2, @3, @4")}, 70),
        ({"t.json": '{\n "9": {\n  "a": @,\n  "b": @1\n },\n "700": {\n  "a": @2\n }\n}'}, 700),
        ({"t.json": '{"a": 16, "b": 32, "c": "12 * 007", "d": 8, "limit": @00}'}, 600),
    ],
)
def test_a_threshold_is_read_however_it_is_written(tmp_path, files, number):
    projects, files = [], {f"lib/{name}": text for name, text in files.items()}
    for side in "56":
        (tmp_path / side / "lib").mkdir(parents=True)
        for name, text in files.items():
            (tmp_path / side / name).write_text(text.replace("@", side))
        projects.append(Project(tmp_path / side, ["lib/__init__.py", *files], ["."], [], []))
    (heuristic,) = heuristics_in(Changes(list(files)[:1], *projects), [])
    assert number in heuristic.numbers[:2]


LIMITED = "import torch\n{}\ndef op(x):\n    {}\n    return torch.neg(x)\n"
REFUSES = "if len(x) > most:\n        raise ValueError"
CHECK = "def check(x):\n    assert len(x) <= 700"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (("", ""), ("", "assert len(x) <= 700")),
        (("", "assert len(x) <= 7000"), ("", "assert len(x) <= 700")),
        (("", ""), ("", REFUSES.replace("most", "700"))),
        (("most = 9000", REFUSES), ("most = 700", REFUSES)),
        (("", f"most = 7000\n    {REFUSES}"), ("", f"most = 700\n    {REFUSES}")),
        (("", ""), (CHECK, "check(x)")),
        ((CHECK, ""), (CHECK, "check(x)")),
        (("", ""), ("", "torch._check(len(x) <= 700)")),
    ],
)
def test_a_new_limit_is_searched_though_it_only_refuses(tmp_path, old, new):
    sides = (projects_of(tmp_path / name, text) for name, text in (("a", old), ("b", new)))
    found = heuristics_in(Changes(["lib/op.py"], *sides), [])
    assert any(each.numbers[0] == 700 for each in found)


def test_an_old_limit_is_no_reason_to_search(tmp_path):
    check = "assert len(x) <= 700\n    x = x.add({})"
    sides = (projects_of(tmp_path / n, ("", check.format(n))) for n in "56")
    assert not list(heuristics_in(Changes(["lib/op.py"], *sides), []))


def projects_of(folder, parts):
    (folder / "lib").mkdir(parents=True)
    (folder / "lib/op.py").write_text(LIMITED.format(*parts))
    return Project(folder, ["lib/__init__.py", "lib/op.py"], ["."], [], [])
