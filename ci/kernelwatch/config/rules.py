"""The threshold, direction and force that apply to one case."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from kernelwatch.config import Settings
from kernelwatch.records import units

DEVICE_THRESHOLD = 0.01
HOST_THRESHOLD = 0.05


@dataclass(frozen=True)
class Rules:
    factor: float | None  # None: the default for its timer
    advisory: bool
    higher_is_better: bool

    def threshold(self, timer: str, *, exact: bool = False) -> float:
        if self.factor is not None:
            return round(self.factor - 1, 12)
        if exact:
            return 0.0
        return HOST_THRESHOLD if timer == "host" else DEVICE_THRESHOLD


def earlier_name(settings: Settings, label: str, attribute: str | None) -> str | None:
    """The case's `renamed_from`: that of the config's entry for it, or else the benchmark's."""
    entries = (s for pattern, s in settings.benchmarks.items() if re.search(pattern, label))
    names = [attribute, *(entry.renamed_from for entry in entries)]
    return next(filter(None, reversed(names)), None)


def rules_for(
    settings: Settings, label: str, unit: str, factor: float | None, benchmark: object = None
) -> Rules:
    """The most specific wins: the config's entry for the case, the benchmark's attribute, the
    command line, the suite's setting."""
    entries = [s for pattern, s in settings.benchmarks.items() if re.search(pattern, label)]

    def first(name: str, *general: Any) -> Any:
        specific = [getattr(holder, name, None) for holder in (*reversed(entries), benchmark)]
        return next((value for value in (*specific, *general) if value is not None), None)

    return Rules(
        factor=first("factor", factor, settings.factor),
        advisory=first("advisory", settings.advisory),
        higher_is_better=first("higher_is_better", units.higher_is_better(unit)),
    )
