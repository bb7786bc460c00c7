"""history.yml's own steps, each job in a fresh clone as on a disposable runner."""

import os
import subprocess
import sys
from pathlib import Path

from support.github_server import github  # noqa: F401
from support.workflow_steps import OURS


def run_job(project, job, folder):
    workflow = OURS["history"]
    project.git("clone", "--quiet", ".", str(folder / "clone"))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {
        **project.environment,
        **workflow["env"],
        "PATH": path,
        "RUNNER_TEMP": str(folder),
    }
    for step in workflow["jobs"][job]["steps"]:
        if "kernelwatch " in step.get("run", ""):
            command = ["bash", "-e", "-c", step["run"]]
            subprocess.run(command, cwd=folder / "clone", env=environment, check=True)


def test_a_slowdown_at_the_newest_commit_is_confirmed_reported_and_published(
    project,
    github,  # noqa: F811
    tmp_path,
):
    project.environment |= github.environment
    project.costing(1)
    run_job(project, "record", tmp_path / "first")
    *_, culprit = project.costing(1, 1, 2)
    run_job(project, "record", tmp_path / "second")
    run_job(project, "report", tmp_path / "third")
    run_job(project, "report", tmp_path / "fourth")

    (issue,) = github.issues
    assert culprit in issue["body"]
    kept = project.git("ls-tree", "-r", "--name-only", "kernelwatch-history").split()
    assert [name.split("/")[0] for name in kept] == ["issues", *["records"] * 4, "traces"]
    for job in ("third", "fourth"):
        index = tmp_path / job / "site" / "kernelwatch-site" / "index.js"
        assert issue["html_url"] in index.read_text()
