// One series seen as time, as throughput or as a share of the ceiling.

/** Null where the series does not have the metric. `convert` takes a measured value and its point. */
function metricOf(series, detail, name) {
  const workAt = (point) => detail.work.findLast((work) => work.point <= point) ?? detail.work[0];
  const over = (amount, value) => (!Number.isFinite(value) ? value : amount && value > 0 ? amount / value : NaN);
  const newest = detail.work.at(-1);
  if (name === "throughput") {
    const amountAt = (point) => workAt(point).unit === newest.unit && workAt(point).amount;
    return newest?.amount ? { unit: newest.unit, rising: true, convert: (value, point) => over(amountAt(point), value) } : null;
  }
  if (name === "share") {
    return newest?.leastSeconds ? { unit: "%", rising: true, convert: (value, point) => over(100 * workAt(point).leastSeconds, value) } : null;
  }
  return { unit: series.unit, rising: series.rising, convert: (value) => value };
}

/** What the chart and the heat map need of a series, in one metric. */
function curveOf(series, detail, name) {
  const metric = metricOf(series, detail, name);
  if (!metric) return null;
  detail.measured ??= unpack(detail.values);
  const starts = detail.levels.map(([point]) => point);
  const fitted = (point) => detail.levels[lastAtMost(starts, point)]?.[1] ?? NaN;
  const { positions } = series.track;
  const jump = series.changes.find((change) => change.provisional);
  const jumpedAt = jump ? pointFrom(series.track, jump.position) : Infinity;
  return {
    series,
    positions,
    unit: metric.unit,
    rising: metric.rising,
    value: (point) => metric.convert(detail.measured[point], point),
    share: (point) => metricOf(series, detail, "share")?.convert(detail.measured[point], point),
    level: (point) => metric.convert(fitted(point), point),
    // The fitted level where there is one, in the case's own unit.
    steady: (point) => (starts.length && point < jumpedAt ? fitted(point) : detail.measured[point]),
    reason: (point) => detail.gaps.find((gap) => gap.first <= point && point <= gap.last)?.reason,
    pointsWithin(from, to) {
      const first = lastAtMost(positions, from - 1) + 1;
      return Array.from({ length: lastAtMost(positions, to) + 1 - first }, (_, n) => first + n);
    },
  };
}
