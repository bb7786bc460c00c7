"""`--slurm`: a batch job for each shard, submitted through submitit.

submitit learns a job's state from `sacct`, which a cluster without accounting lacks, so the state
comes from `squeue`.
"""

import importlib.util
import io
import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import redirect_stderr
from pathlib import Path

from kernelwatch.caches import cache_folder
from kernelwatch.errors import UserError
from kernelwatch.launchers.launcher import Job, JobState, Launcher
from kernelwatch.launchers.task import run_task
from kernelwatch_reports.render.formatting import clip, one_line

Options = Mapping[str, str | int | bool | None]

_DEFAULTS: Options = {"gpus-per-node": 1, "job-name": "kernelwatch"}
# Each of these would hide a job from us, or run its shard more than once.
_RESERVED = ("array", "chdir", "clusters", "error", "output", "requeue", "signal", "wait", "wrap")
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")
_RUNNING = ("RUNNING", "COMPLETING", "COMPLETED", "RESIZING", "SIGNALING", "STAGE_OUT")
_HELD = ("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_ENDINGS = {
    "BOOT_FAIL": "Its node did not start.",
    "CANCELLED": "It was cancelled.",
    "DEADLINE": "It missed its deadline.",
    "FAILED": "It failed.",
    "NODE_FAIL": "Its node failed.",
    "OUT_OF_MEMORY": 'It ran out of memory; raise "mem" in the setting `slurm`.',
    "PREEMPTED": "It was preempted.",
    "TIMEOUT": 'It reached its time limit; raise "time" in the setting `slurm`.',
}
# NFS can take this long to show a file that another machine wrote.
_FILE_SYSTEM_LAG = 60.0
_LONGEST_PAUSE = 15.0  # between questions to the scheduler, which a whole cluster shares


class SlurmLauncher(Launcher):
    def __init__(self, count: int, options: Options) -> None:
        self._options, self._variables = sbatch_options(options), sbatch_variables(options)
        if importlib.util.find_spec("submitit") is None:
            raise UserError(
                "--slurm needs submitit, which is not installed.",
                "Install kernelwatch's `slurm` extra, or run `pip install submitit`.",
            )
        if absent := [n for n in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(n)]:
            raise UserError(
                f"--slurm needs Slurm's `{absent[0]}`, which is not on PATH.",
                "Run it on a login node of the cluster. For this machine's GPUs, use --gpus.",
            )
        self.count, self.shared_folder = count, cache_folder("slurm")
        self._queue = _Queue()

    def start(self, index: int, task: Path) -> Job:
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError, FailedSubmissionError
        from submitit.helpers import clean_env

        executor = SlurmExecutor(task.parent)
        # The Nones leave the cluster's own defaults in place of submitit's.
        executor.update_parameters(
            time=None,
            wckey=None,
            signal_delay_s=0,
            use_srun=False,
            stderr_to_stdout=True,
            additional_parameters={**self._options, "chdir": task.parent, "no_requeue": True},
        )
        try:
            # We may be inside an allocation ourselves. submitit both prints and raises an error.
            with clean_env(), redirect_stderr(io.StringIO()):
                os.environ.update(self._variables)
                submitted = executor.submit(run_task, task)
        except (FailedJobError, FailedSubmissionError) as error:
            raise UserError(
                f"Slurm refused the job: {clip(one_line(str(error)), 500).rstrip('.')}.",
                'Give sbatch\'s options under "kernelwatch": {"slurm": {...}}. Null drops one, as '
                'in "gpus-per-node": null.',
            ) from None
        self._queue.watch(submitted.job_id)
        return _BatchJob(submitted.job_id, submitted.paths.stdout, self._queue)


def sbatch_options(given: Options) -> dict[str, str | int | bool]:
    """As submitit spells them. True is an option without a value."""
    options = {**_DEFAULTS, **{name.lstrip("-").replace("_", "-"): v for name, v in given.items()}}
    for name, value in options.items():
        if len(name) > 1 and any(whole.startswith(name) for whole in _RESERVED):  # as sbatch does
            raise UserError(
                f"The setting `slurm` has {name!r}, which kernelwatch must choose itself.",
                "Remove it.",
            )
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name) or not str(value).isprintable():
            raise UserError(
                f"The setting `slurm` has {name!r}: {value!r}, which is no option of sbatch.",
                'Give long names, and values of one line, as in "partition": "gpu".',
            )
    return {
        name.replace("-", "_"): value
        for name, value in options.items()
        if value is not None and value is not False
    }


