// The page reads without this script. It adds the filter, the sorting and copying.
// The address holds the filter, the order and the open case, so a reload or a link restores them.
// The folds are kept in the browser's history.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const filterBox = document.getElementById("filter");
const sortBox = document.getElementById("sort");
const state = () => new URLSearchParams(location.hash.slice(1));

const chips = all("nav a").map((link) => ({ link, topic: link.hash.slice(1) }));
const folds = all("details");

/** All that the page says of a case, but for its name and its facts. */
function wordsOf(entry, topics) {
  const titles = chips.filter(({ topic }) => topics.includes(topic)).map(({ link }) => link.lastChild);
  const shown = [...titles, ...all(".name > :not(code), .figure, .change, .speedups span, .differences span", entry)];
  return [entry.dataset.words, ...shown.filter((node) => !node.matches("th")).map((node) => node.textContent)].join("\n").toLowerCase();
}

const sections = all(".section:not(.aside)").map((element) => ({
  element,
  wasOpen: element.open,
  cases: all(".case", element).map((entry) => ({
    entry,
    title: entry.querySelector(".name code").textContent.toLowerCase(),
    label: entry.dataset.label.toLowerCase(),
    params: new Map(JSON.parse(entry.dataset.params).map((pair) => pair.map((s) => s.toLowerCase()))),
    topics: entry.dataset.topics.split(" "),
  })),
}));
const everyCase = sections.flatMap(({ cases }) => cases);
const paramNames = new Set(everyCase.flatMap(({ params }) => [...params.keys()]));
const says = (each, pattern) => pattern.test((each.words ??= wordsOf(each.entry, each.topics)));

function changeHistory(method, ...parameters) {
  try {
    history[method](...parameters);
  } catch {
    // A sandboxed frame may not change its address.
  }
}

function remember(name, value) {
  const params = state();
  if (value) params.set(name, value);
  else params.delete(name);
  for (const [key, kept] of [...params]) if (!kept) params.delete(key);
  changeHistory("replaceState", history.state, "", `#${params}`);
}

/** A click opens or closes its fold only after its handlers have run. */
function rememberFolds() {
  setTimeout(() => {
    if (!filterBox.value) for (const section of sections) section.wasOpen = section.element.open;
    const isOpen = (fold) => sections.find(({ element }) => element === fold)?.wasOpen ?? fold.open;
    changeHistory("replaceState", { folds: folds.length, open: folds.flatMap((fold, n) => (isOpen(fold) ? [n] : [])) }, "");
  });
}

function restoreFolds() {
  // The file may have been written anew since.
  if (history.state?.folds !== folds.length) return;
  const open = new Set(history.state.open);
  folds.forEach((fold, n) => (fold.open = open.has(n)));
  for (const section of sections) section.wasOpen = section.element.open;
}

// A number matches only a whole number: "2" does not find 20.
function patternOf(word) {
  const escaped = word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const before = /^\d/.test(word) ? "(?<![\\d.]|(?<!\\d)[a-z])" : "";
  return new RegExp(before + escaped + (/\d$/.test(word) ? "(?!\\.?\\d)" : ""));
}

