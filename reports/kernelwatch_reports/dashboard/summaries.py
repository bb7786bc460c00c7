"""What the overview says of many cases at once: trends by family, speedups, and sparklines."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch_reports.history import Gap, History, Series
from kernelwatch_reports.render.case_names import file_of

Floats = NDArray[np.float64]

_SPARK_POINTS = 48
_TREND_POINTS = 96
_LEAST_SILENCE = 10  # commits


def families_of(names: Iterable[str]) -> dict[str, str]:
    """A benchmark's family is its module, or its class where all share one module."""
    files = {name: file_of(name) for name in names}
    parts = {name: name.split(".") for name, file in files.items() if not file}
    depth = 0
    while all(len(p) > depth + 2 for p in parts.values()) and (
        len({p[depth] for p in parts.values()}) == 1
    ):
        depth += 1
    # A name without a module, such as time_solve_small, goes by its first two words.
    return files | {
        n: p[depth] if len(p) > 1 else "_".join(n.split("_")[:2]) for n, p in parts.items()
    }


def silent_tracks(history: History) -> dict[int, int]:
    """Those that stopped reporting, each with the number of measured commits that it has missed.

    A GPU that runs now and then has not stopped until it misses three times its usual number.
    """
    measured = {position for track in history.tracks for position in track.positions}
    line = sorted(p for p in measured if history.commits[p].place != "elsewhere")
    silent = {}
    for number, track in enumerate(history.tracks):
        reached = np.searchsorted(line, track.positions, side="right")
        usual = np.median(np.diff(reached)) if len(reached) > 1 else 1
        if (missed := len(line) - int(reached[-1])) > max(_LEAST_SILENCE, 3 * usual):
            silent[number] = missed
    return silent


def sparkline(values: Floats, threshold: float, points: int = _SPARK_POINTS) -> list[int | None]:
    """Heights from 0 to 100. The scale spans several thresholds, so that noise looks flat."""
    measured = np.flatnonzero(np.isfinite(values))
    if not len(measured):
        return []
    values = values[measured[0] : measured[-1] + 1]
    width = -(-len(values) // points)
    padded = np.pad(
        np.clip(values, -1e300, 1e300), (-len(values) % width, 0), constant_values=np.nan
    )
    buckets = np.sort(padded.reshape(-1, width), axis=1)  # NaN goes last
    counts = np.isfinite(buckets).sum(axis=1)
    medians = buckets[np.arange(len(buckets)), np.maximum(counts - 1, 0) // 2]
    low, high = np.nanmin(medians), np.nanmax(medians)
    span = max(high - low, min(4 * threshold, 1) * abs(high), 1e-300)
    heights = np.round(50 + 100 * (medians - (low + high) / 2) / span)
    return [int(h) if n else None for h, n in zip(heights.tolist(), counts.tolist(), strict=True)]


def final_gap(series: Series) -> Gap | None:
    """The failure or skip that the series ends in, if it does."""
    gap = series.gaps[-1] if series.gaps else None
    return gap if gap and not np.isfinite(series.values[gap.last :]).any() else None


def family_trends(
    history: History, families: dict[str, str], jumped_series: Container[int]
) -> list[dict[str, Any]]:
    """`jumped_series` are those whose newest point has jumped, which a median would hide."""
    members, jumped = defaultdict(list), set()
    for number, series in enumerate(history.series):
        if series.peer or series.metric:
            continue
        members[families[series.name], series.track].append(series)
        if number in jumped_series:
            jumped.add((families[series.name], series.track))
    trends = []
    for (family, track), group in sorted(members.items()):
        index = _cost_index(group, history.aside(history.tracks[track]))
        if len(known := index[np.isfinite(index)]):
            threshold = min(series.threshold for series in group)
            jitter = float(np.median(np.abs(np.diff(np.log(known))))) if len(known) > 3 else 0.0
            ends = max(1, min(5, len(known) // 5))
            now = known[-1] if (family, track) in jumped else np.median(known[-ends:])
            trends.append(
                {
                    "family": family,
                    "track": track,
                    "cases": len(group),
                    "removed": all(series.retired for series in group),
                    "commits": len(known),
                    "threshold": max(threshold, float(np.expm1(3 * jitter))),
                    "ratio": float(now / np.median(known[:ends])),
                    "spark": sparkline(index, threshold, _TREND_POINTS),
                }
            )
    return sorted(trends, key=lambda trend: trend["removed"])


def latest_speedups(history: History, silent: Container[int]) -> list[dict[str, Any]]:
    """For each benchmark, track and rival: the geometric mean over the cases, and their range."""
    found = defaultdict(list)
    for series in history.series:
        if not (series.retired or final_gap(series) or series.track in silent):
            for rival, speedup in series.speedups.items():
                found[series.name, series.track, rival].append(max(speedup, 1e-4))
    return [
        {
            "benchmark": name,
            "track": track,
            "rival": rival,
            "mean": float(np.exp(np.log(speedups).mean())),
            "low": min(speedups),
            "high": max(speedups),
        }
        for (name, track, rival), speedups in sorted(found.items())
    ]


def _cost_index(group: list[Series], aside: NDArray[np.bool_]) -> Floats:
    """A geometric mean, chained between commits so that a new or edited case moves nothing."""
    moves, active, seen = np.zeros(len(aside)), np.zeros(len(aside)), np.zeros(len(aside), bool)
    for series in group:
        points = np.flatnonzero((series.values > 0) & np.isfinite(series.values) & ~aside)
        if len(points):
            own = np.zeros(len(aside))
            own[points[1:]] = np.diff(np.log(series.values[points]))
            own[series.edits] = 0
            moves += -own if series.higher_is_better else own
            active[points[0] + 1 : points[-1] + 1] += 1
            seen[points] = True
    logarithms = np.cumsum(moves / np.maximum(active, 1)).clip(-50, 50)
    return np.where(seen, np.exp(logarithms), np.nan)
