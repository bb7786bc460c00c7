// Every case, to search and sort.

const overallChange = (series) => (series.gap || series.track.missed ? NaN : worsening(series.first, series.level, series.rising));
const isRegressed = (series) => series.changes.some((change) => change.open) || [...series.metrics.values()].some(isRegressed);

function statusTags(series) {
  const open = new Set(series.changes.filter((change) => change.open).map((change) => (change.provisional ? "jump" : change.kind)));
  return [
    series.failing && tag("bad", "failing", series.gap.reason),
    open.has("step") && tag("bad", "regression"),
    [...series.metrics.values()].filter(isRegressed).map((each) => h("a.tag.bad", { href: caseAddress(each) }, metricName(each.metric))),
    open.has("jump") && awaitingTag(),
    open.has("creep") && tag("doubt", "creep"),
    series.gap && !series.gap.failed && tag("flat", "skipped", series.gap.reason),
    series.retired && tag("flat", "removed", "The newest run does not have it."),
  ];
}

function caseColumns() {
  const trend = (series) => sparkline(series.spark, toneOf(overallChange(series), series.threshold));
  // Rates in different units cannot be ranked together, so each unit's stay together.
  const rateKey = ({ work, latest }) => (work.unit ? Math.log(work.amount / latest) + 1000 * ["B/s", "FLOP/s", "tokens/s"].indexOf(work.unit) : null);
  const share = (series) => series.share != null && `${Math.round(series.share * 100)}%`;
  const weakest = (series) => {
    const [rival] = series.speedups.find(([, speedup]) => speedup === series.weakest) ?? [];
    return rival != null && [h(`span.change.${series.loses ? "bad" : "flat"}`, formatFactor(series.weakest)), h("small.cut", `over ${rival}`), speedupsAge(series) && h("small", speedupsAge(series))];
  };
  const noise = (series) => (series.noise == null ? NO_VALUE : `±${(series.noise * 100).toFixed(1)}%`);
  return [
    { id: "case", title: "Case", sortKey: (s) => s.label, cell: caseLink },
    { id: "status", title: "Status", sortKey: (s) => (s.failing ? 0 : isRegressed(s) ? 1 : 2), cell: statusTags },
    { id: "history", title: "History", cell: trend },
    { id: "latest", title: "Latest", numeric: true, sortKey: (s) => (s.gap || s.retired || s.track.missed ? null : s.latest), cell: latestText },
    site.series.some((s) => s.rate) && { id: "rate", title: "Throughput", numeric: true, sortKey: rateKey, cell: (s) => s.rate },
    site.series.some((s) => s.share) && { id: "share", title: "Of ceiling", numeric: true, sortKey: (s) => s.share, cell: share },
    site.speedups.length > 0 && { id: "speedup", title: "Least speedup", numeric: true, sortKey: (s) => (s.speedups.length ? s.weakest : null), cell: weakest },
    { id: "overall", title: "Since first", numeric: true, sortKey: overallChange, cell: (s) => changeText(overallChange(s), s) },
    { id: "noise", title: "Noise", numeric: true, sortKey: (s) => s.noise, cell: noise },
  ].filter(Boolean);
}

function casesView(params) {
  const state = { q: "", sort: "case", show: "", family: "", on: "", ...params };
  const [filters, results] = [h("div.controls"), h("div")];
  const count = h("p.count", { role: "status" });

  function update(changes) {
    Object.assign(state, changes);
    remember(changes);
    const matches = matcher(state.q);
    const rows = site.cases.filter(
      (series) =>
        matches(series) &&
        (!state.family || series.benchmark.family === state.family) &&
        (!state.on || series.track.name === state.on) &&
        (state.show !== "trouble" || series.failing || isRegressed(series)) &&
        (state.show !== "losing" || series.loses),
    );
    count.textContent = `${WHOLE.format(rows.length)} of ${WHOLE.format(site.cases.length)}`;
    fill(
      filters,
      dropDown("All families", [...new Set(site.benchmarks.map((benchmark) => benchmark.family))], state.family, (family) => update({ family })),
      hardwareChoice(state.on, (on) => update({ on })),
      choice("Show", [["", "All"], ["trouble", "Needs a look"], ...(site.speedups.length ? [["losing", `Behind a peer or baseline (${LOSING}x or less)`]] : [])], state.show, (show) => update({ show })),
    );
    fill(results, rows.length ? sortableTable("cases", caseColumns(), rows, state.sort, (sort) => update({ sort })) : empty("No case matches."));
  }

  update({});
  return [h("h1", "Cases"), h("div.controls", searchBox(state.q, (q) => update({ q })), filters, count), results];
}
