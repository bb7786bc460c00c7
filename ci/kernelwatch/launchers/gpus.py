"""`--gpus`: a process for each of this machine's GPUs, which sees no other."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelwatch.devices.finding import choose_gpus
from kernelwatch.launchers.launcher import Job, JobState, Launcher
from kernelwatch.runner.execute.processes import describe_exit

_REMOVE_AT_END_OF_INPUT = 'read -r _; rm -rf -- "$0"'


class GpuLauncher(Launcher):
    def __init__(self, wanted: str) -> None:
        self._gpus = list(choose_gpus(wanted).items())
        self.count, self.device = len(self._gpus), self._gpus[0][1]
        self._lifeline: list[int] = []

    def start(self, index: int, task: Path) -> Job:
        number, gpu = self._gpus[index - 1]
        return _Process(f"GPU {number}", task, gpu.selector, self._lifeline)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Should we be killed, a shell removes it once the last job has let go of its input."""
        with super().scratch() as folder:
            remover = subprocess.Popen(
                ["/bin/sh", "-c", _REMOVE_AT_END_OF_INPUT, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert remover.stdin
            self._lifeline = [remover.stdin.fileno()]
            try:
                yield folder
            finally:
                remover.communicate(b"\n")


class _Process(Job):
    def __init__(
        self, name: str, task: Path, variables: dict[str, str], lifeline: list[int]
    ) -> None:
        self.name, self.log = name, task.with_suffix(".log")
        with self.log.open("wb") as log:
            # In a session of its own it hears of Ctrl-C only from us. It stops if its input ends.
            self._process = subprocess.Popen(
                [sys.executable, "-um", "kernelwatch.launchers.task", task],
                cwd=task.parent,  # `-m` imports from there, and the working tree could shadow us
                env={**os.environ, **variables, "PYTHONPATH": _absolute_python_path()},
                stdin=subprocess.PIPE,
                pass_fds=lifeline,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def state(self) -> JobState:
        if (code := self._process.poll()) is None:
            return JobState("running")
        self.cancel()
        return JobState("over", describe_exit(code))

    def cancel(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()


def _absolute_python_path() -> str:
    folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return os.pathsep.join(str(Path(folder).absolute()) for folder in folders)
