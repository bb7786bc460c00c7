"""The one grammar of units: what a unit measures, its direction, and its scale."""

from __future__ import annotations

import re

import msgspec

from kernelwatch.records.result import Result

_TIME_NAMES = {
    1e-12: "ps picosecond",
    1e-9: "ns nsec nanosecond",
    1e-6: "us µs μs usec µsec μsec microsecond",
    1e-3: "ms msec millisecond",
    1.0: "s sec second",
    60.0: "min minute",
    3600.0: "h hr hour",
}
_SECONDS = {name: size for size, names in _TIME_NAMES.items() for name in names.split()}
_PREFIXES = "kmgtp"
_PREFIX = r"(?P<prefix>[kmgtp])?"
_BYTES = re.compile(rf"{_PREFIX}(?(prefix)(?P<binary>i)?)(b|bytes?)")
_COUNT = re.compile(rf"{_PREFIX} ?(?P<noun>flop|op|item|elem|token|sample)s?")
_PER = re.compile(r"\s*/\s*|(?:^|[ _-])per[ _-]")
# A time "per call" is just a time.
_ONE_CALL = frozenset({"op", "iter", "iteration", "it", "call", "loop"})
_RATE_NAMES = re.compile(
    r"^([kmgtpe]?(fl)?ops|[kmg]?hz|[kmgt]bps|[fqrt]ps|iops|x|×)$|speed-?up|throughput"
)
# "FLOPs" and "ops" are counts of work; "FLOPS" is a rate. "TFLOPs" is meant as one in practice.
_COUNTS = frozenset({"FLOPs", "ops"})


def higher_is_better(unit: str) -> bool:
    """True for a rate or a speedup."""
    _, *per = _parts(unit)
    is_per_time = any(_seconds_in(re.split(r"\W", part)[0]) for part in per)
    is_named = unit.strip() not in _COUNTS and _RATE_NAMES.search(unit.strip().lower())
    return is_per_time or bool(is_named)


def is_timing(unit: str) -> bool:
    """True for a time or anything derived from one, which is never an exact value."""
    return bool(_seconds_in(_parts(unit)[0])) or higher_is_better(unit)


def canonical(unit: str) -> tuple[str, float]:
    """The unit that we keep, and how many of it make one `unit`. An unknown unit stays as it is."""
    unit = unit.strip()
    amount, *per = _parts(unit)
    if not per and (flops := re.fullmatch(rf"{_PREFIX}flops", amount)) and unit not in _COUNTS:
        return "FLOP/s", _decimal(flops["prefix"])
    if not per or "/".join(per) in _ONE_CALL:
        if seconds := _seconds_in(amount):
            return "seconds", seconds
        if size := _bytes_in(amount, unit):
            return "bytes", size
    elif seconds := _seconds_in("/".join(per)):
        if size := _bytes_in(amount, unit):
            return "B/s", size / seconds
        if count := _COUNT.fullmatch(amount):
            noun = "FLOP" if count["noun"] == "flop" else f"{count['noun']}s"
            return f"{noun}/s", _decimal(count["prefix"]) / seconds
    return unit, 1.0


def converted(result: Result) -> Result:
    if result.unit is None:
        return result
    unit, size = canonical(result.unit)
    if unit == result.unit:
        return result
    low_high = result.quartiles
    return msgspec.structs.replace(
        result,
        unit=unit,
        value=None if result.value is None else result.value * size,
        quartiles=low_high and (low_high[0] * size, low_high[1] * size),
        samples=[[sample * size for sample in process] for process in result.samples],
    )


def _seconds_in(name: str) -> float | None:
    return _SECONDS.get(name) or (_SECONDS.get(name[:-1]) if re.search("..s$", name) else None)


def _bytes_in(name: str, as_written: str) -> float | None:
    match = _BYTES.fullmatch(name)
    if match is None or re.match(r"[KMGTP]i?b\b", as_written):  # "Gb" is gigabits
        return None
    power = _PREFIXES.index(match["prefix"]) + 1 if match["prefix"] else 0
    return (1024.0 if match["binary"] else 1000.0) ** power


def _decimal(prefix: str | None) -> float:
    return 1000.0 ** (_PREFIXES.index(prefix) + 1) if prefix else 1.0


def _parts(unit: str) -> list[str]:
    """What is counted, and then each thing that it is counted per."""
    return _PER.split(unit.strip().lower())
