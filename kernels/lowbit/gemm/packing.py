"""nvfp4 weights, rearranged so that a tensor-core thread can read and decode its own share.

A matrix is padded with zeros and cut into tiles of 64 × 64. In a tile, let the row be
16·warp + 8·lower + line and the column 16·block + 8·later + 2·lane + odd. Then:

- `codes` has 512 words, indexed by (warp, line, lane, block). Each holds the eight codes of
  (later, lower, odd), with their bits where `_PLACES` says.
- `scales` has 256 bytes, indexed by (warp, line, block // 2, lower, block % 2). Each is bits 4 to
  11 of the bfloat16 2^119·S. That holds every e4m3 scale S, once its sign is moved to the codes.

State dicts hold this layout, so it must not change.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowbit.common import checks
from lowbit.common.device import gpu_of
from lowbit.common.formats import NVFP4_BLOCK

TILE = 64
CODE_WORDS, SCALE_WORDS = 512, 64
SCALE_EXPONENT = 119
# Elements. With fewer a GPU would wait for the host, and with more a CPU would miss its caches.
_GPU_BATCH, _CPU_BATCH = 2**25, 2**21

# Where each code's bits lie, lowest first. They are placed so that a shift and a mask turn a pair
# of codes into two bfloat16s: see `decoding`.
_PLACES = (
    14, 7, 8, 15,   30, 23, 24, 31,   0, 1, 2, 9,       16, 17, 18, 25,
    4, 5, 6, 13,    20, 21, 22, 29,   10, 11, 12, 19,   26, 27, 28, 3,
)  # fmt: skip
_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


class Nvfp4Weight(NamedTuple):
    """What `pack_nvfp4_weight` returns. A stack of weights has a first axis of G in every field."""

    codes: Tensor
    scales: Tensor
    tensor_scale: Tensor
    shape: tuple[int, ...]

    def to(self, device: torch.device | str | int) -> "Nvfp4Weight":
        tensors = (self.codes, self.scales, self.tensor_scale)
        codes, scales, tensor_scale = (tensor.to(device=device) for tensor in tensors)
        return Nvfp4Weight(codes, scales, tensor_scale, self.shape)


def pack_nvfp4_weight(
    data: Tensor, scales: Tensor, *, tensor_scale: Tensor | float | None = None
) -> Nvfp4Weight:
    """Rearranges `quantize_nvfp4`'s output, for (N, K) or (G, N, K), for the nvfp4 GEMMs.

    The scales must not be swizzled. N is a multiple of 16. `tensor_scale` is the one that the
    weight was quantised with; a stack may have one for each of its matrices, of shape (G,).
    compressed-tensors' `weight_global_scale` is its reciprocal.
    """
    checks.check_tensor("data", data, (torch.uint8,), remedy="quantize_nvfp4 makes it")
    if data.ndim not in (2, 3):
        raise ValueError(f"data must have shape (N, K/2) or (G, N, K/2), not {tuple(data.shape)}")
    *groups, n, k = shape = (*data.shape[:-1], 2 * data.shape[-1])
    checks.check_multiple("N", n, 16)
    checks.check_multiple("K", k, NVFP4_BLOCK)
    checks.check_scale("scales", scales, torch.float8_e4m3fn, (*groups, n, k // NVFP4_BLOCK), data)
    if groups and isinstance(tensor_scale, Tensor) and tensor_scale.numel() != 1:
        checks.check_scale("tensor_scale", tensor_scale, torch.float32, groups, data)
        outer: Any = tensor_scale
    else:
        outer = checks.as_tensor_scale(1.0 if tensor_scale is None else tensor_scale, data)
    if data.is_cuda:
        gpu_of(data.device)

    codes, packed_scales = (
        data.new_empty((*tiles_of(shape), words), dtype=torch.int32)
        for words in (CODE_WORDS, SCALE_WORDS)
    )
    if data.numel() and not data.is_meta:
        for some in batches_of(shape, data.device) if groups else [None]:
            codes[some], packed_scales[some] = _pack(data[some], scales[some].detach())
    return Nvfp4Weight(codes, packed_scales, outer.detach().expand(groups).clone(), shape)


def tiles_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    *groups, n, k = shape
    return (*groups, -(-n // TILE), -(-k // TILE))


def batches_of(shape: tuple[int, ...], device: torch.device) -> list[slice]:
    """Of a stack's matrices, for steps that take several times their memory."""
    groups, n, k = shape
    count = max((_CPU_BATCH if device.type == "cpu" else _GPU_BATCH) // max(n * k, 1), 1)
    return [slice(start, start + count) for start in range(0, groups, count)]


def _pack(data: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """A stack of matrices."""
    groups, down, across = tiles_of((*data.shape[:2], 2 * data.shape[2]))
    factors = scales.float()
    pairs = data.unflatten(2, (-1, NVFP4_BLOCK // 2))
    pairs = torch.where(factors[..., None] < 0, pairs ^ 0x88, pairs) * (factors[..., None] != 0)
    exponents = (factors.abs() * 2.0**SCALE_EXPONENT).bfloat16().view(torch.int16) >> 4
    padding = (0, 4 * across - factors.shape[2], 0, TILE * down - data.shape[1])

    pairs = torch.nn.functional.pad(pairs, (0, 0, *padding)).reshape(-1, 4, 2, 8, across, 4, 2, 4)
    pairs = pairs.permute(0, 4, 1, 3, 7, 5, 6, 2).reshape(groups, down, across, CODE_WORDS, 4)
    words = _move_bits(pairs, _PLACES)

    octets = torch.nn.functional.pad(exponents.to(torch.uint8), padding)
    octets = octets.reshape(-1, 4, 2, 8, across, 2, 2).permute(0, 4, 1, 3, 5, 2, 6)
    return words, octets.reshape(groups, down, across, 4 * SCALE_WORDS).view(torch.int32)


def unpack(codes: Tensor, scales: Tensor, n: int, k: int) -> Tensor:
    """One matrix's values times their block scales, without the tensor scale, exact in float32."""
    pairs, factors = _untile(codes, scales)
    signed = torch.tensor(_VALUES + tuple(-value for value in _VALUES), device=codes.device)
    both = torch.cartesian_prod(signed, signed).flip(1).view(torch.int64).flatten()
    values = both.index_select(0, pairs.flatten().int()).view(torch.float32)
    return (values.view(*factors.shape, NVFP4_BLOCK) * factors[..., None]).flatten(1)[:n, :k]


def unpack_parts(codes: Tensor, scales: Tensor, n: int, k: int) -> tuple[Tensor, Tensor]:
    """One matrix's data and scales, laid out as `quantize_nvfp4` gives them."""
    pairs, factors = _untile(codes, scales)
    factors = factors[:n, : k // NVFP4_BLOCK].to(torch.float8_e4m3fn)
    return pairs[:n, : k // 2].contiguous(), factors.contiguous()


def _untile(codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """The padded matrix's pairs of codes, and its scales in float32."""
    down, across, _ = codes.shape
    sources = [_PLACES.index(place) for place in range(32)]
    pairs = _move_bits(codes[..., None].view(torch.uint8), sources).view(torch.uint8)
    pairs = pairs.view(down, across, 4, 8, 4, 4, 2, 2).permute(0, 2, 7, 3, 1, 5, 6, 4)
    bits = scales.view(torch.uint8).to(torch.int16) << 4 | 0x7000
    factors = bits.view(torch.bfloat16).float() * 2.0**-SCALE_EXPONENT
    factors = factors.view(down, across, 4, 8, 2, 2, 2).permute(0, 2, 5, 3, 1, 4, 6)
    return pairs.reshape(TILE * down, 32 * across), factors.reshape(TILE * down, 4 * across)


def _move_bits(octets: Tensor, places: Sequence[int]) -> Tensor:
    """Bytes (..., 4) as words in which bit i of the 32 has moved to `places[i]`."""
    every = torch.arange(256, device=octets.device)
    bits = every[:, None] >> every[:8] & 1
    moved = (bits << torch.tensor(places, device=octets.device).view(4, 1, 8)).sum(-1).int()
    words = (moved[i].index_select(0, octets[..., i].flatten().int()) for i in range(4))
    return functools.reduce(torch.bitwise_or, words).view(octets.shape[:-1])
