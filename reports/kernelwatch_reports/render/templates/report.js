// The page reads without this script. It adds the filter, the sorting and copying.
// The address holds the filter, the order and the open case, so a reload or a link restores them.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const filterBox = document.getElementById("filter");
const sortBox = document.getElementById("sort");
const state = () => new URLSearchParams(location.hash.slice(1));

const sections = all(".section:not(.aside)").map((element) => ({
  element,
  link: document.querySelector(`nav a[href="#${element.id}"]`),
  wasOpen: element.open,
  cases: all(".case", element).map((entry) => ({
    entry,
    title: `${entry.querySelector(".name code").textContent} ${entry.dataset.label}`.toLowerCase(),
    params: new Map(JSON.parse(entry.dataset.params).map((pair) => pair.map((s) => s.toLowerCase()))),
    words: `${element.id} ${entry.dataset.words} ${entry.querySelector(".name").textContent}`.toLowerCase(),
  })),
}));
const paramNames = new Set(sections.flatMap(({ cases }) => cases.flatMap(({ params }) => [...params.keys()])));

function remember(name, value) {
  const params = state();
  if (value) params.set(name, value);
  else params.delete(name);
  for (const [key, kept] of [...params]) if (!kept) params.delete(key);
  try {
    history.replaceState(null, "", `#${params}`);
  } catch {
    // A sandboxed frame may not change its address.
  }
}

// A number matches only a whole number: "2" does not find 20.
function patternOf(word) {
  const escaped = word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const before = /^\d/.test(word) ? "(?<![\\d.]|(?<!\\d)[a-z])" : "";
  return new RegExp(before + escaped + (/\d$/.test(word) ? "(?!\\.?\\d)" : ""));
}

// "rows 2" and "rows=2" both ask for that parameter's value.
function testsOf(query) {
  const words = query.toLowerCase().replace(/\s*=\s*/g, "=").split(/\s+/).filter(Boolean);
  const tests = [];
  while (words.length) {
    let word = words.shift().replace(/(?<=.),$/, "");
    if (paramNames.has(word) && /^[-(]?\d/.test(words[0] ?? "")) word += `=${words.shift().replace(/,$/, "")}`;
    const [, name, value] = word.match(/^([^=]+)=(.*)$/) ?? [];
    if (paramNames.has(name)) {
      const pattern = patternOf(value);
      tests.push(({ params }) => params.has(name) && pattern.test(params.get(name)));
    } else {
      const pattern = patternOf(word);
      tests.push(({ title, words }) => pattern.test(title) || (/[a-z]/.test(word) && pattern.test(words)));
    }
  }
  return tests;
}

let applied = "";
function applyFilter() {
  if (filterBox.value === applied) return;
  const tests = testsOf((applied = filterBox.value));
  for (const { element, link, wasOpen, cases } of sections) {
    for (const each of cases) each.entry.hidden = !tests.every((test) => test(each));
    const shown = cases.filter(({ entry }) => !entry.hidden).length;
    const [some, total] = [shown, cases.length].map((count) => count.toLocaleString("en"));
    element.querySelector(".count").textContent = tests.length ? `${some} of ${total}` : total;
    link.querySelector("b").textContent = some;
    element.hidden = link.hidden = !shown;
    element.open = wasOpen || tests.length > 0;
  }
  document.getElementById("no-match").hidden = sections.some(({ element }) => !element.hidden);
}

const ORDERS = {
  "": () => 0,
  worst: ({ slowdown }) => -slowdown,
  best: ({ slowdown }) => +slowdown,
  name: ({ rank }) => +rank,
  longest: ({ seconds }) => -seconds,
};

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
  if (element.hidden) {
    filterBox.value = "";
    applyFilter();
    remember("filter", "");
  }
  element.open = element.closest(".section").open = true;
  element.scrollIntoView();
}

function restore() {
  const params = state();
  filterBox.value = params.get("filter") ?? "";
  sortBox.value = Object.hasOwn(ORDERS, params.get("sort")) ? params.get("sort") : "";
  applyFilter();
  applySort();
  const entry = document.getElementById(`case=${params.get("case")}`);
  if (entry && !entry.hidden) reveal(entry);
}

// A link within the page keeps the filter and the order, and Back returns to where it was followed.
function follow(event) {
  const target = document.getElementById(event.target.closest("a[href^='#']")?.getAttribute("href").slice(1));
  if (!target || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (target.matches(".case")) {
    try {
      history.pushState(null, "", location.href);
    } catch {
      // As in `remember`.
    }
    remember("case", target.id.slice("case=".length));
  }
  reveal(target);
}

function noteOpenCase(event) {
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
  all(".case[open]").forEach(drawIfOpen);
  for (const handler of [follow, noteOpenCase, copy]) document.addEventListener("click", handler);
  filterBox.addEventListener("input", () => (applyFilter(), remember("filter", filterBox.value)));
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
