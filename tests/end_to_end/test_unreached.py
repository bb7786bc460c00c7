"""Cases that their traces on base show a change not to reach are listed, but do not run."""

import pytest

from support.in_process import InProcessProject
from support.projects import Project

FILES = {
    "toy/__init__.py": "",
    "toy/sizes.py": "SCALE = 1\n",
    "toy/idle.py": "SCALE = 2\n",
    "toy/table.json": "1",
    "toy/text.py": "def cost():\n    return 1\n",
    "toy/ops.py": """
import os, pathlib
from toy import sizes

def first():
    return 1

def rare():
    return 1 + len(os.getenv("TOY_MODE", ""))

def second(calls=[]):
    calls.append(0)
    return rare() if len(calls) > 1000 else sizes.SCALE

def third():
    exec(pathlib.Path(__file__).with_name("text.py").read_text(), names := {})
    return names["cost"]()
""",
    "benchmarks/b.py": """
from toy import ops
def track_first(): return ops.first()
def track_second(): return ops.second()
def track_third(): return ops.third()
""",
}
ALL = {"first", "second", "third"}


def edited(file, old, new):
    assert old in FILES[file]
    return {file: FILES[file].replace(old, new)}


@pytest.fixture
def project(tmp_path):
    project = InProcessProject(tmp_path).pull_request(FILES, {"README.md": "Words."})
    assert ran(project.continuous()) == ALL  # there is no evidence yet
    return project


def ran(run):
    assert len(run.cases) == 3, run.stderr
    return {name.removeprefix("b.track_") for name, c in run.cases.items() if not c["unreached"]}


