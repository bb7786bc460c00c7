"""Unmodified scripts, through the real command line, with their closures timed on the host."""

import json

import pytest

from support.projects import Project

LIBRARY = """
import time

def scale(x):
    time.sleep({seconds} if len(x) > 4 else 0.002)
    return x * 2

def width():
    return {width}
"""
HELPERS = """
import dataclasses, pathlib
from importlib.metadata import version
import triton

VERSION = version("toy-kernels")

@dataclasses.dataclass
class Point:
    x: int
    kernel_provider: str

def speed(closure, mode):
    low, high = triton.testing.do_bench(closure, quantiles=[0.2, 0.8])
    pathlib.Path(__file__).with_name("results.csv").write_text("measured")
    return low

def sweep(run):
    for kernel_mode in ("forward",):
        for kernel_provider in ("torch", "toy"):
            for x in (4, 8):
                run(Point(x, kernel_provider), kernel_mode)
"""
SWEEP = """
import pathlib, sys, time
import torch
from utils import speed, sweep
import toy

def point(given, mode):
    data = torch.randn(given.x)
    scale = toy.scale if given.kernel_provider == "toy" else lambda x: time.sleep(0.005)
    print("timing", given, speed(lambda: scale(data), mode))

if __name__ == "__main__":
    assert sys.argv[1:] == ["--dtype", "bf16"]
    # Another worker's results would show here.
    assert pathlib.Path("benchmarks/results.csv").read_text() == "tracked"
    sweep(point)
"""
SCRIPT = "benchmarks/sweep.py --dtype bf16"


def without_config(folder):
    project = Project(folder, workers=4)
    project.write({"asv.conf.json": None, "benchmarks/__init__.py": None})
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    return project


def library(seconds=0.002, width=4):
    return {"src/toy/__init__.py": LIBRARY.format(seconds=seconds, width=width)}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = without_config(tmp_path_factory.mktemp("sweep"))
    files = {
        "pyproject.toml": "[project]\nname = 'toy-kernels'\nversion = '1.2'\n",
        "benchmarks/utils.py": HELPERS.replace("(4, 8)", "(4, 8, 16)"),
        "benchmarks/sweep.py": SWEEP,
        "benchmarks/results.csv": "tracked",
    }
    head = library(seconds=0.02) | {"benchmarks/utils.py": HELPERS}
    project.pull_request(files | library(), head)
    return project, project.continuous("--script", SCRIPT, "--factor", 2, "-b", "[48]\\)")


def case(run, provider, x):
    return run.cases[f"{SCRIPT}::point({provider!r}, {x})"]


def test_only_the_call_that_got_slower_is_slower(swept):
    _, run = swept
    assert run.status == 1, run.stderr
    assert case(run, "toy", 8)["verdict"] == "slower"
    assert case(run, "toy", 8)["params"] == {"kernel_provider": "'toy'", "x": "8"}
    assert case(run, "toy", 4)["verdict"] in ("unchanged", "inconclusive")
    assert case(run, "toy", 8)["head"]["value"] > 0.02 and case(run, "toy", 8)["edited"]


def test_a_peer_is_marked_and_is_timed_at_every_size(swept):
    _, run = swept
    assert [case(run, "torch", 4)["peer"], case(run, "toy", 4)["peer"]] == [True, False]
    second = case(run, "torch", 8)
    assert second["peer"] and second["head"]["samples"] and second["base"]["samples"]


def test_what_a_script_writes_stays_out_of_the_users_tree(swept):
    project, run = swept
    assert project.git("status", "--porcelain", "--ignored") == "" and "timing" not in run.stdout


def test_the_command_for_one_case_names_its_script(swept):
    assert f"--script '{SCRIPT}'" in case(swept[1], "toy", 8)["reproduce"]


def test_the_setting_serves_the_history_where_peers_give_speedups(swept):
    project, _ = swept
    project.configure(scripts=[SCRIPT], workers=2)
    try:
        assert project.run("run", "HEAD^!").status == 0
    finally:
        project.write({"asv.conf.json": None})
    (file,) = project.root.glob(".asv/history/records/*/*.json")
    results = json.loads(file.read_text())["results"]
    assert [len(result["samples"]) for result in results] == [4] * 4
    assert [list(result.get("speedups", [])) for result in results] == [
        [],
        [],
        ["torch"],
        ["torch"],
    ]


