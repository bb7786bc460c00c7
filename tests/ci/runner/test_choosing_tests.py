"""Which tests run first, and which of their calls are measured."""

import re
import textwrap
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kernelwatch.reach.changes import Changes
from kernelwatch.reach.heuristics import heuristics_in
from kernelwatch.reach.project import Project
from kernelwatch.runner.cases import CaseList
from kernelwatch.runner.decide.state import state_of
from kernelwatch.runner.execute.tests.choice import Candidate, Made, builds_left, covering
from kernelwatch.runner.execute.tests.growing import _spelt
from kernelwatch.runner.execute.tests.known import Known
from kernelwatch.runner.execute.tests.listing import _add_failures
from kernelwatch.runner.execute.tests.order import Need, Order, wanted_by
from kernelwatch.runner.execute.tests.survey import Side
from kernelwatch.runner.searching import _can_resize
from kernelwatch.suites.pytest.session import is_expected_to_fail
from kernelwatch.suites.tests.found import FoundCall, Surveyed, Test, cases_of
from kernelwatch.tracing.trace import Lines, Trace
from kernelwatch.worker.protocol import BenchmarkInfo, Failed
from support.executors import plan_of

OPS = """\
import torch
LIMIT = 4 * 1024
def op(x):
    if x.is_contiguous():
        return torch.add(x, {})
    return torch.add(x.contiguous(), {})
def other(x):
    return torch.neg(x)
def small(x):
    return torch.mul(x, {})
def dispatch(x):
    if len(x) < LIMIT:
        return small(x)
    return torch.neg(x)
"""


def changes_of(folder, old, new, file="lib/ops.py", test=""):
    projects = []
    for name, text in (("old", old), ("new", new)):
        files = {"lib/__init__.py": "", file: textwrap.dedent(text), "test_it.py": test}
        for each, content in files.items():
            (folder / name / each).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / each).write_text(content)
        projects.append(Project(folder / name, files, ["."], [], []))
    return Changes([file], *projects)


def call(*lines, build=None, size=1):
    trace = Trace(
        Lines({"lib/ops.py": sum(1 << n for n in lines)}), set_up=frozenset(["lib/ops.py"])
    )
    builds = {"kernel": {frozenset([("BLOCK", str(build))])}} if build else {}
    return FoundCall("op", ("", 0), {}, trace=trace, builds=builds, bytes=size)


def chosen(changes, calls):
    candidates = [Candidate([Made(None, each)], [changes]) for each in calls]
    found = covering(candidates)
    return [candidates.index(each) for each in found], found, builds_left(candidates, found)


def test_each_changed_branch_gets_a_call_and_calls_that_reach_nothing_get_none(tmp_path):
    changes = changes_of(tmp_path, OPS.format(1, 1, 1), OPS.format(2, 2, 1))
    calls = [call(8), call(4, 5), call(4, 5, size=9), call(4, 5, size=1 << 40), call(4, 6)]
    assert chosen(changes, calls)[0] == [2, 4]


def test_the_first_call_for_a_line_is_direct_in_half_precision_and_no_toy(tmp_path):
    changes = changes_of(tmp_path, OPS.format(1, 1, 1), OPS.format(2, 1, 1))
    kinds = [("float32", 1 << 24), ("bfloat16", 1 << 22), ("bfloat16", 1 << 18), ("float16", 99)]
    calls = [replace(call(4, 5, size=n), facts={"x": f"{dtype}[9]"}) for dtype, n in kinds]
    calls = [replace(each, axes=[((0, 9), 1)]) for each in calls]
    calls[1].trace.called["lib/wrapper.py"] = 2
    calls.append(replace(calls[2], axes=[], bytes=1 << 22))  # a launch, which cannot grow
    candidates = [Candidate([Made(None, each)], [changes]) for each in calls]
    for each in candidates:
        each.ways = set()
    assert covering(candidates) == [candidates[2]]


def test_the_call_that_runs_least_is_measured_at_once_beside_the_one_that_covers_most(tmp_path):
    changes = changes_of(tmp_path, OPS.format(1, 1, 1), OPS.format(2, 2, 1))
    calls = [call(4, 5, 6, build=1 + n, size=1 << 20) for n in range(6)] + [call(4, 5, build=9)]
    first = [each for each in chosen(changes, calls)[1] if not each.is_reserve]
    assert len(first) == 3 and first[-1].head.call is calls[-1]


def test_a_call_without_axes_to_grow_along_is_not_searched_at_other_sizes():
    test = Test(BenchmarkInfo(name="t.py::t", entry=None, version="", is_kernel=True), "t.py::t")
    calls = [FoundCall("op", ("", 0), {}, shape=(4, 8), axes=axes) for axes in ([((0, 4), 1)], [])]
    plans = [
        plan_of(variants=tuple(replace(each, case=case) for each in plan_of().variants))
        for case, _ in cases_of(test, calls)
    ]
    assert [_can_resize(state_of(plan, ())) for plan in plans] == [True, False]


