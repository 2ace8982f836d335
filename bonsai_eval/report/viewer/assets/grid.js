// The grid of tasks by repetitions, with its filter and search.

// Worst first.
const SIGNS = { failed: "✕", inconclusive: "?", missing: "·", passed: "✓" };
const MOST_SQUARES = 30;
const SQUARES_IN_NARROW_COLUMN = 5;
const FILTERS = {
  all: { name: "All tasks", keeps: () => true },
  failed: { name: "Failed", keeps: (task) => ended(task, "failed") },
  flaky: { name: "Flaky", keeps: (task) => ended(task, "failed") && ended(task, "passed") },
  unscored: {
    name: "Inconclusive or missing",
    keeps: (task) => ended(task, "inconclusive") || ended(task, "missing"),
  },
  passed: { name: "Passed", keeps: (task) => task.trials.every((trial) => trial.outcome === "passed") },
};

const ended = (task, outcome) => task.trials.some((trial) => trial.outcome === outcome);
const worstOutcome = (task) => Object.keys(SIGNS).find((outcome) => ended(task, outcome));

function worstFirst(items, outcomeOf) {
  const groups = Object.groupBy(items, outcomeOf);
  return Object.keys(SIGNS).flatMap((outcome) => groups[outcome] ?? []);
}

// A task's name links to its worst trial.
function taskLink(run, task) {
  const finished = task.trials.filter((trial) => trial.id);
  const [trial] = worstFirst(finished, (each) => each.outcome);
  return trial ? linkIfThere(task.id, "trial", run, trial.id) : task.id;
}

function square(run, { id, outcome, repetition }) {
  const title = `Repetition ${repetition}: ${outcome}`;
  const href = Boolean(id) && has("trial", run, id) && address("trial", run, id);
  const attributes = { class: `square ${outcome}`, href, title, "aria-label": title };
  return h(href ? "a" : "span", attributes, SIGNS[outcome]);
}

function squares(run, task) {
  const trials = task.trials.map((trial, at) => ({ ...trial, repetition: at + 1 }));
  const render = (trial) => square(run, trial);
  if (trials.length <= MOST_SQUARES) return trials.map(render);
  const list = h("div");
  const ordered = worstFirst(trials, (trial) => trial.outcome);
  return [list, paged(list, ordered, render, MOST_SQUARES)];
}

function taskRow(run, task) {
  const cause = h("td", { class: "cause" }, task.cause);
  return h("tr", {}, cell(taskLink(run, task)), cell(squares(run, task)), cause);
}

// Up and down go from the search box through the tasks' names.
function moveInGrid(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || event.target.matches("select")) return;
  const stops = [...event.currentTarget.querySelectorAll("input, td:first-child a")];
  const here = event.target.closest("tr")?.querySelector("a") ?? event.target;
  if (!stops.includes(here)) return;
  event.preventDefault();
  stops[stops.indexOf(here) + step]?.focus();
}

function gridView(run, unsorted, query) {
  const tasks = worstFirst(unsorted, worstOutcome);
  const search = h("input", {
    type: "search",
    placeholder: "Search tasks and causes ( / )",
    "aria-label": "Search",
    value: query.get("q"),
    oninput: onChange,
  });
  const options = Object.entries(FILTERS).map(([value, { name }]) =>
    h("option", { value, selected: value === query.get("show") }, name),
  );
  const filter = h("select", { "aria-label": "Filter", onchange: onChange }, options);
  const tally = h("span", { class: "faint", role: "status" });
  const results = h("div");
  const kind = tasks[0].trials.length > SQUARES_IN_NARROW_COLUMN ? "grid stacks many" : "grid stacks";

  function narrow() {
    const text = search.value.trim().toLowerCase();
    const matches = (task) => `${task.id} ${task.cause}`.toLowerCase().includes(text);
    const found = tasks.filter(FILTERS[filter.value].keeps).filter(matches);
    const grid = table(kind, ["Task", "Trials", "Cause"], found, (task) => taskRow(run, task));
    results.replaceChildren(...(found.length ? grid : [faint("No task matches.")]));
    tally.textContent = `${number(found.length)} of ${number(tasks.length)}`;
  }

  function onChange() {
    narrow();
    const state = new URLSearchParams({ show: filter.value, q: search.value });
    history.replaceState(null, "", `${address("run", run)}?${state}`);
  }

  narrow();
  const controls = h("div", { class: "controls" }, search, filter, tally);
  const holdsAll = tasks.every((task) => task.trials.every(({ id }) => !id || has("trial", run, id)));
  return card(
    "Tasks",
    h("div", { onkeydown: moveInGrid }, controls, results),
    !holdsAll &&
      faint("This file holds only some trials. ", code("bonsai eval view"), " on the run has them all."),
  );
}
