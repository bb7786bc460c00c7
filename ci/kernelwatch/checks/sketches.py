"""Boiling an output down to a `Sketch`, so that two revisions' can be compared at any size."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import hypot, inf

import torch

from kernelwatch.checks.agreement import disagreement
from kernelwatch.checks.guards import is_poison
from kernelwatch.observations import GROSS_NOISE, Sketch
from kernelwatch.tensors.contents import (
    CHUNK,
    bits_of,
    block_size,
    block_weights,
    in_blocks,
    same_bits,
)
from kernelwatch.tensors.walking import dtype_of

_ARITHMETIC = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_CONVERTIBLE = (
    *_ARITHMETIC,
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8),
)


def sketch(first: torch.Tensor, second: torch.Tensor, tolerance: float) -> Sketch:
    """Two calls' outputs: the first written over zeros, and the second over poison.

    Both come from `as_comparable`.
    """
    unwritten = None
    if (first.shape, first.dtype) == (second.shape, second.dtype) and not same_bits(first, second):
        unwritten = _left_unwritten(first, second)
    block = block_size(first.numel())
    figures = _figures(first, unwritten, block)
    sums, norms, specials, counts = (array("d", f) if any(f) else _zeros(len(f)) for f in figures)
    shape = tuple(first.shape)
    made = Sketch(shape, dtype_of(first), block, sums, norms, specials, counts, tolerance)
    made = replace(made, sizes=(hypot(*norms) if unwritten is None else _size(first),))
    return with_repeat(made, first, second if unwritten is None else mix(unwritten, first, second))


def summed(tensor: torch.Tensor) -> list[Sequence[float]]:
    """A sketch's sums, norms and specials."""
    return [array("d", row) for row in _figures(tensor, None, block_size(tensor.numel()))[:3]]


@cache
def _zeros(count: int) -> Sequence[float]:
    """Shared, so that a process sends them once however many outputs it has."""
    return (0.0,) * count


def _figures(tensor: torch.Tensor, left_out: torch.Tensor | None, block: int) -> list[list[float]]:
    """A sketch's four sequences."""
    weights = block_weights(block, tensor.device).double()
    weights /= weights.square().mean().sqrt()
    masks = None if left_out is None else in_blocks(left_out.view(-1), block)
    columns = []
    for rows in in_blocks(tensor.view(-1), block):
        values, used = rows.double(), weights[: rows.shape[1]]
        specials = counts = values.new_zeros(len(rows))
        if masks is not None:
            mask = next(masks)
            values, counts = values.masked_fill(mask, 0), mask.sum(1).double()
        if not values.sum().isfinite():
            finite = values.nan_to_num(0, 0, 0)
            values, specials = finite, ((values - finite).nan_to_num(1, 2, 4) * used).sum(1)
        norms = torch.linalg.vector_norm(values, dim=1)
        columns.append(torch.stack([(values * used).sum(1), norms, specials, counts]))
    return torch.cat(columns, 1).tolist() if columns else [[]] * 4


def _left_unwritten(over_zeros: torch.Tensor, over_poison: torch.Tensor) -> torch.Tensor:
    """Marks the elements that a call does not write, or computes from such elements."""
    unwritten = (bits_of(over_zeros) == 0) & is_poison(over_poison)
    if over_zeros.dtype in _ARITHMETIC:
        unwritten |= over_poison.isnan() & ~over_zeros.isnan()
    return unwritten


def mix(mask: torch.Tensor, marked: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """`torch.where` for any dtype."""
    return torch.where(mask, bits_of(marked), bits_of(others)).view(marked.dtype)


def with_repeat(known: Sketch, first: torch.Tensor, later: torch.Tensor) -> Sketch:
    """Takes in how far a later call's output lies from the first's."""
    if known.noise == inf or not (noise := distance(first, later)):
        return known
    known = replace(known, sizes=(*known.sizes, _size(later)))
    if noise <= known.noise:
        return known
    unsteady = known.unsteady or disagreement(
        later, first, known.tolerance, "A later output", "the first", scale=GROSS_NOISE
    )
    return replace(known, noise=noise, unsteady=unsteady)


def with_variation(
    known: Sketch, first: torch.Tensor, varied: torch.Tensor, share: float
) -> Sketch:
    """Takes in an output that is as right as the first. `share` is how much of it counts."""
    if (first.shape, first.dtype) != (varied.shape, varied.dtype) or same_bits(first, varied):
        return known
    sums, norms, specials, _ = _figures(varied, None, known.block)
    if specials != list(known.specials):  # NaN or infinity excuses nothing
        return known
    old = _figures(first, None, known.block)[0] if any(known.unwritten) else known.sums
    gaps = [abs(one - other) for one, other in zip(old, sums, strict=True)]
    return replace(
        known,
        sizes=(*known.sizes, hypot(*norms)),
        scatter=max(known.scatter, share * hypot(*gaps)),
        block_scatter=max(known.block_scatter, *gaps),
    )


def _size(tensor: torch.Tensor) -> float:
    pieces = (piece.double().nan_to_num(0, 0, 0) for piece in tensor.view(-1).split(CHUNK))
    return hypot(*(float(torch.linalg.vector_norm(piece)) for piece in pieces))


def as_comparable(tensor: torch.Tensor) -> torch.Tensor:
    """A copy in a type that torch can compute with: real pairs, or else a packed type's bytes."""
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    elif tensor.dtype not in _CONVERTIBLE:
        tensor = bits_of(tensor)
    return tensor.clone(memory_format=torch.contiguous_format)


def distance(first: torch.Tensor, later: torch.Tensor) -> float:
    if same_bits(first, later):
        return 0.0
    if (first.shape, first.device) != (later.shape, later.device):
        return inf
    norm = 0.0
    for one, other in zip(first.view(-1).split(CHUNK), later.view(-1).split(CHUNK), strict=True):
        one, other = one.double(), other.double()
        same = (one == other) | (one.isnan() & other.isnan())
        gaps = (one - other).masked_fill_(same, 0).nan_to_num_(inf, inf, inf)
        norm = hypot(norm, float(torch.linalg.vector_norm(gaps)))
    return norm
