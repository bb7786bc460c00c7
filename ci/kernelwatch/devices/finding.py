"""Which GPUs this process may use, and which of them a run takes."""

import os
from collections import defaultdict

from kernelwatch.devices import nvml, torch_probe
from kernelwatch.devices.device import Device
from kernelwatch.errors import UserError
from kernelwatch_reports.render.formatting import join_words


def visible_gpus() -> list[Device]:
    """In the order in which a worker numbers them. NVML answers at once, and torch in seconds."""
    return nvml.visible_gpus() or torch_probe.visible_gpus()


def find_device() -> Device:
    """The GPU that a worker calls device 0, or else the processor."""
    if gpus := visible_gpus():
        return gpus[0]
    # Nothing here can name the GPU, but another interpreter's torch may still use it.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    is_named = first.isdigit() or first.startswith(("GPU-", "MIG-"))
    return Device(first if is_named and torch_probe.has_gpu_driver() else None)


def choose_gpus(wanted: str) -> dict[int, Device]:
    """The GPUs that `--gpus` names, by their numbers. All are of one model."""
    gpus = dict(enumerate(visible_gpus()))
    if not gpus:
        raise UserError(
            "--gpus was given, but no GPU is visible.",
            "Check `kernelwatch doctor` and CUDA_VISIBLE_DEVICES. On a login node, use --slurm.",
        )
    if wanted.strip().lower() != "all":
        numbers = [_number(name.strip(), gpus) for name in wanted.split(",")]
        gpus = {number: gpus[number] for number in numbers}
    if len({gpu.model for gpu in gpus.values()}) > 1:
        raise UserError(
            "The GPUs are of different models, whose results are never mixed.",
            f"Give --gpus one model at a time: {describe_gpus(gpus)}.",
        )
    return gpus


def describe_gpus(gpus: dict[int, Device]) -> str:
    """As in "0,1 (NVIDIA H100) and 2 (NVIDIA L4)"."""
    numbers = defaultdict(list)
    for number, gpu in gpus.items():
        numbers[gpu.model].append(str(number))
    return join_words([f"{','.join(listed)} ({model})" for model, listed in numbers.items()])


def _number(name: str, gpus: dict[int, Device]) -> int:
    for number, gpu in gpus.items():
        if name in (str(number), gpu.identity):
            return number
    raise UserError(
        f"--gpus names {name!r}, which is not a visible GPU.",
        f"Give `all`, or numbers with commas between them. There are {describe_gpus(gpus)}.",
    )
