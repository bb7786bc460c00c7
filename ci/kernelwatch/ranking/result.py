"""A ranking, and its table for a terminal and for a notebook."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, Literal

from kernelwatch_reports.render.formatting import (
    aligned,
    format_factor,
    format_interval,
    format_value,
    one_line,
)

Verdict = Literal["best", "tied", "slower", "wrong", "broken"]
_ORDER = ("best", "tied", "slower", "wrong", "broken")
_NO_BOUND = "One process carries no false-alarm bound; `kernelwatch rank` does."
_HEADS = ("candidate", "verdict", "time", "vs best", "99% interval", "ceiling", "launch", "memory")


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One candidate. One that is wrong or broken has no figures."""

    name: str
    verdict: Verdict
    seconds: float | None = None
    ratio: float | None = None  # of its time to the best one's
    interval: tuple[float, float] | None = None  # of that ratio
    ceiling_share: float | None = None
    launch_time: float | None = None  # on the host, which a GPU's timers leave out
    peak_memory: float | None = None
    reason: str | None = None
    details: str | None = None  # the traceback and output of one that failed


@dataclass(frozen=True, kw_only=True, repr=False)
class Ranking:
    """`best` is None if no candidate is right. A sweep's standings are over all its `sizes`."""

    best: str | None
    standings: list[Standing]
    device: str | None = None
    timer: str | None = None
    false_alarm_bound: float | None = None  # None within one process
    notes: list[str] = field(default_factory=list)
    sizes: dict[str, Ranking] = field(default_factory=dict)

    @classmethod
    def of(cls, standings: list[Standing], **fields: Any) -> Ranking:
        ordered = sorted(standings, key=lambda s: (not s.ratio, s.ratio, _ORDER.index(s.verdict)))
        best = ordered[0].name if ordered[0].verdict == "best" else None
        return cls(best=best, standings=ordered, **fields)

    @classmethod
    def over(cls, sizes: Mapping[str, Ranking]) -> Ranking:
        """By the geometric mean of the times, among those that are right at every size."""
        first, standings, means = next(iter(sizes.values())), [], {}
        for name in (standing.name for standing in first.standings):
            faults = [(size, r[name]) for size, r in sizes.items() if not r[name].seconds]
            if faults:
                size, fault = faults[0]
                standings.append(replace(fault, reason=f"At {size}: {fault.reason}"))
            else:
                means[name] = statistics.geometric_mean(
                    r[name].seconds or 0 for r in sizes.values()
                )
        for name, mean in means.items():
            best = min(means, key=means.__getitem__)
            behind = (r[name].verdict == "slower" != r[best].verdict for r in sizes.values())
            verdict: Verdict = "best" if name == best else "slower" if any(behind) else "tied"
            ratio = mean / means[best]
            standings.append(Standing(name=name, verdict=verdict, seconds=mean, ratio=ratio))
        bound = first.false_alarm_bound
        return cls.of(standings, device=first.device, false_alarm_bound=bound, sizes=dict(sizes))

    def __getitem__(self, name: str) -> Standing:
        return {standing.name: standing for standing in self.standings}[name]

    def __iter__(self) -> Iterator[Standing]:
        return iter(self.standings)

    def __repr__(self) -> str:
        def text(title: str, rows: list[list[str]], remarks: list[str]) -> str:
            table = aligned(rows, "<<".ljust(len(rows[0]), ">"))
            wrapped = (textwrap.fill(each, 100, subsequent_indent="  ") for each in remarks)
            return "\n".join([title, table, *wrapped])

        return "\n\n".join(text(*section) for section in self._sections())

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

        parts = []
        for title, (heads, *rows), remarks in self._sections():
            body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
            table = f"<table><thead><tr>{tagged('th', heads)}</tr></thead><tbody>{body}</tbody>"
            parts.append(f"{tagged('h4', [title])}{table}</table>{tagged('p', remarks)}")
        return "".join(parts)

    def _sections(self) -> Iterator[tuple[str, list[list[str]], list[str]]]:
        """Each has a title, a table and some sentences."""
        for size, ranking in self.sizes.items():
            yield ranking._section(f"At {size}: ")
        title, rows, remarks = self._section("Over all sizes: " if self.sizes else "")
        where = [self.device, self.timer and f"{self.timer} timer"]
        remarks += [f"Timed on {', '.join(filter(None, where))}."] if self.device else []
        yield title, rows, remarks + [_NO_BOUND] * (self.false_alarm_bound is None)

    def _section(self, scope: str) -> tuple[str, list[list[str]], list[str]]:
        ties = sum(standing.verdict == "tied" for standing in self)
        lead = "No candidate is right" if self.best is None else f"{self.best} is best"
        title = f"{scope}{lead}{f', tied with {ties} more' if ties else ''}."
        columns = [c for c in zip(_HEADS, *map(_cells, self), strict=True) if any(c[1:])]
        remarks = [f"{each.name}: {each.reason}" for each in self if each.reason] + self.notes
        rows = [list(row) for row in zip(*columns, strict=True)]
        return one_line(title), rows, list(map(one_line, remarks))


def _cells(each: Standing) -> list[str]:
    def value(figure: float | None, unit: str) -> str:
        return "" if figure is None else format_value(figure, unit)

    return [
        one_line(str(each.name)),
        each.verdict,
        value(each.seconds, "seconds"),
        format_factor(each.ratio) if each.ratio else "",
        format_interval(each.ratio, each.interval),
        f"{each.ceiling_share:.0%}" if each.ceiling_share else "",
        value(each.launch_time, "seconds"),
        value(each.peak_memory, "bytes"),
    ]
