"""Taking over torch's allocation of new tensors, from version 2.6 on."""

import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from kernelwatch.internals import replacing

# torch frees a kernel that is removed, although another thread may be about to run it.
_RECENT_KERNELS: deque[Any] = deque(maxlen=64)


@contextmanager
def allocating_with(allocate: Callable[[int, Any], Any], device_type: str) -> Iterator[None]:
    """New tensors get their storage from `allocate(bytes, device)`.

    It replaces the dispatcher's two kernels below `empty`, `zeros`, `clone` and their kin, so it
    reaches native extensions, custom operators and backward passes, which a dispatch mode would
    not. torch's elementwise operators allocate without the dispatcher.
    """
    torch = import_module("torch")
    set_frame_hook = torch._C._dynamo.eval_frame.set_eval_frame
    blanks = empty_tensors(device_type)

    def make(size: Any, stride: Any = None, *, dtype: Any, device: Any, **options: Any) -> Any:
        if stride is None:
            order = options.get("memory_format") or torch.contiguous_format
            like = torch.empty(size, dtype=dtype, device="meta", memory_format=order)
        else:
            like = torch.empty_strided(size, stride, dtype=dtype, device="meta")
        if options.get("pin_memory") or like.dtype not in blanks:
            raise NotImplementedError(f"it allocates pinned memory or {like.dtype}")
        storage = allocate(like.untyped_storage().nbytes(), device or blanks[like.dtype].device)
        # Unlike a view, `data` shares no version counter with its source.
        return blanks[like.dtype].data.set_(storage, 0, like.shape, like.stride())

    def kernel(*args: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
        hook = set_frame_hook(None)  # or Dynamo, between two graphs, would compile `make`
        try:
            return make(*args, dtype=dtype, device=device, **options)
        finally:
            set_frame_hook(hook)

    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of replacing a kernel
            for name in ("empty.memory_format", "empty_strided"):
                library.impl(name, kernel, key := device_type.upper())
                if hasattr(torch.library, "get_kernel"):  # from 2.9 on
                    _RECENT_KERNELS.append(torch.library.get_kernel(f"aten::{name}", key))
        with _inductor_using_dispatcher(device_type):
            yield
    finally:
        library._destroy()
        allocate = _plain_storage  # so that a kept kernel holds nothing of the caller's


def _plain_storage(size: int, device: Any) -> Any:
    return import_module("torch").UntypedStorage(size, device=device)


@contextmanager
def _inductor_using_dispatcher(device_type: str) -> Iterator[None]:
    """Each module that Inductor generates keeps a shortcut for `empty_strided` as it is loaded."""
    torch, name = import_module("torch"), f"empty_strided_{device_type}"
    origin = torch._C._dynamo.guards
    shortcut = getattr(origin, f"_{name}")

    def install(allocate: Callable[..., Any]) -> None:
        setattr(origin, f"_{name}", allocate)
        codecache = sys.modules.get("torch._inductor.codecache")
        for module in codecache.PyCodeCache.modules if codecache else ():
            if hasattr(module, name):
                setattr(module, name, allocate)

    def through_dispatcher(size: Any, stride: Any, dtype: Any) -> Any:
        return torch.empty_strided(size, stride, dtype=dtype, device=device_type)

    install(through_dispatcher)
    try:
        yield
    finally:
        install(shortcut)


@cache
def empty_tensors(device_type: str) -> dict[Any, Any]:
    """One of each dtype, from which tensors can be made without an allocation."""
    torch = import_module("torch")
    dtypes = {value for value in vars(torch).values() if type(value) is torch.dtype}
    plain = [dtype for dtype in dtypes if not str(dtype).startswith(("torch.qint", "torch.quint"))]
    with warnings.catch_warnings(), torch.inference_mode(False):
        warnings.simplefilter("ignore")  # of experimental dtypes
        # Under deterministic algorithms `empty` fills what it makes, which some dtypes cannot be.
        with replacing(torch.utils.deterministic, "fill_uninitialized_memory", False):
            return {dtype: torch.empty(0, dtype=dtype, device=device_type) for dtype in plain}
