"""Whether a kernel's output agrees with its reference's."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from math import sqrt
from numbers import Number
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from kernelwatch.timing.hardware import gpu_available
from kernelwatch.timing.workload import Workload, tensors_in

# Relative error allowed by default: a few roundings of the output's type. float32's admits tf32.
_TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 1e-3,
    torch.float16: 2e-3,
    torch.bfloat16: 1e-2,
    torch.float8_e4m3fn: 5e-2,
    torch.float8_e5m2: 1e-1,
}
# A norm hides one bad tile in a large tensor, so no single error may pass this many tolerances
# of the largest expected value.
_WORST_ELEMENT = 10
_DEEPEST_OBJECT = 8  # objects may refer to each other in a circle
_CHUNK = 1 << 24


def snapshot(value: Any, depth: int = 0) -> Any:
    """A copy in tensors, lists and dicts, which nothing that runs later can write to."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return _as_tensor(value).clone()
    if depth > _DEEPEST_OBJECT or isinstance(value, type | Enum | ModuleType):
        return value
    if isinstance(value, tuple | list):
        return [snapshot(item, depth + 1) for item in value]
    if isinstance(value, torch.nn.Module):
        value = value.state_dict()
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "__dict__") and not callable(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: snapshot(item, depth + 1) for key, item in value.items()}
    return value


def coarser_dtype(actual: Any, expected: Any) -> str | None:
    """A sentence on an output that gets a wider default tolerance than the reference's type."""
    for got, want in zip(tensors_in(actual), tensors_in(expected), strict=False):
        if _TOLERANCES.get(got.dtype, 0) > _TOLERANCES.get(want.dtype, 1):
            return f"The output is {got.dtype}; the reference's is {want.dtype}."
    return None


def disagreement(
    actual: Any, expected: Any, tolerance: float | None, where: str = "The output"
) -> str | None:
    """A sentence on how `actual` differs from `expected`, or None if they agree."""
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        if actual.keys() != expected.keys():
            return f"{where} has the keys {list(actual)}; the reference's are {list(expected)}."
        parts = [(key, actual[key], expected[key]) for key in expected]
    elif isinstance(expected, tuple | list) and isinstance(actual, tuple | list):
        if len(actual) != len(expected):
            return f"{where} has {len(actual)} parts; the reference has {len(expected)}."
        parts = [(index, *pair) for index, pair in enumerate(zip(actual, expected, strict=True))]
    elif _is_numeric(actual) and _is_numeric(expected):
        problem = _tensor_disagreement(_as_tensor(actual), _as_tensor(expected), tolerance)
        return problem and f"{where} {problem}."
    elif _is_numeric(actual) or _is_numeric(expected) or actual != expected:
        return f"{where} is {actual!r:.80}; the reference gives {expected!r:.80}."
    else:
        return None
    found = (disagreement(a, e, tolerance, f"{where}[{key!r}]") for key, a, e in parts)
    return next(filter(None, found), None)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | Number)


def _as_tensor(value: Any) -> torch.Tensor:
    return value.detach() if isinstance(value, torch.Tensor) else torch.tensor(np.array(value))


def _tensor_disagreement(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float | None
) -> str | None:
    if actual.shape != expected.shape:
        return f"has the shape {tuple(actual.shape)}; the reference's is {tuple(expected.shape)}"
    if actual.numel() == 0:
        return None
    expected = expected.to(actual.device)
    if actual.is_complex() and expected.is_complex():
        actual, expected = torch.view_as_real(actual), torch.view_as_real(expected)
    if tolerance is None:
        tolerance = _TOLERANCES.get(actual.dtype, 0.0)
        if actual.dtype != expected.dtype and not tolerance:
            actual, expected = actual.double(), expected.double()
    compare = _differing_bits if tolerance == 0 else _excess_error
    return compare(actual.contiguous().view(-1), expected.contiguous().view(-1), tolerance)


def _differing_bits(actual: torch.Tensor, expected: torch.Tensor, _: float) -> str | None:
    if actual.dtype != expected.dtype:
        return f"is {actual.dtype}; the reference's is {expected.dtype}"
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[actual.element_size()]
    if torch.equal(actual.view(bits), expected.view(bits)):
        return None
    count = int((actual.view(bits) != expected.view(bits)).count_nonzero())
    return f"differs from the reference in {count:,} of {len(actual):,} elements"


def _excess_error(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> str | None:
    error_squares = expected_squares = worst_error = largest = 0.0
    for got, want in zip(actual.split(_CHUNK), expected.split(_CHUNK), strict=True):
        got, want = got.double(), want.double()
        finite = want.isfinite()
        same_special = (got == want) | (got.isnan() & want.isnan())
        if not bool(torch.where(finite, got.isfinite(), same_special).all()):
            return "and the reference have NaN or infinity in different places"
        error, want = torch.where(finite, got - want, 0).abs(), torch.where(finite, want, 0).abs()
        error_squares += float(error.square().sum())
        expected_squares += float(want.square().sum())
        worst_error, largest = max(worst_error, float(error.max())), max(largest, float(want.max()))
    relative = sqrt(error_squares / (expected_squares or 1.0))
    if relative > tolerance:
        return f"has a relative error of {relative:.3g}; the tolerance is {tolerance:g}"
    if worst_error > _WORST_ELEMENT * tolerance * (largest or 1.0):
        return f"has an element off by {worst_error:.3g}, where the largest value is {largest:.3g}"
    return None


class Check(NamedTuple):
    wrong: str | None = None  # how the output differs from the reference's
    coarser: str | None = None  # how its dtype is less precise, if that sets the tolerance


def check_output(
    workload: Workload,
    around_reference: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Check:
    if workload.reference is None:
        return Check()
    # The kernel goes first, or an output that it never writes could reuse the reference's memory.
    actual = _outcome(workload, workload.call, nullcontext)
    expected = _outcome(workload, workload.reference, around_reference)
    coarser = coarser_dtype(actual, expected) if workload.tolerance is None else None
    return Check(disagreement(actual, expected, workload.tolerance), coarser)


def _outcome(
    workload: Workload,
    function: Callable[..., Any],
    around: Callable[[], AbstractContextManager[None]],
) -> Any:
    """What a function returns; if that is nothing, its input tensors as it left them."""
    inputs = workload.first_inputs()
    workload.restore(inputs)
    _synchronise()
    with around():
        returned = function(*inputs)
    _synchronise()
    if returned is not None:
        return snapshot(returned)
    if updated := list(tensors_in(snapshot(inputs))):
        return updated
    raise TypeError("There is nothing to check: return the result, or pass its tensors as inputs.")


def _synchronise() -> None:
    if gpu_available():
        torch.cuda.synchronize()
