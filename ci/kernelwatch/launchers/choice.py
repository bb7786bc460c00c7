"""Which launcher the command line asks for."""

from __future__ import annotations

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.launchers.gpus import GpuLauncher
from kernelwatch.launchers.launcher import Launcher
from kernelwatch.launchers.slurm import SlurmLauncher
from kernelwatch.runner.options import RunOptions


def launcher_for(config: Config, options: RunOptions) -> Launcher | None:
    """None: this process measures, on the first GPU."""
    if options.gpus is not None and options.slurm is not None:
        raise UserError(
            "--gpus and --slurm were both given.",
            "Give --gpus for this machine's GPUs, or --slurm for jobs that get one GPU each.",
        )
    if options.slurm is not None:
        return SlurmLauncher(options.slurm, config.settings.slurm)
    return None if options.gpus is None else GpuLauncher(options.gpus)
