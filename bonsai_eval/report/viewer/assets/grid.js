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

// A task's name links to its worst trial. Without one it can still be reached by the arrow keys.
function taskLink(run, task, trials = task.trials) {
  const openable = trials.filter((trial) => trial.id);
  const [trial] = worstFirst(openable, (each) => each.outcome);
  if (trial && has("trial", run, trial.id)) return link(task.id, "trial", run, trial.id);
  return h("span", { class: "name", tabindex: -1 }, task.id);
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
  const list = h("div", { "data-list": `trials of ${task.id}` });
  const sorted = worstFirst(trials, (trial) => trial.outcome);
  return [list, paged(list, sorted, render, MOST_SQUARES)];
}

// A row found by one of its reasons shows that reason, and opens a trial that has it.
function taskRow(run, task, sought) {
  const byName = [task.id, ...task.tags].some(sought);
  const at = byName ? -1 : task.reasons.findIndex(sought);
  const trials = task.trials.filter((trial) => at < 0 || trial.reasons?.includes(at));
  const line = task.reasons[at]?.split("\n").find(sought);
  const tags = task.tags.map((tag) => [" ", h("span", { class: "tag" }, tag)]);
  return h(
    "tr",
    { "data-key": task.id },
    cell(taskLink(run, task, trials), tags),
    cell(squares(run, task)),
    h("td", { class: "cause" }, line || task.cause),
  );
}

// Up and down go from the search box through the tasks' names, and on into the next page.
function moveInGrid(event) {
  const down = event.key === "ArrowDown";
  if (!(down || event.key === "ArrowUp") || event.target.matches("select")) return;
  const grid = event.currentTarget;
  const row = event.target.closest("tr");
  if (!row && !event.target.matches("input")) return;
  event.preventDefault();
  const next = down ? (row ? row.nextElementSibling : grid.querySelector("tbody tr")) : row?.previousElementSibling;
  if (next) next.querySelector("a, .name").focus();
  else if (down) grid.querySelector("table + button:not([hidden])")?.click();
  else grid.querySelector("input").focus();
}

// While a run goes on, its rows stay where the reader first saw them.
function ordered(tasks, running) {
  const sorted = worstFirst(tasks, worstOutcome);
  if (running) layout.order ??= new Map(sorted.map((task, at) => [task.id, at]));
  return layout.order ? sorted.sort((a, b) => layout.order.get(a.id) - layout.order.get(b.id)) : sorted;
}

function gridView(run, { tasks: unsorted, running }, query) {
  const tasks = ordered(unsorted, running);
  const search = h("input", {
    type: "search",
    placeholder: "Search tasks, tags and reasons ( / )",
    "aria-label": "Search",
    value: query.get("q"),
    dir: "auto",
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
    const sought = (words) => words.toLowerCase().includes(text);
    const matches = (task) => [task.id, task.cause, ...task.tags, ...task.reasons].some(sought);
    const found = tasks.filter(FILTERS[filter.value].keeps).filter(matches);
    const grid = table(kind, ["Task", "Trials", "Cause"], found, (task) => taskRow(run, task, sought));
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
