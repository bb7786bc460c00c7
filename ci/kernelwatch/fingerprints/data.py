"""Checksums of the GPU memory that a call reads and writes."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import torch

from kernelwatch.checks.guards import filled_allocations
from kernelwatch.fingerprints.memory import Region
from kernelwatch.fingerprints.values import facts_of
from kernelwatch.tensors.contents import checksum, storage_bytes
from kernelwatch.tensors.walking import gpu_storages
from kernelwatch.timing.graph import GraphTimer
from kernelwatch.timing.workload import Rotation


def checksum_of_regions(regions: Iterable[Region]) -> str:
    def view(region: Region) -> torch.Tensor:
        layout = {"shape": (region.size,), "typestr": "|u1", "data": (region.start, False)}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device="cuda")

    torch.cuda.synchronize()
    return checksum(map(view, regions))


def replayed_outputs(timer: GraphTimer) -> str | None:
    """A last guard against state that a fingerprint cannot see.

    None unless one more replay gives the same, which random numbers and atomics do not.
    """
    made = list(map(storage_bytes, timer.made_outputs().values()))
    first = checksum(made)
    timer.rotation.restore()
    timer.graph.replay()
    return first if checksum(made) == first else None


def eager_outputs(rotation: Rotation) -> list[Any]:
    """Code can act differently while it is not being captured."""
    workload, inputs = rotation.workload, rotation.sets[0]
    workload.restore(inputs)
    with filled_allocations(0, guarded=False):
        returned = workload.call(*inputs)
    without_addresses = [fact for fact in facts_of(returned) if isinstance(fact, str)]
    return [without_addresses, checksum(map(storage_bytes, gpu_storages([returned]).values()))]
