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
  const steps = series.changes.filter((change) => change.kind === "step").sort((a, b) => a.position - b.position);
  const jump = steps.find((step) => step.provisional);
  const measuredUpTo = (position) => detail.measured.findLastIndex((value, point) => positions[point] <= position && Number.isFinite(value));
  return {
    series,
    positions,
    unit: metric.unit,
    rising: metric.rising,
    value: (point) => metric.convert(detail.measured[point], point),
    share: (point) => metricOf(series, detail, "share")?.convert(detail.measured[point], point),
    level: (point) => metric.convert(fitted(point), point),
    /** How much worse a step made this metric. Twice the work in twice the time is the same throughput. */
    amountOf: (step) => worsening(metric.convert(step.before, measuredUpTo(step.likely[0])), metric.convert(step.after, pointFrom(series.track, step.likely[1])), metric.rising),
    /** The level at a commit, which the track may have skipped. Around a step, it is as the step says. */
    steady(position) {
      const near = steps.filter(({ likely }) => likely[0] <= position && position <= likely[1]);
      const taken = near.findLast((step) => step.position <= position);
      if (taken) return metric.convert(taken.after, pointFrom(series.track, taken.likely[1]));
      const point = Math.max(measuredUpTo(position), series.span[0]);
      return metric.convert(near[0]?.before ?? (starts.length && !(position >= jump?.position) ? fitted(point) : detail.measured[point]), point);
    },
    reason: (point) => detail.gaps.find((gap) => gap.first <= point && point <= gap.last)?.reason,
    pointsWithin(from, to) {
      const first = lastAtMost(positions, from - 1) + 1;
      return Array.from({ length: lastAtMost(positions, to) + 1 - first }, (_, n) => first + n);
    },
  };
}
