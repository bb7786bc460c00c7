"""torch's segments of GPU memory, and the pool of them that each graph has to itself."""

import math
from typing import Any

import torch

Segment = dict[str, Any]

_LARGEST_SMALL_BLOCK = 1 << 20


def segments() -> list[Segment]:
    device = torch.cuda.current_device()
    return [segment for segment in torch.cuda.memory_snapshot() if segment["device"] == device]


def pool_of(graph: torch.cuda.CUDAGraph) -> list[Segment]:
    return [segment for segment in segments() if segment["segment_pool_id"] == graph.pool()]


def lay_out(model: list[Segment], share: float) -> None:
    """Gives the pool that is being captured into this share of another pool's memory.

    Of two free blocks of one size torch takes the lower, and segments lie in another order in each
    process. With one large segment, and small ones that are all alike, the order does not matter.
    """
    small, large = (
        math.ceil(share * sum(s["total_size"] for s in model if s["segment_type"] == kind))
        for kind in ("small", "large")
    )
    sizes = [_LARGEST_SMALL_BLOCK] * (small // _LARGEST_SMALL_BLOCK + 1) + [large]
    blocks = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
    blocks.clear()
