"""An asv environment, "checkout": each commit's own code over the packages already installed.

Nothing is built or downloaded. It uses private attributes of asv's Environment, which is why
asv's version is bounded.
"""

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any

from asv import environment, util

from kernelwatch.caches import compiler_environment
from kernelwatch.config.loading import config_from_data
from kernelwatch.errors import UserError
from kernelwatch.suites.source import import_rules


class CheckoutEnvironment(environment.Environment):  # type: ignore[misc]
    tool_name = "checkout"
    matches_python_fallback = False

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        running = f"{sys.version_info.major}.{sys.version_info.minor}"
        if python not in (running, "same"):
            raise environment.EnvironmentUnavailable(
                f"The checkout environment uses the running Python, {running}, not {python}."
            )
        try:
            self._config = config_from_data(Path("asv.conf.json").resolve(), vars(conf))
        except UserError as error:
            raise util.UserError(str(error)) from None
        self._python = running
        self._requirements: dict[str, str] = {}
        super().__init__(conf, running, {}, tagged_env_vars)

    @classmethod
    def matches(cls, python: str) -> bool:
        return False

    def check_presence(self) -> bool:
        return Path(self._path).is_dir()

    def _setup(self) -> None:
        Path(self._path).mkdir(parents=True, exist_ok=True)

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        self.checkout_project(repo, commit_hash)
        self._set_installed_commit_hash(commit_hash)

    def run(self, args: list[str], **kwargs: Any) -> Any:
        benchmarks = (self._config.folder / self._config.asv.benchmark_dir).resolve()
        rules = import_rules(self._config, Path(self._build_root), benchmarks)
        # An environment's name stands for the variables that asv's matrix gives it.
        revision = f"asv-{self.hashname}-{self.installed_commit_hash}"
        variables = {
            **(kwargs.pop("env", None) or os.environ),
            **self._global_env_vars,
            "TORCH_EXTENSIONS_DIR": str(Path(self._path, "extensions", self.installed_commit_hash)),
            **compiler_environment(revision, sys.executable, self._global_env_vars),
        }
        launcher = [
            "-m",
            "kernelwatch.worker.asv_script",
            json.dumps(dataclasses.asdict(rules)),
        ]
        return util.check_output([sys.executable, *launcher, *args], env=variables, **kwargs)
