"""An NVIDIA GPU, as NVML shows it. Any reading may be missing, and that is never an error."""

import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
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


def visible_gpus() -> list[Device]:
    """Those that CUDA_VISIBLE_DEVICES leaves. Each slice of a GPU in MIG mode is one of them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        pynvml.nvmlInit()
        # The count includes GPUs that we may not open, which CUDA does not number.
        places = range(pynvml.nvmlDeviceGetCount())
        handles = [_read(pynvml.nvmlDeviceGetHandleByIndex, place) for place in places]
        cards = [(_describe(handle), _slices(handle)) for handle in handles if handle is not None]
    except pynvml.NVMLError:
        return []
    order = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    if order != "PCI_BUS_ID" and len({card.model for card, _ in cards}) > 1:
        return []  # only CUDA knows which of them it takes for the fastest
    if listed is None:
        # Once any GPU is sliced, CUDA shows a process a slice and no whole GPU.
        slices = [part for _, parts in cards for part in parts]
        return [*slices, *(card for card, parts in cards if not parts)]
    found: dict[str | None, Device] = {}
    for name in listed.split(","):
        if not (named := _named(name.strip(), cards)):
            break  # as CUDA does
        found |= {gpu.identity: gpu for gpu in named}
    return list(found.values())


def _named(name: str, cards: list[tuple[Device, list[Device]]]) -> list[Device]:
    def is_meant(gpu: Device) -> bool:
        return name.startswith(("GPU-", "MIG-")) and str(gpu.identity).startswith(name)

    for index, (card, slices) in enumerate(cards):
        if name == str(index) or is_meant(card):
            return slices or [card]
        if part := next(filter(is_meant, slices), None):
            return [part]
    return []


def _slices(card: Any) -> list[Device]:
    current_mode, _ = _read(pynvml.nvmlDeviceGetMigMode, card) or (0, 0)
    if not current_mode:
        return []
    places = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card))
    handles = [_read(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, place) for place in places]
    return [_describe(handle) for handle in handles if handle is not None]


def _describe(handle: Any) -> Device:
    """A slice's name ends in its size, as in "MIG 1g.10gb", so each size is a model."""
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    capability = _read(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    return NvmlGpu(
        uuid,
        pynvml.nvmlDeviceGetName(handle),
        _read(pynvml.nvmlSystemGetDriverVersion),
        selector={"CUDA_VISIBLE_DEVICES": uuid},
        architecture=capability and "sm_{}{}".format(*capability),
        handle=handle,
    )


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
            self._other_processes = max(self._other_processes, len(others) - self.spare_workers)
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
