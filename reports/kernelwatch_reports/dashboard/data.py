"""The site's data. The overview needs only `index`; the rest is fetched a piece at a time."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelwatch_reports.comparison import Device, Work
from kernelwatch_reports.dashboard import summaries
from kernelwatch_reports.dashboard.changes import shown_changes, with_confirmed_levels
from kernelwatch_reports.history import Edition, History, Series
from kernelwatch_reports.render.rates import ceiling_share, format_rate, rated_amount

COMMITS_A_PIECE = 32
_LARGEST = float(np.finfo(np.float32).max)


def pieces(history: History) -> Iterator[tuple[str, Any]]:
    """Each piece's name and content."""
    history = with_confirmed_levels(history)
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
    changes = shown_changes(history)
    confirmed = [change for change in history.changes if change.outcome == "confirmed"]
    silent = summaries.silent_tracks(history)
    jumped = {change.series for change in (*changes, *confirmed) if change.provisional}
    return {
        "project": history.project,
        "branch": history.branch,
        "commitUrl": history.commit_url,
        "commitsAPiece": COMMITS_A_PIECE,
        "commits": history.commits,
        "tracks": history.tracks,
        "silent": silent,
        "benchmarks": [{"name": name, "family": families[name]} for name in names],
        "tags": list(history.tags.items()),
        "series": [
            _summary(
                history, series, numbers[series.name], number in jumped, series.track in silent
            )
            for number, series in enumerate(history.series)
        ],
        "changes": changes,
        "trends": summaries.family_trends(history, families, jumped),
        "speedups": summaries.latest_speedups(history, silent),
        "notices": history.notices,
    }


def _summary(
    history: History, series: Series, benchmark: int, has_jumped: bool, is_silent: bool
) -> dict[str, Any]:
    track = history.tracks[series.track]
    points = np.flatnonzero(np.isfinite(series.values))
    first, latest = (float(series.values[points[n]]) if len(points) else None for n in (0, -1))
    if series.levels:
        first = series.levels[0][1]
    gap = summaries.final_gap(series)
    is_listed = not series.metric or len(series.levels) != 1 or has_jumped
    # A case that no longer runs has no rate or speedup to speak of.
    is_live = not (gap or series.retired or is_silent)
    work = series.editions[-1].work if series.editions and series.unit == "seconds" else None
    work = work if is_live else None
    return {
        "benchmark": benchmark,
        "params": list(series.params.items()),
        "track": series.track,
        **({"metric": series.metric.name, "least": series.metric.least} if series.metric else {}),
        "unit": series.unit,
        "rising": series.higher_is_better,
        "timed": series.is_speed,
        "threshold": series.threshold,
        "noise": series.noise,
        "first": first,
        # The fitted level, unless the series is too short for one or has just left it.
        "level": series.levels[-1][1] if series.levels and not has_jumped else latest,
        "latest": latest,
        "rate": format_rate(work, latest),
        "work": _rate_of(work),
        "share": ceiling_share(work, latest, track.device),
        "speedups": list(series.speedups.items()) if is_live else [],
        "speedupsPoint": series.speedups_point,
        "spark": summaries.sparkline(series.values, series.threshold) if is_listed else [],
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
    least_seconds = ceiling_share(edition.work, 1.0, device)
    return {"point": edition.point, **_rate_of(edition.work), "leastSeconds": least_seconds}


def _rate_of(work: Work | None) -> dict[str, Any]:
    amount, unit = rated_amount(work)
    return {"unit": unit, "amount": amount}


def _narrow(series: Series) -> np.ndarray[Any, Any]:
    """The values in 32 bits, with minus infinity for a failure and infinity for a skip."""
    finite = np.where(np.isfinite(series.values), series.values, np.nan)
    values = finite.clip(-_LARGEST, _LARGEST).astype(np.float32)
    for gap in series.gaps:
        values[gap.first : gap.last + 1] = -np.inf if gap.failed else np.inf
    return values


def _packed(values: np.ndarray[Any, Any]) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()
