"""The one grammar of units: what a unit measures, its direction, and its scale."""

import re
import unicodedata
from functools import lru_cache

import msgspec

from kernelwatch.records.result import Result

_TIME_NAMES = {
    1e-12: "ps picosecond",
    1e-9: "ns nsec nsecond nanosecond",
    1e-6: "us μs usec usecond μsec microsecond",
    1e-3: "ms msec msecond millisecond",
    1.0: "s sec second",
    60.0: "min minute",
    3600.0: "h hr hour",
}
_SECONDS = {name: size for size, names in _TIME_NAMES.items() for name in names.split()}
_PREFIXES = "kmgtp"
_PREFIX = r"(?P<prefix>[kmgtp])?"
_BYTES = re.compile(rf"{_PREFIX}(?(prefix)((?P<binary>i|[ie]bi)|ilo|ega|iga|era)?)(b|bytes?)")
_COUNT = re.compile(rf"{_PREFIX} ?(?P<noun>flop|op|item|elem|token|sample)s?")
# "GBps" and "gbps" are bytes a second. "Gbps" is bits, as "Gb" is.
_BYTES_PS = re.compile(r"([kKMGTP]i?B)(?:ps|PS)|([kmgtp]i?b)ps")
_PER = re.compile(r"\s*/\s*|(?:^|[\W_])per[ _-]")
# A time "per call" is just a time.
_ONE_CALL = frozenset({"op", "iter", "iteration", "it", "call", "loop"})
_RATE_NAMES = re.compile(
    r"^([kmgtpe]?(fl)?ops|[kmg]?hz|[kmgt]bps|[fqrt]ps|iops|x|×)$|speed-?up|throughput|bandwidth"
)
_COST_NAMES = re.compile(
    r"(run|wall|exec)?time|latency|duration|elapsed|(peak)?mem(ory)?|alloc(ation)?s?|cycles|clocks"
    r"|ticks|instructions|registers|spills|misses|launches|[mk]?j|joules|flops|ops"
)
# "FLOPs" and "ops" are counts of work; "FLOPS" is a rate. "TFLOPs" is meant as one in practice.
_COUNTS = frozenset({"FLOPs", "ops"})


def higher_is_better(unit: str) -> bool:
    """True for a rate or a speedup."""
    _, *per = _parts(unit)
    is_per_time = any(_seconds_in(re.split(r"\W", part)[0]) for part in per)
    is_named = _plain(unit) not in _COUNTS and _RATE_NAMES.search(_plain(unit).lower())
    return is_per_time or bool(is_named)


def has_direction(unit: str) -> bool:
    """Whether the unit says which way is better. Any other is merely assumed to be a cost."""
    amount = _parts(unit)[0]
    is_cost = any(map(_COST_NAMES.fullmatch, re.split(r"[\W_]+", amount)))
    return is_timing(unit) or is_cost or bool(_bytes_in(amount, _plain(unit)))


@lru_cache(maxsize=256)
def is_timing(unit: str) -> bool:
    """True for a time or anything derived from one, which is never an exact value."""
    return bool(_seconds_in(_parts(unit)[0])) or higher_is_better(unit)


def may_be_speed(unit: str | None) -> bool:
    """Whether worse may be called slower. "unit" is what asv has where none was given."""
    return not unit or unit == "unit" or is_timing(unit)


@lru_cache(maxsize=256)
def canonical(unit: str) -> tuple[str, float]:
    """The unit that we keep, and how many of it make one `unit`. An unknown unit stays as it is."""
    as_written, unit = " ".join(unit.split()), _plain(unit)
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
    return as_written, 1.0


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
        centres={name: centre * size for name, centre in result.centres.items()},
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
    return _PER.split(_plain(unit).lower())


def _plain(unit: str) -> str:
    """Without the ways of writing that change nothing: "[us.]" is "us"."""
    unit = " ".join(unicodedata.normalize("NFKC", unit).split())
    unit = re.sub(r"\.(?!\w)", "", re.sub(r"^[(\[](.+)[)\]]$", r"\1", unit)).strip()
    match = _BYTES_PS.fullmatch(unit)
    return f"{match[1] or match[2]}/s" if match else unit
