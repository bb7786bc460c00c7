"""Seeded inputs to tune on."""

import torch

from lowbit.gemm.problem import Format, Operands, Problem

_CHUNK = 2**26


def _random_matrix(shape: tuple[int, ...], form: Format, source: torch.Generator) -> torch.Tensor:
    """Normal values. Large fp8 tensors are made in pieces, to need no wide copy of the whole."""
    matrix = torch.empty(shape, dtype=form.dtype, device=source.device)
    if not form.scaled:
        return matrix.normal_(generator=source)
    for piece in matrix.view(-1).split(_CHUNK):
        # Most of e4m3's range, as after a rowwise cast: the bits set decide the power drawn.
        piece.copy_(torch.empty_like(piece, dtype=torch.bfloat16).normal_(0, 64, generator=source))
    return matrix


def random_operands(
    problem: Problem, offs: torch.Tensor | None, source: torch.Generator
) -> Operands:
    w_rows = (problem.g, problem.n) if problem.grouped else (problem.n,)
    sides = ((problem.m,), problem.spec.a), (w_rows, problem.spec.w)
    a, w = (_random_matrix((*rows, problem.k), form, source) for rows, form in sides)
    a_scale, w_scale = (
        torch.empty((*rows, 1), device=source.device).uniform_(0.01, 0.02, generator=source)
        if form.scaled
        else None
        for rows, form in sides
    )
    return Operands(a, w, offs, a_scale, w_scale)


def routings(g: int, m: int) -> list[torch.Tensor]:
    """Offsets for an even split, for uniformly random routing, and for a Zipf-like skew."""
    source = torch.Generator().manual_seed(0)
    sizes = [(torch.arange(g) + m).flip(0) // g]
    for popularity in (torch.ones(g), 1 / (1 + torch.randperm(g, generator=source))):
        experts = torch.multinomial(popularity, m, replacement=True, generator=source)
        sizes.append(torch.bincount(experts, minlength=g))
    return [each.cumsum(0, dtype=torch.int32) for each in sizes]
