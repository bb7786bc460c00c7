"""An NVIDIA GPU, as NVML shows it. Any reading may be missing, and that is never an error."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pynvml

from kernelwatch.devices.device import Device
from kernelwatch_reports.comparison import Notice

# Bits of nvmlDeviceGetCurrentClocksThrottleReasons. The power cap is left out: a dense
# matrix product meets it on any healthy card.
_THROTTLE_REASONS = {
    0x08: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "the power supply's brake",
}
_CLOCKS = {"core": pynvml.NVML_CLOCK_SM, "memory": pynvml.NVML_CLOCK_MEM}
# Consumer cards boost to well under their top clock, so only a deep shortfall is reported.
_LOW_CLOCK = 0.7


def find_device() -> Device:
    """The GPU that CUDA calls device 0, or else the processor."""
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not (wanted.isdigit() or wanted.startswith(("GPU-", "MIG-"))):
        return Device()
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            if wanted == str(index) or uuid.startswith(wanted):
                driver = _read(pynvml.nvmlSystemGetDriverVersion)
                return NvmlGpu(uuid, pynvml.nvmlDeviceGetName(handle), driver, handle)
    return Device(wanted if Path("/dev/nvidiactl").exists() else None)


@dataclass
class NvmlGpu(Device):
    handle: Any = None
    _other_processes: int = 0
    _throttled_by: set[str] = field(default_factory=set)
    _clock_shares: dict[str, list[float]] = field(default_factory=dict)

    def note_state(self, *, busy: bool) -> None:
        reasons = _read(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self.handle) or 0
        self._throttled_by |= {name for bit, name in _THROTTLE_REASONS.items() if reasons & bit}
        if not busy:
            others = _read(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle) or []
            self._other_processes = max(self._other_processes, len(others))
            return
        for name, clock in _CLOCKS.items():
            now = _read(pynvml.nvmlDeviceGetClockInfo, self.handle, clock)
            top = _read(pynvml.nvmlDeviceGetMaxClockInfo, self.handle, clock)
            if now and top:
                self._clock_shares.setdefault(name, []).append(now / top)

    def warnings(self) -> list[Notice]:
        return [Notice(message=message, remedy=remedy) for message, remedy in self._troubles()]

    def is_exclusive(self) -> bool:
        return bool(_read(pynvml.nvmlDeviceGetComputeMode, self.handle))

    def _troubles(self) -> Iterator[tuple[str, str]]:
        if self._other_processes:
            yield (
                f"Other processes were using the GPU: {self._other_processes}.",
                "Stop them (`nvidia-smi` lists them), or choose another GPU with "
                "CUDA_VISIBLE_DEVICES.",
            )
        if self._throttled_by:
            causes = " and ".join(sorted(self._throttled_by))
            yield (
                f"The GPU was throttled by {causes}.",
                "Check the runner's cooling and power supply.",
            )
        for name, shares in self._clock_shares.items():
            if (share := statistics.median(shares)) < _LOW_CLOCK:
                yield (
                    f"The GPU's {name} clock ran at {share:.0%} of its top speed.",
                    "Look for locked clocks or a power limit with `nvidia-smi -q -d CLOCK,POWER`.",
                )


def _read(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
