// The history of one case as a Plotly figure. Plotly reads tags in text, so it is given none of
// the project's: only numbers, dates and hashes.

const MARGIN = { l: 52, r: 14, t: 22, b: 44 };
// There, dragging scrolls the page or pans the chart, and does not zoom.
const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** Plotly needs plain colours, and the page's depend on the theme. */
function plainColour(css, opacity = 1) {
  const probe = document.body.appendChild(h("i", { style: `color:${css}` }));
  const channels = getComputedStyle(probe).color.match(/[\d.]+/g).slice(0, 3);
  probe.remove();
  return `rgba(${channels},${opacity})`;
}

const xRange = (from, to) => [from - 0.5 - (to - from) * 0.005, to + 0.5 + (to - from) * 0.005];

function curveTraces(curve, points, size, dotSize) {
  const colour = (opacity) => plainColour(trackColour(curve.series.track), opacity);
  const xs = points.map((point) => curve.positions[point]);
  // Each level reaches halfway to the next commit, or to the skipped commit at which its step is shown.
  const steps = curve.series.changes.filter((change) => change.witness != null).map((change) => change.position);
  const edge = (from, to) => (steps.find((position) => from < position && position <= to) ?? (from + to + 1) / 2) - 0.5;
  const edges = xs.flatMap((x, n) => [n ? edge(xs[n - 1], x) : x - 0.3, n + 1 < xs.length ? edge(x, xs[n + 1]) : x + 0.3]);
  const level = (factor) => points.flatMap((point) => Array(2).fill((curve.level(point) * factor) / size));
  const reach = Math.exp(2 * (curve.series.noise ?? 0));
  const line = (y, more) => ({ x: edges, y, mode: "lines", line: { width: 0 }, ...more });
  const aside = xs.map((x) => (site.commits[x].place === "elsewhere" ? "circle-open" : "circle"));
  const fitted = curve.series.noise != null;
  return [
    fitted && line(level(1 / reach)),
    fitted && line(level(reach), { fill: "tonexty", fillcolor: colour(0.13) }),
    fitted && line(level(1), { line: { width: 1.75, color: colour(1) } }),
    {
      x: xs,
      y: points.map((point) => curve.value(point) / size),
      mode: fitted ? "markers" : "lines+markers",
      line: { width: 1.5, color: colour(1) },
      marker: { size: dotSize, color: colour(dotSize > 4 ? 0.8 : 0.5), symbol: aside },
    },
  ].filter(Boolean);
}

const LABEL = { size: 12, height: 18, letter: 7.5 };

/** The largest steps go first. A label that finds no free place shrinks to its arrow, or is left out. */
function stepLabels(curves, from, to, size, log, toPixels, room) {
  const within = (position) => from <= position && position <= to;
  const steps = curves.flatMap((curve) =>
    curve.series.changes.filter((change) => change.kind === "step" && within(change.position)).map((change) => ({ curve, change, amount: curve.amountOf(change) })),
  ).filter(({ curve, change, amount }) => Math.abs(amount) >= Math.min(Math.abs(change.amount) * 0.99, Math.log1p(curve.series.threshold)));
  const placed = [];
  const isFree = (box) =>
    box.top >= -MARGIN.t &&
    box.top + LABEL.height <= room.height &&
    !placed.some((other) => box.left < other.right && other.left < box.right && Math.abs(box.top - other.top) < LABEL.height);
  return steps.sort(bySize).slice(0, 60).flatMap(({ curve, change, amount }) => {
    const [before, after] = [curve.steady(change.position - 1), curve.steady(change.position)];
    const top = Math.max(...[before, after].filter(Number.isFinite)) / size;
    const [x, y] = [change.position - 0.5, log ? Math.log10(top) : top];
    if (!Number.isFinite(y)) return [];
    const [across, down] = toPixels(x, y);
    const arrow = after < before ? "▼" : "▲";
    const boxes = [`${arrow} ${formatChange(amount, curve.series)}`, arrow].flatMap((text) => {
      const width = (text.length + 1) * LABEL.letter;
      const left = Math.max(0, Math.min(across - width / 2, room.width - width));
      return [1, 2, 3].map((row) => ({ text, left, right: left + width, yshift: row * (LABEL.height + 1), top: down - row * (LABEL.height + 1) - LABEL.height / 2 }));
    });
    const box = boxes.find(isFree);
    // Two GPUs' curves that run together need one label.
    const isTwin = (other) => other.across === across && other.text === boxes[0].text && Math.abs(other.down - down) < LABEL.height;
    if (!box || placed.some(isTwin)) return [];
    placed.push({ ...box, across, down });
    const tone = change.outcome === "environment" ? "faint" : change.provisional ? "doubt" : amount > 0 ? "bad" : "good";
    const font = { color: plainColour(`var(--${tone})`), size: LABEL.size };
    const xshift = (box.left + box.right) / 2 - across;
    return [{ x, y, xanchor: "center", yanchor: "middle", xshift, yshift: box.yshift, text: box.text, showarrow: false, bgcolor: plainColour("var(--card)", 0.8), font }];
  });
}

