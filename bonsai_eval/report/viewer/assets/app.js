// Showing the view that the address names, and the keys that work in every view.

const VIEWS = new Map(
  Object.entries({
    experiment: experimentView,
    run: runView,
    trial: trialView,
    compare: compareView,
    history: historyView,
  }),
);
const main = document.querySelector("main");
// The link last followed from each address, so that going back returns to the same place.
const leftBy = new Map();

function problemView(error) {
  return h("section", { class: "doubt", role: "alert" }, error.message);
}

async function viewAt(hash) {
  const [path, query] = hash.slice(2).split("?");
  const [name, ...parts] = path.split("/").map(decodeURIComponent);
  if (VIEWS.has(name)) return VIEWS.get(name)(parts, new URLSearchParams(query));
  return PAGE.start === "run" ? runView([PAGE.run], new URLSearchParams()) : experimentView([]);
}

function tabs(hash) {
  const current = hash.split("/")[1] || PAGE.start;
  const tab = (text, name, ...parts) =>
    h("a", { href: address(name, ...parts), "aria-current": name === current && "page" }, text);
  const comparable = PAGE.against && has("compare", PAGE.against, PAGE.run);
  return [
    PAGE.experiment && tab("Experiment", "experiment"),
    tab("Run", "run", PAGE.run),
    comparable && tab("Compare", "compare", PAGE.against, PAGE.run),
    tab("History", "history"),
  ].filter(Boolean);
}

function placeReader(hash) {
  const target = main.querySelector("[data-target]");
  const way = [...main.querySelectorAll("a")].find((each) => each.hash === leftBy.get(hash));
  leftBy.delete(hash);
  scrollTo(0, 0);
  if (way) {
    way.focus();
  } else if (target) {
    target.tabIndex = -1;
    target.focus({ preventScroll: true });
    target.scrollIntoView();
  } else {
    main.focus({ preventScroll: true });
  }
}

async function show() {
  const hash = location.hash;
  main.ariaBusy = "true";
  const content = await viewAt(hash).catch(problemView);
  if (hash !== location.hash) return;
  main.ariaBusy = "false";
  main.replaceChildren(h("div", {}, content));
  document.querySelector("nav").replaceChildren(...tabs(hash));
  document.title = `${main.querySelector("h1")?.textContent ?? "Not found"} · bonsai eval`;
  placeReader(hash);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const search = main.querySelector("input");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
}

main.addEventListener("click", (event) => leftBy.set(location.hash, event.target.closest("a")?.hash));
addEventListener("hashchange", show);
addEventListener("keydown", onKey);
show();
