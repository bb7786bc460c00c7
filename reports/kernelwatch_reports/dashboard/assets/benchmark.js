// One benchmark: the history of one of its cases on every GPU, and a heat map of them all.

const METRIC_NAMES = new Map([["seconds", "Time"], ["bytes", "Size"]]);

function caseFacts(series) {
  const facts = [
    series.rate,
    series.share != null && `${Math.round(series.share * 100)}% of ceiling`,
    ...series.speedups.map(([rival, speedup]) => `${formatFactor(speedup)} over ${rival}`),
    speedupsAge(series) && `speedups ${speedupsAge(series)}`,
    series.noise > 0 && `noise ±${(series.noise * 100).toFixed(1)}%`,
  ];
  return [
    h("span.now", latestText(series), statusTags(series)),
    h("small", facts.filter(Boolean).join(" · ")),
    series.gap && h("small", series.gap.reason),
  ];
}

function changeHistory(curves, update) {
  const changes = curves.flatMap((curve) => curve.series.changes).sort((a, b) => b.position - a.position);
  const row = (change) => {
    const { series } = change;
    const commit = site.commits[change.position];
    const what = change.kind === "creep" ? ["Creep from ", commitLink(site.commits[change.since]), " to ", commitLink(commit)] : [commitLink(commit), " ", commit.subject ?? ""];
    const show = () => {
      update({ at: change.position, from: null, to: null });
      document.querySelector(".stage").focus();
    };
    return h(
      "li",
      h("span.name", what, h("p.meta", formatDate(commit), curves.length > 1 && trackName(series.track), change.open && !change.provisional && tag("bad", "open"), change.kind === "step" && gapTag(change), placedTag(change), changeTags([change]))),
      h("button", { type: "button", onclick: show }, "Show"),
      h("span.figures", changeText(change.amount, series), h("small", `${formatValue(change.before, series.unit)} → ${formatValue(change.after, series.unit)}`)),
    );
  };
  return changes.length ? h("div.card", list("ul.changes.steps", changes, row, 8)) : empty("No steps and no creep in this case.");
}

