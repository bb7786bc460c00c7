import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support.projects import Project

BENCHMARKS = """
import os, random, subprocess, time
from pathlib import Path

def track_a_quick():
    return 1

def track_a_undecided():
    return random.SystemRandom().lognormvariate(0, 9)

def track_b_endless():
    child = subprocess.Popen(["sleep", "600"])
    note = Path(os.environ["PIDS"] + ".partial")
    note.write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
    note.rename(os.environ["PIDS"])
    time.sleep(600)
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def stopped_run(tmp_path, number):
    """Sends the signal in mid-case, and checks that no process and no scratch folder is left."""
    project = Project(tmp_path)
    project.commit({"benchmarks/b.py": BENCHMARKS})
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    project.environment.update(PIDS=str(pids), TMPDIR=str(scratch))
    with project.start("continuous", "--out", tmp_path / "out", start_new_session=True) as process:
        eventually(pids.exists)
        for _ in range(1 if number == signal.SIGKILL else 2):  # people press Ctrl-C twice
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
            time.sleep(0.005)
        _, stderr = process.communicate(timeout=60)
    eventually(lambda: not any(map(is_running, pids.read_text().split())))
    eventually(lambda: not any(scratch.iterdir()))
    assert "Traceback" not in stderr
    return process.returncode


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_reports_what_was_finished(tmp_path, number):
    assert stopped_run(tmp_path, number) == 2
    report = json.loads((tmp_path / "out/comparison.json").read_text())
    assert [(case["verdict"], case["reason"]) for case in report["cases"]] == [
        ("unchanged", None),
        ("inconclusive", "The run was stopped after 4 processes a side."),
        ("inconclusive", "The run was stopped before it was measured."),
    ]
    assert "interrupted" in report["error"]


def test_a_killed_controller_leaves_nothing_behind(tmp_path):
    assert stopped_run(tmp_path, signal.SIGKILL) == -signal.SIGKILL


def test_two_runs_at_once_each_measure_their_own_revisions(tmp_path):
    project = Project(tmp_path)
    benchmark = {"benchmarks/b.py": "import sample\ndef track_size(): return sample.SIZE"}
    project.pull_request({"sample.py": "SIZE = 10", **benchmark}, {"sample.py": "SIZE = 20"})
    project.commit({"sample.py": "SIZE = 5"})
    heads = ["HEAD~", "HEAD"]
    runs = [project.start("continuous", "main", head, "--out", tmp_path / head) for head in heads]
    for run in runs:
        run.communicate(timeout=200)
    reports = [json.loads((tmp_path / head / "comparison.json").read_text()) for head in heads]
    assert [report["cases"][0]["ratio"] for report in reports] == [2, 0.5]
    assert [run.returncode for run in runs] == [1, 0]
