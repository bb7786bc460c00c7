// Numbers, written as the reports write them.

const NO_VALUE = "–";
const perSecond = (symbol) => [1e12, 1e9, 1e6, 1e3, 1].map((size, n) => [size, `${["T", "G", "M", "k", ""][n]}${symbol}`]);
const SCALES = new Map([
  ["seconds", [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]]],
  ["bytes", [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]]],
  ["B/s", perSecond("B/s")],
  ["FLOP/s", perSecond("FLOP/s")],
]);
const THREE_DIGITS = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric", timeZone: "UTC" });

function unitScale(value, unit) {
  const scales = SCALES.get(unit);
  if (!scales) return [1, unit == null || unit === "unit" ? "" : unit];
  return scales.find(([size]) => (Math.abs(value) || 1) >= size * 0.9995) ?? scales.at(-1);
}

function formatNumber(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  return (size >= 100 || size === 0 ? WHOLE : THREE_DIGITS).format(value);
}

function formatValue(value, unit) {
  if (value === -Infinity) return "failed";
  if (value === Infinity) return "skipped";
  if (!Number.isFinite(value)) return NO_VALUE;
  const [size, symbol] = unitScale(value, value === 1 && !SCALES.has(unit) ? unit?.replace(/^([a-z]{4,})s$/, "$1") : unit);
  const isCount = !SCALES.has(unit) && unit !== "%" && Number.isInteger(value) && Math.abs(value) < 1e15;
  return `${isCount ? WHOLE.format(value) : formatNumber(value / size)}${unit === "%" ? "" : " "}${symbol}`.trim();
}

const formatFactor = (factor) => `${factor < 10 ? factor.toFixed(2) : formatNumber(factor)}x`;
const formatDate = (commit) => (commit.date > 0 && commit.date < 1e11 ? DAY.format(commit.date * 1000) : "no date");
const countOf = (count, noun) => `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** How much worse `after` is, as a logarithm: negative is better, infinite where there is no ratio. */
function worsening(before, after, rising) {
  if (!Number.isFinite(before) || !Number.isFinite(after)) return NaN;
  if (before === after) return 0;
  const rise = before > 0 && after > 0 ? Math.log(after / before) : Math.sign(after - before) * Infinity;
  return rising ? -rise : rise;
}

function formatChange(amount, { unit, rising, timed }) {
  if (Number.isNaN(amount)) return NO_VALUE;
  if (Math.abs(amount) < 0.005) return "1.00x";
  const words = unit === "bytes" && !rising ? ["larger", "smaller"] : timed ? ["slower", "faster"] : ["worse", "better"];
  const word = words[amount > 0 ? 0 : 1];
  return Number.isFinite(amount) ? `${formatFactor(Math.exp(Math.abs(amount)))} ${word}` : word;
}

/** "bad" or "good" for a change beyond the threshold, else "flat". */
const toneOf = (amount, threshold) => (Math.abs(amount) >= Math.log1p(threshold) ? (amount > 0 ? "bad" : "good") : "flat");
