"""Matrices that a cast works out as it reads them, which saves the MoE block a pass over each.

Every step rounds to bf16 where torch's own operators do, so the values are those of `run_block`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from lowbit.common.replay import launch, replayed

_STRIP = 1024


class Source(NamedTuple):
    """A stored matrix, unless one of the functions below made it."""

    x: Tensor
    other: Tensor | None = None
    order: Tensor | None = None
    kind: str = "stored"

    @property
    def shape(self) -> tuple[int, ...]:
        if self.order is not None:
            return len(self.order), self.x.shape[1]
        return (len(self.x), self.x.shape[1] // 2) if self.kind == "swiglu" else self.x.shape

    @property
    def halves(self) -> int:
        """How many values of a row come from each column that a kernel reads."""
        return 2 if self.kind == "swiglu_gradient" else 1

    @property
    def constants(self) -> tuple[str, int, int]:
        """The last arguments of `read`."""
        visits = 1 if self.order is None else len(self.order) // len(self.x)
        return self.kind, self.shape[-1] // self.halves, visits


def gathered(tokens: Tensor, order: Tensor, gates: Tensor | None = None) -> Source:
    """A row for each visit in `order`: its token, times its gate. A token's visits are adjacent."""
    return Source(tokens, gates, order, "gathered")


def swiglu(gate_up: Tensor) -> Source:
    return Source(gate_up, kind="swiglu")


def swiglu_gradient(gate_up: Tensor, grad: Tensor) -> Source:
    """The gradient of `gate_up`, from that of its SwiGLU."""
    return Source(gate_up, grad, kind="swiglu_gradient")


@triton.jit
def tile_and_part(PARTS: tl.constexpr, VISITS: tl.constexpr) -> tl.tuple:
    """This program's tile, and which part of it.

    Where a token is read several times, all tiles' first parts come first. The programs in flight
    then share a few columns or runs of the tokens, which stay in L2 when all of them would not.
    """
    if VISITS > 1:
        tiles = tl.num_programs(0) // PARTS
        return tl.program_id(0) % tiles, tl.program_id(0) // tiles
    else:
        return tl.program_id(0) // PARTS, tl.program_id(0) % PARTS


@triton.jit
def _load(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


@triton.jit
def _rounded(x: tl.tensor) -> tl.tensor:
    return x.to(tl.bfloat16).to(tl.float32)


@triton.jit
def read(
    x: tl.tensor,
    other: tl.tensor | None,
    order: tl.tensor | None,
    row: tl.tensor,
    inside: tl.tensor,
    col: tl.tensor,
    KIND: tl.constexpr,
    COLS: tl.constexpr,
    VISITS: tl.constexpr,
) -> tl.tuple:
    """The values at `col`, and for a source of two halves also those COLS further on."""
    mask = inside & (col < COLS)
    if KIND == "stored":
        return (tl.load(x + row * COLS + col, mask, other=0.0),)
    elif KIND == "gathered":
        visit = tl.load(order + row, inside, other=0)
        values = _load(x + visit // VISITS * COLS + col, mask)
        if other is not None:
            values *= _load(other + visit, inside)
        return (values.to(tl.bfloat16),)
    else:
        gate = _load(x + row * (2 * COLS) + col, mask)
        up = _load(x + row * (2 * COLS) + COLS + col, mask)
        divisor = 1 + libdevice.exp(-gate)
        silu = _rounded(tl.div_rn(gate, divisor))
        if KIND == "swiglu":
            return ((silu * up).to(tl.bfloat16),)
        else:
            grad = _load(other + row * COLS + col, mask)
            sigmoid = tl.div_rn(1.0, divisor)
            of_gate = _rounded(grad * up) * sigmoid * tl.fma(gate, 1 - sigmoid, 1.0)
            return of_gate.to(tl.bfloat16), (grad * silu).to(tl.bfloat16)


@triton.jit
def _evaluate_kernel(
    x: tl.tensor,
    other: tl.tensor | None,
    order: tl.tensor | None,
    out: tl.tensor,
    KIND: tl.constexpr,
    COLS: tl.constexpr,
    VISITS: tl.constexpr,
    STRIP: tl.constexpr,
) -> None:
    strips = tl.cdiv(COLS, STRIP)
    row = (tl.program_id(0) // strips).to(tl.int64)
    col = tl.program_id(0) % strips * STRIP + tl.arange(0, STRIP)
    halves = read(x, other, order, row, row >= 0, col, KIND, COLS, VISITS)
    for i in tl.static_range(len(halves)):
        tl.store(out + (row * len(halves) + i) * COLS + col, halves[i], col < COLS)


def evaluate(source: Source) -> Tensor:
    return source.x if source.kind == "stored" else _evaluate(*source)


@replayed
def _evaluate(x: Tensor, other: Tensor | None, order: Tensor | None, kind: str) -> Tensor:
    source = Source(x, other, order, kind)
    out = x.new_empty(source.shape, dtype=torch.bfloat16)
    programs = len(out) * -(-out.shape[1] // source.halves // _STRIP)
    launch(_evaluate_kernel, (programs,), x, other, order, out, *source.constants, _STRIP)
    return out
