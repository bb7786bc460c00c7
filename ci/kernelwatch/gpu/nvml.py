"""Readings from NVML. Any of them may be missing, and that is never an error."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

# Bits of nvmlDeviceGetCurrentClocksThrottleReasons. The power cap is left out: a dense
# matrix product meets it on any healthy card.
_THROTTLE_REASONS = {
    0x08: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "the power supply's brake",
}


@dataclass(frozen=True)
class GpuState:
    processes: int | None
    throttled_by: frozenset[str]
    memory_clock: int | None  # MHz
    top_memory_clock: int | None
    clock: int | None
    top_clock: int | None


@dataclass(frozen=True)
class Gpu:
    handle: Any
    name: str
    uuid: str
    driver: str | None

    def state(self) -> GpuState:
        processes = _read(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle)
        reasons = _read(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self.handle) or 0
        now, top = pynvml.nvmlDeviceGetClockInfo, pynvml.nvmlDeviceGetMaxClockInfo
        return GpuState(
            processes=None if processes is None else len(processes),
            throttled_by=frozenset(
                name for bit, name in _THROTTLE_REASONS.items() if reasons & bit
            ),
            memory_clock=_read(now, self.handle, pynvml.NVML_CLOCK_MEM),
            top_memory_clock=_read(top, self.handle, pynvml.NVML_CLOCK_MEM),
            clock=_read(now, self.handle, pynvml.NVML_CLOCK_SM),
            top_clock=_read(top, self.handle, pynvml.NVML_CLOCK_SM),
        )

    def is_exclusive(self) -> bool:
        """Whether it admits only one process at a time."""
        return bool(_read(pynvml.nvmlDeviceGetComputeMode, self.handle))


def visible_device() -> str | None:
    """The index or UUID of the GPU that CUDA calls device 0; None if all are hidden."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    return first if first.isdigit() or first.startswith(("GPU-", "MIG-")) else None


def find_gpu() -> Gpu | None:
    wanted = visible_device()
    if wanted is None:
        return None
    try:
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            if wanted == str(index) or uuid.startswith(wanted):
                name = pynvml.nvmlDeviceGetName(handle)
                return Gpu(handle, name, uuid, _read(pynvml.nvmlSystemGetDriverVersion))
    except pynvml.NVMLError:
        pass
    return None


def _read(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
