// Fetching a view's data, and showing the view that the address names.

const DATA = JSON.parse(document.getElementById("data").textContent);
const VIEWS = new Map(Object.entries({ run: runView, trial: trialView, compare: compareView, history: historyView }));
const main = document.querySelector("main");

const has = (...parts) => !DATA.views || Object.hasOwn(DATA.views, parts.join("/"));

async function load(...parts) {
  if (!DATA.views) {
    const response = await fetch(parts.map(encodeURIComponent).join("/"));
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }
  if (!has(...parts)) throw new Error("This file leaves that out, to stay small. Run bonsai eval view on the run's folder to see everything.");
  const bytes = Uint8Array.from(atob(DATA.views[parts.join("/")]), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const problemView = (error) => h("section", { class: "doubt", role: "alert" }, error.message);

async function viewAt(hash) {
  const [path, query] = hash.slice(2).split("?");
  const [name, ...parts] = path.split("/").map(decodeURIComponent);
  return [name, await (VIEWS.get(name) ?? (() => runView([DATA.run], new URLSearchParams())))(parts, new URLSearchParams(query))];
}

async function show() {
  const hash = location.hash;
  const [name, content] = await viewAt(hash).catch((error) => ["", problemView(error)]);
  if (hash !== location.hash) return;
  const tabs = [["Run", "run", DATA.run], DATA.against && ["Compare", "compare", DATA.against, DATA.run], ["History", "history"]];
  const tab = ([text, ...parts]) => fill(link(text, ...parts), { "aria-current": parts[0] === (name || "run") && "page" }, []);
  document.querySelector("nav").replaceChildren(...tabs.filter(Boolean).map(tab));
  main.replaceChildren(h("div", {}, content));
  document.title = `${main.querySelector("h1")?.textContent ?? "Not found"} · bonsai eval`;
  main.focus({ preventScroll: true });
  const marked = hash.split("/").length > 4 && main.querySelector(".marked");
  if (marked) marked.scrollIntoView();
  else scrollTo(0, 0);
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
show();
