// An experiment: its answer, pass rate against cost, and the grid of tasks by variants.

const TASK_KINDS = {
  apart: "Tell variants apart",
  passed: "Every variant passes",
  failed: "Every variant fails",
};

const variantLink = ({ name, run }) => (run ? linkIfThere(name, "run", run) : name);
const verdictOf = (variant) => variant.figures.at(-1);
const variantTone = (variant) => VERDICT_TONES[verdictOf(variant).replace(" ", "-")] ?? "control";

function answerView({ header, variants, notes }) {
  const figure = (text, at) => h("td", { class: "figure", "data-name": header[at + 1] }, text);
  const row = (variant) =>
    h(
      "tr",
      {},
      cell(variantLink(variant)),
      variant.figures.slice(0, -1).map(figure),
      cell(badge(verdictOf(variant), variantTone(variant))),
    );
  const list = table("variants stacks", header, variants, row);
  return card("Variants", h("div", { class: "wide" }, list), notes.map((note) => faint(note)));
}

// Against tokens, if no variant's cost is known.
function costPlot({ variants }) {
  const priced = variants.some((variant) => variant.cost_micros != null);
  const [quantity, show] = priced ? ["cost", dollars] : ["tokens", number];
  const format = (value) => show(Math.round(value));
  const points = variants.map((variant) => ({
    name: variant.name,
    tone: variantTone(variant),
    x: priced ? variant.cost_micros : variant.tokens,
    y: variant.percent,
    interval: variant.interval,
  }));
  const label = `Pass rate against ${quantity} per trial`;
  return card(label, scatterPlot({ label, quantity, points, format }));
}

function taskKindsView({ tasks }) {
  function list([kind, title]) {
    const ids = tasks.filter((task) => task.kind === kind).map((task) => task.id);
    const names = h("ul");
    const more = paged(names, ids, (id) => h("li", {}, id), MOST_NAMED);
    const heading = h("h3", {}, `${title} (${number(ids.length)})`);
    return h("div", { class: "kind", "data-kind": kind }, heading, names, more);
  }
  return card(
    "What the tasks show",
    Object.entries(TASK_KINDS).map(list),
    faint("A task tells variants apart if its pass rates differ by 50 points or more, which luck can do."),
  );
}

function pairPlaces(variants, pair) {
  return pair.map(([at, trial]) => ({ name: variants[at].name, run: variants[at].run, trial }));
}

function variantGrid(run, { variants, tasks }) {
  function square(task, { text, tone, pair }, at) {
    const opens = pair && canPair(...pairPlaces(variants, pair));
    const href = Boolean(opens) && address("experiment", run, task.id, at);
    const title = `${task.id}, ${variants[at].name}: ${text}`;
    const attributes = { class: `square ${tone}`, href, title, "aria-label": title };
    return h("td", { "data-name": variants[at].name }, h(href ? "a" : "span", attributes, text));
  }
  const row = (task) => h("tr", { "data-key": task.id }, cell(task.id), task.cells.map((each, at) => square(task, each, at)));
  const grid = table("by-variant stacks", ["Task", ...variants.map(({ name }) => name)], tasks, row);
  return card(
    "Tasks by variants",
    faint("The widest gaps come first. A cell opens one of its trials beside the control's."),
    h("div", { class: "wide" }, grid),
  );
}

async function experimentView([run, taskId, at]) {
  const { experiment: control, running } = await load("related", run);
  const experiment = await load("experiment", control ?? run);
  const pair = experiment.tasks.find((task) => task.id === taskId)?.cells[at]?.pair;
  if (pair) {
    return [
      h("h1", {}, taskId),
      faint(link("Back to the experiment", "experiment", run)),
      await divergenceView(taskId, pairPlaces(experiment.variants, pair), true),
    ];
  }
  return [
    h("h1", {}, experiment.suite, " ", badge(`${experiment.variants.length} variants`, "control")),
    faint(`${experiment.mode} mode · ${number(experiment.tasks.length)} tasks`),
    running
      ? notice("running", "In progress", h("p", { "data-unfinished": true }, "These are the figures so far."))
      : notice(experiment.decided ? "passed" : "doubt", "Answer", h("p", {}, experiment.conclusion)),
    answerView(experiment),
    scoresView(experiment),
    columns(costPlot(experiment), taskKindsView(experiment)),
    variantGrid(run, experiment),
  ];
}
