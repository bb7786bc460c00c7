"""Rates derived from a call's work and time, and how near they come to the hardware's limit."""

import math

from kernelwatch_reports.comparison import Device, Work
from kernelwatch_reports.render.formatting import format_number, format_value

# Data-centre GPUs need 100 to 600 FLOPs a byte to be bound by arithmetic. Below that, bytes a
# second is the rate that says how good a kernel is.
_MEMORY_BOUND_BELOW = 100.0


def rated_amount(work: Work | None) -> tuple[float | None, str | None]:
    """The amount whose rate suits the work, and that rate's unit."""
    if work and work.tokens:
        return work.tokens, "tokens/s"
    if work and work.flops and work.flops >= _MEMORY_BOUND_BELOW * (work.bytes or 0):
        return work.flops, "FLOP/s"
    return (work.bytes, "B/s") if work and work.bytes else (None, None)


def format_rate(work: Work | None, seconds: float | None) -> str:
    """Empty if there is none."""
    amount, unit = rated_amount(work)
    if amount is None or seconds is None or not 0 < seconds < math.inf:
        return ""
    return format_value(amount / seconds, unit)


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
