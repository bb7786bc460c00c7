"""Finding the tensors in a benchmark's inputs and outputs, and noticing when they change."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from kernelwatch.internals.torch import inner_tensors
from kernelwatch.observations import Layouts, is_attribute

Named = dict[str, torch.Tensor]

ARRAYS = (torch.Tensor, np.ndarray)
DEEPEST = 8  # objects may refer to each other in a circle
CHUNK = 1 << 24  # elements worked on at once, which bounds the temporaries
_MOST_PARTS = 10_000  # an input may lead to any object in the process
_MOST_BLOCKS = 1024


def members_of(value: Any) -> Mapping[Any, Any] | None:
    """The parts of a container or an object, by key. None if it is not made of parts."""
    if isinstance(value, torch.Tensor):
        return inner_tensors(value) or None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, torch.nn.Module):
        return dict([*value.named_parameters(), *value.named_buffers()])
    if isinstance(value, type | Enum | ModuleType):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None if callable(value) else getattr(value, "__dict__", None)


def walk(values: Mapping[str, Any], *, into_tensors: bool = True) -> Iterator[tuple[str, Any]]:
    """Each value and all of its parts, under the expressions that reach them."""

    def parts(name: str, value: Any, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
        yield name, value
        is_closed = isinstance(value, torch.Tensor) and not into_tensors
        if len(above) > DEEPEST or id(value) in above or is_closed:
            return
        is_indexed = isinstance(value, tuple | list | Mapping)
        for place, (key, member) in enumerate((members_of(value) or {}).items()):
            key = key if isinstance(key, str | int) else place  # an optimizer's keys are tensors
            path = f"{name}[{key!r}]" if is_indexed else f"{name}.{key}"
            yield from parts(path, member, (*above, id(value)))

    for name, value in values.items():
        yield from islice(parts(name, value, ()), _MOST_PARTS)


def named_tensors(values: Mapping[str, Any], *, numbers: bool = False) -> Named:
    """The dense ones, with arrays as tensors, and numbers too if they are asked for."""
    found = {}
    for name, part in walk(values):
        if isinstance(part, torch.Tensor):
            if _is_dense(part):
                found[name] = part
        # An object's numbers are as likely to be handles or counters as results.
        elif isinstance(part, np.ndarray) or (
            numbers and isinstance(part, np.number | int | float) and not is_attribute(name)
        ):
            array = np.asarray(part)
            can_share = array.flags.writeable and min(array.strides, default=0) >= 0
            with suppress(TypeError, ValueError):  # torch lacks the dtype
                found[name] = torch.from_numpy(array if can_share else array.copy())
    return found


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements lie in memory of its own, where torch's operators can read them."""
    if is_lazy(tensor) or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return tensor.layout == torch.strided and not is_special


def variables_of(function: Any) -> dict[str, Any]:
    """The tensors that a function holds rather than takes, by the names that it knows them by."""
    found: dict[str, Any] = {}
    if isinstance(function, MethodType):
        found = {f"self.{key}": part for key, part in (members_of(function.__self__) or {}).items()}
    elif isinstance(function, FunctionType):
        code = function.__code__
        found = {name: function.__globals__.get(name) for name in code.co_names}
        defaults = reversed(function.__defaults__ or ())
        found |= zip(reversed(code.co_varnames[: code.co_argcount]), defaults, strict=False)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not bound yet
                found[name] = cell.cell_contents
    return {name: value for name, value in found.items() if isinstance(value, ARRAYS)}


def layouts_of(values: Mapping[str, Any]) -> Layouts:
    """Private attributes are left out, as they hold workspaces and caches rather than the task."""
    return {
        name: f"{dtype_of(part)}{list(part.shape)}"
        for name, part in walk(values, into_tensors=False)
        if isinstance(part, ARRAYS) and "._" not in name
        if not (isinstance(part, torch.Tensor) and (is_lazy(part) or part.is_nested))
    }


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def leaves_behind(tensors: Named) -> Named:
    """The tensors whose `grad` a backward pass through these would add to."""
    leaves = {id(t): (name, t) for name, t in tensors.items() if t.requires_grad and t.is_leaf}
    for name, tensor in tensors.items():
        waiting, seen, count = [tensor.grad_fn], set(), 0
        while waiting:
            if (node := waiting.pop()) is None or node in seen:
                continue
            seen.add(node)
            waiting += [earlier for earlier, _ in reversed(node.next_functions)]
            if (leaf := getattr(node, "variable", None)) is not None and not node.next_functions:
                leaves.setdefault(id(leaf), (f"(leaf {count} of {name})", leaf))
                count += 1
    return dict(leaves.values())


def size_of(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """Its memory, apart from autograd, with each expanded dimension cut to one element."""
    return tensor.data[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view of its elements as integers."""
    widths = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(widths[tensor.element_size()])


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
    whole = len(flat) // block * block
    if whole:
        yield from flat[:whole].view(-1, block).split(max(CHUNK // block, 1))
    if whole < len(flat):
        yield flat[whole:][None]


@lru_cache(maxsize=16)
def _weights(block: int) -> np.ndarray[Any, Any]:
    mixed = np.arange(1, block + 1, dtype=np.int64)
    for _ in range(3):
        mixed = ((mixed ^ (mixed >> 15)) * 0x2C1B3C6D) & 0xFFFFFFFF
    return ((mixed >> 16) | 1) - (1 << 15)


def block_weights(block: int, device: torch.device) -> torch.Tensor:
    """Odd integers within ±2**15 that look random, and are the same in every process."""
    return torch.from_numpy(_weights(block)).to(device, non_blocking=True)


def checksums(tensor: torch.Tensor) -> torch.Tensor:
    """One for each block of `without_repeats(tensor)`."""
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


def checksum(tensor: torch.Tensor) -> int:
    return zlib.crc32(checksums(tensor).cpu().numpy().data)
