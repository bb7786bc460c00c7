"""GPUs that NVML does not show, as torch sees them: AMD's, or NVIDIA's without the library.

The controller never imports torch, so another process asks it.
"""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from kernelwatch.devices.device import Device

# NVIDIA's, AMD's, that of Windows' Linux subsystem, and a Jetson's.
DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")
_PROBE = """
import sys
sys.path = [folder for folder in sys.path if folder]
import json, torch
found = []
for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
    gpu = torch.cuda.get_device_properties(index)
    place = [getattr(gpu, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
    found.append([gpu.name, str(getattr(gpu, "uuid", "")), place])
print("\\n" + json.dumps([bool(torch.version.hip), found]))
"""
_PROBE_SECONDS = 120


def has_gpu_driver() -> bool:
    return any(Path(name).exists() for name in DRIVER_FILES)


def visible_gpus() -> list[Device]:
    if not has_gpu_driver():
        return []
    is_amd, found = _ask_torch(frozenset(os.environ.items()))
    variables = ["HIP_VISIBLE_DEVICES"] * is_amd + ["CUDA_VISIBLE_DEVICES"]
    listed = next(filter(None, map(os.environ.get, variables)), "")
    names = listed.split(",") if listed else map(str, range(len(found)))
    return [
        Device(
            _identity(model, uuid, place) or name.strip(),
            model,
            selector=dict.fromkeys(variables, name.strip()),
        )
        for name, (model, uuid, place) in zip(names, found, strict=False)
    ]


def _identity(model: str, uuid: str, place: list[int | None]) -> str | None:
    """Spelt as NVML spells it, so that runs with and without NVML take the same lock."""
    if uuid.strip("0-"):
        return f"{'MIG' if ' MIG ' in model else 'GPU'}-{uuid}"
    return None if None in place else "PCI-" + "-".join(map(str, place))


@cache
def _ask_torch(
    environment: frozenset[tuple[str, str]],
) -> tuple[bool, list[tuple[str, str, list[int | None]]]]:
    try:
        done = subprocess.run(
            [sys.executable, "-c", _PROBE],
            env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID", **dict(environment)},  # as in a worker
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=True,
        )
        is_amd, found = json.loads(done.stdout.splitlines()[-1])
    except (subprocess.SubprocessError, IndexError, ValueError):
        return False, []
    return is_amd, found
