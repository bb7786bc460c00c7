"""The checks of `kernelwatch doctor`. The last one runs a real case in a real worker."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import Timeout

from kernelwatch.caches import cache_folder
from kernelwatch.config import Config, load_config
from kernelwatch.errors import UserError
from kernelwatch.gpu.health import HealthLog
from kernelwatch.gpu.lock import gpu_identity, gpu_lock
from kernelwatch.gpu.nvml import Gpu, find_gpu
from kernelwatch.jobs.surveying import survey_revision
from kernelwatch.measuring.options import RunOptions
from kernelwatch.revisions.git import UNSHALLOW_REMEDY
from kernelwatch_reports.comparison import case_label

_LITTLE_DISK_BYTES = 1 << 30
_BUSY_LOAD_PER_CORE = 0.5


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    message: str
    remedy: str | None = None


def examine(config_path: Path | None) -> Iterator[Finding]:
    gpu = find_gpu()
    yield from _gpu(gpu)
    try:
        yield from _host()
        busy = _is_locked(gpu)
        if busy:
            yield Finding("warning", "Another kernelwatch run holds the GPU.", "Wait for it.")
        config = load_config(config_path)
        yield Finding("ok", f"Config: {config.path}")
        yield from _repository(config)
        if not busy:
            yield from _one_case(config, gpu)
    except UserError as error:
        yield Finding("error", error.cause, error.remedy)


def _gpu(gpu: Gpu | None) -> Iterator[Finding]:
    if gpu is None:
        yield Finding(
            "warning",
            "NVML shows no GPU, so there are no readings of its state.",
            "If the machine has one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES.",
        )
        return
    yield Finding("ok", f"GPU: {gpu.name}, driver {gpu.driver}")
    health = HealthLog(gpu)
    health.note_idle()
    yield from (Finding("warning", notice.message, notice.remedy) for notice in health.warnings())
    if gpu.is_exclusive():
        yield Finding(
            "error",
            "The GPU's compute mode admits one process at a time, and a run needs several.",
            "Ask its administrator for the default mode.",
        )


def _host() -> Iterator[Finding]:
    cores, load = os.cpu_count() or 1, os.getloadavg()[0]
    if load > _BUSY_LOAD_PER_CORE * cores:
        yield Finding(
            "warning",
            f"The host is busy: a load of {load:.1f} on {cores} cores.",
            "Stop other jobs, or expect host-timed cases to need more processes.",
        )
    else:
        yield Finding("ok", f"Host: a load of {load:.1f} on {cores} cores")
    folders = {"KERNELWATCH_CACHE_DIR": cache_folder(), "TMPDIR": Path(tempfile.gettempdir())}
    for variable, folder in folders.items():
        if shutil.disk_usage(folder).free < _LITTLE_DISK_BYTES:
            remedy = f"Free some space, or point {variable} elsewhere."
            yield Finding("warning", f"{folder} has less than 1 GiB free.", remedy)


def _is_locked(gpu: Gpu | None) -> bool:
    identity = gpu_identity(gpu)
    if identity is None:
        return False
    try:
        with gpu_lock(identity).acquire(blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # running a case reports it, with its remedy
        return False


def _repository(config: Config) -> Iterator[Finding]:
    commit = config.repository.resolve(config.main_branch)
    yield Finding("ok", f"Main branch: {config.main_branch} at {commit[:8]}")
    if config.repository.is_shallow():
        yield Finding(
            "warning",
            "The clone is shallow, so a merge base may be missing.",
            UNSHALLOW_REMEDY,
        )


def _one_case(config: Config, gpu: Gpu | None) -> Iterator[Finding]:
    survey = survey_revision(config, None, RunOptions(quick=True, silent=True), at_most=1)
    yield from (Finding("warning", notice.message, notice.remedy) for notice in survey.warnings)
    for case in survey.cases:
        label = case_label(case.name, case.params)
        if case.failure:
            remedy = "`kernelwatch continuous --quick -e` shows the traceback."
            yield Finding("error", f"{label} fails: {case.failure.message}", remedy)
        elif case.skip_reason:
            yield Finding("warning", f"{label} is skipped here: {case.skip_reason}")
        elif device := survey.device:
            versions = ", ".join(" ".join(pair) for pair in device.versions.items())
            ran = f"{label} ran on {device.name} with the {case.timer} timer ({versions})"
            yield Finding("ok", ran)
            if gpu and device.kind == "cpu" and "torch" in device.versions:
                remedy = "If it is meant for the GPU, install a CUDA build of torch."
                yield Finding("warning", "That case did not use the GPU.", remedy)
