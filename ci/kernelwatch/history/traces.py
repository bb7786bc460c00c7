"""What the store keeps beside its records: the paired runs that checked a step, and its issue."""

from typing import Literal

from msgspec import Struct

from kernelwatch.records.units import may_be_speed
from kernelwatch_reports.history import Outcome
from kernelwatch_reports.render.formatting import format_change, worded


class TracedCase(Struct, kw_only=True, omit_defaults=True):
    label: str
    metric: str | None = None  # its name, unless the step is in the case's own figure
    cause: str | None = None  # of that metric's rise
    outcome: Outcome
    # With `confirmed`, the culprit lies after `parent`, up to `commit`. Unless commits between
    # them do not run, these are the culprit and its parent.
    parent: str | None = None
    commit: str | None = None
    suspects: int = 1
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    unit: str | None = None
    higher_is_better: bool = False
    before: float | None = None
    after: float | None = None

    @property
    def change(self) -> str:
        words = format_change(self.ratio, self.higher_is_better, self.unit)
        is_speed = self.unit == "seconds" if self.metric else may_be_speed(self.unit)
        words = worded(words, is_speed) if self.ratio else "worse"
        return f"{words} in {self.metric.replace('_', ' ')}" if self.metric else words


class Trace(Struct, kw_only=True, omit_defaults=True):
    """A search for the cause of the steps between two commits."""

    format: Literal[1]
    hardware: str
    good: str
    bad: str
    measured_at: float
    cases: list[TracedCase]


class IssueLink(Struct, kw_only=True):
    format: Literal[1]
    commit: str
    url: str