def test_a_new_call_changes_no_name_that_the_history_has(tmp_path):
    script = "import toy, triton.testing as tt\nfor n in 1, 2:\n    tt.do_bench(toy.width)\n"
    project = Project(tmp_path, scripts=["b.py"], workers=2)
    project.commit(library() | {"b.py": script})
    assert project.run("run", "HEAD^!").status == 0
    project.commit({"b.py": f"{script}    tt.do_bench(list)"})
    run = project.report("table", "--processes", 1, "-b", "\\(1")
    old, new = json.loads((run.out / "table.json").read_text())["rows"]
    assert (old["params"], len(new["params"])) == ({"n": "1"}, 2)


EVERY_TIMER = """
import pathlib, sys
import torch, triton
import torch.utils.benchmark
from triton.testing import do_bench, do_bench_cudagraph
import toy, toy.testing, toy.tuner

def own(fn, *args):
    raise AssertionError("the real one ran")

x = torch.randn(4)
median = do_bench(lambda: toy.scale(x), return_mode="median")
every = do_bench_cudagraph(lambda: toy.scale(x), return_mode="all")
low, high = do_bench(lambda: toy.scale(x), quantiles=[0.2, 0.8])
assert 2 < median < 200 and min(every) > 2 and 2 < low < high
for size in (2, 3):
    timer = torch.utils.benchmark.Timer(
        "scale(x)", "from toy import scale", globals={"x": x[:size]}, label="scaling",
        sub_label=f"n={size}",
    )
    assert 2e-3 < timer.blocked_autorange().median < 0.2
in_script = own(toy.scale, x)
mean, spread = toy.testing.bench_gpu_time(toy.scale, input_args=(x,))
assert 2e-3 < in_script < 0.2 and 2e3 < mean < 2e5
toy.tuner.tuned()
chosen = do_bench(toy.tuner.tuned)
picked = do_bench(toy.tuner.pick())

@triton.testing.perf_report(triton.testing.Benchmark(
    x_names=["n"], x_vals=[1, 2, 3], line_arg="provider", line_vals=["a", "twice"],
    line_names=["A", "Twice"], plot_name="plot", args={"fixed": 1},
))
def report(n, provider, fixed):
    assert n != 3, "a point that -b leaves out"
    if (n, provider) == (1, "a"):
        raise ValueError("no such shape")
    out = []
    if provider == "twice":
        do_bench(lambda: toy.scale(x))
    time = do_bench(lambda: out.append(toy.scale(x[:n])))
    assert out
    return time

report.run(print_data=True)
"""
TIMERS = {
    "own": {"closure": "fn", "args": "args", "unit": "s"},
    "toy.testing.bench_gpu_time": {
        "closure": "fn",
        "args": "input_args",
        "unit": "us",
        "returns": 2,
    },
}
PROJECTS_OWN = {
    "src/toy/testing.py": "def bench_gpu_time(fn, repeats=3, input_args=()):\n    raise OSError",
    "src/toy/tuner.py": """
        import functools, time, triton

        def time_of(candidate):
            try:
                return triton.testing.do_bench(candidate)
            except ZeroDivisionError:
                return float("inf")

        @functools.cache
        def choose():
            slow, fast = (functools.partial(time.sleep, each) for each in (0.05, 0.002))
            return min(lambda: 1 / 0, slow, fast, key=time_of)

        def pick():
            return min((lambda: time.sleep(0.05), lambda: time.sleep(0.002)), key=time_of)

        def tuned():
            choose()()
    """,
}


def test_every_timing_function_is_taken_over_but_not_for_a_tuner(tmp_path):
    project = Project(tmp_path, scripts=["bench.py"], timers=TIMERS)
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    project.commit(library() | PROJECTS_OWN | {"bench.py": EVERY_TIMER})
    run = project.report("table", "--processes", 1, "-b", "^(?!.*plot\\(3)")
    rows = json.loads((run.out / "table.json").read_text())["rows"]
    timed = {
        (row["name"], *row["params"].values()): row["seconds"] or row["remarks"] for row in rows
    }
    assert timed.pop(("bench.py::plot", "1", "'a'")) == ["ValueError: no such shape"]
    assert list(timed) == [
        ("bench.py", "'median'"),
        ("bench.py", "'every'"),
        ("bench.py", "'low'"),
        ("bench.py::scaling", "'n=2'"),
        ("bench.py::scaling", "'n=3'"),
        ("bench.py", "'in_script'"),
        ("bench.py", "'mean'"),
        ("bench.py", "'chosen'"),
        ("bench.py", "'picked'"),
        ("bench.py::plot", "1", "'twice'", "#1"),
        ("bench.py::plot", "1", "'twice'"),
        ("bench.py::plot", "2", "'a'"),
        ("bench.py::plot", "2", "'twice'", "#1"),
        ("bench.py::plot", "2", "'twice'"),
    ]
    assert all(0.002 <= seconds < 0.05 for seconds in timed.values())
    assert "toy.tuner.pick are no cases" in run.stdout + run.stderr


