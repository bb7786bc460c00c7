"""Layers under tensor parallelism: each rank runs lowbit's product on its own shards.

torch.distributed.tensor is slow to import, so it is imported only once a DTensor has been seen.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from lowbit.training.api import ALIGNMENTS
from lowbit.training.dense import linear
from lowbit.training.stacks import build, tensors_of
from lowbit.training.weights import QuantizedWeight, frozen_linear

# A quantised weight splits only between the tiles of its layout, or the blocks of its scales.
_TILES = {"fp8_weights": 16, "nvfp4_weights": 64, "fp8_blockwise_weights": 128}


def is_sharded(tensor: object) -> bool:
    return hasattr(tensor, "device_mesh")


def whole(weight: QuantizedWeight) -> QuantizedWeight:
    """The weight, gathered from every rank if it is sharded."""
    if not is_sharded(weight.codes):
        return weight
    tensors: dict[str, Any] = tensors_of(weight)
    gathered = {name: t.full_tensor() if is_sharded(t) else t for name, t in tensors.items()}
    return build(weight.recipe, weight.shape, gathered)


def shard(
    weight: QuantizedWeight, mesh: Any, placements: Sequence[Any], **options: Any
) -> QuantizedWeight:
    """The same codes and scales, as DTensors. `options` are `distribute_tensor`'s."""
    from torch.distributed.tensor import Replicate, distribute_tensor

    tile = _TILES[weight.recipe]
    if _local_shape(weight.shape, mesh, placements, tile) is None:
        warnings.warn(
            f"lowbit keeps a {weight.shape} weight whole on every rank, since {weight.recipe} "
            f"splits only into equal multiples of {tile}",
            stacklevel=1,
        )
        placements = [Replicate()] * mesh.ndim

    def spread(t: Tensor) -> Tensor:
        own = [
            p if p.is_shard() and t.ndim and t.size(p.dim) > 1 else Replicate() for p in placements
        ]
        return distribute_tensor(t, mesh, own, **options)

    return build(weight.recipe, weight.shape, {n: spread(t) for n, t in tensors_of(weight).items()})


def sharded_linear(x: Any, weight: Any, bias: Tensor | None, recipe: str) -> Tensor:
    from torch.distributed.tensor import Partial, Replicate

    mesh = weight.device_mesh
    if _local_shape(weight.shape, mesh, weight.placements, ALIGNMENTS[recipe]) is None:
        weight = weight.redistribute(placements=[Replicate()] * mesh.ndim)
    # Ranks that hold the same weight and different rows each find a part of its gradient.
    pairs = zip(weight.placements, x.placements, strict=True)
    gradient = [Partial() if w.is_replicate() and _splits_rows(p, x) else w for w, p in pairs]
    local = weight.to_local(grad_placements=gradient)
    return _product(
        x, weight.shape[0], weight.placements, bias, lambda a: linear(a, local, None, recipe)
    )


def sharded_frozen_linear(x: Any, weight: Any, bias: Tensor | None) -> Tensor:
    mesh, placements = weight.codes.device_mesh, weight.codes.placements
    shape = _local_shape(weight.shape, mesh, placements, 1)
    assert shape is not None
    tensors: dict[str, Any] = tensors_of(weight)
    local = build(weight.recipe, shape, {name: t.to_local() for name, t in tensors.items()})
    return _product(x, weight.shape[0], placements, bias, lambda a: frozen_linear(a, local, None))


def _product(
    x: Any,
    width: int,
    placements: Sequence[Any],
    bias: Tensor | None,
    multiply: Callable[[Tensor], Tensor],
) -> Tensor:
    """x @ weight.T + bias, for a weight of `width` rows that is placed so."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    last = Shard(x.ndim - 1)

    def plan(weight: Any, given: Any) -> tuple[Any, Any, Any]:
        """The placements of the input, its gradient and the result."""
        if weight.is_shard(0):
            return Replicate(), Partial(), last
        if weight.is_shard(1):
            return last, last, Partial()
        kept = given if _splits_rows(given, x) else Replicate()
        return kept, kept, kept

    inputs, gradients, results = zip(*map(plan, placements, x.placements), strict=True)
    local = multiply(x.redistribute(placements=inputs).to_local(grad_placements=gradients))
    like = local.new_empty((*x.shape[:-1], width), device="meta")
    out: Tensor = DTensor.from_local(
        local, x.device_mesh, results, shape=like.shape, stride=like.stride()
    )
    return out if bias is None else out + bias.to(out.dtype)


def _splits_rows(placement: Any, x: Tensor) -> bool:
    return bool(placement.is_shard() and placement.dim % x.ndim != x.ndim - 1)


def _local_shape(
    shape: Sequence[int], mesh: Any, placements: Sequence[Any], multiple: int
) -> tuple[int, ...] | None:
    """Each rank's share, or None unless the shares are equal and multiples of `multiple`."""
    sizes = list(shape)
    for ranks, placement in zip(mesh.shape, placements, strict=True):
        if placement.is_shard() and ranks > 1:
            if sizes[placement.dim] % (ranks * multiple):
                return None
            sizes[placement.dim] //= ranks
    return tuple(sizes)
