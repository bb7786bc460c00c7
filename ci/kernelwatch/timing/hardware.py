"""What this process measures on. Importing this module does not import torch."""

import ctypes
import platform
import sys
from functools import cache
from typing import Any

from kernelwatch.devices.processor import processor_name

_TIMER = "2"  # raise it when a change to the GPU's timers moves their readings
_MAPPED, _ALLOCATED = 4, 7  # among the fields of glibc's `mallinfo2`

_forgotten_shares: list[float] = []


def describe_device(on_gpu: bool) -> dict[str, Any]:
    """The fields of a `Device`."""
    versions = {"python": platform.python_version()}
    for name in ("torch", "triton"):
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    if on_gpu:
        name = sys.modules["torch"].cuda.get_device_name()
        return {"kind": "gpu", "name": name, "versions": versions | {"timer": _TIMER}}
    return {"kind": "cpu", "name": processor_name(), "versions": versions}


def share_of_gpu_memory() -> float:
    if not cuda_in_use():
        return 0.0
    cuda = sys.modules["torch"].cuda
    total = cuda.get_device_properties(cuda.current_device()).total_memory
    return float(cuda.max_memory_reserved() / total)


def most_gpu_memory() -> float:
    """The largest share that this process has held since it was last asked."""
    most = max([share_of_gpu_memory(), *_forgotten_shares])
    _forgotten_shares.clear()
    if cuda_in_use():
        sys.modules["torch"].cuda.reset_peak_memory_stats()
    return most


def forget_gpu_memory() -> None:
    if cuda_in_use():
        _forgotten_shares.append(share_of_gpu_memory())
        sys.modules["torch"].cuda.empty_cache()
        sys.modules["torch"].cuda.reset_peak_memory_stats()


def bytes_in_use() -> int:
    """On the GPU, and on the host where its C library can tell."""
    synchronise()
    on_gpu: int = sys.modules["torch"].cuda.memory_allocated() if cuda_in_use() else 0
    if (describe_heap := getattr(_libc(), "mallinfo2", None)) is None:
        return on_gpu
    describe_heap.restype = _Heap
    figures = describe_heap().figures
    return on_gpu + int(figures[_MAPPED] + figures[_ALLOCATED])


class _Heap(ctypes.Structure):
    _fields_ = [("figures", ctypes.c_size_t * 10)]


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def gpu_available() -> bool:
    """Whether there is a GPU. It leaves CUDA uninitialised, so it is safe on import."""
    import torch

    return torch.cuda.device_count() > 0


def cuda_in_use() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_initialized())


def synchronise() -> None:
    if cuda_in_use():
        sys.modules["torch"].cuda.synchronize()