ENDS_BADLY = """
import os, sys, time
import torch, toy
from triton.testing import do_bench

x, results = torch.randn(4), []
if sys.argv[1] != "silent":
    first = do_bench(lambda: results.append(toy.scale(x)))
if sys.argv[1] == "checks":
    assert results
elif toy.width() > 4:
    ends = {"raises": lambda: 1 / 0, "exits": lambda: sys.exit(3), "crashes": os.abort}
    ends |= {"hangs": lambda: time.sleep(600), "silent": lambda: None}
    ends[sys.argv[1]]()
"""


def test_a_script_that_ends_badly_says_how_and_keeps_the_calls_that_it_made(tmp_path):
    endings = {
        "raises": "ZeroDivisionError",
        "exits": "exited with 3",
        "crashes": "SIGABRT",
        "hangs": "Timed out after 20 s",
        "silent": "made no timing call",
    }
    project = Project(tmp_path)
    scripts = [f"bench.py {ending}" for ending in (*endings, "checks")]
    project.configure({"default_benchmark_timeout": 20}, scripts=scripts)
    project.commit(library(width=5) | {"bench.py": ENDS_BADLY})
    run = project.report("table", "--processes", 1)
    rows = json.loads((run.out / "table.json").read_text())["rows"]
    problems = {row["name"]: row["remarks"][0] for row in rows if not row["seconds"]}
    assert run.status == 1 and len(problems) == len(endings)
    assert all(
        cause in problems[f"bench.py {ending} (the script)"] for ending, cause in endings.items()
    )
    assert [row["name"] for row in rows if row["seconds"]] == [
        s for s in scripts if "silent" not in s
    ]


FIGURES = """
import os, time
import torch, toy, triton.testing as tt
from torch.utils.benchmark import Timer

once, twice = tt.do_bench(toy.work), tt.do_bench(lambda: (toy.work(), toy.work()))
helped = toy.latency(toy.work)
with open(os.environ["FIGURES"], "a") as file:
    print(once, 1 / (twice - once), helped, file=file)
Timer("threads(3)", globals={"threads": toy.threads}, num_threads=3, label="threads").timeit(2)

@tt.perf_report(tt.Benchmark(["n"], [1], "who", ["toy", "clock"], ["a", "b"], "plot", {}))
def point(n, who):
    if who == "clock":
        return time.perf_counter()
    ms = tt.do_bench(toy.work)
    assert toy.RIGHT
    return ms

point.run()
"""
WORK = """
import time, torch
from torch.utils.benchmark import Timer

RIGHT = {}

def work():
    time.sleep(0.01)

def latency(function):
    return Timer("f()", globals=dict(f=function)).timeit(3).median

def threads(wanted):
    assert torch.get_num_threads() == wanted
"""


def test_both_sides_get_the_same_real_figures_and_no_call_or_failure_is_lost(tmp_path):
    project = without_config(tmp_path)
    project.environment["FIGURES"] = str(told := tmp_path / "figures")
    base = {"bench/b.py": FIGURES, "toy/__init__.py": WORK.format(True)}
    project.pull_request(base, {"toy/__init__.py": WORK.format(False)})
    run = project.continuous("--quick", "--script=bench/b.py")
    (line,) = set(lines := told.read_text().splitlines())
    once, _, helped = map(float, line.split())
    assert len(lines) > 3 and 10 < once < 200 and 0.01 < helped < 0.2
    script = (cases := run.cases).pop("bench/b.py (the script)")
    assert script["stopped"] and script["preexisting"] and "reads a clock" in script["reason"]
    failed = {label: c["preexisting"] for label, c in cases.items() if c["verdict"] == "broken"}
    assert failed == {"bench/b.py::plot(1, 'toy', 'after timing')": False}
    assert run.status == 1 and len(cases) == 6


