// The chart around the plot: its tooltip, and zooming and moving by pointer and keyboard.

/** With `unpin`, the commit is pinned. */
function tooltipContent(curves, position, unpin) {
  const commit = site.commits[position];
  const entry = (curve) => {
    const { track, changes, edits } = curve.series;
    const point = pointOf(track, position);
    const steps = changes.filter((change) => change.kind === "step" && change.position === position);
    const stepTexts = steps.map((step) => [changeText(curve.amountOf(step), curve.series), gapTag(step), placedTag(step)]);
    if (point < 0) return steps.length > 0 && h("li", h("p", trackName(track)), h("p.meta", stepTexts, changeTags(steps)));
    const marks = [...versionChanges(track, point - 1, point), ...(edits.includes(position) ? ["benchmark edited"] : [])];
    const reason = Number.isFinite(curve.value(point)) ? null : (track.failures[point] ?? curve.reason(point));
    return h(
      "li",
      h("p", trackName(track), h("b", formatValue(curve.value(point), curve.unit))),
      h("p.meta", stepTexts, changeTags([...steps, { marks }])),
      reason && h("small", reason),
    );
  };
  const previous = Math.max(...curves.map(({ positions }) => positions[lastAtMost(positions, position - 1)] ?? -1));
  const next = site.measured[lastAtMost(site.measured, position - 1) + 1] ?? position;
  return [
    unpin && h("button.close", { type: "button", "aria-label": "Unpin", title: "Unpin", onclick: unpin }, "×"),
    h("p.subject", commitLink(commit), " ", commit.subject ?? ""),
    h("small", [formatDate(commit), commit.author, ...commit.tags, commit.place === "elsewhere" && `not on ${site.branch}`].filter(Boolean).join(" · ")),
    h("ul", curves.map(entry)),
    unpin ? previous >= 0 && h("a", { href: compareAddress(previous, next) }, "Compare with the commit before") : h("small", "Click to pin"),
  ];
}

/** `update` takes changes to the view's state: `from`, `to` and `at`, as positions. */
function historyChart(update, signal) {
  const [plot, cursor, unit] = [h("div.canvas"), h("div.cursor"), h("span.unit")];
  const tooltip = h("div.tooltip", { role: "status" });
  const help = "History. Arrow keys move between commits, plus and minus zoom, 0 shows all, Escape unpins.";
  const loading = h("p.loading", { role: "status" }, "Loading the chart…");
  const stage = h("div.stage", { tabindex: 0, role: "application", "aria-label": help }, plot, unit, cursor, loading);
  const node = h("div.chart", stage, tooltip);
  let view, stops, drawn, pressedAt, clickedAt;
  let isLoaded = false;

  const width = () => plot.clientWidth - MARGIN.l - MARGIN.r;

  function positionUnder(event) {
    const [low, high] = xRange(view.from, view.to);
    const x = low + ((event.clientX - plot.getBoundingClientRect().left - MARGIN.l) / width()) * (high - low);
    const before = lastAtMost(stops, x);
    const near = [stops[before], stops[before + 1]].filter((stop) => stop >= view.from && stop <= view.to);
    return near.sort((a, b) => Math.abs(a - x) - Math.abs(b - x))[0];
  }

  function point(position) {
    tooltip.hidden = cursor.hidden = position == null || position < view.from || position > view.to;
    if (tooltip.hidden) return;
    const [low, high] = xRange(view.from, view.to);
    const x = MARGIN.l + ((position - low) / (high - low)) * width();
    cursor.style.left = `${x}px`;
    tooltip.classList.toggle("pinned", position === view.at);
    fill(tooltip, tooltipContent(view.curves, position, position === view.at && (() => update({ at: null }))));
    tooltip.style.left = `${x > plot.clientWidth / 2 ? x - tooltip.offsetWidth - 56 : x + 56}px`;
  }

  function show(from, span) {
    const last = site.commits.length - 1;
    const start = Math.max(0, Math.min(Math.round(from), last - span));
    return { from: start, to: Math.min(last, start + span) };
  }

  function zoom(factor) {
    const span = Math.max(2, Math.round((view.to - view.from) * factor));
    update(show((view.at ?? (view.from + view.to) / 2) - span / 2, span));
  }

  /** By a share of what is shown. */
  function pan(share) {
    const span = view.to - view.from;
    update(show(view.from + Math.sign(share) * Math.max(1, Math.abs(share) * span), span));
  }

  function move(by) {
    const index = view.at == null ? lastAtMost(stops, view.to) : lastAtMost(stops, view.at) + by;
    const at = stops[Math.max(0, Math.min(stops.length - 1, index))];
    const span = view.to - view.from;
    update({ at, ...(at < view.from || at > view.to ? show(at - span / 2, span) : {}) });
  }

  const keys = {
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    0: () => update({ from: null, to: null }),
    Escape: () => update({ at: null }),
  };
  stage.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  stage.addEventListener("pointermove", (event) => view.at == null && event.pointerType === "mouse" && point(positionUnder(event)));
  stage.addEventListener("pointerleave", () => point(view.at));
  stage.addEventListener("pointerdown", (event) => (pressedAt = event.clientX));
  stage.addEventListener("pointercancel", () => (pressedAt = undefined));

  function release(event) {
    // Plotly covers the page while a button is down, so the stage never hears of the release.
    if (pressedAt == null) return;
    const moved = event.clientX - pressedAt;
    pressedAt = undefined;
    stage.focus({ preventScroll: true });
    if (Math.abs(moved) >= 5) return isTouchScreen() && pan(-moved / width());
    // Plotly's own double click is off, since it takes a single tap for one.
    const isDouble = event.pointerType === "mouse" && event.timeStamp - clickedAt < 300;
    clickedAt = event.timeStamp;
    update(isDouble ? { from: null, to: null, at: null } : { at: positionUnder(event) === view.at ? null : positionUnder(event) });
  }
  document.addEventListener("pointerup", release, { signal });
  signal.addEventListener("abort", () => isLoaded && Plotly.purge(plot));

  function dragged(change) {
    const [low, high] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    drawn = null;
    if (low != null || high != null) update(show(Math.ceil(low ?? view.from), Math.max(1, Math.floor(high ?? view.to) - Math.ceil(low ?? view.from))));
  }

  function draw(next = view) {
    view = next;
    if (!plot.clientWidth) return;
    stops = [...new Set(view.curves.flatMap((curve) => curve.positions))].sort((a, b) => a - b);
    const numbers = view.curves.map((curve) => curve.series.number);
    const key = [numbers, view.metric, view.from, view.to, view.log, plot.clientWidth, plainColour("var(--card)")].join();
    if (isLoaded && key !== drawn) {
      const first = !plot.data;
      unit.textContent = drawPlot(plot, view.curves, view.from, view.to, view.log);
      if (first) plot.on("plotly_relayout", dragged);
      drawn = key;
    }
    point(view.at);
  }
  load("plotly").then(
    () => {
      isLoaded = loading.hidden = true;
      if (!signal.aborted) draw();
    },
    (error) => (loading.textContent = error.message),
  );
  const observer = new ResizeObserver(() => draw());
  observer.observe(stage);
  signal.addEventListener("abort", () => observer.disconnect());
  document.addEventListener("themechange", () => draw(), { signal });
  return { node, draw, zoom, pan };
}
