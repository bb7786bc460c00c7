"""What a module gives to code that asks for a weight which it holds quantised."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from lowbit.training.sharded import is_sharded, whole
from lowbit.training.weights import QuantizedWeight

_FACTS = ["shape", "dtype", "device", "ndim", "layout", "requires_grad", "grad", "grad_fn"]
_FACTS += ["is_cuda", "is_cpu", "is_meta", "is_leaf"]
# Answered without the values.
_METADATA = {getattr(Tensor, fact).__get__ for fact in _FACTS}
_METADATA |= {Tensor.size, Tensor.dim, Tensor.numel, Tensor.element_size, Tensor.is_floating_point}
# The shape of what a checkpoint may have under a quantised weight's old name, and means nothing.
MARKER_SHAPE = (1,)


class Frozen(nn.Module):
    """A module that holds weights quantised, and still answers to their parameters' names."""

    weight_dtype: torch.dtype  # what they would have, if they were still parameters

    def held(self, name: str) -> list[QuantizedWeight]:
        """The weight's parts, from its first rows to its last: none, if it is not quantised."""
        raise NotImplementedError

    def widen(self, name: str, weight: nn.Parameter) -> None:
        """Drops the quantised weight for this one."""
        raise NotImplementedError

    def orient(self, weight: Tensor) -> Tensor:
        """From (..., N, K) to the parameter's own layout."""
        return weight

    def dequantized(self, name: str) -> Tensor:
        parts = [whole(part).dequantize().to(self.weight_dtype) for part in self.held(name)]
        return self.orient(torch.cat(parts, -2)).contiguous()

    def view_of(self, name: str) -> Tensor:
        if torch.compiler.is_compiling():
            return self.dequantized(name)
        parts: list[Any] = self.held(name)
        *groups, _, k = parts[0].shape
        shape = (*groups, sum(part.shape[-2] for part in parts), k)
        like = self.orient(torch.empty(shape, dtype=self.weight_dtype, device="meta"))
        return WeightView(_Source(self, name), like, parts[0].codes.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.weight_dtype = fn(torch.empty(0, dtype=self.weight_dtype)).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for key in [key for key in state if key.startswith(prefix)]:
            if self.held(key.removeprefix(prefix)) and state[key].shape == MARKER_SHAPE:
                del state[key]
        super()._load_from_state_dict(state, prefix, *rest)


class _Source:
    """The values that a view shares with the views made from it. They are decoded on first use."""

    def __init__(self, owner: Frozen, name: str) -> None:
        self.owner, self.name = owner, name
        self.decoded: Tensor | None = None

    def is_held(self) -> bool:
        return isinstance(self.owner, Frozen) and bool(self.owner.held(self.name))

    def read(self) -> Tensor:
        if not self.is_held():
            self.decoded = getattr(self.owner, self.name).detach()
        elif self.decoded is None:
            # Inference tensors do not count the writes to them.
            with torch.inference_mode(False):
                self.decoded = self.owner.dequantized(self.name)
        assert self.decoded is not None
        return self.decoded

    def write(self, values: Tensor) -> None:
        if not self.is_held():
            getattr(self.owner, self.name).data = values
            return
        if any(is_sharded(part.codes) for part in self.owner.held(self.name)):
            raise RuntimeError("a sharded, quantised weight cannot change; merge before sharding")
        warnings.warn(
            "lowbit holds each quantised weight that is written to, as by merging an adapter, "
            "unquantised from then on, since rounding would undo a small change",
            stacklevel=1,
        )
        with torch.inference_mode(False):
            self.owner.widen(self.name, nn.Parameter(values, requires_grad=False))


class WeightView(Tensor):
    """Stands for a quantised weight. Its shape, dtype and device cost nothing to ask for.

    Any other use decodes it. A write, even through a slice, makes the module keep the result.
    """

    source: _Source
    part: Tensor | None  # a view of the source's values; None stands for all of them
    # Or transformers would fill it with random numbers, as a weight that no checkpoint had.
    _is_hf_initialized = True

    def __new__(cls, source: _Source, like: Tensor, device: torch.device) -> "WeightView":
        view: Any = Tensor._make_wrapper_subclass(cls, like.shape, dtype=like.dtype, device=device)
        view.source, view.part = source, None
        return view  # type: ignore[no-any-return]

    def _read(self) -> Tensor:
        return self.source.read() if self.part is None else self.part

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        if func in (Tensor.data.__get__, Tensor.detach):  # type: ignore[attr-defined]
            return args[0]
        if func in (Tensor.requires_grad.__set__, Tensor.requires_grad_):  # type: ignore[attr-defined]
            if [*args[1:], *(kwargs or {}).values(), True][0]:
                raise RuntimeError("a quantised weight cannot train, but its clone() can")
            return args[0]
        if func == Tensor.data.__set__ and isinstance(args[0], cls):  # type: ignore[attr-defined]
            if args[1] is not args[0] and args[0].part is None:
                args[0].source.write(tree_map_only(cls, cls._read, args[1]).detach())
            return None
        return _on_values(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, cls._read, (args, kwargs or {}))
        return func(*args, **kwargs)


def _on_values(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    views = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, WeightView)]
    versions = {view.source: view.source.read()._version for view in views}
    args, kwargs = tree_map_only(WeightView, WeightView._read, (args, kwargs))
    result = func(*args, **kwargs)
    for source, version in versions.items():
        if source.is_held() and source.read()._version != version:
            source.write(source.read())

    def watched(tensor: Tensor) -> Tensor:
        for view in views:
            if tensor is view._read():
                return view
            if tensor._base is view.source.read():
                alias = WeightView(view.source, tensor, tensor.device)
                alias.part = tensor
                return alias
        return tensor

    return tree_map_only(Tensor, watched, result)
