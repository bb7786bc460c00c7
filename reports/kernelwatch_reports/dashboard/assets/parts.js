// Pieces that several views share.

const OUTCOMES = {
  confirmed: ["bad", "confirmed", "A paired run of this commit and its parent showed the change."],
  environment: ["flat", "not the code", "The commits on either side give the GPU the same work, or a paired run showed no such change."],
  harmless: ["flat", "harmless", "A paired run showed the rise, but it would not block."],
  spread: ["doubt", "no single commit", "A paired run showed the change, but no one commit accounts for it."],
  undecided: ["doubt", "unconfirmed", "A paired run could not decide."],
};

const tag = (tone, text, title) => h(`span.tag.${tone}`, { title }, text);
const awaitingTag = () => tag("doubt", "awaits confirming", "Only the newest commit shows it, so it may be a spike.");
const placedTag = ({ witness }) => witness != null && tag("flat", `placed by ${site.tracks[witness].short}`, "This GPU skipped commits here, and that one shows a like step at this commit.");
const trackColour = (track) => `var(--track-${track.number % 6})`;
const empty = (text) => h("p.empty", text);

function trackName(track) {
  return h("span.track", { title: track.name }, h("i", { style: `background:${trackColour(track)}` }), track.short);
}

function commitLink(commit) {
  const code = h("code", commit.short);
  return site.commitUrl && commit.hashed ? h("a.hash", { href: site.commitUrl + commit.id, rel: "noreferrer" }, code) : h("span.hash", code);
}

const caseAddress = (series, params) => address("benchmark", { name: series.benchmark.name, case: series.key, metric: series.metric, ...params });
const compareAddress = (from, to) => address("compare", { a: commitName(from), b: commitName(to) });

function caseLink(series, params) {
  return h(
    "span.name",
    h("a", { href: caseAddress(series, params) }, series.benchmark.short, series.named && [" ", h("span.params", series.named)]),
    series.metric && [" ", tag("level", metricName(series.metric))],
    site.tracks.length > 1 && h("small", trackName(series.track)),
  );
}

function changeText(amount, series, tone = toneOf(amount, series.threshold)) {
  return h(`span.change.${tone}`, formatChange(amount, series));
}

/** A case's newest result. An older value never passes for it. */
function latestText(series) {
  const [value, stale] = [formatValue(series.latest, series.unit), series.latest != null && olderCommit(series, series.span[1])];
  const state = series.track.missed ? "unknown" : series.retired ? "removed" : series.gap && (series.gap.failed ? "failed" : "skipped");
  if (state) return [h("b", state), stale && h("small", `was ${value} at ${stale.short}`)];
  return [h("b", value), stale && h("small", `at ${stale.short}`)];
}

function gapTag({ since, position }) {
  const skipped = site.commits[position].depth - site.commits[since].depth - 1;
  return skipped > 0 && tag("doubt", skipped > 1 ? `or one of the ${skipped} before it` : "or the one before it", "The commits in between have no results.");
}

/** Outcomes, marks and issues of some changes, each once. */
function changeTags(changes) {
  const distinct = (pick) => [...new Set(changes.flatMap(pick).filter(Boolean))];
  return [
    changes.some((change) => change.provisional) && awaitingTag(),
    distinct((change) => change.outcome).map((outcome) => tag(...OUTCOMES[outcome])),
    distinct((change) => change.marks).map((mark) => tag("doubt", mark, "This changed at the same time.")),
    distinct((change) => change.issue).map((href) => h("a.tag", { href, rel: "noreferrer" }, `issue ${href.split("/").at(-1)}`)),
  ];
}

/** `mark` is where to draw a line across it, from 0 to 1. */
function sparkline(heights, tone = "flat", mark = null) {
  const step = 100 / Math.max(heights.length - 1, 1);
  const points = heights.flatMap((height, n) => (height == null ? [] : [[(n * step).toFixed(1), 100 - height]]));
  const line = points.length ? `M${points.join("L")}h0` : "";
  return h(
    `svg.spark.${tone}`,
    { viewBox: "0 -8 100 116", preserveAspectRatio: "none", "aria-hidden": "true" },
    points.length > 1 && h("path.area", { d: `${line}V108H${points[0][0]}Z` }),
    mark != null && h("line", { x1: mark * 100, x2: mark * 100, y1: -8, y2: 108 }),
    h("path", { d: line }),
  );
}

