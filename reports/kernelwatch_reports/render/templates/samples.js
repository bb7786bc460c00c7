"use strict";
// The plot of a case's samples, which is drawn when the case is opened.

function add(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function quantile(values, share) {
  const sorted = [...values].sort((a, b) => a - b);
  const at = (sorted.length - 1) * share;
  return (sorted[Math.floor(at)] + sorted[Math.ceil(at)]) / 2;
}

const median = (values) => quantile(values, 0.5);

// One stray sample must not flatten the rest, so the range follows each process's middle half.
function visibleRange(processes) {
  const all = processes.flat();
  const low = quantile(processes.map((samples) => quantile(samples, 0.25)), 0);
  const high = quantile(processes.map((samples) => quantile(samples, 0.75)), 1);
  const reach = 1.5 * (high - low) || Infinity;
  const from = Math.max(quantile(all, 0), low - reach);
  const to = Math.min(quantile(all, 1), high + reach);
  const margin = Math.max((to - from) * 0.08, Math.abs(to) * 1e-9) || 1;
  const padding = to === from ? Math.abs(to) * 0.01 || 1 : margin;
  return [from - padding, to + padding];
}

function ticks(from, to) {
  const power = 10 ** Math.floor(Math.log10((to - from) / 5));
  const step = power * ([1, 2, 5].find((size) => (to - from) / (size * power) <= 6) ?? 10);
  const decimals = Math.min(20, Math.max(0, -Math.floor(Math.log10(step))));
  return Array.from({ length: 7 }, (_, index) => (Math.ceil(from / step) + index) * step)
    .filter((value) => value <= to)
    .map((value) => [value, value.toFixed(decimals)]);
}

function drawSamples(figure) {
  const data = JSON.parse(figure.dataset.samples);
  delete figure.dataset.samples;
  const sides = ["base", "head"].filter((side) => data[side]?.length);
  const processes = sides.flatMap((side) => data[side]);
  const [from, to] = visibleRange(processes);
  const width = Math.max(figure.clientWidth, 320);
  const [height, left, top, bottom] = [210, 70, 8, 186];
  const y = (value) => bottom - ((bottom - top) * (value - from)) / (to - from);
  const slot = (width - left) / (processes.length + sides.length - 1);

  figure.appendChild(document.createElement("h3")).textContent = `Samples of the ${figure.dataset.of}, one column a process`;
  const svg = add(figure, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Samples" });
  for (const [value, label] of ticks(from, to)) {
    add(svg, "line", { class: "grid", x1: left, x2: width, y1: y(value), y2: y(value) });
    add(svg, "text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, `${label} ${data.unit}`);
  }
  let start = left;
  let outside = 0;
  for (const side of sides) {
    const group = add(svg, "g", { class: side });
    const end = start + slot * data[side].length;
    const overall = y(median(data[side].map(median)));
    add(group, "line", { class: "overall", x1: left, x2: width, y1: overall, y2: overall });
    data[side].forEach((samples, index) => {
      const centre = start + slot * (index + 0.5);
      const half = Math.min(slot * 0.35, 16);
      samples.forEach((value, order) => {
        const shown = Math.min(to, Math.max(from, value));
        outside += shown !== value;
        const cx = centre + half * ((2 * order + 1) / samples.length - 1);
        add(add(group, "circle", { cx, cy: y(shown), r: 2.4 }), "title", {}, `${value} ${data.unit}`);
      });
      const middle = y(median(samples));
      add(group, "line", { x1: centre - half, x2: centre + half, y1: middle, y2: middle });
    });
    const label = `${side}, ${data[side].length} process${data[side].length === 1 ? "" : "es"}`;
    add(group, "text", { x: (start + end) / 2, y: height - 6, "text-anchor": "middle" }, label);
    start = end + slot;
  }
  figure.appendChild(document.createElement("small")).textContent =
    "A bar is a process's median, a dashed line the median of those." +
    (outside ? ` Beyond the axis, and drawn at its edge: ${outside}.` : "");
}
