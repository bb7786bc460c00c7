"""A virtual environment that sees the user's packages, and takes all that a build installs."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.revisions.interpreters import Interpreter

_LINK_FILE = "kernelwatch-underlay.pth"
# Each would send an install, or an import, somewhere else.
_REDIRECTIONS = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "UV_PYTHON")
_GIT_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


@dataclass(frozen=True)
class BuildEnvironment:
    root: Path
    python: Interpreter
    extra_variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def site(self) -> Path:
        return next(self.root.glob("lib/*/site-packages"))

    def create(self) -> None:
        without_pip = ["--without-pip"] if "pip" in self.python.versions else []
        command = [self.python.path, "-I", "-m", "venv", *without_pip, str(self.root)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise UserError(
                f"{self.python.path} cannot make an environment to build in: "
                f"{(done.stdout + done.stderr).strip()}",
                "Install pip for that interpreter.",
            )
        lines = [
            f"import site; site.addsitedir({folder!a})\n" for folder in self.python.import_path
        ]
        (self.site / _LINK_FILE).write_text("".join(lines))
        # The `pip` further down PATH would install into the user's own environment.
        launcher = f'#!/bin/sh\nexec {shlex.quote(str(self.root / "bin/python"))} -m pip "$@"\n'
        for python in list(self.root.glob("bin/python*")):
            pip = python.with_name(python.name.replace("python", "pip"))
            pip.write_text(launcher)
            pip.chmod(0o755)

    def variables(self) -> dict[str, str]:
        given = {**os.environ, **self.extra_variables}
        dropped = (*_REDIRECTIONS, *_GIT_HOOK_VARIABLES)
        folders = [self.root / "bin", Path(self.python.path).parent, *os.get_exec_path(given)]
        return {
            **{name: value for name, value in given.items() if name not in dropped},
            "PATH": os.pathsep.join(map(str, folders)),
            "VIRTUAL_ENV": str(self.root),
            "PIP_USER": "false",
            "PIP_DISABLE_PIP_VERSION_CHECK": "true",
        }

    def installed(self) -> list[Path]:
        return [p for p in sorted(self.site.iterdir()) if p.name not in (_LINK_FILE, "__pycache__")]

    @contextmanager
    def hiding_installed_copy(self, wheel: Path | None) -> Iterator[None]:
        """pip skips a wheel if the user has the same version, so it is shown another."""
        name = wheel.name.partition("-")[0] if wheel else ""
        if name.lower() not in self.python.versions or any(self.site.glob(f"{name}-*.dist-info")):
            yield
            return
        decoy = self.site / f"{name}-0+absent.dist-info"
        decoy.mkdir()
        (decoy / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0+absent\n")
        (decoy / "RECORD").write_text(f"{decoy.name}/METADATA,,\n{decoy.name}/RECORD,,\n")
        try:
            yield
        finally:
            shutil.rmtree(decoy, ignore_errors=True)