def test_tests_with_no_new_value_or_that_are_expected_to_fail_go_last():
    order, taken = Order(set(), lambda known: None), []
    grid = {f"t.py::a[{a}{b}]": {("a", a), ("b", b)} for a in "12" for b in "12"}
    order.put("t.py", {"t.py::_fails": set(), **grid}, {})
    order.failing.add("t.py::_fails")
    while best := order.peek():
        taken.append(best)
        order.take(best[1])
        order.learn(best[1], False)
    assert taken[:2] == [(Need.UNTRIED, "t.py::a[11]"), (Need.REST, "t.py::a[22]")]
    assert [need for need, _ in taken[2:]] == [Need.ALIKE] * 3


def test_only_a_mark_whose_condition_holds_says_that_a_test_will_fail():
    xfail = pytest.mark.xfail
    marks = [xfail, xfail(False, True), xfail(False), xfail(condition=False), xfail("os.sep")]
    items = [SimpleNamespace(iter_markers=lambda _, mark=mark: [mark]) for mark in marks]
    assert list(map(is_expected_to_fail, items)) == [True, True, False, False, False]


def test_further_builds_are_held_in_reserve_and_those_beyond_are_counted(tmp_path):
    changes = changes_of(tmp_path, OPS.format(1, 1, 1), OPS.format(2, 1, 1))
    _, found, left = chosen(changes, [call(4, 5, build=1 + n % 15) for n in range(60)])
    assert (len(found), sum(each.is_reserve for each in found), left) == (12, 9, 3)


def test_a_function_that_no_test_reaches_is_sought_through_its_callers_threshold(tmp_path):
    changes = changes_of(tmp_path, OPS.format(1, 1, 1), OPS.format(1, 1, 2))
    calls = [call(8), call(12, 14)]
    assert chosen(changes, calls)[0] == [1]
    (heuristic,) = heuristics_in(changes, [calls[1].trace])
    assert (heuristic.function.name, heuristic.numbers[0]) == ("dispatch", 4096)
    assert [heuristic.is_used_in(each.trace) for each in calls] == [False, True]


def test_a_changed_entry_of_a_nested_table_suggests_its_key(tmp_path):
    table = '{{\n  "8": {{\n    "BLOCK": 16\n  }},\n  "512": {{\n    "BLOCK": {}\n  }}\n}}\n'
    changes = changes_of(tmp_path, table.format(64), table.format(32), "lib/table.json")
    (heuristic,) = heuristics_in(changes, [])
    assert 512 in heuristic.numbers[:2]
    assert 8 not in heuristic.numbers


def test_the_map_spares_a_test_only_while_its_files_are_as_they_were(tmp_path):
    changes = changes_of(tmp_path, OPS.format(1, 1, 1), OPS.format(2, 1, 1))
    digests = {"lib/ops.py": "a", "test_it.py": "b", "README": "c"}
    # The last reaches it by a call that is no case, and could still fail by that.
    seen = Surveyed([call(8)]), Surveyed([call(4, 6)]), Surveyed([], call(4, 5).trace.called)
    idle, *reaching = (Known.of(each, ["test_it.py"], digests) for each in seen)
    assert [each.reaches(changes) for each in (idle, *reaching)] == [False, True, True]
    assert idle.holds_for(digests | {"README": "x"})
    assert not idle.holds_for(digests | {"lib/ops.py": "x"})
    assert not idle.holds_for(digests | {"test_it.py": "x"})


def test_the_map_spares_a_test_that_never_opened_a_changed_data_file(tmp_path):
    changes = changes_of(tmp_path, "[1]", "[2]", "lib/table.json")
    reader = FoundCall("op", ("", 0), {}, trace=Trace(opened=frozenset(["lib/table.json"])))
    known = [Known.of(Surveyed([each]), [], {"lib/table.json": "a"}) for each in (call(4), reader)]
    assert changes.lies_in_functions
    assert [each.reaches(changes) for each in known] == [False, True]


@pytest.mark.parametrize(
    ("test", "is_sought"), [("import examples.ops", True), ("import lib", False)]
)
def test_a_changed_example_is_sought_if_a_test_names_its_folder(tmp_path, test, is_sought):
    old, new = OPS.format(1, 1, 1), OPS.format(2, 1, 1)
    assert bool(changes_of(tmp_path, old, new, "examples/ops.py", test).pieces) == is_sought


LAYERS = """
import torch
WIDTH = 4
class Base(torch.nn.Module):
    def forward(self, x):
        return torch.add(x, WIDTH)
class Layer(Base):
    bias = None
"""


@pytest.mark.parametrize(
    ("old", "new", "is_within"),
    [
        ("torch.add", "torch.sub", True),
        ("WIDTH = 4", "WIDTH = 4\ndef fresh(x):\n    return torch.neg(x)", True),
        ("WIDTH = 4", "WIDTH = 8", False),
        ("bias = None", "bias = None\n    def forward(self, x):\n        return x.neg()", False),
        ("x, WIDTH)", "x, 1)\ntorch.set_num_threads(1)", False),
    ],
)
def test_the_map_speaks_only_for_changes_within_functions(tmp_path, old, new, is_within):
    assert changes_of(tmp_path, LAYERS, LAYERS.replace(old, new)).lies_in_functions == is_within


