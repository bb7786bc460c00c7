"""What people give to --script and -b, and what `init` offers them."""

import pytest
from msgspec.structs import replace

from kernelwatch.config.loading import default_config, matcher
from kernelwatch.errors import UserError
from kernelwatch.suites.script.command import parse_command
from kernelwatch.suites.script.finding import Finder
from kernelwatch.suites.script.steps import calls_a_step
from kernelwatch_reports.comparison import case_label
from kernelwatch_reports.render.case_names import case_title, with_short_scripts
from support.comparisons import comparison, timed
from support.projects import Project

TIMED = "import triton\nif __name__ == '__main__':\n    triton.testing.do_bench(f)\n"
FILES = {
    "src/lib/__init__.py": "",
    "src/lib/bench.py": f"from . import ops\n{TIMED}",
    "bench/plain.py": f"import lib\n{TIMED}",
    "bench/clock.py": "import time\nfor n in ():\n    time.perf_counter()",
    "bench/test_speed.py": TIMED,
    "bench/absent.py": f"import no_such_package\n{TIMED}",
    "bench/through.py": f"import absent\n{TIMED}",
    "bench/argument.py": f"{TIMED}parser.add_argument('--model', required=True)",
    "bench/ranks.py": f"{TIMED}dist.init_process_group()",
    "test/unit/test_ops.py": "import torch",
    "test_other/test_absent.py": "import torch, no_such_package",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (made := Project(tmp_path)).write(FILES)
    monkeypatch.chdir(made.root)
    return made


@pytest.mark.parametrize(
    ("given", "text", "path"),
    [
        ("env A='1 2' /bin/python3.12 -u -W ignore a.py -m", "'A=1 2' bench/a.py -m", "bench/a.py"),
        ("uv run python -um lib.bench -q", "-m lib.bench -q", "src/lib/bench.py"),
        ("-m pytest -k . a.py::t -s", "pytest -k . bench/a.py::t -s", "bench/a.py"),
        ("py.test .", "pytest bench", "bench"),
    ],
)
def test_a_command_is_read_as_python_would(project, given, text, path):
    command = parse_command(default_config(), project.root / "bench", given)
    assert (command.text, command.path) == (text, path)
    assert parse_command(default_config(), project.root, text) == command


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        ("torchrun --nproc-per-node 2 a.py", "other processes"),
        ("python -m torch.distributed.run a.py", "other processes"),
        ("-m timeit", "not a module of this repository"),
        ("python -c pass", "not a Python file"),
        ("pytest -x", "names no file"),
        ("CUDA_VISIBLE_DEVICES=1 a.py", "cannot choose its GPU"),
        ("A=1", "not a Python command"),
    ],
)
def test_any_other_is_refused(project, given, phrase):
    with pytest.raises(UserError, match=phrase):
        parse_command(default_config(), project.root, given)


def test_only_what_can_run_is_offered(project):
    finder = Finder(project.root, FILES)
    offered = ["bench/clock.py", "bench/plain.py", "pytest bench/test_speed.py", "-m lib.bench"]
    assert (finder.commands(), finder.tests()) == (offered, ["test"])


def test_a_step_is_a_turn_of_the_outermost_loop_that_repeats_a_call():
    def position(*turns):
        return ((0, False), *((turn, True) for turn in turns))

    assert calls_a_step([position(1, (step, n)) for step in range(2) for n in range(5)]) == 1
    assert calls_a_step([position(step, (step, n)) for step in range(2) for n in range(5)]) == 5


CASES = [
    ("casts.Fp8.track_time", {"shape": "(16, 4096)", "dtype": "'bf16'"}),
    ("casts.Fp8.track_time", {"shape": "(16, 40960)", "dtype": "'bf16'"}),
    ("casts.Fp8.track_time", {"shape": "(16, 4096)", "dtype": "'fp32'"}),
    ("t/test_a.py::test_b", {"id": "bf16-128", "call": "norm eps=1e-05", "size": "4x8"}),
    ("b.py --fast::plot", {"n": "1", "who": "'a'", "call number": "#1"}),
    ("pytest t/test_a.py::test_b[bf16-128]", {}),
    ("A=1 -m lib.bench", {"call": "'op with backward'", "size": "'5'"}),
]


@pytest.mark.parametrize("spell", [case_title, case_label])
@pytest.mark.parametrize("case", CASES)
def test_a_name_from_a_report_selects_its_case(case, spell):
    is_wanted = matcher([spell(*case)])
    assert [other for other in CASES if is_wanted(case_label(*other))] == [case]


@pytest.mark.parametrize("start", ["b.py", "A=1 pytest t/b.py", "pytest t/b.py::plot"])
def test_a_script_may_go_without_its_long_arguments(start):
    name = f"{start} --{'long' * 10}::plot"
    case = replace(timed("", "slower", 2.0), name=name, params={"n": "1"})
    (short,) = with_short_scripts(comparison(case))[0].cases
    assert case_title(short.name, short.params) == "b.py::plot n=1"
    assert matcher(["b.py::plot n=1"])(case.label)
