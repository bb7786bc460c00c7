// A benchmark's cases on one track, as a table over its parameters. Each cell selects its case.

function heatCell(curve, view, mode) {
  const points = curve.pointsWithin(view.from, view.at ?? view.to);
  const known = points.filter((point) => Number.isFinite(curve.value(point)));
  if (mode === "change") {
    const amount = worsening(curve.steady(known[0]), curve.steady(known.at(-1)), curve.series.rising);
    return { curve, text: formatChange(amount, curve.series), tone: toneOf(amount, curve.series.threshold), heat: Math.abs(amount) };
  }
  const value = curve.value(points.findLast((point) => !Number.isNaN(curve.value(point))));
  const heat = curve.rising ? value : Math.log(value);
  return { curve, text: formatValue(value, curve.unit), tone: value === -Infinity ? "bad" : Number.isFinite(value) ? "level" : "flat", heat };
}

/** The parameter at index `across` makes the columns; the others together make the rows. */
function heatMap(curves, view, mode, across, selected, select) {
  const cells = curves.map((curve) => heatCell(curve, view, mode));
  const heats = cells.map((cell) => cell.heat).filter(Number.isFinite).sort((a, b) => a - b);
  const [low, high] = mode === "change" ? [0, Math.max(heats.at(-1) ?? 0, 0.1)] : [heats[0], heats.at(-1)];
  const strength = ({ heat, tone }) => (tone === "flat" ? 0 : 8 + 47 * (Number.isFinite(heat) && high > low ? (heat - low) / (high - low) : 0.4));
  const columnOf = (cell) => cell.curve.series.params[across]?.[1] ?? "";
  const others = (cell) => cell.curve.series.params.filter((_, index) => index !== across);
  const columns = [...new Set(cells.map(columnOf))];
  const rows = groupBy(cells, (cell) => others(cell).map(([, value]) => value).join(", "));

  function button(cell) {
    const { key, number, label } = cell.curve.series;
    const attributes = { type: "button", style: `--heat:${strength(cell)}%`, "data-key": `cell ${number}`, "aria-pressed": key === selected };
    return h(`button.${cell.tone}`, { ...attributes, "aria-label": `${label}: ${cell.text}`, onclick: () => select(key) }, cell.text);
  }
  function row([name, members]) {
    const byColumn = new Map(members.map((cell) => [columnOf(cell), cell]));
    return h("tr", h("th", { scope: "row" }, name), columns.map((column) => h("td", byColumn.has(column) && button(byColumn.get(column)))));
  }
  const corner = [others(cells[0]).map(([name]) => name).join(", "), curves[0].series.params[across]?.[0]].filter(Boolean).join(" \\ ");
  const body = h("tbody");
  const more = showSome(body, [...rows], row, 40);
  return h(
    "div.card.heat",
    site.tracks.length > 1 && h("h3", trackName(curves[0].series.track)),
    h("div.scroll", h("table", h("thead", h("tr", h("td", corner), columns.map((column) => h("th", { scope: "col" }, column)))), body)),
    more,
  );
}
