"""What a unit and a timer say about direction and threshold."""

import re

DEVICE_THRESHOLD = 0.01
HOST_THRESHOLD = 0.05

_PER_TIME = r"(/|\bper[ _-]|_per_)\s*([nuµμm]?s|secs?|seconds?|min|minutes?|h|hr|hours?)\b"
_RATE_NAMES = r"^([kmgtpe]?(fl)?ops|[kmg]?hz|[kmgt]bps|[fqrt]ps|iops|x|×)$|speed-?up|throughput"
_HIGHER_IS_BETTER = re.compile(f"{_PER_TIME}|{_RATE_NAMES}", re.IGNORECASE)
# "FLOPs" and "ops" are counts of work; "FLOPS" is a rate. "TFLOPs" is meant as one in practice.
_COUNTS = frozenset({"FLOPs", "ops"})
_TIME = re.compile(r"^([nuµμm]?s|secs?|(nano|micro|milli)?seconds?)(/.*)?$", re.IGNORECASE)


def higher_is_better(unit: str) -> bool:
    """True for a rate or a speedup."""
    return unit.strip() not in _COUNTS and bool(_HIGHER_IS_BETTER.search(unit.strip()))


def is_timing(unit: str) -> bool:
    """True for a time or anything derived from one, which is never an exact value."""
    return bool(_TIME.match(unit.strip())) or higher_is_better(unit)


def default_threshold(timer: str) -> float:
    return HOST_THRESHOLD if timer == "host" else DEVICE_THRESHOLD
