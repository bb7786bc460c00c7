"""Seeded inputs to tune on."""

import torch

from lowbit.common.formats import blocks_shape
from lowbit.gemm import packing
from lowbit.gemm.problem import Format, Operands, Problem, packed_operands

_CHUNK = 2**26


def _random_matrix(shape: tuple[int, ...], form: Format, source: torch.Generator) -> torch.Tensor:
    """Normal values. Large fp8 tensors are made in pieces, to need no wide copy of the whole."""
    matrix = torch.empty(shape, dtype=form.dtype, device=source.device)
    if form.scales is None:
        return matrix.normal_(generator=source)
    for piece in matrix.view(-1).split(_CHUNK):
        # Most of e4m3's range, as after a rowwise cast: the bits set decide the power drawn.
        piece.copy_(torch.empty_like(piece, dtype=torch.bfloat16).normal_(0, 64, generator=source))
    return matrix


def random_operands(
    problem: Problem, offs: torch.Tensor | None, source: torch.Generator
) -> Operands:
    w_rows = (problem.g, problem.n) if problem.grouped else (problem.n,)
    a = _random_matrix((problem.m, problem.k), problem.spec.a, source)
    if problem.spec.w.packed:
        return _with_packed_weight(a, (*w_rows, problem.k), offs, problem.spec.w, source)
    if problem.spec.w.rounded:
        w = a.new_empty((problem.g, problem.k, problem.n), dtype=problem.spec.w.dtype)
        w_scale = torch.full((*w_rows, 1), 2.0**-6, device=source.device)
        a_scale = _random_scales(a, problem.spec.a, source)
        return Operands(problem.op, a, w.normal_(generator=source), offs, a_scale, w_scale)
    w = _random_matrix((*w_rows, problem.k), problem.spec.w, source)
    scales = _random_scales(a, problem.spec.a, source), _random_scales(w, problem.spec.w, source)
    return Operands(problem.op, a, w, offs, *scales)


def _random_scales(x: torch.Tensor, form: Format, source: torch.Generator) -> torch.Tensor | None:
    if form.scales is None:
        return None
    shape = blocks_shape(x.shape, form.scales.rows) if form.scales.depth else (*x.shape[:-1], 1)
    return torch.empty(shape, device=source.device).uniform_(0.01, 0.02, generator=source)


def _with_packed_weight(
    a: torch.Tensor,
    shape: tuple[int, ...],
    offs: torch.Tensor | None,
    form: Format,
    source: torch.Generator,
) -> Operands:
    """Any bits are valid codes, so they are drawn as they lie. The scales are from 64 to 448."""
    tiles = packing.tiles_of((*shape[:-2], shape[-1], shape[-2]) if form.transposed else shape)
    codes, scales = (
        a.new_empty((*tiles, 4 * words), dtype=torch.uint8)
        .random_(*limits, generator=source)
        .view(torch.int32)
        for words, limits in ((packing.CODE_WORDS, (0, 256)), (packing.SCALE_WORDS, (0xE0, 0xF7)))
    )
    outer = a.new_empty(shape[:-2], dtype=torch.float32).uniform_(0.01, 0.02, generator=source)
    return packed_operands(a, codes, scales, outer, offs, None, shape[-2], form.transposed)


def routings(g: int, m: int) -> list[torch.Tensor]:
    """Offsets for an even split, for uniformly random routing, and for a Zipf-like skew."""
    source = torch.Generator().manual_seed(0)
    sizes = [(torch.arange(g) + m).flip(0) // g]
    for popularity in (torch.ones(g), 1 / (1 + torch.randperm(g, generator=source))):
        experts = torch.multinomial(popularity, m, replacement=True, generator=source)
        sizes.append(torch.bincount(experts, minlength=g))
    return [each.cumsum(0, dtype=torch.int32) for each in sizes]
