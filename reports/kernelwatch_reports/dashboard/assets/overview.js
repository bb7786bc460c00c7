// The first page: what is wrong now, what got better, and how each family is doing.

const bySize = (a, b) => Math.abs(b.amount) - Math.abs(a.amount) || 0;

const countCases = (series) => countOf(new Set(series.map(({ label }) => label)).size, "case");
const seriesOf = (changes) => changes.map((change) => change.series);

function byCommit(changes) {
  const groups = [...Map.groupBy(changes, (change) => change.position).values()];
  return groups.map((group) => group.sort(bySize)).sort((a, b) => b[0].position - a[0].position);
}

/** `since` is where the doubt about the commit begins, if the card has already said that. */
function changeRow(change, since = change.since) {
  const { series } = change;
  const tone = change.outcome === "environment" || series.track.missed ? "flat" : change.provisional ? "doubt" : change.worse ? "bad" : "good";
  const [first, last] = series.span;
  const mark = Math.max(0, pointFrom(series.track, change.position) - first - 0.5) / Math.max(last - first, 1);
  const values = `${formatValue(change.before, series.unit)} → ${formatValue(change.after, series.unit)}`;
  const span = `${site.commits[change.since].short} to ${site.commits[change.position].short}`;
  return h(
    "li",
    h("div.name", caseLink(series, { at: commitName(change.position) }), change.since < since && gapTag(change), placedTag(change)),
    sparkline(series.spark, tone, change.kind === "step" ? mark : null),
    h("span.figures", { title: span }, changeText(change.amount, series, tone), h("small", values)),
  );
}

function commitCard(changes) {
  const commit = site.commits[changes[0].position];
  const since = changes.reduce((latest, change) => Math.max(latest, change.since), 0);
  return h(
    "article.card.commit",
    h("h3", commitLink(commit), " ", commit.subject ?? ""),
    h(
      "p.meta",
      h("span", [formatDate(commit), commit.author, countCases(seriesOf(changes))].filter(Boolean).join(" · ")),
      commit.tags.map((name) => tag("flat", name)),
      gapTag({ since, position: commit.position }),
      changeTags(changes),
      h("a.compare", { href: compareAddress(since, commit.position) }, "Compare"),
    ),
    list("ul.changes", changes, (change) => changeRow(change, since), 3),
  );
}

function failingCard(failing) {
  const row = (series) => {
    const since = site.commits[series.track.positions[series.gap.first]];
    return h("li.failure", caseLink(series), h("small", "Since ", commitLink(since), ": ", series.gap.reason));
  };
  return h("div.card", list("ul.changes", failing, row, 3));
}

function trendCard(trends) {
  const row = (trend) => {
    const amount = Math.log(trend.ratio);
    const tone = site.tracks[trend.track].missed ? "flat" : toneOf(amount, trend.threshold);
    const name = site.tracks.length > 1 ? trackName(site.tracks[trend.track]) : `over ${countOf(trend.commits, "commit")}`;
    return h("div.trend", h("p", h("small.cut", name), changeText(amount, {}, tone)), sparkline(trend.spark, tone));
  };
  const { family } = trends[0];
  const cases = Math.max(...trends.map((trend) => trend.cases));
  return h("a.card.family", { href: address("cases", { family }) }, h("h3", family, h("small", trends.every((trend) => trend.removed) ? "removed" : countOf(cases, "case"))), trends.map(row));
}

function speedupCard(speedups) {
  const { benchmark } = speedups[0];
  // Bars grow from 1x, on a scale of logarithms from 0.5x to 4x.
  const place = (speedup) => (100 / 3) * Math.max(0, Math.min(3, Math.log2(speedup) + 1));
  const span = (from, to) => `left:${place(Math.min(from, to))}%;right:${100 - place(Math.max(from, to))}%`;
  const row = ({ rival, mean, low, high }) =>
    h(
      `li.${isLosing(mean) ? "bad" : isLosing(low) ? "doubt" : toneOf(-Math.log(mean), 0.02)}`,
      h("span.cut", { title: rival }, rival),
      h("span.bar", h("i", { style: span(1, mean) }), h("b", { style: span(low, high) })),
      h("span.figures", h("span.change", formatFactor(mean)), low < high && h("small", `${low.toFixed(2)}–${high.toFixed(2)}`)),
    );
  const part = ([track, rows]) => {
    const oldest = members.filter((series) => series.track.number === track && speedupsAge(series)).sort((a, b) => a.speedupsPoint - b.speedupsPoint)[0];
    return [h("small", site.tracks.length > 1 && trackName(site.tracks[track]), oldest && ` ${speedupsAge(oldest)}`), h("ul", rows.map(row))];
  };
  const link = h("a", { href: address("benchmark", { name: benchmark }) }, shortName(benchmark));
  const { series: members } = site.benchmarks.find(({ name }) => name === benchmark);
  const losing = members.filter((series) => series.loses);
  const losers = losing.length > 0 && h("a.tag.bad", { href: address("cases", { show: "losing", q: benchmark, sort: "speedup" }) }, `${countCases(losing)} behind`);
  return h("div.card.speedups", h("h3", link, losers), [...Map.groupBy(speedups, (entry) => entry.track)].map(part));
}

