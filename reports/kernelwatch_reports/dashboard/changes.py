"""The changes that the dashboard shows, and the commit at which it shows each."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from kernelwatch_reports.history import Change, History

# A series too short to show its own noise is doubted only for a jump of at least this much.
_LEAST_EARLY_JUMP = 0.1


def shown_changes(history: History) -> list[Change]:
    """One that is still `provisional` awaits confirming, since one commit alone is no evidence."""
    changes = [
        replace(change, provisional=False) if change.outcome == "confirmed" else change
        for change in history.changes
        if not change.provisional or change.open or change.outcome == "confirmed"
    ]
    return _narrowed(history, [*changes, *_early_jumps(history)])


def with_confirmed_levels(history: History) -> History:
    """The fit gives the newest point no level of its own, but a paired run may have proven one."""
    every = list(history.series)
    for change in history.changes:
        if change.provisional and change.outcome == "confirmed":
            series = history.series[change.series]
            point = history.tracks[series.track].positions.index(change.likely[1])
            levels = [*series.levels, (point, float(series.values[point]))]
            every[change.series] = replace(series, levels=levels)
    return replace(history, series=every)


def _early_jumps(history: History) -> Iterator[Change]:
    for number, series in enumerate(history.series):
        if series.noise is not None or series.retired:
            continue
        positions = history.tracks[series.track].positions
        measured = np.flatnonzero(np.isfinite(series.values) & (series.values > 0))
        points = [p for p in measured if history.commits[positions[p]].place != "elsewhere"][-2:]
        if len(points) < 2 or points[1] in series.edits:
            continue
        before, after = series.values[points].tolist()
        ratio = before / after if series.higher_is_better else after / before
        if ratio > 1 + max(series.threshold, _LEAST_EARLY_JUMP):
            since, position = (positions[point] for point in points)
            yield Change(
                series=number,
                kind="step",
                position=position,
                since=since,
                likely=(since, position),
                before=before,
                after=after,
                worse=True,
                open=True,
                provisional=True,
            )


def _narrowed(history: History, changes: list[Change]) -> list[Change]:
    """A GPU that skipped the guilty commit shows its step late. Another GPU's results place it."""

    def case_of(change: Change) -> tuple[str, bool]:
        return history.series[change.series].label, change.worse

    steps = defaultdict(list)
    for change in changes:
        if change.kind == "step":
            steps[case_of(change)].append(change)
    narrowed = []
    for change in changes:
        is_movable = change.kind == "step" and change.outcome != "confirmed"
        inside = [
            other
            for other in (steps[case_of(change)] if is_movable else ())
            if change.since < other.position < change.position and other.outcome != "environment"
        ]
        if inside:
            witness = min(inside, key=lambda other: other.position - other.since)
            change = replace(
                change,
                position=witness.position,
                since=max(change.since, witness.since),
                provisional=change.provisional and witness.provisional,
            )
        narrowed.append(change)
    return narrowed
