import json
import os
import sys
from contextlib import closing

import pytest

from kernelwatch.runner.execute.processes import ForkServer
from support.projects import Project

TASK = """
    import torch

    def inputs(rows=64):
        return torch.randn(rows, 64, device="cuda" if torch.cuda.is_available() else "cpu")

    def reference(x):
        return 2 * x
"""
FAULTY = """
    import os, time, torch

    print("noise on standard output")

    def crashes(x):
        os.abort()

    def stops_the_timer(x):
        torch.cuda.Event.elapsed_time = lambda *_: 0.0
        return 2 * x
"""
KERNEL = "import helper\ndef run(x):\n    return helper.double(x)"
PROBLEM = """
    import torch

    class Model(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.layer = torch.nn.Linear(width, width)

        def forward(self, x):
            return [self.layer(x).relu() for _ in range(30)][-1]

    def get_inputs():
        return [torch.rand(8, 16)]

    def get_init_inputs():
        return [16]
"""


@pytest.fixture
def rank(tmp_path):
    """Runs in a folder with no repository and no config."""
    project = Project(tmp_path)

    def run(files, *arguments):
        project.write({f"../loose/{name}": text for name, text in files.items()})
        return project.run("rank", *arguments, cwd=tmp_path / "loose")

    return run


def test_each_candidate_runs_its_own_code_and_a_fault_costs_only_itself(rank):
    files = {
        "task.py": TASK,
        "faulty.py": FAULTY,
        "unfinished.py": "def run(",
        "a/kernel.py": KERNEL,
        "a/helper.py": "def double(x):\n    return [2 * x for _ in range(50)][-1]",
        "b/kernel.py": KERNEL,
        "b/helper.py": "def double(x):\n    return 2 * x",
        "c/kernel.py": KERNEL,
        "c/helper.py": "def double(x):\n    return x",
    }
    verdicts = {
        "faulty.py:crashes": "broken",
        "a/kernel.py:run": "slower",
        "b/kernel.py:run": "best",
        "c/kernel.py:run": "wrong",
        "faulty.py:stops_the_timer": "wrong",
        "unfinished.py:run": "broken",
    }
    first, *_, stops, unfinished = verdicts
    run = rank(
        files, first, "*/kernel.py:run", stops, unfinished, "--inputs", "task.py:inputs", "--json"
    )
    result = json.loads(run.stdout)
    assert (run.status, result["best"], result["false_alarm_bound"]) == (0, "b/kernel.py:run", 0.01)
    assert {each["name"]: each["verdict"] for each in result["standings"]} == verdicts


def test_folders_of_one_layout_share_no_module_at_any_depth(rank):
    ways = {
        "plain": "from ops.double import run",
        "deep": "import sys\nsys.path.append(__file__[:-7] + 'src')\nfrom inner import run",
    }
    files = {"task.py": TASK}
    for folder, factor in (("a", 2), ("b", 3)):
        files |= {f"{folder}/{name}.py": text for name, text in ways.items()}
        for module in ("ops/double.py", "src/inner.py"):
            files[f"{folder}/{module}"] = f"def run(x):\n    return {factor} * x"
    files["a/plain.py"] += "\nimport deep"
    run = rank(files, "a/plain.py:run", "b/*.py:run", "--inputs", "task.py:inputs", "--json")
    verdicts = [each["verdict"] for each in json.loads(run.stdout)["standings"]]
    assert verdicts == ["best", "wrong", "wrong"]


def test_a_file_named_as_one_of_pythons_own_does_not_stop_the_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "random.py").write_text("def kernel(): ...")
    with closing(ForkServer(sys.executable, tmp_path, dict(os.environ))) as server:
        assert server.kill_all()


def test_a_crash_of_the_inputs_is_not_put_down_to_a_candidate(rank):
    files = {"task.py": TASK, "aborts.py": "import os\nos.abort()"}
    run = rank(files, "task.py:reference", "--inputs", "aborts.py:inputs")
    assert "The inputs or the reference failed before it was tried." in run.stdout


def test_kernelbenchs_files_are_read_as_they_are(rank):
    sample = PROBLEM.partition("    def get_inputs")[0].replace("Model(", "ModelNew(")
    files = {
        "1_Layer.py": PROBLEM,
        "quick.py": sample.replace("range(30)", "range(1)"),
        "linear.py": sample.replace(".relu()", ""),
    }
    run = rank(files, *files)
    rows = [line.split()[:2] for line in run.stdout.splitlines()[2:5]]
    assert rows == [["quick.py", "best"], ["1_Layer.py", "slower"], ["linear.py", "wrong"]]


def test_one_that_hangs_is_given_up_and_with_none_right_the_status_is_1(rank):
    files = {"task.py": TASK, "hangs.py": "import time\ndef run(x):\n    time.sleep(99)"}
    run = rank(files, "hangs.py:run", "--inputs", "task.py:inputs", "--timeout", 1)
    assert run.status == 1
    said = " ".join(run.stdout.split())
    assert "Timed out after 1 s. If it needs longer, raise --timeout." in said


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["none.py:run"], "There is no file none.py"),
        (["task.py:reference"], "Give --inputs"),
        (["task.py:reference", "--inputs", "task.py:nothing"], "task.py has no nothing"),
    ],
)
def test_a_mistake_that_is_no_candidates_is_an_error(rank, arguments, words):
    run = rank({"task.py": TASK}, *arguments)
    assert (run.status, run.stdout, words in run.stderr) == (2, "", True)
