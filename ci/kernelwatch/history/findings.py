"""A history's changes: found in each series, gathered by commit, and set against their traces."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from kernelwatch.history.detection.changes import Creep, Step, analyse
from kernelwatch.history.detection.exact import analyse_exact
from kernelwatch.history.traces import IssueLink, Trace, TracedCase
from kernelwatch_reports.history import Change, History, Series, Track
from kernelwatch_reports.render.conditions import version_changes

EDITED = "benchmark edited"
SAME_WORK = "same GPU work"


def with_changes(history: History) -> History:
    """The history with its changes, and with each series' noise and levels."""
    changes, analysed = [], list(history.series)
    for number, track in enumerate(history.tracks):
        aside, steps = history.aside(track), []
        for index, series in enumerate(history.series):
            if series.track == number:
                values = np.where(aside, np.nan, series.measured)
                if series.metric and not series.is_speed:
                    analysis = analyse_exact(values, series.threshold, series.metric.least)
                else:
                    analysis = analyse(values, series.threshold, series.higher_is_better)
                analysed[index] = replace(series, noise=analysis.noise, levels=analysis.levels)
                steps += [(index, step) for step in analysis.steps]
                if analysis.creep:
                    changes.append(_creep(index, analysed[index], track, analysis.creep))
        votes = _votes([step for _, step in steps])
        for index, step in steps:
            measured = np.flatnonzero(np.isfinite(history.series[index].values) & ~aside)
            changes.append(_step(index, history.series[index], track, step, measured, votes))
    changes = list(_worth_showing(changes, analysed))
    return replace(history, series=analysed, changes=list(map(_excused, changes)))


def with_traces(
    history: History, traces: list[Trace], issues: list[IssueLink], position: Mapping[str, int]
) -> History:
    """Give each step what a paired run made of it, and move a confirmed one to its culprits."""
    addresses = {i.commit: i.url for i in issues if re.match("https?://", i.url)}
    by_case = defaultdict(list)
    for trace in sorted(traces, key=lambda trace: trace.measured_at):
        for case in trace.cases:
            by_case[trace.hardware, case.label, case.metric].append((trace, case))
    changes: list[Change] = []
    blamed = set()
    for change in history.changes:
        series = history.series[change.series]
        metric = series.metric.name if series.metric else None
        traced = by_case.get((history.tracks[series.track].hardware, series.label, metric), [])
        good, bad = change.likely
        culprits, outcome = {}, change.outcome
        for trace, case in traced if change.kind == "step" and change.worse else []:
            if case.commit and case.parent:
                if position[case.parent] < bad and good < position[case.commit]:
                    culprits[position[case.commit]] = (position[case.parent], case)
            # A search that found no culprit says nothing of the commits outside it.
            elif position.get(trace.good, bad) <= good and bad <= position.get(trace.bad, good):
                outcome = change.outcome or case.outcome
        if not culprits:
            is_open = change.open and outcome not in ("environment", "harmless")
            changes.append(replace(change, outcome=outcome, open=is_open))
        for at, (since, case) in sorted(culprits.items()):
            if (change.series, at) not in blamed:
                blamed.add((change.series, at))
                changes.append(_confirmed(change, since, at, case, addresses))
    return replace(history, changes=changes)


def _worth_showing(changes: list[Change], every: list[Series]) -> Iterator[Change]:
    """A metric's change must be large enough, and more than the case's own time brings with it."""
    own = defaultdict(list)
    for change in changes:
        if (series := every[change.series]).unit == "seconds" and not series.metric:
            own[series.track, series.label].append(change)
    for change in changes:
        series = every[change.series]
        is_implied = (
            series.metric is not None
            and series.unit == "seconds"
            and any(
                other.likely[0] < change.likely[1]
                and change.likely[0] < other.likely[1]
                and change.worse == other.worse
                and abs(change.after - change.before) < 2 * abs(other.after - other.before)
                for other in own[series.track, series.label]
            )
        )
        if series.matters(change.before, change.after) and not is_implied:
            yield change


def _excused(change: Change) -> Change:
    """If the GPU's work stayed the same, no paired run is needed to clear the code."""
    is_same = SAME_WORK in change.marks
    return replace(change, outcome="environment", open=False) if is_same else change


def _confirmed(
    step: Change, since: int, position: int, case: TracedCase, addresses: Mapping[str, str]
) -> Change:
    """One culprit's share of a step, which other commits or a new driver may have added to."""
    issue = addresses.get(case.commit or "")
    share = replace(step, position=position, since=since, outcome="confirmed", issue=issue)
    if case.before is not None and case.after is not None:
        return replace(share, before=case.before, after=case.after)
    return share


def _votes(steps: list[Step]) -> Counter[tuple[int, bool]]:
    """How many cases changed at each point. A sharp step counts for more than a vague one."""
    votes: Counter[tuple[int, bool]] = Counter()
    for step in steps:
        votes[step.index, step.worse] += 1000 // len(step.likely) + 1
    return votes


def _step(
    index: int,
    series: Series,
    track: Track,
    step: Step,
    measured: NDArray[np.intp],
    votes: Counter[tuple[int, bool]],
) -> Change:
    first, last = np.searchsorted(measured, [step.likely[0], step.likely[-1]])
    # Noise blurs where a faint step lies, so it joins the other cases' steps if it can.
    at = max(range(first, last + 1), key=lambda n: votes[int(measured[n]), step.worse])
    good, bad = int(measured[first - 1]), int(measured[last])
    return Change(
        series=index,
        kind="step",
        position=track.positions[measured[at]],
        since=track.positions[measured[at - 1]],
        likely=(track.positions[good], track.positions[bad]),
        before=step.before,
        after=step.after,
        worse=step.worse,
        open=step.open and series.can_regress,
        provisional=step.provisional,
        marks=list(dict.fromkeys(_marks(series, track, good, bad))),
    )


def _creep(index: int, series: Series, track: Track, creep: Creep) -> Change:
    before = [level for point, level in series.levels if point <= creep.start][-1]
    start, end = track.positions[creep.start], track.positions[creep.end]
    return Change(
        series=index,
        kind="creep",
        position=end,
        since=start,
        likely=(start, end),
        before=before,
        after=before * creep.ratio,
        worse=True,
        open=series.can_regress,
        marks=list(dict.fromkeys(_marks(series, track, creep.start, creep.end))),
    )


def _marks(series: Series, track: Track, good: int, bad: int) -> Iterator[str]:
    """What may explain a change after point `good` and up to `bad`, other than the code."""
    was, now = (
        next((versions for start, versions in reversed(track.versions) if start <= point), {})
        for point in (good, bad)
    )
    yield from version_changes(was, now)
    if any(first <= good and bad <= last for first, last in series.same_work):
        yield SAME_WORK
    if any(good < point <= bad for point in series.edits):
        yield EDITED
    for older, newer in pairwise(series.editions):
        if good < newer.point <= bad and older.timer and newer.timer not in (None, older.timer):
            yield f"timer {older.timer} → {newer.timer}"
