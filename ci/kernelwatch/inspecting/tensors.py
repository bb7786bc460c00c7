"""Tensors that say they are on a GPU, and lie in host memory. Only small ones hold real values.

Host code steers by shapes and by small tensors, such as offsets, so those are computed. What is
large, or may have come from a kernel, is *unknown*: it reads as zeros, and takes no time or memory.
Meta and fake tensors would not do: on them, a custom operator launches nothing.
"""

import math
import mmap
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernelwatch.internals import pretence as internals

GPU = torch.device("cuda", 0)
_MOST_FLOATS, _MOST_INTEGERS = 1 << 16, 1 << 22
_UNRESERVED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000  # MAP_NORESERVE
_ANSWERS: dict[Any, Any] = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.get_device: 0,
}
_COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
_SLOW_TO_CLEAR = 1 << 18  # bytes
_suspended: list[Any] = []  # the trace functions that handlers have turned off


class Tensors:
    def __init__(self, on_guess: Callable[[], None]) -> None:
        """`on_guess` is called whenever the host reads an unknown value."""
        self._placing, self._computing = _Placing(on_guess), _Computing(on_guess, self.pretended)

    @contextmanager
    def pretended(self) -> Iterator[None]:
        """torch turns a mode off while it handles a call, so what calls back must enter again."""
        trace = sys.gettrace()
        sys.settrace(trace or (_suspended[-1] if _suspended else None))
        try:
            with internals.entered(self._placing, self._computing):
                yield
        finally:
            if _suspended:
                sys.settrace(trace)


def _untraced(handler: Callable[..., Any]) -> Callable[..., Any]:
    """A test's reference may make a million calls, and the trace would double their time."""

    def handle(self: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        trace = sys.gettrace()
        _suspended.append(trace or (_suspended[-1] if _suspended else None))
        sys.settrace(None)
        try:
            return handler(self, func, types, args, kwargs or {})
        finally:
            _suspended.pop()
            sys.settrace(trace)

    return handle


def note_launch_on(tensor: Tensor) -> None:
    """A kernel may write to any tensor, but integers that hold something are taken for inputs."""
    if not _has("unknown", tensor) and (tensor.is_floating_point() or not tensor.any()):
        _mark("unknown", tensor)


class _Placing(TorchFunctionMode):
    """Marks the host's tensors. All others are the GPU's, since autograd makes some unseen."""

    def __init__(self, on_guess: Callable[[], None]) -> None:
        self._on_guess = on_guess

    @_untraced
    def __torch_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if types and internals.has_own_handler(types):
            return NotImplemented
        if func in _ANSWERS:
            return func(*args) if _has("host", args[0]) or args[0].is_meta else _ANSWERS[func]
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs)
        if name in ("pin_memory", "is_pinned", "record_stream"):
            return {"pin_memory": args[0], "is_pinned": True}.get(name)
        if name in ("tolist", "numpy") and _has("unknown", args[0]):
            self._on_guess()
        if name in ("cuda", "cpu"):
            return _moved(args[0], args[0], to_host=name == "cpu")
        if name in ("to", "type_as") and len(args) > 1 and isinstance(args[1], Tensor):
            return _moved(args[0], func(*args, **kwargs), to_host=_has("host", args[1]))
        if name == "to" and len(args) > 1 and isinstance(args[1], str | int | torch.device):
            kwargs |= zip(("device", "dtype", "non_blocking", "copy"), args[1:], strict=False)
            args = args[:1]
        kwargs.pop("pin_memory", None)
        device = kwargs.get("device")
        device = internals.default_device(func) if device is None else device
        kind = "cuda" if isinstance(device, int) else str(device).partition(":")[0]
        if kind == "cuda" and name != "_parse_to":
            kwargs["device"] = "cpu"
        result = func(*args, **kwargs)
        if name in ("to", "as_tensor", "asarray") and kind in ("cuda", "cpu") and _tensors(args):
            return _moved(args[0], result, to_host=kind == "cpu")
        if kind != "cuda" and (made := _tensors([result])):
            given = _tensors([*args, *kwargs.values()])
            if kind == "cpu" or all(_has("host", each) for each in given):
                _mark("host", *made)
        return result


def _moved(source: Any, result: Tensor, *, to_host: bool) -> Tensor:
    if result is source and _has("host", source) != to_host:
        result = source.clone()
    if to_host:
        _mark("host", result)
    return result


