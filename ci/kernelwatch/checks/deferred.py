"""Work that a call leaves to a thread, or to a tensor that computes itself when it is read.

No timer sees such work, and the output is right by the time that anything looks at it.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from kernelwatch.checks import WrongCall
from kernelwatch.checks.guards import POISON
from kernelwatch.internals.torch import unintercepted
from kernelwatch.observations import TensorPath
from kernelwatch.tensors.contents import checksum, same_bits
from kernelwatch.tensors.walking import named_tensors, walk
from kernelwatch.timing.hardware import cuda_in_use

_GLIMPSE_BYTES, _MOST_TENSORS = 4096, 64
_PATIENCE_SECONDS = 0.05
_MOST_WAITS = 20  # for all of a workload's outputs that nothing has written yet
_CALLS_THAT_LEAVE_THREADS = 3  # in a row, since a library may start a lasting one on first use
_POOL = "ThreadPoolExecutor"  # how the names begin of threads that stay to wait for more work


class DeferredWork:
    """Watches the untimed calls of one workload. Its methods raise WrongCall."""

    def __init__(self) -> None:
        self._leaving = self._waits = 0
        self._glimpses: list[tuple[torch.Tensor, bytes]] = []

    def watching(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*inputs: Any) -> Any:
            before, interval = set(threading.enumerate()), sys.getswitchinterval()
            returned = call(*inputs)
            # From here to the last glimpse no other thread may run, and any operator would let it.
            sys.setswitchinterval(60)
            try:
                started = set(threading.enumerate()) - before
                self._glimpses = _glimpses_of(returned, inputs)
            finally:
                sys.setswitchinterval(interval)
            self._wait_for([thread for thread in started if not thread.name.startswith(_POOL)])
            _refuse_lazy_tensors(returned, inputs)
            return returned

        return watched

    def refuse_late_writes(self) -> None:
        """For when the checks have read the latest call's tensors."""
        glimpses, self._glimpses = self._glimpses, []
        # On a busy machine, the thread that is to write one may not have had its turn.
        is_unwritten = any(set(seen) == {POISON} for _, seen in glimpses)
        while all(_glimpse(tensor) == seen for tensor, seen in glimpses):
            if not is_unwritten or threading.active_count() == 1 or self._waits == _MOST_WAITS:
                return
            self._waits += 1
            time.sleep(_PATIENCE_SECONDS)
        raise WrongCall(
            "Another thread writes its tensors after the call has returned, so that work is "
            "not timed. Wait for the thread before returning."
        )

    def _wait_for(self, started: list[threading.Thread]) -> None:
        for thread in started[:1]:
            thread.join(_PATIENCE_SECONDS)
        self._leaving = self._leaving + 1 if any(t.is_alive() for t in started) else 0
        if self._leaving >= _CALLS_THAT_LEAVE_THREADS:
            raise WrongCall(
                "Each call starts a thread that outlives it, and whose work is not timed. "
                "Wait for the thread before returning."
            )


def _glimpses_of(returned: Any, inputs: Any) -> list[tuple[torch.Tensor, bytes]]:
    if cuda_in_use() and (len(sys._current_frames()) == 1 or not _gpu_is_idle()):
        return []
    with unintercepted():
        found = named_tensors({"output": returned, "inputs": inputs}).values()
        plain = [t for t in found if type(t) is torch.Tensor and (t.is_cpu or t.is_cuda)]
    return [(tensor, _glimpse(tensor)) for tensor in plain[:_MOST_TENSORS]]


def _gpu_is_idle() -> bool:
    """Waits for all its streams. False if that cannot be done without letting other threads run."""
    return torch.version.cuda is not None and not _driver().cuCtxSynchronize()


@cache
def _driver() -> ctypes.PyDLL:
    return ctypes.PyDLL("libcuda.so.1")  # unlike a CDLL, it keeps the interpreter's lock


def _glimpse(tensor: torch.Tensor) -> bytes:
    """Of the start, the middle and the end of its memory."""
    if not (tensor.numel() and tensor.untyped_storage().nbytes()):
        return b""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    extent = (last + 1) * tensor.element_size()
    length, seen = min(extent, _GLIMPSE_BYTES), b""
    for offset in sorted({0, (extent - length) // 2, extent - length}):
        address, copy = tensor.data_ptr() + offset, ctypes.create_string_buffer(length)
        if tensor.is_cuda:
            _driver().cuMemcpyDtoH_v2(copy, ctypes.c_uint64(address), ctypes.c_size_t(length))
        seen += copy.raw if tensor.is_cuda else ctypes.string_at(address, length)
    return seen


def _refuse_lazy_tensors(returned: Any, inputs: Any) -> None:
    for path, part in walk({"output": returned}, into_tensors=False):
        is_subclass = isinstance(part, torch.Tensor) and type(part) is not torch.Tensor
        if is_subclass and _is_lazy(part, inputs):
            raise WrongCall(
                f"Its {path} is a {type(part).__name__}, which is computed only when it is read, "
                "so that work is not timed. Compute it before returning."
            )


def _is_lazy(tensor: torch.Tensor, inputs: Any) -> bool:
    with unintercepted():
        if named_tensors({"": tensor}).get(TensorPath([""])) is tensor:  # it has memory of its own
            stored = tensor.as_subclass(torch.Tensor).clone()
        else:
            stored = None
        # A wrapper that declares its parts may rightly have an input for one.
        given = (
            () if hasattr(tensor, "__tensor_flatten__") else named_tensors({"": inputs}).values()
        )
        held = list(named_tensors({"": vars(tensor)}).values())
        if stored is None and {t.data_ptr() for t in held} <= {t.data_ptr() for t in given}:
            return not tensor.is_meta and tensor.layout == torch.strided
        before = checksum(held)
    try:
        read = tensor.detach().clone()
    except Exception:  # a subclass need not support that, and then no check will read it either
        return False
    with unintercepted():
        if stored is None:
            return checksum(named_tensors({"": vars(tensor)}).values()) != before
        return isinstance(read, torch.Tensor) and not same_bits(
            stored, read.as_subclass(torch.Tensor)
        )
