"""Which GPU a tensor is on, and whether lowbit's kernels can run there."""

import functools
from typing import NamedTuple

import torch


class Gpu(NamedTuple):
    name: str
    capability: int
    multiprocessors: int
    # Whether it runs the GEMMs of `sm90`, or else the portable ones.
    hopper: bool

    def require(self, capability: int, what: str) -> None:
        if self.capability < capability:
            raise ValueError(
                f"{what} needs compute capability {capability / 10} or later, and the "
                f"{self.name} has {self.capability / 10}. Move the tensors to the CPU."
            )


@functools.cache
def gpu_of(device: torch.device) -> Gpu:
    found = torch.cuda.get_device_properties(device)
    # ROCm calls its devices "cuda" too, and gives an MI250 Hopper's capability.
    if torch.version.hip:
        raise ValueError(
            f"lowbit's kernels need an NVIDIA GPU, and cannot run on ROCm ({found.name}). "
            "Move the tensors to the CPU."
        )
    capability = 10 * found.major + found.minor
    return Gpu(found.name, capability, found.multi_processor_count, hopper=capability == 90)
