"""A tensor's bytes: comparing them, summing them up, and putting them back."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from math import inf
from typing import Any

import numpy as np
import torch

from kernelwatch.internals.aten import record_overrides, stock_operators

record_overrides()  # a worker has done so earlier

MOST_COPIED_BYTES = 512 << 20  # of the tensors that a closure holds
CHUNK = 1 << 24  # elements worked on at once, which bounds the temporaries
_HOST_CHUNK = 1 << 16  # whose temporaries stay in a processor's cache
_MOST_BLOCKS = 1024
_BATCH_BYTES = 4 * CHUNK


def size_of(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """Its memory, apart from autograd, with each expanded dimension cut to one element."""
    return tensor.data[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)


def storage_bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view of its elements as integers."""
    widths = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(widths[tensor.element_size()])


@stock_operators()
def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    alike = (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)
    if not alike or not first.numel():
        return alike
    pair = bytes_of(first), bytes_of(second)
    # Comparing whole words takes an eighth of the temporary memory.
    aligned = not any(len(data) % 8 or data.storage_offset() % 8 for data in pair)
    return torch.equal(*(data.view(torch.int64) if aligned else data for data in pair))


def block_size(elements: int) -> int:
    return 1 << (max(elements - 1, 0) // _MOST_BLOCKS).bit_length()


def in_blocks(flat: torch.Tensor, block: int) -> Iterator[torch.Tensor]:
    """Matrices with a row for each block. Only the last block may be short."""
    whole, chunk = len(flat) // block * block, _HOST_CHUNK if flat.is_cpu else CHUNK
    if whole:
        yield from flat[:whole].view(-1, block).split(max(chunk // block, 1))
    if whole < len(flat):
        yield flat[whole:][None]


def block_weights(block: int, device: torch.device) -> torch.Tensor:
    """Odd 64-bit integers that look random, and are the same in every process."""
    return torch.from_numpy(_weights(block)).to(device, non_blocking=True)


@lru_cache(maxsize=16)
def _weights(block: int) -> np.ndarray[Any, Any]:
    return np.random.PCG64(0).random_raw(block).view(np.int64) | 1


@stock_operators()
def block_checksums(tensor: torch.Tensor) -> torch.Tensor:
    """One for each block of `without_repeats(tensor)`. A block of zeros has 0.

    Each is a sum of 32-bit words under random 64-bit weights, so two blocks that differ in any way,
    in their order too, have the same sum with a chance of at most one in 2**32.
    """
    tensor = without_repeats(tensor)
    if not tensor.numel():
        return torch.zeros(0, dtype=torch.int64, device=tensor.device)
    data, block = bytes_of(tensor), block_size(tensor.numel()) * tensor.element_size()
    weights = block_weights(block // 4 if block % 4 == 0 else block, data.device)
    if block % 4 == 0:
        if len(data) % 4 or data.storage_offset() % 4:
            data = torch.cat([data, data.new_zeros(-len(data) % 4)])
        data = data.view(torch.int32)
    sums = [(rows * weights[: rows.shape[1]]).sum(1) for rows in in_blocks(data, len(weights))]
    return torch.cat(sums)


@stock_operators()
def checksum(tensors: Iterable[torch.Tensor]) -> str:
    """Of all their bytes and sizes. Small ones are joined, since each launch costs the same."""
    batches: list[list[torch.Tensor]] = []
    digest, room = hashlib.sha256(), -1
    for data in map(bytes_of, map(without_repeats, tensors)):
        if (size := data.numel()) > room or data.device != batches[-1][0].device:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(data)
        room -= size
        digest.update(size.to_bytes(8, "little"))
    for sums in [block_checksums(torch.cat(b) if len(b) > 1 else b[0]) for b in batches]:
        digest.update(sums.cpu().numpy().data)
    return digest.hexdigest()


@contextmanager
def swapped(pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> Iterator[None]:
    """Each first tensor has the second's memory, shape and type, for whoever holds it."""
    with ExitStack() as restore:
        for tensor, other in pairs:
            fits = (tensor.shape, tensor.dtype) == (other.shape, other.dtype)
            if tensor.requires_grad and tensor.is_leaf and not fits:
                restore.callback(setattr, tensor, "grad", tensor.grad)
                tensor.grad = None
            restore.callback(setattr, tensor, "data", tensor.data)
            tensor.data = other.data
        yield


def smallest(tensors: Iterable[torch.Tensor], most_bytes: float) -> Iterator[torch.Tensor]:
    """As many as fit in those bytes together."""
    for tensor in sorted(tensors, key=size_of):
        if (most_bytes := most_bytes - size_of(tensor)) >= 0:
            yield tensor


class Copies:
    """Tensors' values, to put back after calls that may change them."""

    @stock_operators()
    def __init__(self, tensors: Iterable[torch.Tensor] = (), most_bytes: float = inf) -> None:
        kept = smallest(map(without_repeats, tensors), most_bytes)
        self.pairs = [(tensor, tensor.clone()) for tensor in kept]

    @stock_operators()
    def put_back(self) -> None:
        with torch.inference_mode():  # the only mode in which every tensor can be written to
            for tensor, copy in self.pairs:
                if not same_bits(tensor, copy):
                    tensor.copy_(copy)
