"""Finding the tensors in a benchmark's inputs and outputs."""

import copy
import dataclasses
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from kernelwatch.closures import variables_of
from kernelwatch.internals.torch import inner_tensors
from kernelwatch.internals.triton import is_compiled_kernel
from kernelwatch.observations import LEAF, Layouts, TensorPath

Named = dict[TensorPath, torch.Tensor]
Roots = Mapping[str, Any] | Mapping[TensorPath, Any]  # the values at which a walk starts

ARRAYS = (torch.Tensor, np.ndarray)
DEEPEST = 8  # objects may refer to each other in a circle
_MOST_PARTS = 10_000  # an input may lead to any object in the process
_MOST_LONE_NUMBERS = 16
_PLAIN_KEYS = (str, bytes, int, float, type(None), Enum, torch.dtype)


def is_nothing(returned: Any) -> bool:
    """A Triton launch gives back its compiled kernel, which is no result."""
    return returned is None or is_compiled_kernel(returned)


def members_of(value: Any) -> Mapping[Any, Any] | None:
    """The parts of a container or an object, by key. None if it is not made of parts."""
    if isinstance(value, torch.Tensor):
        return inner_tensors(value) or None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list | deque):
        return dict(enumerate(value))
    if isinstance(value, torch.nn.Module):
        return dict([*value.named_parameters(), *value.named_buffers()])
    if isinstance(value, type | Enum | ModuleType) or is_nothing(value):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None if callable(value) else getattr(value, "__dict__", None)


def walk(
    roots: Roots, *, into_tensors: bool = True, whole: bool = False
) -> Iterator[tuple[TensorPath, Any]]:
    """Each value and its parts. With `whole`, only what lies inside objects can be cut short."""
    room = 0

    def parts(path: TensorPath, value: Any, above: tuple[int, ...]) -> Iterator[Any]:
        nonlocal room
        yield path, value
        is_limited = path.is_attribute or not whole
        room -= is_limited and not isinstance(value, ARRAYS)
        is_closed = isinstance(value, torch.Tensor) and not into_tensors
        if is_closed or id(value) in above or (is_limited and len(above) > DEEPEST):
            return
        if _is_list_of_numbers(value):
            yield from [(path, np.array(value))] if whole else []
            return
        is_indexed = isinstance(value, tuple | list | deque | Mapping)
        for place, (key, member) in enumerate((members_of(value) or {}).items()):
            if is_limited and room <= 0:
                return
            step = f"[{_key_text(key, place)}]" if is_indexed else f".{key}"
            yield from parts(TensorPath((*path, step)), member, (*above, id(value)))

    for root, value in roots.items():
        room = _MOST_PARTS
        yield from parts(root if isinstance(root, TensorPath) else TensorPath([root]), value, ())


def _is_list_of_numbers(value: Any) -> bool:
    """A long one, which is better taken as one array."""
    is_long = isinstance(value, tuple | list) and len(value) > _MOST_LONE_NUMBERS
    return is_long and set(map(type, value)) in ({int}, {float}, {bool})


def _key_text(key: Any, place: int) -> str:
    """The same in every process. An optimizer's keys are tensors, which only their order names."""
    is_plain = all(isinstance(p, _PLAIN_KEYS) for p in (key if isinstance(key, tuple) else [key]))
    return repr(key) if is_plain else f"#{place}"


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


def named_tensors(roots: Roots, *, results: bool = False) -> Named:
    """The dense ones, with arrays as tensors. Of `results`, all that can be made into one."""
    found = {}
    for path, part in walk(roots, whole=results):
        if isinstance(part, torch.Tensor):
            if _is_dense(part):
                found[path] = part
            elif results:
                found |= {TensorPath((*path, step)): t for step, t in _dense_parts(part).items()}
        elif isinstance(part, np.ndarray) or (results and _is_numeric_result(path, part)):
            array = np.frombuffer(part, np.uint8) if isinstance(part, bytes) else np.asarray(part)
            can_share = array.flags.writeable and min(array.strides, default=0) >= 0
            with suppress(TypeError, ValueError):  # torch lacks the dtype
                found[path] = torch.from_numpy(array if can_share else array.copy())
    return found


def _is_numeric_result(path: TensorPath, value: Any) -> bool:
    # An object's other numbers are as likely to be handles or counters as results.
    if path.is_attribute:
        return isinstance(value, float | np.floating) and not path.is_private
    return isinstance(value, np.number | np.bool_ | int | float | complex | bytes)


def _dense_parts(tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    if type(tensor) is not torch.Tensor or tensor.is_meta:
        return {}
    if tensor.is_nested:
        return {f"[{place}]": part for place, part in enumerate(tensor.unbind())}
    if tensor.is_quantized or tensor.is_mkldnn:
        return {"": tensor.dequantize() if tensor.is_quantized else tensor.to_dense()}
    sparse = tensor.detach().to_sparse_coo().coalesce()
    return {"[indices]": sparse.indices(), "[values]": sparse.values()}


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


def arrays_in(*values: Any) -> list[Any]:
    """Not those in a layer, which is neither a call's result nor its input."""
    walked = (walk({"": value}, into_tensors=False) for value in values if not callable(value))
    return [part for parts in walked for _, part in parts if isinstance(part, ARRAYS)]


def held_by(function: Any, kinds: Any = ARRAYS) -> dict[TensorPath, Any]:
    """The tensors and arrays, or other values, that a function holds rather than takes."""
    found = {}
    if isinstance(function, MethodType):
        members = members_of(function.__self__) or {}
        found = {TensorPath(["self", f".{key}"]): part for key, part in members.items()}
    elif isinstance(function, FunctionType):
        cells, defaults, named = variables_of(function)
        found = {TensorPath([name]): value for name, value in (named | defaults | cells).items()}
    return {path: value for path, value in found.items() if isinstance(value, kinds)}


def reached_from(function: Any) -> list[torch.Tensor]:
    """Those that it holds, also inside modules and inside the functions that it closes over."""
    waiting, seen, found = [function], set[int](), []
    for value in waiting:
        if id(value) in seen or len(seen) > _MOST_PARTS:
            continue
        seen.add(id(value))
        if isinstance(value, MethodType):
            waiting += [value.__self__, value.__func__]
        elif isinstance(value, FunctionType):
            cells, defaults, named = variables_of(value)
            own = (x for x in named.values() if isinstance(x, torch.Tensor | torch.nn.Module))
            waiting += [*cells.values(), *defaults.values(), *own]
        else:
            parts = [part for _, part in walk({"": value})]
            found += [x for x in parts if isinstance(x, torch.Tensor) and _is_dense(x)]
            waiting += [x for x in parts if isinstance(x, FunctionType | MethodType)]
    return found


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
                leaves.setdefault(id(leaf), (TensorPath([f"{LEAF}{count} of ", *name, ")"]), leaf))
                count += 1
    return dict(leaves.values())
