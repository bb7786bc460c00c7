"""What the readers of all formats need."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

import msgspec
from msgspec.structs import replace

from kernelwatch.records.result import Record, Result
from kernelwatch.records.units import converted, is_timing
from kernelwatch_reports.comparison import Device, Failure, Notice

UNKNOWN_MACHINE = "unnamed machine"
_NORMAL = statistics.NormalDist()


@dataclass(frozen=True)
class ResultFile:
    records: list[Record]  # one for each device
    notices: list[Notice] = field(default_factory=list)
    # If a table's keys were inferred: its cases with all of them, though their names may suffice.
    keyed: list[Record] | None = None
    is_table: bool = False


def measured(
    name: str, params: dict[str, str], samples: Sequence[float], unit: str | None
) -> Result:
    """The result whose value is the median of one process's samples."""
    result = Result(name=name, params=params, unit=unit)
    if faults := [sample for sample in samples if not math.isfinite(sample)]:
        result.failure = Failure(message=f"The result was {faults[0]}.")
    elif min(samples) <= 0 and is_timing(unit or ""):
        result = no_measurement(result, min(samples))
    else:
        result.value = statistics.median(samples)
        result.samples = [list(samples)] if len(samples) > 1 else []
    return normalised(result)


def normalised(result: Result) -> Result:
    """In our own unit, and a failure if its value cannot have been measured."""
    result = converted(result)
    if result.value is None:
        return result
    if not math.isfinite(result.value) or (result.value <= 0 and is_timing(result.unit or "")):
        return no_measurement(result, result.value)
    return result


def no_measurement(result: Result, value: float) -> Result:
    """Scripts write 0 or -1 for the time or the rate of a run that failed."""
    failure = Failure(message=f"The result was {value:g}, which is no measurement.")
    return replace(result, failure=failure).without_failed_figures()


def wrong(result: Result, message: str) -> Result:
    return replace(result, failure=Failure(message=message), wrong=True).without_failed_figures()


def entries(raw: Any) -> list[dict[str, Any]]:
    """A file of one object reads as a list of that one."""
    return [entry for entry in (raw if isinstance(raw, list) else [raw]) if isinstance(entry, dict)]


def told_apart(found: Sequence[tuple[Result, dict[str, str]]]) -> list[Result]:
    """Each result comes with further facts. Those in which its namesakes differ become its keys."""
    seen: dict[tuple[str, str], set[str]] = {}
    for result, facts in found:
        for key, fact in facts.items():
            seen.setdefault((result.label, key), set()).add(fact)
    return [
        replace(r, params=r.params | {k: v for k, v in facts.items() if len(seen[r.label, k]) > 1})
        for r, facts in found
    ]


def record_of(source: str, results: list[Result], gpus: Iterable[str | None] = ()) -> Record:
    """Namesakes may be different work, so they are numbered from the second on, and not pooled."""
    gpu = ", ".join(sorted(filter(None, gpus)))
    record = Record(format=1, source=source, hardware=gpu or UNKNOWN_MACHINE)
    record.device = Device(kind="gpu", name=gpu) if gpu else None
    seen: Counter[str] = Counter()
    for result in results:
        seen[label := result.label] += 1
        more = {"repeat": f"#{seen[label]}"} if seen[label] > 1 else {}
        record.results.append(replace(result, params=result.params | more))
    return record


def quartiles_from_deviation(value: float | None, deviation: float) -> tuple[float, float] | None:
    """The middle half of normal samples with this standard deviation."""
    if value is None or not 0 <= deviation < math.inf:
        return None
    reach = deviation * _NORMAL.inv_cdf(0.75)
    return value - reach, value + reach


def quartile_from_percentile(value: float, percentile: float, percent: int) -> float:
    """The quartile on the same side of the value, if the samples on that side are normal."""
    return value + (percentile - value) * abs(
        _NORMAL.inv_cdf(0.75) / _NORMAL.inv_cdf(percent / 100)
    )


def timestamp(text: Any) -> float | None:
    """Seconds since 1970. A date without a zone is taken as UTC."""
    try:
        moment = datetime.fromisoformat(re.sub("Z$", "+00:00", text))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None


def checked(record: Record) -> Record:
    """Raises ValueError if a file put a value of the wrong type, or a case twice, into it."""
    labels: set[str] = set()
    record = msgspec.convert(msgspec.to_builtins(record), Record)
    for result in record.results:
        if result.label in labels:
            raise ValueError(f"{result.label} is in it twice")
        labels.add(result.label)
    return record