def test_a_function_that_reaches_the_change_is_varied_before_others_are_tried():
    order, taken = Order({"norm"}, lambda known: False), []
    grid = [(a, b) for a in "123" for b in "123"]
    order.put("test_a.py", {"test_a.py::t[1]": {("n", "1")}, "test_a.py::t[2]": {("n", "2")}}, {})
    order.put("test_z.py", {"test_z.py::t": set()}, {"test_z.py::t": Known({}, {}, "")})
    order.put(
        "test_norm.py", {f"test_norm.py::t[{a}{b}]": {("a", a), ("b", b)} for a, b in grid}, {}
    )
    while best := order.peek():
        taken.append(best)
        order.take(best[1])
        order.learn(best[1], "norm" in best[1])
    assert taken[:4] == [
        (Need.UNTRIED, "test_norm.py::t[11]"),
        (Need.VARIES, "test_norm.py::t[22]"),
        (Need.VARIES, "test_norm.py::t[33]"),
        (Need.UNTRIED, "test_a.py::t[1]"),
    ]
    assert (len(taken), order.left()) == (11, (1, 0, 0))


def test_a_test_that_breaks_is_not_crowded_out_by_new_ones_that_fail():
    info = BenchmarkInfo(name="", entry=None, version="")
    names = [f"t.py::test_{n}" for n in range(5)]
    tests = {name: Test(replace(info, name=name), name) for name in names}
    head = Side(None, None, {}, tests, dict.fromkeys(names, Failed("error", "No.")))
    base = Side(None, None, {}, {names[-1]: tests[names[-1]]}, {names[-1]: None})
    lists = CaseList(), CaseList()
    (notice,) = _add_failures([head, base], lists)
    assert [list(each.cases) for each in lists] == [[names[-1], *names[:2]], names[-1:]]
    assert notice.message == "Failed on head alone: t.py::test_2 and t.py::test_3. No."


def test_a_size_that_a_pattern_spells_out_is_tried_first():
    whole = Test(BenchmarkInfo(name="t.py::t", entry=None, version=""), "t.py::t").whole
    case = replace(whole, shape=(4, 8), params={"size": "4x8"})
    made = Made(case, FoundCall("op", ("", 0), {}, axes=[((0, 4), 128)]))
    assert _spelt([r"^t\.py::t\(op, 67x8\)$"], made) == [(0, 67)]
    assert _spelt([re.escape("t.py::t(op, 67x8)")], made) == [(0, 67)]
    assert _spelt(["t.py::t call=op, size=4x600"], made) == [(-1, 600)]
    assert _spelt(["t.py::t call=op, size=4x8", "t.py::t"], made) == []


def test_a_pattern_that_spells_a_test_out_selects_it_before_it_has_run():
    tests = ["t.py::test_a[4]", "t.py::test_a[44]", "t.py::test_b"]
    assert wanted_by([r"^t\.py::test_a\(4, op, 4096x16\)$"], tests) == tests[:1]
    assert wanted_by(["t.py::test_a id=44, call=op, size=4"], tests) == tests[1:2]
    assert wanted_by([r"^t\.py::test_a\(4\)$"], tests) == tests[:1]  # a whole test that fails
    assert wanted_by(["t.py::test_a[44]", "t.py::test_b"], tests) == tests[1:]
    for others in ("op", "t.py::test_big", "t.py::test_b|norm"):
        assert wanted_by([others], tests) == []


def test_the_map_spares_no_test_when_a_decorator_may_register_a_function_elsewhere(tmp_path):
    text = OPS.format(1, 1, 1).replace("def small", "@register({})\ndef small")
    assert not changes_of(tmp_path, text.format(1), text.format(2)).lies_in_functions


def test_a_new_check_gets_a_call_of_its_function_beside_another_change(tmp_path):
    new = OPS.format(2, 1, 1).replace("other(x):\n", "other(x):\n    assert len(x) < 9\n")
    changes = changes_of(tmp_path, OPS.format(1, 1, 1), new)
    assert chosen(changes, [call(4, 5), call(8, 9), call(11)])[0] == [0, 1]


def test_a_docstring_is_no_reason_to_run_a_test(tmp_path):
    new = '"Words."\n' + OPS.format(1, 1, 1).replace("other(x):\n", "other(x):\n    'More.'\n")
    assert not changes_of(tmp_path, OPS.format(1, 1, 1), new).pieces


@pytest.mark.parametrize("changed", ["lib/layers/ops.py", "lib/layers/test_time_pool.py"])
def test_a_module_with_a_tests_name_hides_no_change_of_the_library(tmp_path, changed):
    files = ["lib/__init__.py", "lib/layers/ops.py", "lib/layers/test_time_pool.py"]
    for side in "12":
        (tmp_path / side / "lib/layers").mkdir(parents=True)
        for file in files:
            (tmp_path / side / file).write_text(OPS.format(side if file == changed else 1, 1, 1))
    old, new = (Project(tmp_path / side, files, ["."], [], []) for side in "12")
    assert not new.is_test(changed)
    assert (changed, "op", 0) in Changes([changed], old, new).important