/** Puts the first items into `holder`, and returns a button that adds more. */
function showSome(holder, items, render, first) {
  let shown = 0;
  const button = h("button.more", { type: "button" });
  const add = (count) => {
    const nodes = items.slice(shown, shown + count).map(render);
    holder.append(...nodes);
    shown += nodes.length;
    button.hidden = shown === items.length;
    button.textContent = `Show more (${WHOLE.format(items.length - shown)} left)`;
    return nodes;
  };
  button.addEventListener("click", () => add(Math.max(4 * first, 50))[0].querySelector("a")?.focus());
  add(first);
  return button;
}

function list(selector, items, render, first) {
  const holder = h(selector);
  return [holder, showSome(holder, items, render, first)];
}

function section(title, note, ...content) {
  return h("section", h("div.heading", h("h2", title), note && h("p", note)), content);
}

/** A row of buttons of which one is pressed. Options are [value, label, why it is unavailable]. */
function choice(name, options, current, choose) {
  const button = ([value, label, unavailable]) =>
    h(
      "button",
      { type: "button", "data-key": `${name} ${value}`, "aria-pressed": value === current, disabled: unavailable ? "" : null, title: unavailable || null, onclick: () => choose(value) },
      label,
    );
  return h("div.choice", { role: "group", "aria-label": name }, options.map(button));
}

/** A drop-down list whose first entry, `title`, chooses all. One name leaves nothing to choose. */
function dropDown(title, names, current, choose) {
  const option = (name) => h("option", { value: name, selected: name === current ? "" : null }, name || title);
  return names.length > 1 && h("select", { "aria-label": title, "data-key": title, onchange: (event) => choose(event.target.value) }, ["", ...names].map(option));
}

const hardwareChoice = (current, choose) => dropDown("All hardware", site.tracks.map((track) => track.name), current, choose);

function searchBox(value, search) {
  const oninput = (event) => search(event.target.value);
  return h("input.search", { type: "search", value, placeholder: "Search cases", "aria-label": "Search cases", oninput });
}

/** Columns are { id, title, cell, sortKey, numeric }. `sort` is an id, after "-" for descending. */
function sortableTable(selector, columns, rows, sort, resort) {
  const descending = sort.startsWith("-");
  const sorted = columns.find((column) => column.sortKey && column.id === sort.replace("-", "")) ?? columns[0];
  const collator = new Intl.Collator("en", { numeric: true });
  const missing = (key) => key == null || Number.isNaN(key);
  const keyed = rows.map((row) => [sorted.sortKey(row), row]);
  keyed.sort(([a], [b]) => {
    if (missing(a) || missing(b)) return missing(a) - missing(b);
    return (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b)) * (descending ? -1 : 1);
  });
  const classes = (column) => `${column.id}${column.numeric ? ".numeric" : ""}`;
  const heading = (column) => {
    const next = (column === sorted ? !descending : column.numeric) ? `-${column.id}` : column.id;
    const order = column === sorted ? (descending ? "descending" : "ascending") : null;
    const button = h("button", { type: "button", "data-key": `sort ${column.id}`, onclick: () => resort(next) }, column.title);
    return h(`th.${classes(column)}`, { scope: "col", "aria-sort": order }, column.sortKey ? button : column.title);
  };
  const body = h("tbody");
  const line = ([, row]) => h("tr", columns.map((column) => h(`td.${classes(column)}`, { "data-title": column.title }, column.cell(row))));
  const more = showSome(body, keyed, line, 100);
  return h("div.card", h(`table.rows.${selector}`, h("thead", h("tr", columns.map(heading))), body), more);
}
