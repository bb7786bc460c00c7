"""What a build needs of a GPU, as the GPU's driver would report it."""

import re
import tempfile
from pathlib import Path
from typing import Any

from kernelwatch.machine_code.architectures import Architecture
from kernelwatch.machine_code.cubin import Build
from kernelwatch.machine_code.tools import Unreadable, run_tool

_USAGE = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)")
_SIMDS, _WAVES_A_SIMD = 4, 8  # in one of AMD's compute units


def usage(build: Build) -> tuple[int, int, int]:
    """Registers, spills and static shared memory. As in Triton, spills count 32-bit words."""
    if text := build.amdgcn:
        return _amd(text, r"\.vgpr_count"), _amd(text, r"\.private_segment_fixed_size") // 4, 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(build.cubin)
        listing = run_tool("cuobjdump", "--dump-resource-usage", "kernel.cubin", folder=folder)
    for name, registers, stack, shared, local in _USAGE.findall(listing):
        if build.function == name or (int(registers) and not build.function):  # else it is called
            return int(registers), (int(stack) + int(local)) // 4, int(shared)
    raise Unreadable("cuobjdump listed no kernel.")


def resources(build: Build, gpu: Architecture, warps: int, shared_memory: int) -> dict[str, Any]:
    """The fields of a LaunchedKernel."""
    registers, spills, _ = usage(build)
    threads = warps * gpu.warp_size
    if build.amdgcn:
        waves = {"registers": _amd(build.amdgcn, "; Occupancy") * _SIMDS}
        waves["shared memory"] = gpu.block_shared_memory // max(shared_memory, 1) * warps
        limit = min(waves, key=waves.__getitem__)
        occupancy = waves[limit] / (_SIMDS * _WAVES_A_SIMD)
    else:
        occupancy, limit = gpu.multiprocessor.occupancy(threads, registers, shared_memory)
    return {
        **{"registers": registers, "spills": spills, "shared_memory": shared_memory},
        **{"block": [threads, 1, 1], "occupancy": occupancy, "occupancy_limit": limit},
    }


def _amd(assembly: str, label: str) -> int:
    return max(map(int, re.findall(rf"{label}:\s+(\d+)", assembly)), default=0)
