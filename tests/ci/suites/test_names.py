"""Cases' names, from scripts that run in this process with a timing function that only notes."""

import sys
import textwrap
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.suites.script import callers
from kernelwatch.suites.script.calls import TIMED, Fact, Rank, Script, TimingCall
from kernelwatch.suites.script.matching import as_recorded, matched
from kernelwatch.suites.script.names import label_of, name_calls
from kernelwatch.suites.script.reports import Reports

SCRIPT = Script("driver", "bench.py", "bench.py")
SWEEP = """
    import dataclasses, enum

    class Recipe(enum.Enum):
        ROWWISE = 1
        BLOCKWISE = 2

    @dataclasses.dataclass
    class Config:
        shape: tuple
        recipe: Recipe
        seed: int = 0

    def speed(function, mode):
        return do_bench(function)

    def experiment(config, kernel_mode):
        ours_us = speed(min, kernel_mode)
        theirs_us = speed(max, kernel_mode)

    for number, config in enumerate([{}Config((8, 4), Recipe.ROWWISE), Config((2, 4), Recipe.BLOCKWISE)]):
        for kernel_mode in ("fwd", "bwd"):
            experiment(config, kernel_mode)
"""  # noqa: E501


def calls_in(folder, source, name="bench.py", harness=""):
    """`harness` is the project's code, whose names the script may use."""
    file, calls = folder / name, []
    projects = folder / f"project of {name}"

    def do_bench(closure):
        stack = callers.frames_from_script(sys._getframe(1), str(file).__eq__)
        facts = callers.facts_of(stack, str(file).__eq__, str(projects).__eq__)
        calls.append(TimingCall("", facts | callers.facts_of_closure(closure, [])))

    names = {"do_bench": do_bench, "__name__": __name__}
    for path, text in ((projects, harness), (file, source)):
        path.write_text(textwrap.dedent(text))
        exec(compile(path.read_text(), str(path), "exec"), names)
    return calls


def params_in(folder, source, name="bench.py"):
    return [case.params for case in name_calls(SCRIPT, calls_in(folder, source, name))]


def listed(calls, version=""):
    return {label_of(case): case for case in name_calls(replace(SCRIPT, version=version), calls)}


def found(place, calls):
    """The number of the call at which a worker stops, if any."""
    fitting = [number for number, call in enumerate(calls) if place.fits(call)]
    return next(iter(fitting[place.repeat :]), None)


def test_calls_are_named_by_the_loops_and_fields_that_vary_and_then_by_their_results(tmp_path):
    params = params_in(tmp_path, SWEEP.format(""))
    assert len(params) == 8
    assert params[3] == {
        "shape": "(8, 4)",
        "recipe": "ROWWISE",
        "mode": "'bwd'",
        "result": "'theirs_us'",
    }


def test_names_survive_new_lines_and_a_new_point_before_them(tmp_path):
    edited = "\n    import os\n" + SWEEP.format("Config((1, 1), Recipe.ROWWISE), ")
    assert params_in(tmp_path, edited, "edited.py")[4:] == params_in(tmp_path, SWEEP.format(""))


def test_without_loops_the_arguments_name_a_call_and_a_repeat_is_numbered(tmp_path):
    source = """
        def run(rows, provider, repeats=3):
            do_bench(None)

        run(8, "ours")
        run(8, "torch")
        run(16, "ours")
        run(16, "ours")
    """
    assert params_in(tmp_path, source)[1:] == [
        {"rows": "8", "provider": "'torch'"},
        {"rows": "16", "provider": "'ours'"},
        {"rows": "16", "provider": "'ours'", "call number": "#2"},
    ]


@pytest.mark.parametrize(
    ("source", "labels"),
    [
        (
            "for m in 1, 2: do_bench(lambda: min(m))\nfor n in 2, 3: do_bench(lambda: max(n))",
            ["(1)", "(2, 'min(m)')", "(2, 'max(n)')", "(3)"],
        ),
        ("[do_bench(lambda: min(1)), do_bench(lambda: min(2))]", ["('min(1)')", "('min(2)')"]),
        ("for f in [lambda: abs(1), lambda: id(1)]: do_bench(f)", ["('abs(1)')", "('id(1)')"]),
        ("n = 1\nwhile (n := 2 * n) < 8: do_bench(lambda: n)", ["(2)", "(4)"]),
        (
            "from functools import partial as p\nfor f in (p(pow, 1), p(pow, 2)): do_bench(f)",
            ["(pow(1))", "(pow(2))"],
        ),
        (
            "def run(n, before):\n do_bench(min)\nrun(1, None)\nrun(2, 1 / 3)",
            ["(1)", "(2)"],
        ),
    ],
    ids=["two loops", "one statement", "lambdas", "while", "partials", "a measured argument"],
)
def test_calls_are_told_apart_by_what_they_are(tmp_path, source, labels):
    assert list(listed(calls_in(tmp_path, source))) == [f"bench.py{label}" for label in labels]


