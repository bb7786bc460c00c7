"""Cases' names, from scripts that run in this process with a timing function that only notes."""

import sys
import textwrap

from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.suites.script import callers
from kernelwatch.suites.script.calls import Fact, Rank, Script, TimingCall, name_calls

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


def params_in(folder, source, name="bench.py"):
    file, calls = folder / name, []
    file.write_text(textwrap.dedent(source))

    def do_bench(_):
        stack = callers.frames_from_script(sys._getframe(1), str(file))
        calls.append(TimingCall("", callers.facts_of(stack, lambda name: name == str(file))))

    exec(compile(file.read_text(), str(file), "exec"), {"do_bench": do_bench, "__name__": __name__})
    return [case.params for case in name_calls(SCRIPT, calls)]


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


FACTS = st.dictionaries(
    st.builds(Fact, st.sampled_from(Rank), st.sampled_from("fg"), st.sampled_from(["x", "y_x"])),
    st.sampled_from("12"),
    max_size=3,
)


@given(st.lists(FACTS, min_size=1, max_size=8))
def test_every_call_gets_a_label_of_its_own_by_which_a_worker_finds_it_again(all_facts):
    calls = [TimingCall("", facts) for facts in all_facts]
    cases = name_calls(SCRIPT, calls)
    assert len({", ".join(case.params.values()) for case in cases}) == len(calls)
    for case in cases:
        fitting = [n for n, call in enumerate(calls) if call.fits(case.group, case.facts)]
        assert fitting[case.repeat] == case.order
