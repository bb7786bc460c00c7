"""Tensors that a call holds rather than takes, such as a weight, which would stay warm in L2."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from weakref import WeakValueDictionary

import torch

from kernelwatch.internals.aten import stock_operators
from kernelwatch.internals.torch import (
    after_each_static_launch,
    around_each_builtin_operator,
    base_of,
    can_watch,
    versions_of,
)
from kernelwatch.internals.triton import before_each_launch
from kernelwatch.tensors.contents import block_checksums
from kernelwatch.tensors.walking import named_tensors

Copies = list[tuple[torch.Tensor, torch.Tensor]]  # each held tensor with its stand-in

_SMALLEST_BYTES = 32 << 10  # a smaller one costs little when cold, and may well be a counter


def used_by_all(calls: Sequence[Callable[[], object]]) -> list[torch.Tensor]:
    """The GPU tensors that each of these gives to torch's operators or to Triton's kernels."""
    first, *others = map(_used_by, calls)
    return [t for key, t in first.items() if all(other.get(key) is t for other in others)]


def left_alone(tensors: list[torch.Tensor], *steps: Callable[[], object]) -> list[torch.Tensor]:
    """Those that none of the steps writes to. The others are a state, and cannot be copied."""
    versions, sums = versions_of(tensors), list(map(block_checksums, tensors))
    written: set[int] = set()
    for step in steps if tensors else ():
        step()
        with stock_operators():
            pairs = zip(tensors, sums, strict=True)
            moved = torch.stack([(block_checksums(t) != old).any() for t, old in pairs]).tolist()
        states = zip(tensors, moved, versions, versions_of(tensors), strict=True)
        written |= {_memory(t) for t, has_moved, old, new in states if has_moved or old != new}
    return [tensor for tensor in tensors if _memory(tensor) not in written]


def bytes_behind(tensors: list[torch.Tensor]) -> int:
    return sum({_memory(tensor): tensor.untyped_storage().nbytes() for tensor in tensors}.values())


@stock_operators()
def copies_of(tensors: list[torch.Tensor]) -> Copies:
    """Those that shared their memory still do."""
    originals = {_memory(tensor): tensor.untyped_storage() for tensor in tensors}
    storages = {address: storage.clone() for address, storage in originals.items()}
    return [
        (t, t.new_empty(0).set_(storages[_memory(t)], t.storage_offset(), t.shape, t.stride()))
        for t in tensors
    ]


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _used_by(call: Callable[[], object]) -> WeakValueDictionary[int, torch.Tensor]:
    used: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()

    def note(arguments: Any) -> None:
        for given in named_tensors({"": arguments}).values():
            used.update({id(t): t for t in (given, base_of(given)) if _can_be_copied(t)})

    def note_operator(_: str, arguments: Any, run: Callable[[], Any]) -> Any:
        note(arguments)
        return run()

    with ExitStack() as watching:
        watching.enter_context(torch.autograd.set_multithreading_enabled(False))
        watching.enter_context(before_each_launch(lambda _, arguments: note(arguments)))
        watching.enter_context(after_each_static_launch(lambda launch: note(launch.arguments)))
        if can_watch():
            watching.enter_context(around_each_builtin_operator(note_operator))
        call()
    return used


def _can_be_copied(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.grad_fn is None
    is_plain = is_plain and not (tensor.is_conj() or tensor.is_neg() or tensor.is_inference())
    return is_plain and tensor.is_cuda and tensor.untyped_storage().nbytes() >= _SMALLEST_BYTES