HARD_TO_SEE = """
import os, sys, threading, uuid
import toy
from triton.testing import do_bench

if sys.argv[1] == "thread":
    threading.Thread(target=do_bench, args=[toy.width]).start()
if sys.argv[1] == "random":
    for name in uuid.uuid4().hex, uuid.uuid4().hex:
        do_bench(toy.width)
if sys.argv[1] != "silent":
    wanted = do_bench(toy.width)
"""


def test_calls_that_cannot_be_measured_on_either_side_are_never_passed(tmp_path):
    project = without_config(tmp_path)
    project.pull_request(library() | {"b.py": HARD_TO_SEE}, library(seconds=1))
    scripts = [f"--script=b.py {kind}" for kind in ("thread", "random", "silent")]
    run = project.continuous("--quick", *scripts, "-b", "random")
    assert run.status == 2 and "silent (the script) gave no case" in run.comparison["error"]
    assert "another thread" in run.cases["b.py thread (the script)"]["reason"]
    failing = [case for case in run.cases.values() if case["verdict"] == "broken"]
    assert len(failing) == 4 and all(case["stopped"] for case in failing)


NEW_KERNEL = """
import torch
from triton.testing import do_bench
from toy.new import shift

for n in (1, 2, 3):
    x = torch.randn(n)
    do_bench(lambda: shift(x))
"""
HOLDS_ITS_KERNEL = """
import time, triton

@triton.jit
def kernel():
    pass

triton.testing.do_bench(lambda: kernel and time.sleep({}))
"""


def test_a_new_script_is_added_and_one_that_holds_its_kernel_is_each_sides_own(tmp_path):
    project = without_config(tmp_path)
    new = {"bench/new.py": NEW_KERNEL, "src/toy/new.py": "def shift(x):\n    return x + 1"}
    project.pull_request(
        library() | {"bench/alone.py": HOLDS_ITS_KERNEL.format(0.001)},
        new | {"bench/alone.py": HOLDS_ITS_KERNEL.format(0.05)},
    )
    run = project.continuous("--quick", "--script=bench/new.py", "--script=python bench/alone.py")
    alone = run.cases.pop("bench/alone.py")
    assert alone["head"]["value"] > 0.05 > alone["base"]["value"] and not alone["peer"]
    assert [run.verdicts[f"bench/new.py({n})"] for n in (1, 2, 3)] == ["added"] * 3


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--script", "absent.py"], "There is no script absent.py"),
        (["--script", "bench.py 'open"], "Check its quotes"),
        (["--script", "../elsewhere.py"], "not a Python file of this repository"),
        ([], "--script benchmarks/sweep.py"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(tmp_path, arguments, phrase):
    project = Project(tmp_path)
    project.commit(library() | {"benchmarks/utils.py": HELPERS, "benchmarks/sweep.py": SWEEP})
    run = project.continuous(*arguments)
    assert run.status == 2 and phrase in run.stderr


def test_init_offers_the_scripts_and_writes_those_that_it_is_given(tmp_path):
    project = without_config(tmp_path)
    project.commit(library() | {"benchmarks/utils.py": HELPERS, "benchmarks/sweep.py": SWEEP})
    assert "they are: benchmarks/sweep.py. " in project.run("init", "--no-workflows").stdout
    project.git("clean", "-qfdx")
    project.run(
        "init", "--no-workflows", "--script", "sweep.py -x", cwd=project.root / "benchmarks"
    )
    config = json.loads((project.root / "asv.conf.json").read_text())
    assert config["kernelwatch"]["scripts"] == ["benchmarks/sweep.py -x"]
    assert "benchmark_dir" not in config and not (project.root / "kernel_benchmarks").exists()


def test_a_slow_script_shows_how_far_its_listing_has_come(tmp_path):
    script = (
        "import time, toy, triton.testing\n"
        "triton.testing.do_bench(toy.work)\n"
        "time.sleep(2.5 * (not __import__('os').path.exists({flag!r})))\n"
        "open({flag!r}, 'w').close()\n"
    )
    project = Project(tmp_path)
    files = {
        "toy/__init__.py": "def work(): pass",
        "slow.py": script.format(flag=f"{tmp_path}/ran"),
    }
    project.commit(files)
    run = project.run("table", "--script", "slow.py")
    assert "Running slow.py to find its cases: " in run.stderr
