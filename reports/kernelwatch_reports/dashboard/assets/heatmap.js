// A benchmark's cases on one track, as a table over its parameters. Each cell selects its case.

function heatCell(curve, view, mode) {
  const { series } = curve;
  const points = curve.pointsWithin(0, view.at ?? view.to);
  const last = points.findLast((point) => !Number.isNaN(curve.value(point)));
  const value = curve.value(last);
  const isOld = last != null && last !== points.at(-1);
  if (isOld && series.retired && last >= series.span[1]) return { curve, text: "removed", tone: "flat" };
  const note = isOld && `at ${site.commits[curve.positions[last]].short}`;
  if (!Number.isFinite(value)) return { curve, note, text: formatValue(value), tone: value === -Infinity ? "bad" : "flat" };
  if (mode === "change") {
    const amount = worsening(curve.steady(view.from), curve.steady(view.at ?? view.to), curve.rising);
    return { curve, note, text: formatChange(amount, series), tone: toneOf(amount, series.threshold), heat: Math.abs(amount) };
  }
  return { curve, note, text: formatValue(value, curve.unit), tone: "level", heat: curve.rising ? value : Math.log(value), share: curve.share(last) };
}

/** From 0 to 1 for each cell. TB/s and TFLOP/s share no scale, but their shares of the ceiling do. */
function shades(cells, mode) {
  const valued = cells.filter((cell) => Number.isFinite(cell.heat));
  const byUnit = [...Map.groupBy(valued, (cell) => cell.curve.unit).values()];
  const byShare = mode !== "change" && byUnit.length > 1 && valued.every((cell) => cell.curve.rising && Number.isFinite(cell.share));
  const heatOf = (cell) => (byShare ? cell.share : cell.heat);
  const shaded = (byShare || mode === "change" ? [valued] : byUnit).flatMap((group) => {
    const heats = group.map(heatOf).sort((a, b) => a - b);
    const [low, high] = mode === "change" ? [0, Math.max(heats.at(-1) ?? 0, 0.1)] : [heats[0], heats.at(-1)];
    return high > low ? group.map((cell) => [cell, (heatOf(cell) - low) / (high - low)]) : [];
  });
  return { shade: new Map(shaded), byShare };
}

/** The parameter at index `across` makes the columns; the others together make the rows. */
function heatMap(curves, view, mode, across, selected, select) {
  const cells = curves.map((curve) => heatCell(curve, view, mode));
  const { shade, byShare } = shades(cells, mode);
  const strength = (cell) => (cell.tone === "flat" ? 0 : 8 + 47 * (shade.get(cell) ?? 0.4));
  const columnOf = (cell) => cell.curve.series.params[across]?.[1] ?? "";
  const others = (cell) => cell.curve.series.params.filter((_, index) => index !== across);
  const columns = [...new Set(cells.map(columnOf))];
  const rows = Map.groupBy(cells, (cell) => others(cell).map(([, value]) => value).join(", "));

  function button(cell) {
    const { key, number, label } = cell.curve.series;
    const attributes = { type: "button", style: `--heat:${strength(cell)}%`, "data-key": `cell ${number}`, "aria-pressed": key === selected };
    return h(`button.${cell.tone}`, { ...attributes, "aria-label": `${label}: ${cell.text}`, onclick: () => select(key) }, cell.text, cell.note && h("small", cell.note));
  }
  function row([name, members]) {
    const byColumn = new Map(members.map((cell) => [columnOf(cell), cell]));
    return h("tr", h("th", { scope: "row" }, name), columns.map((column) => h("td", byColumn.has(column) && button(byColumn.get(column)))));
  }
  const corner = [others(cells[0]).map(([name]) => name).join(", "), curves[0].series.params[across]?.[0]].filter(Boolean).join(" \\ ");
  const body = h("tbody");
  const more = showSome(body, [...rows], row, 40);
  const asOf = view.at ?? view.to;
  const measured = curves[0].positions[lastAtMost(curves[0].positions, asOf)];
  return h(
    "div.card.heat",
    site.tracks.length > 1 && h("h3", trackName(curves[0].series.track)),
    measured < asOf && h("small", `Last measured at ${site.commits[measured].short}`),
    byShare && h("small", "Shaded by share of the ceiling"),
    h("div.scroll", h("table", h("thead", h("tr", h("td", corner), columns.map((column) => h("th", { scope: "col" }, column)))), body)),
    more,
  );
}
