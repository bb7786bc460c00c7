// Any two commits, from their stored results.

const KINDS = {
  worse: ["bad", "worse"],
  broken: ["bad", "newly failing"],
  better: ["good", "better"],
  fixed: ["good", "fixed"],
  same: ["flat", "within noise"],
  unpaired: ["flat", "on one side only"],
};

async function valuesAt(commit) {
  const piece = await load(`commits-${Math.floor(commit.position / site.commitsAPiece)}`);
  return unpack(piece[commit.position % site.commitsAPiece]);
}

function comparedRow(series, before, after) {
  const amount = worsening(before, after, series.rising);
  let kind = "unpaired";
  if (!Number.isNaN(amount)) {
    // Three deviations of the difference between two runs.
    const beyond = Math.abs(amount) > Math.max(Math.log1p(series.threshold), 3 * Math.SQRT2 * (series.noise ?? 0));
    kind = !beyond ? "same" : amount > 0 ? "worse" : "better";
  } else if (Number.isFinite(before) && after === -Infinity) kind = "broken";
  else if (before === -Infinity && Number.isFinite(after)) kind = "fixed";
  return Number.isFinite(before) || Number.isFinite(after) ? { series, before, after, amount, kind } : null;
}

function comparedColumns(a, b) {
  const [low, high] = [a.position, b.position].sort((x, y) => x - y);
  const edited = (series) => series.edits.some((position) => low < position && position <= high);
  const value = (side) => ({ numeric: true, sortKey: (row) => row[side], cell: (row) => formatValue(row[side], row.series.unit) });
  const severity = (row) => ({ broken: Infinity, fixed: -Infinity, same: row.amount * 1e-6 })[row.kind] ?? row.amount;
  const change = (row) => (Number.isNaN(row.amount) ? tag(...KINDS[row.kind]) : changeText(row.amount, row.series, KINDS[row.kind][0]));
  return [
    { id: "case", title: "Case", sortKey: (row) => row.series.label, cell: (row) => caseLink(row.series, { at: commitName(b.position) }) },
    { id: "status", title: "", cell: (row) => edited(row.series) && tag("doubt", "benchmark edited") },
    { id: "history", title: "History", cell: (row) => sparkline(row.series.spark, KINDS[row.kind][0]) },
    { id: "before", title: a.short, ...value("before") },
    { id: "after", title: b.short, ...value("after") },
    { id: "overall", title: "Change", numeric: true, sortKey: severity, cell: change },
  ];
}

function commitField(key, title, commit, typed) {
  const onchange = (event) => {
    remember({ [key]: event.target.value.trim() });
    showView();
  };
  return h(
    "div.card.side",
    h("label", h("small", title), h("input", { list: "commits", value: typed ?? commit?.short, "data-key": key, spellcheck: "false", placeholder: "Hash or tag", onchange })),
    commit ? h("p", commitLink(commit), " ", commit.subject ?? "", h("small", formatDate(commit))) : h("p.change.bad", "No commit with results has that hash or tag."),
  );
}

async function compareView(params, signal) {
  const { measured } = site;
  const findMeasured = (name) => [findCommit(name)].find((commit) => measured.includes(commit?.position));
  const b = params.b ? findMeasured(params.b) : site.commits[measured.at(-1)];
  const a = params.a ? findMeasured(params.a) : site.commits[measured[Math.max(0, lastAtMost(measured, (b?.position ?? 0) - 1))]];
  // The address names both, so that it shows the same pair after more commits have come.
  if (a && b) remember({ a: params.a ?? commitName(a.position), b: params.b ?? commitName(b.position) });
  const option = (commit) => h("option", { value: commit.short }, [...commit.tags, commit.subject ?? formatDate(commit)].join(" · "));
  const top = [
    h("h1", "Compare two commits"),
    h(
      "div.sides",
      commitField("a", "From", a, params.a),
      a && b ? h("a.swap", { href: compareAddress(b.position, a.position), "aria-label": "Swap the commits", title: "Swap" }, "⇄") : h("span"),
      commitField("b", "To", b, params.b),
    ),
    h("datalist", { id: "commits" }, measured.map((position) => option(site.commits[position])).reverse()),
  ];
  if (!a || !b) return top;

  const [before, after] = await Promise.all([a, b].map(valuesAt));
  if (signal.aborted) return null;
  const rows = site.series.map((series, n) => comparedRow(series, before[n], after[n])).filter(Boolean);
  const kinds = groupBy(rows, (row) => row.kind);
  const state = { q: "", sort: "-overall", show: "", ...params };
  const [filters, results] = [h("div"), h("div")];
  function update(changes) {
    Object.assign(state, changes);
    remember(changes);
    const matches = matcher(state.q);
    const shown = rows.filter((row) => matches(row.series) && (!state.show || row.kind === state.show));
    const options = Object.keys(KINDS).filter((kind) => kinds.has(kind)).map((kind) => [kind, `${WHOLE.format(kinds.get(kind).length)} ${KINDS[kind][1]}`]);
    fill(filters, choice("Show", [["", "All"], ...options], state.show, (show) => update({ show })));
    fill(results, shown.length ? sortableTable("compared", comparedColumns(a, b), shown, state.sort, (sort) => update({ sort })) : empty("No case matches."));
  }
  update({});
  const notices = site.tracks.flatMap((track) => {
    const points = [a, b].map((commit) => pointOf(track, commit.position));
    const differences = points.includes(-1) ? [] : versionChanges(track, ...points);
    const failures = points.flatMap((point, n) => (track.failures[point] ? [`nothing ran at ${[a, b][n].short}: ${track.failures[point]}`] : []));
    return [...differences, ...failures].map((text) => h("p.notice.doubt", `${track.name}: ${text}`));
  });
  const caution = h("small.key", "These are separate runs, judged against each case's noise. For a paired verdict: ", h("code", `kernelwatch continuous ${a.short} ${b.short}`));
  return [top, notices, h("div.controls", searchBox(state.q, (q) => update({ q })), filters), results, a.hashed && b.hashed && caution];
}