/** Where a driver, a library or the benchmark changed, and where the case failed. */
function eventMarks(curves, within, from, to) {
  const changed = new Set(
    curves.flatMap(({ series }) => [...series.edits, ...series.track.versions.slice(1).map(([point]) => series.track.positions[point])]),
  );
  const line = { color: plainColour("var(--doubt)", 0.8), width: 1, dash: "dot" };
  const shapes = [...changed].filter(within).slice(0, 100).map((x) => ({ type: "line", x0: x - 0.5, x1: x - 0.5, yref: "paper", y0: 0, y1: 1, line }));
  const failed = curves.flatMap((curve) =>
    curve.pointsWithin(from, to).filter((p) => curve.value(p) === -Infinity || curve.series.track.failures[p]).map((p) => curve.positions[p]),
  );
  const marker = { symbol: "x-thin", size: 7, line: { width: 1.5, color: plainColour("var(--bad)") } };
  return { shapes, failures: { x: failed, y: failed.map(() => 0.025), yaxis: "y2", mode: "markers", marker } };
}

/** Returns the symbol of the unit on the y axis. */
function drawPlot(node, curves, from, to, log) {
  const within = (position) => from <= position && position <= to;
  const shown = curves.map((curve) => curve.pointsWithin(from, to).filter((p) => Number.isFinite(curve.value(p)) && (!log || curve.value(p) > 0)));
  const values = curves.flatMap((curve, n) => shown[n].map(curve.value)).sort((a, b) => a - b);
  const [size, symbol] = unitScale(values[values.length >> 1] ?? 1, curves[0]?.unit);
  const [low, high] = [values[0] ?? 1, values.at(-1) ?? 1].map((value) => (log ? Math.log10(value / size) : value / size));
  const pad = Math.max((high - low) * 0.12, log ? 0.005 : Math.abs(high) * 0.012) || 1;
  const width = node.clientWidth - MARGIN.l - MARGIN.r;
  const count = Math.max(1, Math.min(to - from + 1, Math.floor(width / 120)));
  const ticks = Array.from({ length: count }, (_, n) => Math.floor(from + ((n + 0.5) * (to - from + 1)) / count));
  const tickText = (commit) => `${formatDate(commit)}<br>${commit.hashed ? commit.short : ""}`;
  const dotSize = Math.max(3, Math.min(7, (1.2 * width) / (to - from + 1)));
  const { shapes, failures } = eventMarks(curves, within, from, to);
  const room = { width, height: node.clientHeight - MARGIN.t - MARGIN.b };
  const [[left, right], bottom, top] = [xRange(from, to), low - pad, high + 1.3 * pad];
  const toPixels = (x, y) => [((x - left) / (right - left)) * width, ((top - y) / (top - bottom)) * room.height];
  const gridcolor = plainColour("var(--line)", 0.7);
  const layout = {
    margin: MARGIN,
    width: node.clientWidth,
    height: node.clientHeight,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(node).fontFamily, size: 11, color: plainColour("var(--faint)") },
    showlegend: false,
    hovermode: false,
    dragmode: isTouchScreen() ? false : "zoom",
    xaxis: { range: xRange(from, to), tickvals: ticks, ticktext: ticks.map((x) => tickText(site.commits[x])), tickangle: 0, showgrid: false, zeroline: false, ticks: "outside", tickcolor: gridcolor, linecolor: gridcolor },
    yaxis: { type: log ? "log" : "linear", range: [bottom, top], fixedrange: true, gridcolor, zeroline: false, nticks: 7 },
    yaxis2: { overlaying: "y", range: [0, 1], fixedrange: true, visible: false },
    shapes,
    annotations: stepLabels(curves, from, to, size, log, toPixels, room),
  };
  const traces = curves.flatMap((curve, n) => curveTraces(curve, shown[n], size, dotSize));
  Plotly.react(node, [...traces, failures], layout, { displayModeBar: false, showTips: false, doubleClick: false });
  return symbol;
}
