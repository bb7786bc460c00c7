"""Whether a kernel's output agrees with its reference's, and where it does not."""

from collections import deque
from collections.abc import Collection, Mapping
from math import sqrt
from numbers import Number
from typing import Any

import numpy as np
import torch

from kernelwatch.checks.guards import is_poison
from kernelwatch.observations import WORST_PART, describe_amount, index_of
from kernelwatch.tensors.contents import CHUNK, bits_of, checksum, same_bits
from kernelwatch.tensors.walking import DEEPEST, is_nothing, members_of, named_tensors, walk

# Relative error allowed by default: a few roundings of the output's type. float32's admits tf32.
_TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 1e-3,
    torch.float16: 2e-3,
    torch.bfloat16: 1e-2,
    torch.float8_e4m3fn: 5e-2,
    torch.float8_e5m2: 1e-1,
}
# Only the first call is held to the tolerance itself, or one near its limit would fail by chance.
LATER_TOLERANCES = 2


def snapshot(value: Any, depth: int = 0) -> Any:
    """A copy in tensors, lists and dicts, which nothing that runs later can write to."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return _as_tensor(value).clone()
    if isinstance(value, torch.nn.Module):
        value = value.state_dict()  # without the buffers that are only caches
    if depth > DEEPEST or (members := members_of(value)) is None:
        return value
    copies = {key: snapshot(member, depth + 1) for key, member in members.items()}
    return list(copies.values()) if isinstance(value, tuple | list | deque) else copies


def outcome_of(inputs: tuple[Any, ...], returned: Any) -> Any:
    """A snapshot of what a function returned; if that is nothing, of its input tensors."""
    if not is_nothing(returned):
        return snapshot(returned)
    if updated := _tensors_in(snapshot(inputs)):
        return updated
    raise TypeError("There is nothing to check: return the result, or pass its tensors as inputs.")


def _tensors_in(outcome: Any) -> list[torch.Tensor]:
    parts = walk({"": outcome}, into_tensors=False, whole=True)
    return [part for _, part in parts if isinstance(part, torch.Tensor)]


def checksum_of(outcome: Any) -> str:
    return checksum(named_tensors({"": outcome}, results=True).values())


def identical(first: Any, second: Any) -> bool:
    """Of two snapshots."""
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        is_plain = type(first) is type(second) is torch.Tensor and first.layout == torch.strided
        return is_plain and same_bits(first, second)
    if isinstance(first, dict) and isinstance(second, dict):
        return list(first) == list(second) and identical([*first.values()], [*second.values()])
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(identical, first, second))
    return type(first) is type(second) and bool(first == second)


def coarser_dtype(actual: Any, expected: Any) -> str | None:
    """A sentence on an output that gets a wider default tolerance than the reference's type."""
    for got, want in zip(_tensors_in(actual), _tensors_in(expected), strict=False):
        if _TOLERANCES.get(got.dtype, 0) > _TOLERANCES.get(want.dtype, 1):
            return f"The output is {got.dtype}; the reference's is {want.dtype}."
    return None


def default_tolerances(outcome: Any) -> tuple[float, ...]:
    found = named_tensors({"": outcome}, results=True).values()
    return tuple(sorted({_TOLERANCES.get(tensor.dtype.to_real(), 0.0) for tensor in found}))


def tolerance_between_revisions(output: torch.Tensor, inputs: Collection[torch.dtype]) -> float:
    """A wide output of 16-bit inputs is usually computed through 16-bit values."""
    own = _TOLERANCES.get(output.dtype, 0.0)
    is_from_python = output.dtype == torch.float64 and output.is_cpu  # as by `item` or `tolist`
    if is_from_python and torch.float64 not in inputs and torch.equal(output.float(), output):
        own = _TOLERANCES[torch.float32]
    halves = [_TOLERANCES[dtype] for dtype in inputs if dtype in (torch.float16, torch.bfloat16)]
    return max([own, *halves]) if own else 0.0


def disagreement(
    actual: Any,
    expected: Any,
    tolerance: float | None,
    where: str = "The output",
    other: str = "the reference",
    *,
    scale: float = 1.0,
) -> str | None:
    """How `actual` differs from `expected` by more than `scale` tolerances, or else None."""
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        if actual.keys() != expected.keys():
            return f"{where} has the keys {list(actual)}; {other}'s are {list(expected)}."
        parts = [(key, actual[key], expected[key]) for key in expected]
    elif isinstance(expected, tuple | list) and isinstance(actual, tuple | list):
        if len(actual) != len(expected):
            return f"{where} has {len(actual)} parts; {other} has {len(expected)}."
        parts = [(index, *pair) for index, pair in enumerate(zip(actual, expected, strict=True))]
    elif _is_numeric(actual) and _is_numeric(expected):
        pair = _as_tensor(actual), _as_tensor(expected)
        problem = _tensor_disagreement(*pair, tolerance, scale, other)
        return problem and f"{where} {problem}."
    elif _is_numeric(actual) or _is_numeric(expected) or actual != expected:
        return f"{where} is {actual!r:.80}; {other} gives {expected!r:.80}."
    else:
        return None
    found = (
        disagreement(a, e, tolerance, f"{where}[{key!r}]", other, scale=scale)
        for key, a, e in parts
    )
    return next(filter(None, found), None)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | Number)