def test_the_lines_and_rows_of_a_plot_are_named_by_what_they_are():
    @dataclass
    class Shape:
        rows: int

    plot = SimpleNamespace(args={}, plot_name="p", x_names=["x"], x_vals=[Shape(8)], line_arg="op")
    plot.line_vals, plot.line_names = [partial(pow, 1), partial(pow, 2), max], ["a", "b", "c"]
    points = Reports().points(SimpleNamespace(benchmarks=plot, fn=min), {})
    assert list(listed([point.call for point in points])) == [
        f"bench.py::p(Shape(8), {line})" for line in ("pow, 'a'", "pow, 'b'", "max")
    ]


LOOP = "for n in (1, 2):\n" + "    {}\n" * 2
OLD, NEW = "do_bench(lambda: min(n))", "do_bench(lambda: max(n))"


@pytest.mark.parametrize("statements", [(OLD, NEW), (NEW, OLD), (f"{NEW}, {OLD}", "pass")])
def test_a_call_that_head_adds_renames_no_other(tmp_path, statements):
    old = listed(calls_in(tmp_path, LOOP.format(OLD, "pass")), "old")
    calls = calls_in(tmp_path, LOOP.format(*statements), "head.py")
    head, base = matched(listed(calls, "new"), old)
    assert len(head) == 4 and list(base) == ["bench.py(1)", "bench.py(2)"]
    for label, case in base.items():
        assert (
            "min(n)" in str(head[label].call.facts.values()) and case.params == head[label].params
        )
        assert found(head[label].abroad, calls) == head[label].order


@pytest.mark.parametrize("statements", [(OLD, NEW), (NEW, OLD), (f"{NEW}, {OLD}", "pass")])
def test_a_call_keeps_its_recorded_name_when_another_is_added(tmp_path, statements):
    old = listed(calls_in(tmp_path, LOOP.format(OLD, "pass")))
    names = {case.identity: (case.benchmark.name, case.params) for case in old.values()}
    new = as_recorded(listed(calls_in(tmp_path, LOOP.format(*statements), "head.py")), names)
    assert len(new) == 4 and [new[label].call.facts[TIMED] for label in old] == ["'min(n)'"] * 2


@given(*[st.lists(st.sampled_from(["min", "max", "abs"]), min_size=1, unique=True)] * 2)
def test_the_calls_of_a_harness_in_the_project_are_paired_by_what_they_are(tmp_path_factory, a, b):
    harness = "def run():\n for n in (1, 2):\n  for f in [{}]: do_bench(lambda: f(n))"
    folder = tmp_path_factory.mktemp("harness")
    made = [calls_in(folder, "run()", harness=harness.format(",".join(side))) for side in (a, b)]
    sides = matched(*map(listed, made))
    is_swap = len(a) == len(b) == 1  # the one call is the same case, whatever it now runs
    for own, other, calls in zip(sides, sides[::-1], made[::-1], strict=True):
        for label, case in own.items():
            twin = next((n for n, call in enumerate(calls) if call == case.call), None)
            assert found(case.abroad, calls) == (case.order if is_swap else twin)
            assert (label in other) == (is_swap or twin is not None)


def test_twins_are_not_paired_if_the_project_makes_more_of_them():
    twins = [TimingCall("", {})] * 3
    head, base = matched(listed(twins), listed(twins[:2]))
    assert len(head) == 3 and not head.keys() & base.keys()


FACTS = st.dictionaries(
    st.builds(Fact, st.sampled_from(Rank), st.sampled_from("fg"), st.sampled_from(["x", "y_x"])),
    st.sampled_from("12"),
    max_size=3,
)
CALLS = st.lists(st.builds(TimingCall, st.just(""), FACTS), min_size=1, max_size=8)


@given(CALLS, CALLS)
def test_every_call_gets_a_label_of_its_own_by_which_a_worker_finds_it_again(calls, others):
    head, base = matched(listed(calls), listed(others))
    assert (len(head), len(base)) == (len(calls), len(others))
    assert [found(case.home, calls) for case in head.values()] == list(range(len(calls)))
