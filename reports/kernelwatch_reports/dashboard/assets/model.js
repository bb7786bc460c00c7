// The data: loading its pieces, and linking what the index refers to by number.

const received = new Map();
const requested = new Map();
let site;
// A speedup of this or less, as it is written, loses. One nearer to 1 is a draw.
const LOSING = 0.98;
const isLosing = (speedup) => +speedup.toFixed(2) <= LOSING;

function receive(name, json) {
  received.set(name, JSON.parse(json));
}

function load(name) {
  if (!requested.has(name)) {
    const { folder, version } = document.body.dataset;
    const arrival = new Promise((resolve, reject) => {
      const onerror = () => {
        requested.delete(name);
        reject(new Error(`${folder}/${name}.js did not load. Copy the whole folder along with index.html.`));
      };
      document.head.append(h("script", { src: `${folder}/${name}.js?${version}`, onload: () => resolve(received.get(name)), onerror }));
    });
    requested.set(name, arrival);
  }
  return requested.get(name);
}

/** Minus infinity is a failure, infinity a skip, and NaN was not measured. */
function unpack(base64) {
  return new Float32Array(Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0)).buffer);
}

const metricName = (name = "") => name.replaceAll("_", " ");

/** Every KernelBenchmark's name ends alike. */
const shortName = (name) => name.replace(/(?<=\..*)\.track_time$/, "");

async function loadSite() {
  site = await load("index");
  site.commits.forEach((commit, position) => {
    commit.position = position;
    commit.hashed = /^[0-9a-f]{7,}$/i.test(commit.id);
    commit.short = commit.hashed ? commit.id.slice(0, 8) : commit.id;
    commit.tags ??= [];
  });
  site.tracks.forEach((track, number) => {
    const short = track.name.replace(/^NVIDIA /, "") + (track.own && track.device?.kind === "cpu" ? " (timed on the CPU)" : "");
    const missed = site.silent[number] ?? 0;
    Object.assign(track, { number, missed, short: short + (missed ? " (stopped)" : ""), slug: track.name.replaceAll(" ", "-") });
  });
  site.measured = [...new Set(site.tracks.flatMap((track) => track.positions))].sort((a, b) => a - b);
  site.benchmarks.forEach((benchmark, number) => Object.assign(benchmark, { number, short: shortName(benchmark.name), series: [] }));
  site.series.forEach((series, number) => {
    const benchmark = site.benchmarks[series.benchmark];
    const key = series.params.map(([, value]) => value).join(", ");
    const label = series.params.length ? `${benchmark.name}(${key})` : benchmark.name;
    const named = series.params.map(([name, value]) => (/^param\d+$/.test(name) ? "" : `${name}=`) + value.replace(/^'([^']+)'$/, "$1")).join(", ");
    Object.assign(series, { number, benchmark, key, label, named, track: site.tracks[series.track], changes: [], metrics: new Map() });
    series.wasFailing = Boolean(series.gap?.failed) && !series.retired && !series.metric;
    series.failing = series.wasFailing && !series.track.missed;
    series.weakest = Math.min(...series.speedups.map(([, speedup]) => speedup));
    series.loses = isLosing(series.weakest);
    if (series.metric) benchmark.series.at(-1).metrics.set(series.metric, series);
    else benchmark.series.push(series);
  });
  site.cases = site.series.filter((series) => !series.metric);
  for (const change of site.changes) {
    change.series = site.series[change.series];
    change.amount = worsening(change.before, change.after, change.series.rising);
    change.marks ??= [];
    // What a GPU last saw before it stopped reporting may have been mended since.
    change.wasOpen = change.open;
    change.open &&= !change.series.track.missed;
    change.series.changes.push(change);
  }
}

/** By the start of its hash, or by a tag. */
function findCommit(name) {
  const wanted = name?.trim();
  if (!wanted) return undefined;
  return (
    site.commits.find((commit) => commit.id === wanted || commit.tags.includes(wanted)) ??
    site.commits.findLast((commit) => commit.id.startsWith(wanted.toLowerCase()))
  );
}

/** A tag on a commit without results stands between the positions of its neighbours. */
function findTag(name) {
  const [, depth] = site.tags.find(([tag]) => tag === name?.trim()) ?? [];
  if (depth == null) return undefined;
  return { short: name.trim(), depth, position: site.commits.findLastIndex((commit) => commit.depth < depth) + 0.5 };
}

/** The track's commits that stand in for two commits: each itself, or else the nearest with results. */
function nearestPair(track, a, b) {
  const [early, late] = a.position <= b.position ? [a, b] : [b, a];
  const known = track.positions.map((position) => site.commits[position]).filter((c) => c.place !== "elsewhere" || c === a || c === b);
  const around = (commit) => [known.findLast((c) => c.position <= commit.position), known.find((c) => c.position >= commit.position)];
  const nearest = (commit, candidates) => candidates.filter(Boolean).sort((x, y) => distance(x, commit) - distance(y, commit))[0];
  // A tie goes outwards, and so does a pair that would meet, so that what lies between the two is kept.
  let pair = [nearest(early, around(early)), nearest(late, around(late).reverse())];
  if (early !== late && pair[0] === pair[1]) pair = [around(early)[0], around(late)[1]];
  if (!pair.every(Boolean)) return null;
  return early === a ? pair : pair.reverse();
}

/** The commit at one of the series' points, if its track has a newer one or has stopped reporting. */
function olderCommit({ track: { positions, missed } }, point) {
  const isNewer = (position) => site.commits[position].place !== "elsewhere";
  return missed || positions.slice(point + 1).some(isNewer) ? site.commits[positions[point]] : null;
}

/** Where the case's speedups are older than its value, the words that say so. */
const speedupsAge = (series) => series.speedups.length > 0 && series.speedupsPoint < series.span[1] && `as of ${olderCommit(series, series.speedupsPoint)?.short ?? "an earlier run"}`;

/** How many commits apart, counting those without results where git knows both. */
const distance = (x, y) => Math.abs(x.depth != null && y.depth != null ? x.depth - y.depth : x.position - y.position);

/** Enough of the id for an address that stays unambiguous as the history grows. */
const commitName = (position) => {
  const commit = site.commits[position];
  return commit.hashed ? commit.id.slice(0, 12) : commit.id;
};

/** The index of the commit among the track's points, or -1. */
function pointOf(track, position) {
  const point = lastAtMost(track.positions, position);
  return track.positions[point] === position ? point : -1;
}

/** The first point at or after the position. A culprit found by bisection may have none of its own. */
const pointFrom = (track, position) => Math.min(lastAtMost(track.positions, position - 1) + 1, track.positions.length - 1);

const versionsAt = (track, point) => track.versions.findLast(([start]) => start <= point)?.[1] ?? {};

function versionChanges(track, fromPoint, toPoint) {
  const [was, now] = [versionsAt(track, fromPoint), versionsAt(track, toPoint)];
  return Object.keys(now)
    .filter((name) => Object.hasOwn(was, name) && was[name] !== now[name])
    .map((name) => `${name} ${was[name]} → ${now[name]}`);
}

/** Whether every word of the query is in the case's label or its hardware's name. */
function matcher(query) {
  const words = (query ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  return (series) => words.every((word) => `${series.label} ${series.named} ${metricName(series.metric)} ${series.track.name}`.toLowerCase().includes(word));
}
