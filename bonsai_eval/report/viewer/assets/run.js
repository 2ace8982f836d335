// A run: its verdict and why, and the grid of tasks by repetitions.

const SIGNS = { failed: "✕", inconclusive: "?", missing: "·", passed: "✓" };
const outcomesOf = (task) => task.cells.map((cell) => cell?.[1] ?? "missing");
const FILTERS = {
  "All tasks": () => true,
  Failed: (outcomes) => outcomes.includes("failed"),
  Flaky: (outcomes) => outcomes.includes("failed") && outcomes.includes("passed"),
  "Inconclusive or missing": (outcomes) => outcomes.includes("inconclusive") || outcomes.includes("missing"),
  Passed: (outcomes) => outcomes.every((outcome) => outcome === "passed"),
};
const worstOf = (task) => Object.keys(SIGNS).findIndex((outcome) => outcomesOf(task).includes(outcome));
const tellingTrial = (task) => (task.cells.find((cell) => cell && cell[1] !== "passed") ?? task.cells[0])?.[0];

function taskLink(run, task) {
  const trial = tellingTrial(task);
  return trial ? link(task.id, "trial", run, trial) : task.id;
}

function taskRow(run, task) {
  const cells = task.cells.map((cell, at) => {
    const outcome = cell?.[1] ?? "missing";
    const title = `Repetition ${at + 1}: ${outcome}`;
    const href = cell && address("trial", run, cell[0]);
    return h(cell ? "a" : "span", { class: `cell ${outcome}`, href, title, "aria-label": title }, SIGNS[outcome]);
  });
  return h("tr", {}, h("td", {}, taskLink(run, task)), h("td", {}, cells), h("td", { class: "cause" }, task.reason));
}

function gridView(id, run, query) {
  const tasks = run.tasks.map((task) => [worstOf(task), task]).sort((a, b) => a[0] - b[0]).map(([, task]) => task);
  const search = h("input", { type: "search", placeholder: "Search tasks and causes ( / )", "aria-label": "Search", value: query.get("q"), oninput: narrow });
  const options = Object.keys(FILTERS).map((name) => h("option", { selected: name === query.get("show") }, name));
  const filter = h("select", { "aria-label": "Filter", onchange: narrow }, options);
  const [tally, results] = [h("span", { class: "faint", role: "status" }), h("div")];
  function narrow(event) {
    const text = search.value.toLowerCase();
    const found = tasks.filter((task) => FILTERS[filter.value](outcomesOf(task)) && `${task.id} ${task.reason}`.toLowerCase().includes(text));
    const grid = table("grid stacks", ["Task", "Repetitions", "Cause"], []);
    results.replaceChildren(grid, paged(grid.tBodies[0], found, (task) => taskRow(id, task)));
    tally.textContent = `${number(found.length)} of ${number(tasks.length)}`;
    if (event) history.replaceState(null, "", `${address("run", id)}?${new URLSearchParams({ show: filter.value, q: search.value })}`);
  }
  narrow();
  return card("Tasks", h("div", { class: "controls" }, search, filter, tally), results);
}

function gateView(id, run) {
  const tasks = new Map(run.tasks.map((task) => [task.id, task]));
  const linked = (text) => text.split(/([\w-]+(?:\.[\w-]+)*)/).map((word) => (tasks.has(word) ? taskLink(id, tasks.get(word)) : word));
  return h(
    "section",
    { class: run.gate.passed ? "passed" : "failed" },
    h("h2", {}, run.gate.passed ? "The gate passed" : "The gate failed"),
    run.gate.findings.map((finding) => h("p", {}, linked(finding))),
    faint(`Baseline: ${run.gate.source}`),
  );
}

async function runView([id], query) {
  const run = await load("run", id);
  const tone = run.verdict === "passed" ? "passed" : run.verdict.includes("failed") ? "failed" : "doubt";
  return [
    h("h1", {}, run.suite, " ", badge(run.verdict, tone)),
    faint(`${who(run)} · ${run.mode} · sandbox ${run.sandbox} · ${id}`),
    run.lines.map((line) => h("p", {}, line)),
    run.stopped && h("section", { class: "doubt" }, `Stopped early: ${run.stopped}`),
    run.gate && gateView(id, run),
    gridView(id, run, query),
  ];
}
