// Showing the view that the address names, keeping it up to date, and the keys that work in every view.

// `runAt` is the part of the address that names the run, on which the tabs stay.
// A view that `follows` is drawn again as its run goes on.
const VIEWS = new Map(
  Object.entries({
    experiment: { draw: experimentView, runAt: 0, follows: true },
    run: { draw: runView, runAt: 0, follows: true },
    trial: { draw: trialView, runAt: 0 },
    pair: { draw: pairView, runAt: 2 },
    compare: { draw: compareView, runAt: 1 },
    trend: { draw: trendView, runAt: 0 },
    history: { draw: historyView, runAt: 0, follows: true },
  }),
);
const REFRESH_MS = 1500;
const main = document.querySelector("main");
let visits = 0;

function problemView(error) {
  return h("section", { class: "doubt", role: "alert" }, error.message);
}

// An address that names no run is given the page's own, so that a copied link keeps its meaning.
function route() {
  const [path, query] = location.hash.slice(2).split("?");
  const [name, ...parts] = path.split("/").filter(Boolean).map(decodeURIComponent);
  if (!VIEWS.has(name) || parts.length === 0) {
    history.replaceState(null, "", address(VIEWS.get(name)?.runAt === 0 ? name : PAGE.start, PAGE.run));
    return route();
  }
  return { name, parts, query: new URLSearchParams(query), run: parts[VIEWS.get(name).runAt] };
}

function tabs(current, run, { against, experiment, trend_only: trendOnly }) {
  const tab = (text, name, ...parts) =>
    h("a", { href: address(name, ...parts), "aria-current": name === current && "page" }, text);
  if (trendOnly) return [tab("Trend", "trend", run)];
  return [
    experiment && has("experiment", experiment) && tab("Experiment", "experiment", run),
    has("run", run) && tab("Run", "run", run),
    against && has("compare", against, run) && tab("Compare", "compare", against, run),
    tab("History", "history", run),
    tab("Trend", "trend", run),
  ].filter(Boolean);
}

// The view and the header that the address names. History is still offered if the run cannot be read.
async function build() {
  let [nav, which, follows] = [tabs(null, PAGE.run, {}), [], false];
  try {
    const { name, parts, query, run } = route();
    const related = await load("related", run).catch(() => ({}));
    nav = tabs(name, run, related);
    which = [!related.trend_only && run, " ", related.running && badge("in progress", "running")];
    const content = await VIEWS.get(name).draw(parts, query);
    follows = VIEWS.get(name).follows && !PAGE.packs;
    return { nav, which, follows, content };
  } catch (error) {
    return { nav, which, follows, content: problemView(error) };
  }
}

function display({ nav, which, content }) {
  main.replaceChildren(h("div", {}, content));
  document.querySelector("nav").replaceChildren(...nav);
  document.querySelector(".which").replaceChildren(h("span", {}, which));
  document.title = `${main.querySelector("h1")?.textContent ?? "Not found"} · bonsai eval`;
}

function startReading() {
  const target = main.querySelector("[data-target]");
  scrollTo(0, 0);
  if (target) target.tabIndex = -1;
  (target ?? main).focus({ preventScroll: true });
  target?.scrollIntoView();
}

async function show() {
  const [visit, saved] = [++visits, history.state];
  main.ariaBusy = "true";
  layout = saved?.layout ?? newLayout();
  loaded.clear();
  const view = await build();
  if (visit !== visits) return;
  main.ariaBusy = "false";
  display(view);
  startReading();
  if (saved) returnTo(saved);
  if (view.follows && main.querySelector("[data-unfinished]")) follow(visit);
}

// Drawing again would interrupt a click, an open menu or a selection.
function readerIsBusy() {
  const selecting = document.hasFocus() && !getSelection().isCollapsed;
  return selecting || Boolean(main.querySelector(":is(:active, select:open)"));
}

// A large run is asked for less often, so that watching it does not slow it down.
async function follow(visit) {
  let took = 0;
  while (visit === visits && main.querySelector("[data-unfinished]")) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(REFRESH_MS, 10 * took)));
    if (visit !== visits || document.hidden || readerIsBusy()) continue;
    const started = performance.now();
    const stale = document.querySelector(".stale");
    const changed = await reload().then(
      (result) => (stale.replaceChildren(), result),
      (error) => stale.replaceChildren(`Not up to date. ${error.message}`),
    );
    took = performance.now() - started;
    if (!changed || visit !== visits) continue;
    const view = await build();
    if (visit !== visits) return;
    const place = placeOfReader();
    display(view);
    returnTo(place);
  }
  document.querySelector(".stale").replaceChildren();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const search = main.querySelector("input");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
}

// The place is kept with the history's entry, so that Back finds it even after a reload.
function onClick(event) {
  const way = event.target.closest("a");
  if (way) history.replaceState(placeOfReader(way), "");
}

history.scrollRestoration = "manual";
addEventListener("click", onClick);
addEventListener("hashchange", show);
addEventListener("keydown", onKey);
show();
