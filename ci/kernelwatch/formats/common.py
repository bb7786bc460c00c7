"""What the readers of all formats need."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

import msgspec

from kernelwatch.records.result import Record, Result
from kernelwatch.records.units import converted
from kernelwatch_reports.comparison import Failure

UNKNOWN_MACHINE = "unnamed machine"


def measured(
    name: str, params: dict[str, str], samples: Sequence[float], unit: str | None
) -> Result:
    """The result whose value is the median of one process's samples."""
    result = Result(name=name, params=params, unit=unit)
    if faults := [sample for sample in samples if not math.isfinite(sample)]:
        result.failure = Failure(message=f"The result was {faults[0]}.")
    else:
        result.value = statistics.median(samples)
        result.samples = [list(samples)] if len(samples) > 1 else []
    return converted(result)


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
