"""From one track's records to a series for each of its cases."""

from collections.abc import Mapping
from itertools import groupby, pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from kernelwatch.config import Settings
from kernelwatch.config.rules import rules_for
from kernelwatch.history.columns import Columns
from kernelwatch.history.renames import with_renames_joined
from kernelwatch.metrics import METRICS
from kernelwatch.records.result import OWN_SOURCE, Result
from kernelwatch.records.units import is_timing
from kernelwatch_reports.comparison import Device
from kernelwatch_reports.history import Edition, Gap, Series, SeriesMetric, Track
from kernelwatch_reports.render.formatting import shorten

_ABSENT = -1
_MAX_REASON = 400
_LEAST_THRESHOLD = 1e-6
# Another tool's file does not say whether it holds the whole suite, so a case gets some grace.
_GRACE = 4


def build_track(
    name: str, number: int, source: Columns, position: Mapping[str, int], settings: Settings
) -> tuple[Track, list[Series]]:
    source = with_renames_joined(source, position, settings)
    # Where a commit was measured again, the later run stands.
    columns = sorted(source.columns, key=lambda c: (position[c.commit], c.header.measured_at or 0))
    positions = sorted({position[column.commit] for column in columns})
    point_at = {place: point for point, place in enumerate(positions)}
    values = np.full((len(source.rows), len(positions)), np.nan)
    kinds = np.full(values.shape, _ABSENT, np.int32)
    fingerprints = np.zeros(values.shape, np.int64)
    figures = np.full((len(source.figure_rows), len(positions)), np.nan, np.float32)
    versions, failures, newest_whole = {}, {}, 0
    for column in columns:
        point, header = point_at[position[column.commit]], column.header
        values[column.rows, point], kinds[column.rows, point] = column.values, column.kinds
        fingerprints[column.rows, point] = 0 if column.fingerprints is None else column.fingerprints
        figures[column.figure_rows, point] = column.figures
        if header.device:
            versions[point] = header.device.software
        if header.failure:
            failures[point] = shorten(header.failure.message, _MAX_REASON)
        elif column.whole:
            newest_whole = max(newest_whole, point - _GRACE * (header.source != OWN_SOURCE))

    # A run may leave the baselines out, so each case keeps those of its newest run that had any.
    by_point: list[dict[int, dict[str, float]]] = [{} for _ in source.rows]
    metrics: list[dict[str, NDArray[np.float32]]] = [{} for _ in source.rows]
    for (row, (kind, figure)), index in source.figure_rows.items():
        if kind == "metric":
            metrics[row][figure] = figures[index]
        elif len(taken := np.flatnonzero(np.isfinite(figures[index]))):
            at = by_point[row].setdefault(int(taken[-1]), {})
            at[figure] = round(float(figures[index, taken[-1]]), 4)

    series: list[Series] = []
    for row in range(len(source.rows)):
        alike = _stretches(kinds[row], kinds[row] != _ABSENT)
        runs = [(first, last, source.kinds[kinds[row, first]]) for first, last in alike]
        one_fingerprint = _stretches(fingerprints[row], np.isfinite(values[row]))
        working = [run for run in runs if run[2].value is not None]
        newest = (working or runs)[-1][2]
        rising, threshold = _rule(newest, settings)
        speedups_point = max(by_point[row], default=0)
        series.append(
            Series(
                name=runs[-1][2].name,
                params=newest.params,
                track=number,
                unit=newest.unit,
                higher_is_better=rising,
                is_speed=is_timing(newest.unit or ""),
                threshold=threshold,
                values=values[row],
                same_work=[(a, b) for a, b in one_fingerprint if a < b and fingerprints[row, a]],
                editions=_editions(working),
                gaps=[_gap(*run) for run in runs if run[2].value is None],
                retired=runs[-1][1] < newest_whole,
                speedups=by_point[row].get(speedups_point, {}),
                speedups_point=speedups_point,
                peer=newest.peer,
            )
        )
        series += _metric_series(series[-1], metrics[row], settings)
    devices = [column.header.device for column in columns if column.header.device]
    track = Track(
        name=name,
        hardware=columns[-1].header.hardware,
        own=any(column.header.source == OWN_SOURCE for column in columns),
        device=_with_all_ceilings(devices) if devices else None,
        positions=positions,
        versions=[next(run) for _, run in groupby(versions.items(), lambda entry: entry[1])],
        failures={p: why for p, why in failures.items() if (kinds[:, p] == _ABSENT).all()},
    )
    return track, series


def _metric_series(
    case: Series, figures: Mapping[str, NDArray[np.float32]], settings: Settings
) -> list[Series]:
    """A costly metric is taken only where a change reaches the case, and holds until the next."""
    series, has_run = [], np.isfinite(case.values)
    for kind in (kind for kind in METRICS if kind.name in figures):
        taken = np.isfinite(figures[kind.name]) & has_run
        if not figures[kind.name][taken].any():
            continue
        newest = np.maximum.accumulate(np.where(taken, np.arange(len(taken)), _ABSENT))
        is_known = has_run & (newest != _ABSENT)
        measure = SeriesMetric(
            name=kind.name, least=kind.least, blocks=settings.blocks(kind.name), taken=taken
        )
        series.append(
            replace(
                case,
                metric=measure,
                unit=kind.unit,
                higher_is_better=False,
                is_speed=kind.unit == "seconds",
                threshold=max(kind.threshold, _LEAST_THRESHOLD),
                values=np.where(is_known, figures[kind.name][newest], np.nan).astype(np.float64),
                editions=[replace(edition, timer=None, work=None) for edition in case.editions],
                same_work=[],
                speedups={},
            )
        )
    return series


def _with_all_ceilings(devices: list[Device]) -> Device:
    """The newest, with the best of each ceiling: a run measures only those that it needs."""
    flops = sorted((rate, math) for d in devices for math, rate in d.flops_ceilings.items())
    return replace(
        devices[-1],
        bandwidth_ceiling=max(device.bandwidth_ceiling or 0 for device in devices) or None,
        flops_ceilings={math: rate for rate, math in flops},
    )


def _stretches(row: NDArray[Any], is_known: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The first and last point of each stretch of equal entries, passing over the unknown ones."""
    points = np.flatnonzero(is_known)
    starts = np.flatnonzero(np.diff(row[points], prepend=_ABSENT)).tolist()
    return [(int(points[at]), int(points[end - 1])) for at, end in pairwise([*starts, len(points)])]


def _editions(runs: list[tuple[int, int, Result]]) -> list[Edition]:
    editions: list[Edition] = []
    last = None
    for point, _, result in runs:
        if last != (last := (result.version, result.timer, result.work)):
            editions.append(
                Edition(point=point, version=result.version, timer=result.timer, work=result.work)
            )
    return editions


def _gap(first: int, last: int, result: Result) -> Gap:
    reason = result.failure.message if result.failure else result.skipped or "Skipped."
    return Gap(
        first=first, last=last, failed=bool(result.failure), reason=shorten(reason, _MAX_REASON)
    )


def _rule(result: Result, settings: Settings) -> tuple[bool, float]:
    """Whether higher is better, and the threshold. Today's settings judge all of the history."""
    own = SimpleNamespace(
        factor=1 + result.threshold if result.threshold else None,
        higher_is_better=result.higher_is_better,
    )
    rules = rules_for(settings, result.label, result.unit or "", None, own)
    return rules.higher_is_better, max(rules.threshold(result.timer or "host"), _LEAST_THRESHOLD)
