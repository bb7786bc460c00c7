"""Allocations that show what a kernel did to them: filled beforehand, and with guards around.

Without the filling, a kernel that skips work finds an earlier call's right answer in its output.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import torch

from kernelwatch.internals.allocator import allocating_with, empty_tensors
from kernelwatch.internals.aten import stock_operators
from kernelwatch.internals.torch import streams_of_inductor_graphs
from kernelwatch.tensors.contents import bits_of
from kernelwatch.tensors.walking import Named
from kernelwatch.timing.hardware import cuda_in_use, gpu_available

POISON = 0xFF  # NaN in every floating-point format, and -1 in the signed integers
_GUARD_BYTES = 16 << 10
_GUARD_MARK = 0xA5
_SURROUNDING = "kernelwatch_surrounding"  # the attribute of a storage that holds its guards
_MOST_HELD, _MOST_HELD_BYTES = 256, 1 << 30


def filled_allocations(
    fill: int, *, guarded: bool, held: list[torch.Tensor] | None = None
) -> AbstractContextManager[None]:
    """A guarded storage cannot be resized. Others only get slack, to absorb a stray write.

    `held` gets the first guarded ones, so that their guards outlive the call's temporaries.
    """
    # Those graphs insist that each tensor begins where its allocation does.
    unguarded = streams_of_inductor_graphs()

    def allocate(size: int, device: torch.device) -> torch.UntypedStorage:
        is_exempt = bool(unguarded) and torch.cuda.current_stream() in unguarded
        storage = _allocate(size, device, fill=fill, guarded=guarded and not is_exempt)
        if held is None or len(held) >= _MOST_HELD or not hasattr(storage, _SURROUNDING):
            return storage
        if size + sum(map(torch.numel, held)) < _MOST_HELD_BYTES:
            held.append(getattr(storage, _SURROUNDING))
        return storage

    return allocating_with(allocate, "cuda" if gpu_available() else "cpu")


def is_guarded(tensor: torch.Tensor) -> bool:
    return hasattr(tensor.untyped_storage(), _SURROUNDING)


def is_poison(tensor: torch.Tensor) -> torch.Tensor:
    return bits_of(tensor) == -1


def fill_free_memory(sizes: Iterable[int], fill: int) -> None:
    """For outputs whose allocation cannot be seen: the allocator will probably hand these out."""
    device = "cuda" if cuda_in_use() else "cpu"
    held = [torch.full((size,), fill, dtype=torch.uint8, device=device) for size in sizes]
    held.clear()


def stray_write(tensors: Named) -> str | None:
    """A sentence on the first of these whose guards were written to."""
    guarded = ((name, t) for name, t in tensors.items() if is_guarded(t))
    return _broken_guard([(str(n), getattr(t.untyped_storage(), _SURROUNDING)) for n, t in guarded])


def stray_write_among(held: list[torch.Tensor]) -> str | None:
    """The same for what `filled_allocations` has held."""
    return _broken_guard([(f"a buffer of {len(w) - 2 * _GUARD_BYTES:,} bytes", w) for w in held])


def _broken_guard(wholes: list[tuple[str, torch.Tensor]]) -> str | None:
    guards = [guard for _, w in wholes for guard in (w[-_GUARD_BYTES:], w[:_GUARD_BYTES])]
    # One look at them all, since each wait for a shared GPU can take milliseconds.
    if not guards or bool((torch.cat(guards) == _GUARD_MARK).all()):
        return None
    for name, whole in wholes:
        hit = torch.stack([whole[-_GUARD_BYTES:], whole[:_GUARD_BYTES].flip(0)]) != _GUARD_MARK
        if not hit.any():
            continue
        where, places = ("past the end", hit[0]) if hit[0].any() else ("before the start", hit[1])
        reach = int(places.nonzero().max()) + 1
        return (
            f"The call writes {where} of {name}: {int(places.sum()):,} bytes changed, "
            f"up to {reach:,}{' or more' if reach == _GUARD_BYTES else ''} bytes away."
        )
    return None


def _allocate(size: int, device: torch.device, *, fill: int, guarded: bool) -> torch.UntypedStorage:
    if not size or (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
        return torch.UntypedStorage(size, device=device)
    start = _GUARD_BYTES if guarded else 0
    storage = torch.UntypedStorage(start + size + _GUARD_BYTES, device=device)
    whole = empty_tensors(device.type)[torch.uint8].data.set_(storage)
    with stock_operators(only="fill_"):
        whole.fill_(_GUARD_MARK)[start : start + size].fill_(fill)
    if not guarded:
        return storage
    inner: torch.UntypedStorage = storage[start : start + size]
    setattr(inner, _SURROUNDING, whole)
    return inner
