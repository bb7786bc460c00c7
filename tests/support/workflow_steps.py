"""Running a workflow's own scripts, as a runner starts them."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), str(ROOT / ".tools/conda/bin"), os.environ["PATH"]]
)


class Workflows:
    def __init__(self, folder, prefix=""):
        self.folder, self.prefix = folder, prefix

    def __getitem__(self, name):
        return yaml.safe_load((self.folder / f"{self.prefix}{name}.yml").read_text())

    def step(self, workflow, job, name):
        """By its name, or by the action that it uses."""
        steps = self[workflow]["jobs"][job]["steps"]
        (step,) = (s for s in steps if name in (s.get("name"), s.get("uses", "").split("@")[0]))
        return step

    def run(self, workflow, job, name, temp, cwd=None, **variables):
        """The caller gives the variables whose values only GitHub can work out."""
        step = self.step(workflow, job, name)
        given = self[workflow].get("env", {}) | step.get("env", {})
        own = {k: v.replace("${{ runner.temp }}", str(temp)) for k, v in given.items()}
        known = {key: value for key, value in own.items() if "${{" not in value}
        environment = {**os.environ, "PATH": PATH, "RUNNER_TEMP": str(temp), **known, **variables}
        command = ["bash", "-e", "-c", step["run"]]
        return subprocess.run(command, env=environment, cwd=cwd).returncode

    def post(self, temp):
        self.run("comment", "comment", "Merge the shards", temp, GPU="gpu", GITHUB_RUN_ATTEMPT="2")
        return self.run("comment", "comment", "Post", temp, GPU="gpu", REPORT_URL="")


OURS = Workflows(ROOT / ".github" / "workflows")