class _Computing(internals.DispatchMode):
    def __init__(self, on_guess: Callable[[], None], pretended: Callable[[], Any]) -> None:
        super().__init__()
        self._on_guess, self._pretended = on_guess, pretended
        self._results: dict[object, Any] = {}  # on the meta device, which is slow

    @_untraced
    def __torch_dispatch__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not types and _schema(func)[1] is None:
            return func(*args, **kwargs)
        with internals.without_function_modes():
            return self._compute(func, types, args, kwargs)

    def _compute(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        given = _tensors([*args, *kwargs.values()])
        if subclass := next((type(t) for t in given if type(t) in types), None):
            with self._pretended():
                return subclass.__torch_dispatch__(func, types, args, kwargs)
        if any(t.is_meta for t in given) or str(kwargs.get("device")) == "meta":
            return func(*args, **kwargs)
        if func.namespace not in ("aten", "prims"):
            on_host = bool(given) and all(_has("host", t) for t in given)
            with self._pretended():
                return internals.call_kernel(func, "CPU" if on_host else "CUDA", args, kwargs)
        name, written = _schema(func)
        if written is None:
            return func(*args, **kwargs)
        is_unknown = any(_has("unknown", t) for t in given)
        if not (is_unknown or _is_large(given, args, kwargs)):
            with suppress(NotImplementedError):  # only a GPU has it
                result = func(*args, **kwargs)
                return result.zero_() if "empty" in name and result.is_contiguous() else result
        if name in ("equal", "allclose", "_local_scalar_dense"):
            self._on_guess()
            return name != "_local_scalar_dense" or func(*args, **kwargs)
        targets = _tensors([args[at] if at < len(args) else kwargs.get(key) for at, key in written])
        if name in _COMPARISONS and all(t.numel() == 1 for t in given):
            result = func(*args, **kwargs)  # so that an error of zero is within a test's tolerance
        elif internals.returns_only(func, targets):
            result = targets[0]
        else:
            result = self._made_up(func, args, kwargs)
        _mark("unknown", *targets, *_tensors([result]))
        return result.fill_(True) if name == "all" else result

    def _made_up(self, func: Any, args: Any, kwargs: Any) -> Any:
        key = func, _layout(args), _layout(list(kwargs.items()))
        if key not in self._results:
            rest, named = internals.map_tensors(_on_meta, (args, kwargs))
            named |= {"device": "meta"} if "device" in named else {}
            try:
                self._results[key] = func(*rest, **named)
            except (NotImplementedError, RuntimeError):  # its shape depends on the values
                self._on_guess()
                return func(*args, **kwargs)
        like = self._results[key]
        return _zeros(like) if isinstance(like, Tensor) else internals.map_tensors(_zeros, like)


@cache
def _schema(func: Any) -> tuple[str, list[tuple[int, str]] | None]:
    """Its name, and the arguments that it writes. None for one that touches no values."""
    name = func.__name__.partition(".")[0]
    is_free = func.is_view or torch.Tag.inplace_view in func.tags
    is_free = (is_free or name == "_unsafe_view") and func.namespace in ("aten", "prims")
    return name, None if is_free or func.namespace == "profiler" else internals.written_by(func)


def _is_large(given: list[Tensor], args: Any, kwargs: Any) -> bool:
    if any(t.numel() > (_MOST_FLOATS if t.is_floating_point() else _MOST_INTEGERS) for t in given):
        return True
    if "device" not in kwargs and "pin_memory" not in kwargs:
        return False
    size = next((each for each in args if isinstance(each, list)), [])  # as a factory takes it
    is_float = (kwargs.get("dtype") or torch.float32).is_floating_point
    return bool(math.prod(size) > (_MOST_FLOATS if is_float else _MOST_INTEGERS))


def _layout(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_layout, value)) if isinstance(value, list | tuple) else (type(value), value)


def _on_meta(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _zeros(like: Tensor) -> Tensor:
    """Pages that are never touched cost nothing."""
    size = like.untyped_storage().nbytes()
    if size < _SLOW_TO_CLEAR and size == like.nbytes:
        return torch.empty_strided(
            like.shape, like.stride(), dtype=like.dtype, device="cpu"
        ).zero_()
    memory = torch.frombuffer(mmap.mmap(-1, size + 1, _UNRESERVED), dtype=torch.uint8)
    empty = torch.empty(0, dtype=like.dtype, device="cpu")
    return empty.set_(memory.untyped_storage(), 0, like.shape, like.stride())


def _tensors(values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += [each for each in value if isinstance(each, Tensor)]
    return found


def _has(mark: str, tensor: Tensor) -> bool:
    return mark in vars(internals.storage_of(tensor))


def _mark(mark: str, *tensors: Tensor) -> None:
    """On its storage, which its views share."""
    for tensor in tensors:
        setattr(internals.storage_of(tensor), mark, True)