async function benchmarkView(params, signal) {
  const benchmark = site.benchmarks.find(({ name }) => name === params.name);
  if (!benchmark) return [h("h1", "No such benchmark"), h("p", "It may have been renamed. ", h("a", { href: "#/cases" }, "Search the cases."))];
  const details = await load(`benchmark-${benchmark.number}`);
  if (signal.aborted) return null;
  const cases = Map.groupBy(benchmark.series, (series) => series.key);
  const state = { case: "", metric: "", scale: "", heat: "", across: "", hide: "", ...params };
  const positionKeys = ["from", "to", "at"];
  for (const key of positionKeys) state[key] = findCommit(params[key])?.position;
  if (!cases.has(state.case)) state.case = (benchmark.series.find(isRegressed) ?? benchmark.series.find((s) => s.latest != null && !s.retired) ?? benchmark.series.find((s) => s.latest != null) ?? benchmark.series[0]).key;
  const [picker, controls, legend, heat, steps] = [h("div.controls"), h("div.controls"), h("div.legend"), h("div"), h("div")];
  const chart = historyChart(update, signal);
  const metricNames = [...new Set(benchmark.series.flatMap((series) => [...series.metrics.keys()]))];
  const seenAs = (series, metric) => (metricNames.includes(metric) ? series.metrics.get(metric) : series);
  const curve = (series, metric) => seenAs(series, metric) && curveOf(seenAs(series, metric), details[seenAs(series, metric).number], metric);

  function drawLegend(members, hidden) {
    const entry = (series) => {
      const { slug } = series.track;
      const toggled = hidden.includes(slug) ? hidden.filter((other) => other !== slug) : [...hidden, slug];
      const box = { type: "checkbox", "data-key": slug, checked: hidden.includes(slug) ? null : "", onchange: () => update({ hide: toggled.join(" ") }) };
      return h("div", h("label", members.length > 1 && h("input", box), trackName(series.track)), caseFacts(series));
    };
    fill(legend, members.map(entry));
  }

  function drawHeatMaps(view) {
    const { params: axes } = cases.get(state.case)[0];
    if (!axes.length || cases.size < 2 || !view.curves.length) return fill(heat);
    // Cases from before an edit that added or dropped a parameter do not fit the same table.
    const alike = benchmark.series.filter((series) => series.params.length === axes.length);
    // By default the parameter with the fewest values goes across, which suits a narrow screen.
    const sizes = axes.map((_, n) => new Set(alike.map((series) => series.params[n][1])).size);
    const named = axes.findIndex(([name]) => name === state.across);
    const across = named >= 0 ? named : sizes.lastIndexOf(Math.min(...sizes.map((size) => (size > 1 || axes.length === 1 ? size : Infinity))));
    const select = (key) => {
      update({ case: key });
      chart.node.scrollIntoView({ block: "nearest" });
    };
    const maps = view.curves.map(({ series: { track } }) => {
      const members = alike.filter((series) => series.track === track).map((series) => curve(series, view.metric));
      return heatMap(members.filter(Boolean), view, state.heat, across, state.case, select);
    });
    const [first, last] = [view.from, view.at ?? view.to].map((position) => site.commits[position].short);
    const switches = h(
      "div.controls",
      choice("Colour by", [["", "Value"], ["change", "Change"]], state.heat, (mode) => update({ heat: mode })),
      axes.length > 1 && [h("small", "Columns"), choice("Columns", axes.map(([name]) => [name, name]), axes[across]?.[0], (name) => update({ across: name }))],
    );
    fill(heat, section("Heat map", state.heat ? `From ${first} to ${last}` : `As of ${last}`, switches, h("div.maps", maps)));
  }

  function update(changes) {
    Object.assign(state, changes);
    const written = Object.entries(changes).map(([key, value]) => [key, positionKeys.includes(key) && value != null ? commitName(value) : value]);
    remember(Object.fromEntries(written));
    const members = cases.get(state.case);
    const has = (name) => members.some((series) => curve(series, name));
    const metric = has(state.metric) ? state.metric : "";
    const hidden = members.length > 1 ? state.hide.split(" ") : [];
    const curves = members.filter((series) => !hidden.includes(series.track.slug)).map((series) => curve(series, metric)).filter(Boolean);
    const tracks = members.map((series) => series.track.positions);
    const ends = [state.from ?? Math.min(...tracks.map((p) => p[0])), state.to ?? Math.max(...tracks.map((p) => p.at(-1)))];
    const [from, to] = [Math.min(...ends), Math.max(...ends)];
    // A pin that is out of sight counts again once it is back.
    const view = { curves, metric, from, to, at: from <= state.at && state.at <= to ? state.at : null, log: state.scale === "log" };

    const option = (key) => h("option", { value: key, selected: key === state.case ? "" : null }, key || "No parameters");
    const select = h("select", { "data-key": "case", onchange: (event) => update({ case: event.target.value }) }, [...cases.keys()].map(option));
    fill(picker, (members[0].params.length > 0 || cases.size > 1) && h("label.picker", h("small", members[0].params.map(([name]) => name).join(", ")), select));
    const metrics = [
      ["", METRIC_NAMES.get(members[0].unit) ?? "Value"],
      ["throughput", "Throughput", !has("throughput") && "The benchmark does not state its bytes, FLOPs or tokens."],
      ["share", "Share of ceiling", !has("share") && "It needs the benchmark's work and a measured ceiling."],
      ...metricNames.filter(has).map((name) => [name, metricName(name).replace(/^./, (letter) => letter.toUpperCase())]),
    ];
    const button = (text, label, onclick) => h("button", { type: "button", "data-key": label, "aria-label": label, title: label, onclick }, text);
    fill(
      controls,
      choice("Metric", metrics, metric, (name) => update({ metric: name })),
      choice("Scale", [["", "Linear"], ["log", "Log"]], state.scale, (scale) => update({ scale })),
      h("div.choice.zoom", button("‹", "Earlier commits", () => chart.pan(-0.5)), button("›", "Later commits", () => chart.pan(0.5)), button("+", "Zoom in", () => chart.zoom(0.5)), button("−", "Zoom out", () => chart.zoom(2)), button("All", "Show all commits", () => update({ from: null, to: null }))),
    );
    drawLegend(members.map((series) => seenAs(series, metric)).filter(Boolean), hidden);
    chart.draw(view);
    drawHeatMaps(view);
    fill(steps, curves.length ? section("Steps and creep", null, changeHistory(curves, update)) : empty("Tick a GPU to see its results."));
  }

  // The default case changes as results come, so a shared address must name it.
  update({ case: state.case });
  const gestures = isTouchScreen() ? "Tap to pin a commit, and + to zoom; swipe to pan." : "Drag to zoom; click, or use ← and →, to pin a commit.";
  const key = `The line is the fitted level and the band twice the noise. Dotted: a new driver, library or benchmark. ×: failed. ${metricNames.length ? "A costly metric repeats its value until a change reaches the case. " : ""}${gestures}`;
  return [
    h("p.crumbs", h("a", { href: "#/cases" }, "Cases"), " / ", h("a", { href: address("cases", { family: benchmark.family }) }, benchmark.family)),
    h("div.title", h("h1", benchmark.short), picker),
    h("div.card.history", controls, chart.node, legend, h("small.key", key)),
    heat,
    steps,
  ];
}