// "rows 2" and "rows=2" ask for that parameter's value, or for a setting such as "ROWS 64 → 2".
// A metric's name is one word, and "is:output" asks for what that chip counts.
function testsOf(query) {
  const words = query.toLowerCase().replace(/\s*=\s*/g, "=").split(/\s+/).filter(Boolean);
  const phrases = JSON.parse(filterBox.dataset.phrases);
  const tests = [];
  while (words.length) {
    const phrase = phrases.find((name) => `${words.join(" ")} `.startsWith(`${name} `));
    const word = words.splice(0, phrase?.split(" ").length ?? 1).join(" ").replace(/(?<=.),$/, "");
    const isPair = /^\w+$/.test(word) && /^[-(]?\d/.test(words[0] ?? "");
    const [, name, value] = (isPair ? `${word}=${words.shift().replace(/,$/, "")}` : word).match(/^([^=]+)=(.*)$/) ?? [];
    if (word.startsWith("is:")) tests.push(({ topics }) => topics.includes(word.slice(3)));
    else if (name) tests.push(pairTest(name, value));
    else tests.push(wordTest(word));
  }
  return tests;
}

function pairTest(name, value) {
  const pattern = patternOf(value);
  const setting = new RegExp(`${patternOf(name).source}[\\s:=(]+(\\S+\\s→\\s)?${pattern.source}`);
  const apart = [name, value].map(wordTest);
  const isParam = ({ params }) => params.has(name) && pattern.test(params.get(name));
  return (each) => says(each, setting) || (paramNames.has(name) ? isParam(each) : apart.every((test) => test(each)));
}

// A bare number is a size, and not any figure. The label that -b matches is not shown, so it takes more than a word.
function wordTest(word) {
  const pattern = patternOf(word);
  return (each) => pattern.test(each.title) || (/[_.()']/.test(word) && pattern.test(each.label)) || (/\D/.test(word) && says(each, pattern));
}

let applied = "";
function applyFilter() {
  if (filterBox.value === applied) return;
  const tests = testsOf((applied = filterBox.value));
  for (const { element, wasOpen, cases } of sections) {
    for (const each of cases) each.entry.hidden = !tests.every((test) => test(each));
    const shown = cases.filter(({ entry }) => !entry.hidden).length;
    const [some, total] = [shown, cases.length].map((count) => count.toLocaleString("en"));
    element.querySelector(".count").textContent = tests.length ? `${some} of ${total}` : total;
    element.hidden = !shown;
    element.open = wasOpen || tests.length > 0;
  }
  for (const { link, topic } of chips) {
    const count = everyCase.filter(({ entry, topics }) => !entry.hidden && topics.includes(topic)).length;
    link.firstChild.textContent = count.toLocaleString("en");
    link.hidden = !count;
  }
  document.getElementById("no-match").hidden = sections.some(({ element }) => !element.hidden);
}

const ORDERS = {
  "": () => 0,
  worst: ({ harm }) => +harm,
  best: ({ harm }) => -harm,
  name: ({ rank }) => +rank,
  longest: ({ seconds }) => -seconds,
};

const addressed = () => document.getElementById(`case=${state().get("case")}`);

function setFilter(query) {
  filterBox.value = query;
  applyFilter();
  remember("filter", query);
}

let sorted = "";
function applySort() {
  if (sortBox.value === sorted) return;
  const key = ORDERS[(sorted = sortBox.value)];
  for (const { element, cases } of sections) {
    const entries = cases.map(({ entry }) => entry).sort((a, b) => key(a.dataset) - key(b.dataset));
    for (const entry of entries) element.append(entry);
  }
}

function reveal(element) {
  if (element.hidden) setFilter("");
  element.open = element.closest(".section").open = true;
  element.scrollIntoView();
  rememberFolds();
}

function restore() {
  const params = state();
  filterBox.value = params.get("filter") ?? "";
  sortBox.value = Object.hasOwn(ORDERS, params.get("sort")) ? params.get("sort") : "";
  applyFilter();
  applySort();
  const entry = addressed();
  document.getElementById("no-case").hidden = !params.get("case") || Boolean(entry);
  if (entry && !entry.hidden) reveal(entry);
}

// A link within the page keeps the filter and the order, and Back returns to where it was followed.
function follow(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey) return;
  const id = link.getAttribute("href").slice(1);
  const target = document.getElementById(id);
  event.preventDefault();
  // Some of a chip's cases stand in other sections, under a worse finding.
  if (everyCase.some(({ entry, topics }) => topics.includes(id) && !target?.contains(entry))) return setFilter(`is:${id}`);
  if (target.matches(".case")) {
    changeHistory("pushState", history.state, "", location.href);
    remember("case", id.slice("case=".length));
  }
  reveal(target);
}

function noteOpenCase(event) {
  if (event.target.closest("summary")) rememberFolds();
  const entry = event.target.closest(".case > summary")?.parentElement;
  const address = entry?.id.slice("case=".length);
  if (entry && !entry.open) remember("case", address);
  else if (entry && state().get("case") === address) remember("case", "");
}

function drawIfOpen(entry) {
  const figure = entry.matches(".case[open]") && entry.querySelector("figure[data-samples]");
  if (figure) drawSamples(figure);
}

async function copy(event) {
  const button = event.target.closest("button.copy");
  if (!button) return;
  const command = button.parentElement.querySelector("pre");
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(command);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.documentElement.classList.add("scripted");
if (sections.length) {
  // `toggle` does not bubble, so it is caught on its way down.
  document.addEventListener("toggle", (event) => drawIfOpen(event.target), true);
  restoreFolds();
  all(".case[open]").forEach(drawIfOpen);
  for (const handler of [follow, noteOpenCase, copy]) document.addEventListener("click", handler);
  filterBox.addEventListener("input", () => {
    setFilter(filterBox.value);
    // Afterwards, since the browser first scrolls to the caret.
    if (!filterBox.value && addressed()?.open) requestAnimationFrame(() => reveal(addressed()));
  });
  sortBox.addEventListener("change", () => (applySort(), remember("sort", sortBox.value)));
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== filterBox) {
      event.preventDefault();
      filterBox.focus();
    }
  });
  addEventListener("hashchange", restore);
  restore();
}