def sbatch_variables(given: Options) -> dict[str, str]:
    """The user's defaults, such as SBATCH_ACCOUNT, less those that would overrule our options."""
    options = sbatch_options(given)
    # Dropping "gpus-per-node" leaves the choice of GPUs to the variables.
    chosen = [*options, *_RESERVED, "export", "get", *["gres"] * ("gpus_per_node" in options)]
    ours = tuple(f"SBATCH_{name.partition('_')[0].upper()}" for name in chosen)
    return {
        name: value
        for name, value in os.environ.items()
        if name in _CLUSTER_VARIABLES or (name.startswith("SBATCH_") and not name.startswith(ours))
    }


class _Queue:
    """One call of `squeue` answers for all our jobs. Calls grow rarer as nothing changes."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[str, str]] = {}  # each job's state, and the reason for it
        self._changed = self._asked = 0.0

    def watch(self, job: str) -> None:
        self._rows[job] = "PENDING", "None"
        self.expect_change()

    def expect_change(self) -> None:
        self._changed = time.monotonic()

    def row(self, job: str) -> tuple[str, str]:
        now = time.monotonic()
        if now - self._asked >= min(0.5 + (now - self._changed) / 10, _LONGEST_PAUSE):
            rows, self._asked = self._ask(), time.monotonic()
            if rows != self._rows:
                self._rows, self._changed = rows, now
        return self._rows[job]

    def _ask(self) -> dict[str, tuple[str, str]]:
        jobs = f"--jobs={','.join(self._rows)}"
        done = _slurm("squeue", "--noheader", "--all", "--states=all", "--format=%i|%T|%r", jobs)
        if done.returncode and "Invalid job id" not in done.stderr:
            # A scheduler that is restarting has not lost its jobs.
            silence = "UNKNOWN", clip(one_line(done.stderr), 100)
            return {job: row if row[0] in _ENDINGS else silence for job, row in self._rows.items()}
        rows = [line.strip().split("|", 2) for line in done.stdout.splitlines()]
        listed = {row[0]: (row[1], row[2]) for row in rows if len(row) == 3}
        # Slurm forgets a job some minutes after its end.
        return {job: listed.get(job, ("COMPLETED", "None")) for job in self._rows}


class _BatchJob(Job):
    def __init__(self, number: str, log: Path, queue: _Queue) -> None:
        self.name, self.log = f"job {number}", log
        self._number, self._queue = number, queue
        self._completed_at: float | None = None

    def state(self) -> JobState:
        state, reason = self._queue.row(self._number)
        if state == "FAILED" and not self.log.exists():
            return JobState(
                "over",
                f"It failed and left no log, so its node may not see {cache_folder()}; "
                "set KERNELWATCH_CACHE_DIR to a folder on a shared file system.",
            )
        if state in _ENDINGS:
            return JobState("over", _ENDINGS[state])
        if state == "COMPLETED":
            self._completed_at = self._completed_at or time.monotonic()
            if time.monotonic() - self._completed_at > _FILE_SYSTEM_LAG:
                return JobState("over", "It ended without a result.")
        if state == "UNKNOWN":
            return JobState("waiting", f"waiting for Slurm to answer ({reason})")
        if state in _HELD or reason.startswith("JobHeld"):
            how = f"`scontrol release {self._number}` lets it go"
            return JobState(
                "waiting", f"held by Slurm ({state if state in _HELD else reason}); {how}"
            )
        if state not in _RUNNING:
            why = "" if reason == "None" else f" ({reason})"
            return JobState("waiting", f"waiting in the queue{why}")
        return JobState("running")

    def cancel(self) -> None:
        _slurm("scancel", self._number)
        self._queue.expect_change()


def _slurm(*command: str) -> subprocess.CompletedProcess[str]:
    # A user's own defaults could filter our jobs out, or name their numbers on another cluster.
    dropped = ("SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return subprocess.run(
        command,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,  # a second Ctrl-C must not stop `scancel`
    )
