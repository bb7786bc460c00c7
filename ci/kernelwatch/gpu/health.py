"""Warnings about the GPU's state during a run, each with its remedy."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field

from kernelwatch.gpu.nvml import Gpu, GpuState
from kernelwatch_reports.comparison import Notice

# Consumer cards boost to well under their top clock, so only a deep shortfall is reported.
_LOW_CLOCK = 0.7


@dataclass
class HealthLog:
    gpu: Gpu | None
    idle: list[GpuState] = field(default_factory=list)  # while none of our workers is alive
    busy: list[GpuState] = field(default_factory=list)  # right after a case

    def note_idle(self) -> None:
        if self.gpu:
            self.idle.append(self.gpu.state())

    def note_busy(self) -> None:
        if self.gpu:
            self.busy.append(self.gpu.state())

    def warnings(self) -> list[Notice]:
        notices = []
        if others := max((state.processes or 0 for state in self.idle), default=0):
            notices.append(
                Notice(
                    message=f"Other processes were using the GPU: {others}.",
                    remedy="Stop them (`nvidia-smi` lists them), or choose another GPU with "
                    "CUDA_VISIBLE_DEVICES.",
                )
            )
        if causes := sorted({c for state in self.idle + self.busy for c in state.throttled_by}):
            notices.append(
                Notice(
                    message=f"The GPU was throttled by {' and '.join(causes)}.",
                    remedy="Check the runner's cooling and power supply.",
                )
            )
        clocks = {
            "core": [(state.clock, state.top_clock) for state in self.busy],
            "memory": [(state.memory_clock, state.top_memory_clock) for state in self.busy],
        }
        for name, readings in clocks.items():
            shares = [now / top for now, top in readings if now and top]
            if shares and (share := statistics.median(shares)) < _LOW_CLOCK:
                notices.append(
                    Notice(
                        message=f"The GPU's {name} clock ran at {share:.0%} of its top speed.",
                        remedy="Look for locked clocks or a power limit with "
                        "`nvidia-smi -q -d CLOCK,POWER`.",
                    )
                )
        return notices
