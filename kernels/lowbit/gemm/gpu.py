"""What dispatch needs to know about a GPU."""

import functools
from typing import NamedTuple

import torch


class Gpu(NamedTuple):
    name: str
    capability: int
    multiprocessors: int
    # Whether it runs the Hopper kernel, or else the portable one.
    hopper: bool


@functools.cache
def gpu_of(device: torch.device) -> Gpu:
    found = torch.cuda.get_device_properties(device)
    capability = 10 * found.major + found.minor
    return Gpu(found.name, capability, found.multi_processor_count, hopper=capability == 90)
