"""The checks of `kernelwatch doctor`. The last one runs a real case in a real worker."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernelwatch.caches import cache_folder
from kernelwatch.config import Config, load_config
from kernelwatch.devices.device import Device
from kernelwatch.devices.finding import describe_gpus, find_device, visible_gpus
from kernelwatch.errors import UserError
from kernelwatch.git import UNSHALLOW_REMEDY
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.recording import measure_revision
from kernelwatch.worker.machine_faults import EXCLUSIVE_REMEDY

_LITTLE_DISK_BYTES = 1 << 30
_BUSY_LOAD_PER_CORE = 0.5


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    message: str
    remedy: str | None = None


def print_checks(config_path: Path | None) -> int:
    """Returns the exit status."""
    seen = set()
    for finding in _checks(config_path):
        if finding not in seen:
            seen.add(finding)
            print(f"{finding.level:8}{finding.message}", flush=True)
            if finding.remedy:
                print(f"{'':8}{finding.remedy}", flush=True)
    return 2 if any(finding.level == "error" for finding in seen) else 0


def _checks(config_path: Path | None) -> Iterator[Finding]:
    gpu = find_device()
    yield from _gpu(gpu)
    try:
        yield from _host()
        busy = gpu.is_held()
        if busy:
            yield Finding("warning", "Another kernelwatch run holds the GPU.", "Wait for it.")
        config = load_config(config_path)
        yield Finding("ok", f"Config: {config.path}")
        yield from _repository(config)
        if not busy:
            yield from _one_case(config, gpu)
    except UserError as error:
        yield Finding("error", error.cause, error.remedy)


def _gpu(gpu: Device) -> Iterator[Finding]:
    if gpu.model is None:
        yield Finding(
            "warning",
            "Neither NVML nor torch shows a GPU.",
            "If the machine has one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES.",
        )
        return
    driver = f"driver {gpu.driver}" if gpu.driver else "with no readings of its state from NVML"
    yield Finding("ok", f"GPU: {gpu.model}, {driver}")
    if len(gpus := visible_gpus()) > 1:
        yield Finding("ok", f"For --gpus: {describe_gpus(dict(enumerate(gpus)))}")
    gpu.note_state(busy=False)
    yield from (Finding("warning", notice.message, notice.remedy) for notice in gpu.warnings())
    if gpu.is_exclusive():
        yield Finding(
            "error",
            "The GPU's compute mode admits one process at a time, and a run needs several.",
            EXCLUSIVE_REMEDY,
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


def _repository(config: Config) -> Iterator[Finding]:
    commit = config.repository.resolve(config.main_branch)
    yield Finding("ok", f"Main branch: {config.main_branch} at {commit[:8]}")
    if config.repository.is_shallow():
        yield Finding(
            "warning",
            "The clone is shallow, so a merge base may be missing.",
            UNSHALLOW_REMEDY,
        )


def _one_case(config: Config, gpu: Device) -> Iterator[Finding]:
    measured = measure_revision(config, None, RunOptions(quick=True, silent=True), at_most=1)
    yield from (Finding("warning", notice.message, notice.remedy) for notice in measured.warnings)
    for case in measured.results:
        label = case.label
        if case.failure:
            remedy = "`kernelwatch continuous --quick -e` shows the traceback."
            yield Finding("error", f"{label} fails: {case.failure.message}", remedy)
        elif case.skipped:
            yield Finding("warning", f"{label} is skipped here: {case.skipped}")
        elif device := measured.device:
            versions = ", ".join(" ".join(pair) for pair in device.versions.items())
            ran = f"{label} ran on {device.name} with the {case.timer} timer ({versions})"
            yield Finding("ok", ran)
            if gpu.model and device.kind == "cpu" and "torch" in device.versions:
                remedy = "If it is meant for the GPU, install a CUDA build of torch."
                yield Finding("warning", "That case did not use the GPU.", remedy)
