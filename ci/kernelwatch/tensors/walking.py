"""Finding the tensors in a benchmark's inputs and outputs."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from kernelwatch.closures import variables_of
from kernelwatch.internals.torch import inner_tensors
from kernelwatch.observations import Layouts, TensorPath

Named = dict[TensorPath, torch.Tensor]
Roots = Mapping[str, Any] | Mapping[TensorPath, Any]  # the values at which a walk starts

ARRAYS = (torch.Tensor, np.ndarray)
DEEPEST = 8  # objects may refer to each other in a circle
_MOST_PARTS = 10_000  # an input may lead to any object in the process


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


def walk(
    roots: Roots, *, into_tensors: bool = True, most: int | None = _MOST_PARTS
) -> Iterator[tuple[TensorPath, Any]]:
    """Each value and all of its parts, up to `most` of them for each."""

    def parts(path: TensorPath, value: Any, above: tuple[int, ...]) -> Iterator[Any]:
        yield path, value
        is_closed = isinstance(value, torch.Tensor) and not into_tensors
        if len(above) > DEEPEST or id(value) in above or is_closed:
            return
        is_indexed = isinstance(value, tuple | list | Mapping)
        for place, (key, member) in enumerate((members_of(value) or {}).items()):
            key = key if isinstance(key, str | int) else place  # an optimizer's keys are tensors
            step = f"[{key!r}]" if is_indexed else f".{key}"
            yield from parts(TensorPath((*path, step)), member, (*above, id(value)))

    for root, value in roots.items():
        path = root if isinstance(root, TensorPath) else TensorPath([root])
        yield from islice(parts(path, value, ()), most)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any, depth: int = 0) -> Any:
    """Rebuilds tuples, lists, dicts and dataclasses. Other objects cannot be, and are shared."""
    if isinstance(value, torch.Tensor):
        return function(value)
    is_record = dataclasses.is_dataclass(value) and not callable(value)
    if depth > DEEPEST or not (is_record or isinstance(value, tuple | list | dict)):
        return value
    members = members_of(value) or {}
    mapped = {key: map_tensors(function, part, depth + 1) for key, part in members.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(list(mapped.values()))
    twin = copy.copy(value)
    for key, part in mapped.items():
        (object.__setattr__ if is_record else operator.setitem)(twin, key, part)
    return twin


def named_tensors(roots: Roots, *, numbers: bool = False) -> Named:
    """The dense ones, with arrays as tensors, and numbers too if they are asked for."""
    found = {}
    for path, part in walk(roots):
        if isinstance(part, torch.Tensor):
            if _is_dense(part):
                found[path] = part
        # An object's numbers are as likely to be handles or counters as results.
        elif isinstance(part, np.ndarray) or (
            numbers and isinstance(part, np.number | int | float) and not path.is_attribute
        ):
            array = np.asarray(part)
            can_share = array.flags.writeable and min(array.strides, default=0) >= 0
            with suppress(TypeError, ValueError):  # torch lacks the dtype
                found[path] = torch.from_numpy(array if can_share else array.copy())
    return found


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements lie in memory of its own, where torch's operators can read them."""
    if is_lazy(tensor) or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return tensor.layout == torch.strided and not is_special


def gpu_storages(values: Iterable[Any], *, private: bool = True) -> dict[int, torch.UntypedStorage]:
    """By address, the GPU memory of the tensors in these values."""
    found = named_tensors({str(place): value for place, value in enumerate(values)}).items()
    wanted = (t for path, t in found if t.is_cuda and (private or not path.is_private))
    return {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in wanted}


def held_by(function: Any) -> dict[TensorPath, Any]:
    """The tensors and arrays that a function holds rather than takes."""
    found = {}
    if isinstance(function, MethodType):
        members = members_of(function.__self__) or {}
        found = {TensorPath(["self", f".{key}"]): part for key, part in members.items()}
    elif isinstance(function, FunctionType):
        cells, defaults, named = variables_of(function)
        found = {TensorPath([name]): value for name, value in (named | defaults | cells).items()}
    return {path: value for path, value in found.items() if isinstance(value, ARRAYS)}


def layouts_of(roots: Roots) -> Layouts:
    return {
        path: f"{dtype_of(part)}{list(part.shape)}"
        for path, part in walk(roots, into_tensors=False)
        if isinstance(part, ARRAYS) and not path.is_private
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
                leaves.setdefault(id(leaf), (TensorPath([f"(leaf {count} of ", *name, ")"]), leaf))
                count += 1
    return dict(leaves.values())
