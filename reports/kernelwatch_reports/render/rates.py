"""Rates derived from a call's work and time, and how near they come to the hardware's limit."""

from __future__ import annotations

import math

from kernelwatch_reports.comparison import Device, Work
from kernelwatch_reports.render.formatting import format_number

# Data-centre GPUs need 100 to 600 FLOPs a byte to be bound by arithmetic. Below that, bytes a
# second is the rate that says how good a kernel is.
_MEMORY_BOUND_BELOW = 100.0
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))


def format_rate(work: Work | None, seconds: float | None) -> str:
    """The one rate that suits the work: tokens/s, TFLOP/s or TB/s. Empty if there is none."""
    if work is None or seconds is None or not 0 < seconds < math.inf:
        return ""
    if work.tokens:
        return f"{format_number(work.tokens / seconds)} tokens/s"
    if work.flops and work.flops >= _MEMORY_BOUND_BELOW * (work.bytes or 0):
        return format_per_second(work.flops / seconds, "FLOP")
    return format_per_second(work.bytes / seconds, "B") if work.bytes else ""


def format_per_second(rate: float, symbol: str) -> str:
    size, prefix = next((p for p in _PREFIXES if rate >= p[0] * 0.9995), _PREFIXES[-1])
    return f"{format_number(rate / size)} {prefix}{symbol}/s"


def ceiling_share(work: Work | None, seconds: float | None, device: Device | None) -> float | None:
    """The least time that the measured ceilings allow, over the time taken. 1 is the limit.

    With FLOPs this is the roofline: the greater of the times for arithmetic and for memory.
    None where a ceiling that the work needs was not measured.
    """
    if work is None or device is None or seconds is None or not 0 < seconds < math.inf:
        return None
    least = 0.0
    for amount, ceiling in (
        (work.bytes, device.bandwidth_ceiling),
        (work.flops, device.flops_ceilings.get(work.math)),
    ):
        if amount:
            if not ceiling:
                return None
            least = max(least, amount / ceiling)
    return least / seconds if 0 < least / seconds < math.inf else None


def format_share(work: Work | None, seconds: float | None, device: Device | None) -> str:
    share = ceiling_share(work, seconds, device)
    if work is None or share is None:
        return ""
    return f"{format_number(share * 100, 2)}% of {'roofline' if work.flops else 'ceiling'}"
