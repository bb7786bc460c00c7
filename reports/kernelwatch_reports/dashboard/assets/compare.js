// Any two commits, from their stored results.

const KINDS = {
  worse: ["bad", "worse"],
  broken: ["bad", "newly failing"],
  failing: ["doubt", "failing at both"],
  better: ["good", "better"],
  fixed: ["good", "fixed"],
  same: ["flat", "within noise"],
  unpaired: ["flat", "on one side only"],
};

async function valuesAt(commit) {
  const piece = await load(`commits-${Math.floor(commit.position / site.commitsAPiece)}`);
  return unpack(piece[commit.position % site.commitsAPiece]);
}

function comparedRow(series, commits, before, after) {
  const amount = worsening(before, after, series.rising);
  let kind = "unpaired";
  if (!Number.isNaN(amount)) {
    // Three deviations of the difference between two runs.
    const beyond = Math.abs(amount) > Math.max(Math.log1p(series.threshold), 3 * Math.SQRT2 * (series.noise ?? 0));
    kind = !beyond || Math.abs(after - before) < (series.least ?? 0) ? "same" : amount > 0 ? "worse" : "better";
  } else if (before === -Infinity && Number.isFinite(after)) kind = "fixed";
  else if (after === -Infinity) kind = before === after ? "failing" : "broken";
  // A metric is listed only where it moved.
  if (series.metric && kind !== "worse" && kind !== "better") return null;
  return [before, after].some((value) => value < Infinity) ? { series, commits, before, after, amount, kind } : null;
}

function comparedColumns(a, b) {
  const edited = ({ series, commits: [x, y] }) => series.edits.some((position) => x.position < position !== y.position < position);
  const value = (side) => ({ numeric: true, sortKey: (row) => row[side], cell: (row) => formatValue(row[side], row.series.unit) });
  const severity = (row) => ({ broken: Infinity, failing: 1e-3, fixed: -Infinity, same: row.amount * 1e-6 })[row.kind] ?? row.amount;
  const change = (row) => (Number.isNaN(row.amount) ? tag(...KINDS[row.kind]) : changeText(row.amount, row.series, KINDS[row.kind][0]));
  return [
    { id: "case", title: "Case", sortKey: (row) => row.series.label, cell: (row) => caseLink(row.series, { at: commitName(row.commits[1].position) }) },
    { id: "status", title: "", cell: (row) => edited(row) && tag("doubt", "benchmark edited") },
    { id: "history", title: "History", cell: (row) => sparkline(row.series.spark, KINDS[row.kind][0]) },
    { id: "before", title: a.short, ...value("before") },
    { id: "after", title: b.short, ...value("after") },
    { id: "overall", title: "Change", numeric: true, sortKey: severity, cell: change },
  ];
}

function describeCommit(commit) {
  if (!commit) return h("span.change.bad", "No commit with results has that hash, and no tag has that name.");
  return commit.id ? [commitLink(commit), " ", commit.subject ?? "", h("small", formatDate(commit))] : "This tag's commit has no results.";
}

function standIn(commit, asked) {
  const away = `${countOf(Math.ceil(distance(commit, asked)), "commit")} ${commit.position < asked.position ? "earlier" : "later"}`;
  return `${asked.short} was not measured, so ${commit.short}, ${away}, stands in`;
}

function trackNotices(track, asked, pair) {
  if (!pair) return [`it has no results on both sides of these commits, and is left out`];
  const points = pair.map((commit) => pointOf(track, commit.position));
  return [
    ...pair.flatMap((commit, n) => (commit === asked[n] ? [] : [standIn(commit, asked[n])])),
    ...versionChanges(track, ...points),
    ...points.flatMap((point, n) => (track.failures[point] ? [`nothing ran at ${pair[n].short}: ${track.failures[point]}`] : [])),
  ];
}

/** The rows and the notices for two commits. */
async function compareCommits(a, b) {
  const pairs = site.tracks.map((track) => nearestPair(track, a, b));
  const values = await Promise.all(pairs.map((pair) => Promise.all((pair ?? []).map(valuesAt))));
  const row = (series, n) => pairs[series.track.number] && comparedRow(series, pairs[series.track.number], ...values[series.track.number].map((side) => side[n]));
  return {
    rows: site.series.map(row).filter(Boolean),
    notices: site.tracks.flatMap((track, n) => trackNotices(track, [a, b], pairs[n]).map((text) => ({ track, text }))),
  };
}

