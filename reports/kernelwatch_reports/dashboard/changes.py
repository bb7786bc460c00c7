"""The changes that the dashboard shows, and the commit at which it shows each."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from kernelwatch_reports.history import Change, History

# A series too short to show its own noise is doubted only for a jump of at least this much.
_LEAST_EARLY_JUMP = 0.1
# One commit costs two GPUs amounts that are at most this many times apart.
_LIKE_SIZE = 3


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
        if series.noise is not None or not series.can_regress:
            continue
        positions = history.tracks[series.track].positions
        measured = np.flatnonzero(np.isfinite(series.measured) & (series.values > 0))
        points = [p for p in measured if history.commits[positions[p]].place != "elsewhere"][-2:]
        if len(points) < 2 or points[1] in series.edits:
            continue
        before, after = series.values[points].tolist()
        ratio = before / after if series.higher_is_better else after / before
        if ratio > 1 + max(series.threshold, _LEAST_EARLY_JUMP) and series.matters(before, after):
            ran = np.flatnonzero(np.isfinite(series.values[: points[1]]))
            since, position = (
                positions[ran[-1] if series.metric else points[0]],
                positions[points[1]],
            )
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

    figures = [(series.label, series.metric and series.metric.name) for series in history.series]
    steps = defaultdict(list)
    for change in sorted(changes, key=lambda change: change.position):
        if change.kind == "step":
            steps[figures[change.series]].append(change)
    ends = [history.tracks[series.track].positions[-1] for series in history.series]
    narrowed = []
    for change in changes:
        is_movable = change.kind == "step" and change.outcome not in ("confirmed", "environment")
        others = steps[figures[change.series]] if is_movable else []
        # A track that stopped within the gap cannot say whether its step lasted.
        witness = _witness(
            change, [step for step in others if ends[step.series] >= change.position]
        )
        if witness and witness.position - witness.since < change.position - change.since:
            change = replace(
                change,
                position=witness.position,
                since=max(change.since, witness.since),
                provisional=change.provisional and witness.provisional,
                witness=history.series[witness.series].track,
            )
        narrowed.append(change)
    return narrowed


def _witness(change: Change, steps: list[Change]) -> Change | None:
    """The narrowest step in the gap that can account for the change, unless another could too."""
    inside = [
        step
        for step in steps
        if change.since < step.position <= change.position and step.series != change.series
    ]
    able = [
        step
        for step in inside
        if step.outcome != "environment"
        and 1 / _LIKE_SIZE <= _rise(step) / _rise(change) <= _LIKE_SIZE
        and _outlasts(step, [other for other in inside if other.series == step.series])
    ]
    best = min(able, key=lambda step: step.position - step.since, default=None)
    return best if best and all(s.since < best.position <= s.position for s in able) else None


def _rise(step: Change) -> float:
    """As a logarithm, which is never 0. A step from or to nothing counts as a very large one."""
    is_positive = min(step.before, step.after) > 0
    rise = math.log(step.after) - math.log(step.before) if is_positive else 0
    return rise or math.copysign(100, step.after - step.before)


def _outlasts(step: Change, in_gap: list[Change]) -> bool:
    """A slowdown and its revert, both within the gap, leave nothing to see at its end."""

    def is_past(level: float) -> bool:
        return abs(level - step.after) < abs(level - step.before)

    later = (other for other in in_gap if other.position > step.position)
    return not is_past(in_gap[0].before) and all(is_past(other.after) for other in later)
