"""The site's data. The overview needs only `index`; the rest is fetched a piece at a time."""

from __future__ import annotations

import base64
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelwatch_reports.comparison import Device
from kernelwatch_reports.dashboard import summaries
from kernelwatch_reports.history import Edition, History, Series
from kernelwatch_reports.render.rates import ceiling_share, format_rate

COMMITS_A_PIECE = 32
_LARGEST = float(np.finfo(np.float32).max)


def pieces(history: History) -> Iterator[tuple[str, Any]]:
    """Each piece's name and content."""
    benchmarks = defaultdict(list)
    for number, series in enumerate(history.series):
        benchmarks[series.name].append(number)
    names = sorted(benchmarks)
    yield "index", _index(history, names)
    for index, name in enumerate(names):
        yield (
            f"benchmark-{index}",
            {n: _detail(history, history.series[n]) for n in benchmarks[name]},
        )

    table = np.full((len(history.commits), len(history.series)), np.nan, np.float32)
    positions = [np.array(track.positions) for track in history.tracks]
    for number, series in enumerate(history.series):
        table[positions[series.track], number] = _narrow(series)
    for start in range(0, len(table), COMMITS_A_PIECE):
        rows = table[start : start + COMMITS_A_PIECE]
        yield f"commits-{start // COMMITS_A_PIECE}", [_packed(row) for row in rows]


def _index(history: History, names: list[str]) -> dict[str, Any]:
    families = summaries.families_of(names)
    numbers = {name: number for number, name in enumerate(names)}
    return {
        "project": history.project,
        "branch": history.branch,
        "commitUrl": history.commit_url,
        "commitsAPiece": COMMITS_A_PIECE,
        "commits": history.commits,
        "tracks": history.tracks,
        "benchmarks": [{"name": name, "family": families[name]} for name in names],
        "series": [_summary(history, s, numbers[s.name]) for s in history.series],
        # One commit alone is no evidence, until a paired run agrees.
        "changes": [c for c in history.changes if not c.provisional or c.outcome == "confirmed"],
        "trends": summaries.family_trends(history, families),
        "speedups": summaries.latest_speedups(history),
        "notices": history.notices,
    }


def _summary(history: History, series: Series, benchmark: int) -> dict[str, Any]:
    track = history.tracks[series.track]
    points = np.flatnonzero(np.isfinite(series.values))
    first, latest = (float(series.values[points[n]]) if len(points) else None for n in (0, -1))
    if series.levels:
        first = series.levels[0][1]
    gap = series.gaps[-1] if series.gaps else None
    if gap and len(points) and gap.last < points[-1]:
        gap = None
    work = series.editions[-1].work if series.editions and series.unit == "seconds" else None
    return {
        "benchmark": benchmark,
        "params": list(series.params.items()),
        "track": series.track,
        "unit": series.unit,
        "rising": series.higher_is_better,
        "threshold": series.threshold,
        "noise": series.noise,
        "first": first,
        # The fitted level, unless the series is too short for one.
        "level": series.levels[-1][1] if series.levels else latest,
        "latest": latest,
        "rate": format_rate(work, latest),
        "share": ceiling_share(work, latest, track.device),
        "speedups": list(series.speedups.items()),
        "spark": summaries.sparkline(series.values, series.threshold),
        "span": points[[0, -1]].tolist() if len(points) else [0, 0],
        "edits": [track.positions[point] for point in series.edits],
        "retired": series.retired,
        "gap": gap,
    }


def _detail(history: History, series: Series) -> dict[str, Any]:
    device = history.tracks[series.track].device
    return {
        "values": _packed(_narrow(series)),
        "levels": series.levels,
        "gaps": series.gaps,
        "work": [_work(e, device) for e in series.editions] if series.unit == "seconds" else [],
    }


def _work(edition: Edition, device: Device | None) -> dict[str, Any]:
    """What to divide by a time for its throughput, and for its share of the ceiling."""
    work, rate = edition.work, format_rate(edition.work, 1.0)
    amounts = {"tokens/s": work.tokens, "FLOP/s": work.flops, "B/s": work.bytes} if work else {}
    unit = next((unit for unit in amounts if rate.endswith(unit)), None)
    return {
        "point": edition.point,
        "unit": unit,
        "amount": amounts[unit] if unit else None,
        "leastSeconds": ceiling_share(work, 1.0, device),
    }


def _narrow(series: Series) -> np.ndarray[Any, Any]:
    """The values in 32 bits, with minus infinity for a failure and infinity for a skip."""
    finite = np.where(np.isfinite(series.values), series.values, np.nan)
    values = finite.clip(-_LARGEST, _LARGEST).astype(np.float32)
    for gap in series.gaps:
        values[gap.first : gap.last + 1] = -np.inf if gap.failed else np.inf
    return values


def _packed(values: np.ndarray[Any, Any]) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()
