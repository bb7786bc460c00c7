"""Checksums of a call's outputs: a last guard against state that a fingerprint cannot see."""

from typing import Any

import torch

from kernelwatch.fingerprints.checksums import checksums
from kernelwatch.fingerprints.fingerprint import NotUnderstood
from kernelwatch.fingerprints.memory import Region
from kernelwatch.fingerprints.values import facts_of
from kernelwatch.timing.graph import GraphTimer, storages_in
from kernelwatch.timing.guards import filled_allocations
from kernelwatch.timing.workload import Rotation


def replayed_outputs(timer: GraphTimer) -> list[tuple[int, int]] | None:
    """None unless one more replay gives the same, which random numbers and atomics do not."""
    made = timer.made_outputs(timer.outputs)
    first = _checksums_of(made)
    timer.rotation.restore()
    timer.graph.replay()
    return first if _checksums_of(made) == first else None


def eager_outputs(rotation: Rotation) -> list[Any]:
    """Code can act differently while it is not being captured."""
    workload, inputs = rotation.workload, rotation.sets[0]
    workload.restore(inputs)
    with filled_allocations(0, guarded=False):
        returned = workload.call(*inputs)
    without_addresses = [fact for fact in facts_of(returned) if isinstance(fact, str)]
    return [without_addresses, _checksums_of(storages_in(returned))]


def _checksums_of(storages: dict[int, torch.UntypedStorage]) -> list[tuple[int, int]]:
    if any(address % 8 for address in storages):
        raise NotUnderstood("it uses memory that torch did not allocate")
    return checksums([Region(address, storage.nbytes()) for address, storage in storages.items()])
