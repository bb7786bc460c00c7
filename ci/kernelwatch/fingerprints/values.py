"""Python values as flat lists of facts, in which a number is an address and all else is text."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from numbers import Number
from typing import Any

import torch

from kernelwatch.fingerprints.fingerprint import NotUnderstood
from kernelwatch.internals.torch import inner_tensors, subclass_settings
from kernelwatch.internals.triton import is_compiled_kernel
from kernelwatch.tensors.contents import checksum
from kernelwatch.tensors.walking import DEEPEST, members_of

Fact = str | int

_TORCH_CONSTANTS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_SPELT_OUT = (type(None), Number, str, bytes, Enum, *_TORCH_CONSTANTS)


def facts_of(value: Any, depth: int = 0) -> Iterator[Fact]:
    yield type(value).__qualname__
    if isinstance(value, _SPELT_OUT):
        yield repr(value)
    elif isinstance(value, torch.Generator):
        yield repr(value.initial_seed())
    elif is_compiled_kernel(value):  # which a launch returns
        yield value.name
    elif isinstance(value, torch.Tensor) and not inner_tensors(value):
        yield from _plain_tensor(value)
    elif depth > DEEPEST:
        raise NotUnderstood("it returns objects that are nested too deeply")
    else:
        parts = _parts(value)
        yield f"{len(parts)} parts"
        for part in parts:
            yield from facts_of(part, depth + 1)


def _parts(value: Any) -> list[Any]:
    if (members := members_of(value)) is None:
        raise NotUnderstood(f"it returns a {type(value).__name__}, which cannot be compared")
    parts = [part for member in members.items() for part in member]
    if isinstance(value, torch.Tensor):
        return [*parts, value.shape, value.dtype, subclass_settings(value)]
    return parts


def _plain_tensor(tensor: torch.Tensor) -> Iterator[Fact]:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise NotUnderstood("it uses a sparse, nested or quantized tensor")
    flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg()
    yield f"{tensor.dtype} {tuple(tensor.shape)} {tensor.stride()} {tensor.device.type} {flags}"
    if tensor.is_cuda:
        yield tensor.data_ptr()
    elif tensor.is_cpu:
        # torch passes a number to an operator in this form, and the kernel gets it by value.
        yield checksum([tensor])
