import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kernelwatch.formats.comparison import encode_comparison
from kernelwatch.scaffold.workflows import render_workflows
from kernelwatch_reports.comparison import Shard
from support.projects import Project
from support.pull_requests import LABEL, NUMBER, TOOLS, at, result

ROOT = Path(__file__).parents[2]
WORKFLOWS = ROOT / ".github" / "workflows"
PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), str(TOOLS / "conda/bin"), os.environ["PATH"]]
)


def workflow(name):
    return yaml.safe_load((WORKFLOWS / name).read_text())


def run_step(file, job, name, folder, cwd=None, **variables):
    """A step's own script, as the runner starts it."""
    (step,) = (s for s in workflow(file)["jobs"][job]["steps"] if s.get("name") == name)
    environment = {**os.environ, "PATH": PATH, "RUNNER_TEMP": str(folder), **variables}
    return subprocess.run(["bash", "-e", "-c", step["run"]], env=environment, cwd=cwd).returncode


@pytest.mark.parametrize("command", [["actionlint"], ["zizmor", "--offline", ".github/workflows"]])
def test_the_workflows_pass_the_linter(command):
    program = shutil.which(command[0], path=PATH)
    if program is None:
        pytest.skip(f"needs {command[0]}: run .ci/run")
    files = sorted(WORKFLOWS.glob("*.yml")) if command[0] == "actionlint" else []
    done = subprocess.run([program, *command[1:], *files], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_action_is_pinned_to_a_commit():
    text = "".join(path.read_text() for path in WORKFLOWS.glob("*.yml"))
    uses = re.findall(r"\buses: (\S+)", text)
    assert uses
    assert [action for action in uses if not re.search(r"@[0-9a-f]{40}$", action)] == []


def test_the_job_that_runs_a_pull_requests_code_cannot_write():
    assert workflow("measure.yml")["jobs"]["measure"]["permissions"] == {"contents": "read"}
    assert "secrets." not in (WORKFLOWS / "measure.yml").read_text()


def test_the_poster_waits_for_the_right_workflows_and_gpus():
    poster, measure = workflow("comment.yml"), workflow("measure.yml")
    triggers = poster[True]  # YAML 1.1 reads the key `on` as true
    assert triggers["workflow_run"]["workflows"] == [measure["name"], workflow("label.yml")["name"]]
    gpus = measure["jobs"]["measure"]["strategy"]["matrix"]["gpu"]
    assert poster["jobs"]["comment"]["strategy"]["matrix"]["gpu"] == gpus


def post_as_the_workflow_does(folder):
    run_step("comment.yml", "comment", "Merge the shards", folder, GPU="gpu")
    return run_step("comment.yml", "comment", "Post", folder, GPU="gpu", REPORT_URL="")


def test_the_posters_steps_merge_post_and_accept(scene, github, tmp_path):
    for index, verdict in enumerate(["slower", "unchanged"], 1):
        part = result(verdict, shard=Shard(index=index, count=2, total_cases=2))
        part.cases[0].name += str(index)
        path = tmp_path / "shards" / f"comparison-gpu.{index}" / "comparison.json"
        path.parent.mkdir(parents=True)
        path.write_bytes(encode_comparison(part))
    assert post_as_the_workflow_does(tmp_path) == 0
    assert scene.headings == ["Blocked: 1 case got slower (1.04x) and 1 is unchanged."]
    assert scene.headings[0] in (tmp_path / "report-gpu.html").read_text()
    assert scene.states() == {"kernelwatch / gpu": "failure"}

    github.add_label(NUMBER, LABEL, at(30))
    assert run_step("comment.yml", "label", "Recheck", tmp_path) == 0
    assert scene.states() == {"kernelwatch / gpu": "success"}


def test_the_posters_steps_report_a_run_that_uploaded_nothing(scene, tmp_path):
    assert post_as_the_workflow_does(tmp_path) == 2
    assert scene.states() == {"kernelwatch / gpu": "error"}


def test_two_shards_measure_a_real_change_and_the_poster_reports_it(scene, tmp_path):
    benchmarks = "import sizes\ndef track_a(): return sizes.A\ndef track_b(): return sizes.B\n"
    project = Project(tmp_path).pull_request(
        {"sizes.py": "A = B = 100", "benchmarks/sizes_of.py": benchmarks},
        {"sizes.py": "A, B = 100, 150"},
    )
    head = project.git("rev-parse", "HEAD")
    for index in (1, 2):
        temp = tmp_path / "shards" / str(index)
        variables = {"BASE": "main", "HEAD": head, "SHARD": f"{index}/2"}
        variables["KERNELWATCH_CACHE_DIR"] = str(tmp_path / "cache")
        assert run_step("measure.yml", "measure", "Measure", temp, project.root, **variables) == 0
    scene.push(head)
    scene.run_completed(head)
    assert post_as_the_workflow_does(tmp_path) == 0
    assert scene.headings == ["Blocked: 1 case got slower (1.50x) and 1 is unchanged."]
    assert f"against merge base `main ({project.git('rev-parse', 'main')[:8]})`" in scene.bodies[0]
    assert scene.states(head) == {"kernelwatch / gpu": "failure"}


def test_a_measuring_step_that_cannot_start_fails_and_its_cause_is_posted(scene, tmp_path):
    project = Project(tmp_path).pull_request({}, {})
    variables = {"BASE": "origin/gone", "HEAD": "HEAD", "SHARD": "1/1"}
    temp = tmp_path / "shards"
    assert run_step("measure.yml", "measure", "Measure", temp, project.root, **variables) != 0
    assert post_as_the_workflow_does(tmp_path) == 0
    assert "origin/gone" in scene.bodies[0]
    assert scene.states() == {"kernelwatch / gpu": "error"}


def test_our_own_workflows_are_what_the_templates_give():
    rendered = render_workflows(
        prefix="",
        title="",
        requirement=None,
        with_kernels="'.[kernels]'",
        without_kernels="-c constraints.txt .",
        branch="main",
        has_submodules=False,
        config_option="",
    )
    folder = Path(__file__).parents[2] / ".github" / "workflows"
    assert rendered == {name: (folder / name).read_text() for name in rendered} != {}
