"""The name of the series that this machine adds to: its GPU model, never its host name."""

from __future__ import annotations

from dataclasses import dataclass

from kernelwatch.gpu.nvml import find_gpu
from kernelwatch.worker.hardware import describe_device
from kernelwatch_reports.comparison import Device


@dataclass(frozen=True)
class Hardware:
    gpu: str | None
    processor: str
    given: str | None  # with -m

    @classmethod
    def here(cls, given: str | None) -> Hardware:
        gpu = find_gpu()
        return cls(gpu.name if gpu else None, describe_device(on_gpu=False)["name"], given)

    @property
    def names(self) -> list[str]:
        """Each that it may have. Only a run shows whether the benchmarks use the GPU."""
        if self.given:
            return [self.given]
        return [self.gpu, f"{self.processor} with {self.gpu}"] if self.gpu else [self.processor]

    def name_for(self, device: Device) -> str:
        if device.kind == "gpu":
            return self.given or self.gpu or device.name
        return self.names[-1]