function headline(regressions, awaiting, creeping, failing, stopped, isUnsure) {
  const parts = [
    regressions.length && countOf(regressions.length, "open regression"),
    creeping.length && `${countCases(seriesOf(creeping))} creeping`,
    failing.length && `${countCases(failing)} failing`,
    stopped.length && "the newest commit does not run",
  ].filter(Boolean);
  const doubt = awaiting.length > 0 && `${countOf(awaiting.length, "regression")} awaiting confirmation`;
  const text = [...parts, doubt].filter(Boolean).join(", ") || `No open regressions${isUnsure ? " on the hardware that still reports" : ""}`;
  const newest = site.commits.findLast((commit) => commit.place !== "elsewhere") ?? site.commits.at(-1);
  return h(
    `div.headline.${parts.length ? "bad" : doubt || isUnsure ? "doubt" : "good"}`,
    h("h1", text[0].toUpperCase() + text.slice(1)),
    h("p", `${countCases(site.series)} over ${countOf(site.measured.length, "commit")}, up to `, commitLink(newest), ` of ${formatDate(newest)}`),
    h("p.tracks", site.tracks.map(trackName)),
  );
}

function overview() {
  const steps = site.changes.filter((change) => change.kind === "step");
  const regressions = byCommit(steps.filter((change) => change.open && !change.provisional));
  const awaiting = byCommit(steps.filter((change) => change.provisional && !change.series.track.missed));
  const wins = byCommit(steps.filter((change) => !change.worse));
  const elsewhere = byCommit(steps.filter((change) => change.outcome === "environment"));
  const creeping = site.changes.filter((change) => change.kind === "creep" && change.open).sort(bySize);
  const failing = site.series.filter((series) => series.failing);
  const lastFailure = (track) => track.failures[track.positions.length - 1];
  const stopped = site.tracks.filter((track) => lastFailure(track) && !track.missed);
  const lastSeen = byCommit(site.changes.filter((change) => change.wasOpen && !change.open));
  const lastFailing = site.series.filter((series) => series.wasFailing && !series.failing);
  const isUnsure = lastSeen.length + lastFailing.length > 0;
  const cards = (groups, first) => list("div.stack", groups, commitCard, first);
  const families = [...Map.groupBy(site.trends, (trend) => trend.family).values()];
  const speedups = [...Map.groupBy(site.speedups, (entry) => entry.benchmark).values()];
  const stoppedNotice = (track) =>
    h("p.notice.bad", "Nothing ran at ", commitLink(site.commits[track.positions.at(-1)]), ` on ${track.name}: ${lastFailure(track)}`);
  const silentNotice = (track) =>
    h("p.notice.doubt", `${track.name} has not reported for ${countOf(track.missed, "commit")}, since `, commitLink(site.commits[track.positions.at(-1)]), ". Its results are left out of the counts.");
  return [
    headline(regressions, awaiting, creeping, failing, stopped, isUnsure),
    stopped.map(stoppedNotice),
    site.tracks.filter((track) => track.missed).map(silentNotice),
    site.notices.map((notice) => h("p.notice.doubt", notice)),
    h(
      "div.halves",
      h(
        "div",
        (regressions.length > 0 || !awaiting.length) &&
          section("Open regressions", "Steps for the worse that have not been undone", regressions.length ? cards(regressions, 3) : empty("None.")),
        awaiting.length > 0 && section("Awaiting confirmation", "Only the newest commit shows these; the next one, or a paired run, will tell", cards(awaiting, 3)),
        failing.length > 0 && section("Failing", "At their newest commit", failingCard(failing)),
        creeping.length > 0 && section("Creep", "Worse bit by bit, with no step to blame", h("div.card", list("ul.changes", creeping, (change) => changeRow(change), 3))),
        isUnsure && section("Unknown now", "Open when their hardware stopped reporting", h("div.stack", cards(lastSeen, 1), lastFailing.length > 0 && failingCard(lastFailing))),
      ),
      h(
        "div",
        section("Recent wins", "Newest first", wins.length ? cards(wins, 3) : empty("None yet.")),
        elsewhere.length > 0 && section("Put down to the environment", "Steps that equal fingerprints or a paired run ruled out", cards(elsewhere, 1)),
      ),
    ),
    families.length > 0 && section("Families", "Geometric mean cost since the first commit; down is better", list("div.grid", families, trendCard, 12)),
    speedups.length > 0 && section("Latest speedups", `Over each baseline and peer: geometric mean and range of the cases. Behind is ${LOSING}x or less`, list("div.grid.wide", speedups, speedupCard, 12)),
  ];
}