CHANGES = {
    "a comment": (edited("toy/ops.py", "def first():", "# Why.\ndef first():"), set()),
    "one function": (
        edited("toy/ops.py", "first():\n    return 1", "first():\n    return 2"),
        {"first"},
    ),
    "a path that no case took": (
        edited("toy/ops.py", "rare():\n    return 1", "rare():\n    return 2"),
        ALL,
    ),
    "a constant elsewhere": (edited("toy/sizes.py", "1", "2"), {"second"}),
    "a file that is read as text": (edited("toy/text.py", "1", "2"), {"third"}),
    "what an import does": ({"toy/sizes.py": "SCALE = 1\nimport gc\ngc.collect()\n"}, ALL),
    "a new import": (
        {"toy/sizes.py": "from toy.new import SCALE\n", "toy/new.py": "SCALE = 1\n"},
        ALL,
    ),
    "a file that an import may look for": ({"toy/fast.py": "SCALE = 2\n"}, ALL),
    "a comment in code that nothing loads": ({"toy/idle.py": "SCALE = 2  # Why.\n"}, set()),
    "code that nothing loads": ({"toy/idle.py": "SCALE = 3\n"}, ALL),
    "a new test": ({"tests/test_ops.py": "def test_first(): pass\n"}, set()),
    "data that native code might read": (edited("toy/table.json", "1", "2"), ALL),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_the_cases_that_a_change_may_reach_run_again(project, change):
    files, expected = CHANGES[change]
    project.commit(files)
    assert ran(project.continuous()) == expected


def test_traces_taken_under_another_value_of_a_named_variable_do_not_count(project):
    project.commit(CHANGES["one function"][0])
    project.environment["RUN_NUMBER"] = "2"
    assert ran(project.continuous()) == {"first"}
    project.environment["TOY_MODE"] = "slow"
    assert ran(project.continuous()) == ALL


def test_code_that_may_start_a_thread_runs_after_any_edit(tmp_path):
    files = FILES | {"toy/__init__.py": "from threading import Thread\nSPARE = Thread()\n"}
    project = InProcessProject(tmp_path).pull_request(files, CHANGES["one function"][0])
    assert ran(project.continuous()) == ran(project.continuous()) == ALL


def test_a_case_whose_cache_is_made_without_a_trace_runs_after_any_edit(tmp_path):
    cached = "def setup_cache(): return getattr(ops, 'tsrif'[::-1])()\n"
    cached += "def track_third(kept): return kept + ops.second()\n"
    own = FILES["benchmarks/b.py"].partition("def track_third")[0]
    files = FILES | {"benchmarks/b.py": own, "benchmarks/c.py": "from toy import ops\n" + cached}
    project = InProcessProject(tmp_path).pull_request(files, CHANGES["one function"][0])
    project.continuous()
    assert ran(project.continuous()) == {"first", "c.track_third"}


def test_recording_the_main_branch_gives_its_pull_requests_their_evidence(tmp_path):
    project = InProcessProject(tmp_path).pull_request(FILES, CHANGES["one function"][0])
    assert project.run("run", "main^!").status == 0
    assert ran(project.continuous()) == {"first"}


def test_a_slowdown_still_blocks_and_the_evidence_serves_the_next_base(project):
    project.commit(CHANGES["one function"][0])
    run = project.continuous()
    assert (run.status, run.verdicts["b.track_first"]) == (1, "slower")
    assert "Blocked so far by b.track_first." in run.stderr
    assert "2 cases did not run" in " ".join(run.stdout.split())
    project.commit(CHANGES["a constant elsewhere"][0])
    assert ran(project.continuous("HEAD~1", "HEAD")) == {"second"}
    assert ran(project.continuous("HEAD~1", "HEAD", "--measure-all")) == ALL


LARGE = {
    "toy/__init__.py": "",
    "toy/ops.py": "def double(x):\n    return x + x\n\ndef negate(x):\n    return -x\n",
    "toy/plain.py": "def double(x):\n    return 2 * x\n",
    "benchmarks/b.py": """
import torch
from kernelwatch import KernelBenchmark
from toy import ops, plain

class Double(KernelBenchmark):
    def inputs(self): return torch.randn(8, device=self.device)
    def call(self, x): return ops.double(x)
    def reference(self, x): return plain.double(x)

class Negate(KernelBenchmark):
    params = list(range(16))
    def inputs(self, n): return torch.randn(n + 1, device=self.device)
    def call(self, x): return ops.negate(x)
    def reference(self, x): return x if len(x) == 1 else 0 - x

def track_length(): return len(ops.negate(torch.zeros(3)))
""",
}


def test_a_large_suite_with_no_evidence_is_traced_on_base_first(tmp_path):
    change = {"toy/ops.py": LARGE["toy/ops.py"].replace("x + x", "x * x")}
    run = (project := Project(tmp_path).pull_request(LARGE, change)).continuous()
    assert "Tracing 18 cases on base" in run.stderr
    # The first of `Negate` is wrong on base too, and so left no evidence.
    measured = {name for name, case in run.cases.items() if not case["unreached"]}
    assert measured == {"b.Double.track_time", "b.Negate.track_time(0)"}
    assert (run.status, len(run.cases)) == (1, 18)

    project.commit({"toy/ops.py": LARGE["toy/ops.py"], "toy/plain.py": "double = abs\n"})
    run = project.continuous()
    assert "on base" not in run.stderr.partition("Measuring")[0]
    assert (run.status, run.verdicts["b.Double.track_time"]) == (1, "wrong")


STEPS = """
STEPS = {}

def register(function):
    STEPS[function.__name__] = function
    return function

def scale(x): return x
def clear(x): x.zero_()
def count(): return int(8)
def close(): return None

@register
def prefill(x): return x.clone()

@register
def decode(x): return scale(x.clone())
"""
HOOKED = """
import torch
from kernelwatch import KernelBenchmark
from toy import steps

class Step(KernelBenchmark):
    phase = "prefill"
    def inputs(self): return torch.randn(8)
    def reset(self, x): steps.clear(x)
    def flops(self): return steps.count()
    def call(self, x):
        name, self.phase = self.phase, "decode"
        return steps.STEPS[name](x)
"""
TORN_DOWN = """
from toy import steps

class Base:
    def teardown(self): steps.close()

class Plain(Base):
    def teardown(self): super().teardown()
    def track_it(self): return steps.prefill is None
"""


@pytest.fixture(scope="module")
def hooked(tmp_path_factory):
    files = {"toy/__init__.py": "", "toy/steps.py": STEPS, "benchmarks/hooked.py": HOOKED}
    files["benchmarks/torn.py"] = TORN_DOWN
    files["benchmarks/many.py"] = "def track_n(n): return n\ntrack_n.params = list(range(16))\n"
    project = Project(tmp_path_factory.mktemp("hooked")).pull_request(files, {"README.md": "New."})
    assert all(case["unreached"] for case in project.continuous().cases.values())
    return project


@pytest.mark.parametrize(
    ("body", "case"),
    [
        ("def scale(x): return x", "hooked.Step.track_time"),
        ("x.zero_()", "hooked.Step.track_time"),
        ("return int(8)", "hooked.Step.track_time"),
        ("return None", "torn.Plain.track_it"),
    ],
    ids=["a later call", "reset", "flops", "teardown"],
)
def test_code_that_a_first_call_does_not_run_still_reaches_its_case(hooked, body, case):
    hooked.commit({"toy/steps.py": STEPS.replace(body, f"{body}.nothing")})
    run = hooked.continuous()
    assert (run.status, run.verdicts[case]) == (1, "broken")


@pytest.mark.parametrize(
    "source",
    [
        'def timeraw_it(): return "import toy.ops"',
        "import torch.multiprocessing as mp\ndef track_it(): return hasattr(mp.Process, 'start')",
    ],
)
def test_a_case_that_may_work_in_another_process_runs_after_any_edit(tmp_path, source):
    project = Project(tmp_path)
    project.pull_request(FILES | {"benchmarks/c.py": source}, CHANGES["one function"][0])
    project.continuous()
    spared = {name for name, case in project.continuous().cases.items() if case["unreached"]}
    assert not any(name.startswith("c.") for name in spared)
    assert "b.track_second" in spared or "mp." in source  # which its worker has imported


def test_a_module_that_is_imported_late_and_no_longer_imports_is_not_passed_over(tmp_path):
    late = "def used(): return 1\ndef idle(n): return n\ndef also_idle(): return idle(1)\n"
    benchmark = "def track_late():\n    from toy import late\n    return late.used()\n"
    files = FILES | {"toy/late.py": late, "benchmarks/c.py": benchmark}
    project = Project(tmp_path).pull_request(files, {"README.md": "Words."})
    project.continuous()
    project.commit({"toy/late.py": late.replace("idle(n)", "idle(n=Undefined)")})
    assert project.continuous().verdicts["c.track_late"] == "broken"
