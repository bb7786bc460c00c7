"""Scratch git projects, and the real command line run inside them."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support.warm_starts import can_start_warm, run_warm

_LONGEST_RUN = 500


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    out: Path

    @property
    def comparison(self):
        return json.loads((self.out / "comparison.json").read_text())

    @property
    def cases(self):
        """By name, with the parameters in brackets."""
        return {
            case["name"] + (f"({', '.join(p.values())})" if (p := case["params"]) else ""): case
            for case in self.comparison["cases"]
        }

    @property
    def verdicts(self):
        return {label: case["verdict"] for label, case in self.cases.items()}


class Project:
    """A repository on branch main in `folder / name`. Caches and reports go beside it."""

    def __init__(self, folder, name="project", **settings):
        self.folder, self.root = folder, folder / name
        self.root.mkdir(parents=True)
        self.environment = {
            **os.environ,
            "KERNELWATCH_CACHE_DIR": str(folder / "cache"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_AUTHOR_NAME": "Test",
            "GIT_AUTHOR_EMAIL": "test@localhost",
            "GIT_COMMITTER_NAME": "Test",
            "GIT_COMMITTER_EMAIL": "test@localhost",
        }
        self._runs = 0
        self.git("init", "--quiet", "--initial-branch=main")
        self.configure(**settings)
        self.write({"benchmarks/__init__.py": "", ".gitignore": "__pycache__\n"})

    def configure(self, asv=None, **settings):
        config = {"version": 1, "project": "sample", "repo": ".", "branches": ["main"]}
        config.update(asv or {}, kernelwatch=settings)
        self.write({"asv.conf.json": json.dumps(config)})

    def write(self, files):
        """None deletes a file."""
        for name, text in files.items():
            path = self.root / name
            if text is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(textwrap.dedent(text))

    def commit(self, files=None, message="A change"):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def pull_request(self, base, head):
        """Commits `base` on main and `head` on a new branch, which stays checked out."""
        self.commit(base, "Base")
        self.git("checkout", "--quiet", "-b", "change")
        self.commit(head, "Head")
        return self

    def git(self, *arguments):
        command = ["git", *arguments]
        output = subprocess.check_output(command, cwd=self.root, env=self.environment, text=True)
        return output.strip()

    def start(self, *arguments, program="kernelwatch", cwd=None, **options):
        return subprocess.Popen(
            [sys.executable, "-m", program, *map(str, arguments)],
            cwd=cwd or self.root,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, *arguments, out=None, cwd=None, cold=False, **options):
        """`cold` starts a new interpreter, as users do."""
        if not cold and not options and can_start_warm(self.environment):
            return Run(*run_warm(arguments, cwd or self.root, self.environment, _LONGEST_RUN), out)
        with self.start(*arguments, cwd=cwd, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=_LONGEST_RUN)
            finally:
                process.kill()
        return Run(process.returncode, stdout, stderr, out)

    def report(self, command, *arguments, **options):
        """Runs a command that takes --out."""
        self._runs += 1
        out = self.folder / f"out-{self._runs}"
        return self.run(command, *arguments, "--out", out, out=out, **options)

    def continuous(self, *arguments, **options):
        return self.report("continuous", *arguments, **options)