def _as_tensor(value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return torch.tensor(np.array(value))
    tensor: torch.Tensor = value.detach()
    if tensor.is_nested:
        return torch.cat([part.reshape(-1) for part in tensor.unbind()])
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _tensor_disagreement(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float | None, scale: float, other: str
) -> str | None:
    if actual.shape != expected.shape:
        return f"has the shape {tuple(actual.shape)}; {other}'s is {tuple(expected.shape)}"
    if actual.numel() == 0:
        return None
    expected = expected.to(actual.device)
    if actual.is_complex() and expected.is_complex():
        actual, expected = torch.view_as_real(actual), torch.view_as_real(expected)
    if tolerance is None:
        tolerance = _TOLERANCES.get(actual.dtype, 0.0)
        if actual.dtype != expected.dtype and not tolerance:
            actual, expected = actual.double(), expected.double()
    actual, expected = actual.contiguous(), expected.contiguous()
    if tolerance:
        return _excess_error(actual, expected, tolerance, scale, other)
    if actual.dtype != expected.dtype:
        return f"is {actual.dtype}; {other}'s is {expected.dtype}"
    if same_bits(actual, expected):
        return None
    off = bits_of(actual) != bits_of(expected)
    return f"differs from {other} in {_describe_places(off, actual, expected)}"


def _excess_error(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float, scale: float, other: str
) -> str | None:
    pieces = list(zip(actual.view(-1).split(CHUNK), expected.view(-1).split(CHUNK), strict=True))
    # They are read back together, since on a shared GPU each wait costs a turn of every process.
    figures = torch.stack([_figures_of(got.double(), want.double()) for got, want in pieces])
    misplaced, error_squares, expected_squares, worst_error, largest = torch.cat(
        [figures[:, :3].sum(0), figures[:, 3:].amax(0)]
    ).tolist()
    relative = sqrt(error_squares / (expected_squares or 1.0))
    # An error of the tolerance in norm puts some element at least this far off.
    allowed = tolerance * sqrt((expected_squares or 1.0) / actual.numel())
    if misplaced:
        problem = f"and {other} have NaN or infinity in different places"
    elif relative > scale * tolerance:
        problem = f"has a relative error of {relative:.3g}; the tolerance is {tolerance:g}"
    elif worst_error > WORST_PART * scale * tolerance * (largest or 1.0):
        problem = f"has an element off by {worst_error:.3g}; the largest value is {largest:.3g}"
    else:
        return None
    # Rounding errors pass that bound here and there, and would hide the place of a gross fault.
    for bound in (WORST_PART * allowed, allowed):
        off = torch.cat([_further_than(bound, got.double(), want.double()) for got, want in pieces])
        if off.any():
            break
    return f"{problem}. It is off in {_describe_places(off.view(actual.shape), actual, expected)}"


def _figures_of(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    finite = want.isfinite()
    misplaced = ~torch.where(finite, got.isfinite(), _alike(got, want)).all()
    error, want = torch.where(finite, got - want, 0).abs(), torch.where(finite, want, 0).abs()
    sums = misplaced.double(), error.square().sum(), want.square().sum()
    return torch.stack([*sums, error.max(), want.max()])


def _alike(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    return (got == want) | (got.isnan() & want.isnan())


def _further_than(bound: float, got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    return ~(_alike(got, want) | ((got - want).abs() < bound))


def _describe_places(off: torch.Tensor, actual: torch.Tensor, expected: torch.Tensor) -> str:
    """How many elements are marked, the box that holds them, and the first one's values."""
    count = sum(int(piece.count_nonzero()) for piece in off.view(-1).split(CHUNK))
    said = describe_amount(count, off.numel())
    spans = []
    for axis in range(off.ndim):
        others = tuple(dim for dim in range(off.ndim) if dim != axis)
        hit = (off.any(others) if others else off).view(torch.uint8)
        spans.append(f"{int(hit.argmax())}:{len(hit) - int(hit.flip(0).argmax())}")
    if count > 1:
        said += f", within [{', '.join(spans)}]"
    first = index_of(int(off.view(-1).view(torch.uint8).argmax()), off.shape)
    got, want = actual[tuple(first)], expected[tuple(first)]
    place = f"At {first} it" if first else "It"
    if got.is_floating_point() and bool(is_poison(got)):
        return f"{said}. {place} was never written, or comes from memory that was not"
    return f"{said}. {place} is {_value(got)}, not {_value(want)}"


def _value(element: torch.Tensor) -> str:
    if element.element_size() == 1 and element.dtype not in (*_TOLERANCES, torch.int8):
        element = element.view(torch.uint8)  # torch cannot read out some packed types
    return f"{element.item():.9g}"
