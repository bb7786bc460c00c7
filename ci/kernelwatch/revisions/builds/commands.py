"""Running `build_command` and `install_command` as asv does, into one log."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.builds.environment import BuildEnvironment
from kernelwatch.revisions.builds.recipe import PIP_INSTALL, Recipe
from kernelwatch_reports.render.formatting import clip, printable

_LOG_LINES_SHOWN = 40
_EARLIER_ERRORS_SHOWN = 15
# As gcc, clang, nvcc, rustc and linkers write them.
_COMPILER_ERROR = re.compile(r"[:)] (fatal )?error\b|\berror\[E\d|undefined reference")
# A frame of a traceback through the build tools, with the lines of code under it.
_TOOL_FRAME = re.compile(
    r'^( *)File "[^"\n]*/lib/python[^"\n]*", line .*\n(\1 +.*\n)*', re.MULTILINE
)


class BuildFailed(UserError):
    def __init__(self, revision: str, problem: str, log: Path) -> None:
        lines = _lines(log)
        earlier, end = lines[:-_LOG_LINES_SHOWN], lines[-_LOG_LINES_SHOWN:]
        # pip follows the compiler's errors with pages of its own.
        errors = list(filter(_COMPILER_ERROR.search, earlier))[:_EARLIER_ERRORS_SHOWN]
        self.excerpt = "\n".join([*errors, *(["…"] if earlier else []), *end])
        first_error = next(filter(_COMPILER_ERROR.search, lines), "").strip()
        self.summary = f"The build failed: {first_error or problem}"
        cause = f"The build of {revision} failed: {problem}.\n{self.excerpt}"
        super().__init__(cause, f"Mend the build. Its whole log is {log}.")


@dataclass(frozen=True)
class Builder:
    config: Config
    environment: BuildEnvironment
    source: Path  # the project's folder, in a copy of the revision
    wheels: Path
    log: Path
    commit: str
    name: str  # of the revision, for messages

    def follow(self, recipe: Recipe) -> None:
        for command in recipe.build:
            self._run(command)
        wheel = self._wheel()
        default = [PIP_INSTALL] if wheel else []
        with self.environment.hiding_installed_copy(wheel):
            for command in default if recipe.install is None else recipe.install:
                self._run(command)

    def _wheel(self) -> Path | None:
        """`pip wheel` also saves the dependencies' wheels, unless it is told not to."""
        wheels = sorted(self.wheels.glob("*.whl"))
        prefix = re.sub(r"[-_.]+", "_", self.config.asv.project).lower() + "-"
        own = [wheel for wheel in wheels if wheel.name.lower().startswith(prefix)] or wheels
        if len(own) > 1:
            raise UserError(
                f"The build made several wheels: {', '.join(wheel.name for wheel in own)}.",
                f'Set "project" in {self.config.path} to the name of the one to install.',
            )
        return own[0] if own else None

    def _run(self, command: str) -> None:
        from asv import util  # slow to import, and most projects build nothing

        values = {
            "project": self.config.asv.project,
            "conf_dir": str(self.config.folder),
            "env_name": "kernelwatch",
            "env_type": "kernelwatch",
            "env_dir": str(self.environment.root),
            "commit": self.commit,
            "build_dir": str(self.source),
            "build_cache_dir": str(self.wheels),
        }
        variables = {"ASV": "true", **{f"ASV_{k.upper()}": value for k, value in values.items()}}
        if "{wheel_file}" in command:
            if (wheel := self._wheel()) is None:
                raise self._failure("it left no wheel in {build_cache_dir}")
            values["wheel_file"] = str(wheel)
        try:
            words, own_variables, statuses, folder = util.interpolate_command(command, values)
        except (util.UserError, AttributeError, IndexError, ValueError) as error:
            names = ", ".join(sorted({*values, "wheel_file"}))
            raise UserError(
                f"The command {command!r} in {self.config.path} is not valid: "
                f"{str(error).partition(' Available:')[0]}.",
                f"Check its quotes and braces. Its variables are {names}.",
            ) from None
        if words:
            variables = {**self.environment.variables(), **variables, **own_variables}
            status = self._execute(words, variables, self.source / (folder or ""))
            if statuses is not None and status not in statuses:
                raise self._failure(f"`{clip(command, 120)}` exited with status {status}")

    def _execute(self, words: list[str], variables: dict[str, str], folder: Path) -> int:
        timeout = self.config.asv.install_timeout
        with self.log.open("ab", buffering=0) as log:
            log.write(os.fsencode(f"$ {shlex.join(words)}\n"))
            try:
                process = subprocess.Popen(
                    words,
                    cwd=folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                raise self._failure(f"{error.filename}: {error.strerror}") from None
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise self._failure(f"it ran past install_timeout, {timeout:g} s") from None
        finally:
            # Compilers that outlived it would disturb the timings.
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _failure(self, problem: str) -> BuildFailed:
        return BuildFailed(self.name, problem, self.log)


def _lines(log: Path) -> list[str]:
    text = log.read_text(errors="replace") if log.exists() else ""
    text = _TOOL_FRAME.sub("", printable(text)).replace(f"{log.parent}/source/", "")
    return [clip(line, 400) for line in text.splitlines() if line.strip()]
