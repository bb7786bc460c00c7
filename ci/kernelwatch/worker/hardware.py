"""What this process measures on."""

import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from kernelwatch.worker.isolation import cuda_in_use


def describe_device(on_gpu: bool) -> dict[str, Any]:
    """The fields of a `Device`."""
    versions = {"python": platform.python_version()}
    for name in ("torch", "triton"):
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    if on_gpu:
        name = sys.modules["torch"].cuda.get_device_name()
        return {"kind": "gpu", "name": name, "versions": versions}
    return {"kind": "cpu", "name": _processor(), "versions": versions}


def share_of_gpu_memory() -> float:
    if not cuda_in_use():
        return 0.0
    cuda = sys.modules["torch"].cuda
    total = cuda.get_device_properties(cuda.current_device()).total_memory
    return float(cuda.max_memory_reserved() / total)


def forget_gpu_memory() -> None:
    if cuda_in_use():
        sys.modules["torch"].cuda.empty_cache()
        sys.modules["torch"].cuda.reset_peak_memory_stats()


@cache
def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