// The fields and the swap button are built once. Rebuilt on a change, they would lose the click that caused it.
async function compareView(params, signal) {
  const { measured } = site;
  const state = { q: "", sort: "-overall", show: "", on: "", ...params };
  const find = (name) => findCommit(name) ?? findTag(name);
  state.b ||= commitName(measured.at(-1));
  state.a ||= commitName(measured[Math.max(0, lastAtMost(measured, Math.ceil(find(state.b)?.position ?? 0) - 1))]);
  const [notices, filters, results, caution] = [h("div"), h("div.controls"), h("div"), h("small.key")];
  const controls = h("div.controls", searchBox(state.q, (q) => update({ q })), filters);
  const side = (key, title) => {
    const onchange = (event) => choose({ [key]: event.target.value.trim() });
    const [input, text] = [h("input", { list: "commits", spellcheck: "false", placeholder: "Hash or tag", onchange }), h("p")];
    return { key, input, text, node: h("div.card.side", h("label", h("small", title), input), text) };
  };
  const sides = [side("a", "From"), side("b", "To")];
  let [rows, remarks, commits] = [[], [], []];

  function update(changes) {
    Object.assign(state, changes);
    const isChosen = (track) => !state.on || !track || track.name === state.on;
    const matches = matcher(state.q);
    const found = rows.filter(({ series }) => matches(series) && isChosen(series.track));
    const kinds = Map.groupBy(found, (row) => row.kind);
    if (!kinds.has(state.show)) state.show = "";
    remember({ ...changes, show: state.show });
    const shown = kinds.get(state.show) ?? found;
    fill(notices, remarks.filter(({ track }) => isChosen(track)).map(({ track, text }) => (track ? h("p.notice.doubt", `${track.name}: ${text}`) : h("p.notice.bad", text))));
    const options = Object.keys(KINDS).filter((kind) => kinds.has(kind)).map((kind) => [kind, `${WHOLE.format(kinds.get(kind).length)} ${KINDS[kind][1]}`]);
    fill(filters, hardwareChoice(state.on, (on) => update({ on })), choice("Show", [["", "All"], ...options], state.show, (show) => update({ show })));
    fill(results, shown.length ? sortableTable("compared", comparedColumns(...commits), shown, state.sort, (sort) => update({ sort })) : empty("No case matches."));
  }

  async function choose(names) {
    Object.assign(state, names);
    // The address names both, so that it shows the same pair after more commits have come.
    remember({ a: state.a, b: state.b });
    const chosen = (commits = sides.map(({ key }) => find(state[key])));
    sides.forEach(({ key, input, text }, n) => {
      input.value = state[key];
      fill(text, describeCommit(chosen[n]));
    });
    const [a, b] = chosen;
    const failed = (error) => ({ rows: [], notices: [{ text: error.message }] });
    const compared = a && b && (await compareCommits(a, b).catch(failed));
    if (signal.aborted || chosen !== commits) return;
    notices.hidden = controls.hidden = results.hidden = !compared;
    caution.hidden = !compared || chosen.some((commit) => commit.id && !commit.hashed);
    if (!compared) return;
    [rows, remarks] = [compared.rows, compared.notices];
    fill(caution, "These are separate runs, judged against each case's noise. For a paired verdict: ", h("code", `kernelwatch continuous ${a.short} ${b.short} --exact`));
    update({});
  }

  await choose({});
  const swap = h("button.swap", { type: "button", "aria-label": "Swap the commits", title: "Swap", onclick: () => choose({ a: state.b, b: state.a }) }, "⇄");
  const option = (commit) => h("option", { value: commit.short }, [...commit.tags, commit.subject ?? formatDate(commit)].join(" · "));
  const tags = site.tags.map(([name]) => h("option", { value: name }));
  return [
    h("h1", "Compare two commits"),
    h("div.sides", sides[0].node, swap, sides[1].node),
    h("datalist", { id: "commits" }, measured.map((position) => option(site.commits[position])).reverse(), tags),
    [notices, controls, results, caution],
  ];
}
