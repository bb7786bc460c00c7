// Showing the view that the address names.

const VIEWS = new Map([["", overview], ["cases", casesView], ["benchmark", benchmarkView], ["compare", compareView]]);
// Aborted when the view is left: its listeners go with it.
let leaving = new AbortController();

async function showView() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const main = document.querySelector("main");
  const { path, params } = currentAddress();
  let content;
  try {
    if (!site) await loadSite();
    if (!signal.aborted) content = await (VIEWS.get(path) ?? overview)(params, signal);
  } catch (error) {
    content = [h("h1", "This view cannot be shown"), h("p.notice.bad", error.message)];
    console.error(error);
  }
  if (signal.aborted) return;
  fill(main, content);
  document.title = `${main.querySelector("h1").textContent} · ${site?.project ?? "kernelwatch"}`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${path === "benchmark" ? "cases" : path}` ? "page" : null;
  }
}

document.addEventListener("keydown", async (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  if (!document.querySelector(".search")) {
    history.pushState(null, "", "#/cases");
    await showView();
  }
  document.querySelector(".search")?.focus();
});

// The browser would restore the scroll position before the view is there, so each entry keeps its own.
history.scrollRestoration = "manual";
const keepScroll = () => history.replaceState({ scrollY }, "");
document.addEventListener("click", keepScroll, true);
// A scroll of the old view can end after the address has changed, and is not the new entry's.
let isLeaving = false;
addEventListener("popstate", () => (isLeaving = true));
document.addEventListener("scrollend", () => isLeaving || keepScroll());

async function arrive() {
  const wanted = history.state?.scrollY ?? 0;
  await showView();
  const isShort = () => document.documentElement.scrollHeight < wanted + innerHeight;
  for (let more; wanted && isShort() && (more = document.querySelector(".rows + .more:not([hidden])")); ) more.click();
  scrollTo(0, wanted);
  isLeaving = false;
}

addEventListener("hashchange", async () => {
  await arrive();
  document.querySelector("main").focus({ preventScroll: true });
});

arrive();
