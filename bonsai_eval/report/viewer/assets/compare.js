// Two runs: the tasks that changed, and one of them side by side where its trials diverge.

const KIND_TONES = {
  broken: "failed",
  flaky: "doubt",
  fixed: "passed",
  unscored: "missing",
  edited: "missing",
};
const VERDICT_TONES = { worse: "failed", better: "passed", "within-noise": "missing", inconclusive: "doubt" };
const MOST_NAMED = 50;
const WHERE_ELSE = ", so look at the replies, the graders, the budgets and the fixture";

// A figure stays on one line, but a range or a count with a remark may wrap.
const rangeCell = (text) => h("td", { class: /^between|\(/.test(text) ? "phrase" : "figure" }, text);

// One side of a comparison, starting a step before the divergence for context.
function sideView(name, place, trial, other, step) {
  const diverged = step != null;
  const entries = trial.transcript.filter((entry) => !diverged || entry.step >= step - 1);
  const otherLines = diverged && linesOfStep(other.transcript, step);
  return card(
    [`${name}: `, link(place.at(-1), ...place), " ", badge(trial.outcome)],
    transcriptView(entries, { place, markedStep: step, otherLines }),
  );
}

const divergenceAddress = (a, b) => ["divergence", a.run, b.run, a.trial, b.trial];

// Each of the two `sides` has a name, a run and a trial.
async function divergenceView(taskId, sides, scroll) {
  const places = sides.map(({ run, trial }) => ["trial", run, trial]);
  const [{ step, part }, ...trials] = await Promise.all([
    load(...divergenceAddress(...sides)),
    ...places.map((place) => load(...place)),
  ]);
  const why = trials[0].outcome === trials[1].outcome ? "" : WHERE_ELSE;
  const where = part ? `the trials part at step ${step}, in ${part}` : `the trials took the same steps${why}`;
  const reasons = sides.map(({ name }, at) => trials[at].gists.map((gist) => h("p", {}, `${name}: ${gist}`)));
  return h(
    "div",
    { "data-target": scroll },
    notice("doubt", `${taskId}: ${where}`, reasons),
    columns(sides.map(({ name }, at) => sideView(name, places[at], trials[at], trials[1 - at], step))),
  );
}

function figuresView({ figures, power }) {
  const row = ([name, a, b, change]) => h("tr", {}, cell(name), rangeCell(a), rangeCell(b), cell(change));
  return card("Figures", table("figures", ["", "A", "B", "Change"], figures, row), faint(power));
}

function moversView({ movers }) {
  const row = ([task, ...figures]) => h("tr", {}, cell(task), figures.map((text) => figureCell(text)));
  const list = table("movers", ["Task", "Per trial", "A", "B", "Change"], movers, row);
  return movers.length > 0 && card("Tasks whose spending moved most", h("div", { class: "scrolls" }, list));
}

function onlyIn(name, ids) {
  const more = ids.length > MOST_NAMED && ` and ${number(ids.length - MOST_NAMED)} more`;
  return (
    ids.length > 0 && faint(`Only in ${name}, and not compared: ${ids.slice(0, MOST_NAMED).join(", ")}`, more)
  );
}

function changedTasksView(a, b, comparison, opened) {
  const { tasks } = comparison;
  function row(task) {
    const opens = task.pair && has("divergence", a, b, ...task.pair);
    return h(
      "tr",
      { "aria-current": task === opened && "true" },
      cell(opens ? link(task.id, "compare", a, b, task.id) : task.id),
      cell(badge(task.kind, KIND_TONES[task.kind])),
      rangeCell(task.a),
      rangeCell(task.b),
    );
  }
  const list = table("changed", ["Task", "Change", "A", "B"], tasks, row, tasks.indexOf(opened) + PAGE_SIZE);
  return card(
    `Tasks whose results changed (${number(tasks.length)})`,
    tasks.length ? h("div", { class: "scrolls" }, list) : faint("None."),
    onlyIn("A", comparison.only_in_a),
    onlyIn("B", comparison.only_in_b),
  );
}

async function compareView([a, b, chosen]) {
  const comparison = await load("compare", a, b);
  const { verdict } = comparison;
  const opened = comparison.tasks.find((task) => task.pair && (!chosen || task.id === chosen));
  const sides = opened?.pair.map((trial, at) => ({ name: "AB"[at], run: [a, b][at], trial }));
  const runLine = (name, id, identity) =>
    faint(`${name}: `, linkIfThere(id, "run", id), ` · ${who(identity)}`);
  // A small suite can lose a whole task and still be within noise.
  const broken = comparison.tasks.filter((task) => task.kind === "broken").length;
  const badges = [
    badge(`score ${verdict.replace("-", " ")}`, VERDICT_TONES[verdict]),
    broken > 0 && [" ", badge(`${number(broken)} broken`, "failed")],
  ];
  return [
    h("h1", {}, "Comparison ", badges),
    runLine("A, before", a, comparison.a),
    runLine("B, after", b, comparison.b),
    columns(figuresView(comparison), changedTasksView(a, b, comparison, opened)),
    moversView(comparison),
    opened && (await divergenceView(opened.id, sides, Boolean(chosen)).catch(problemView)),
    !opened && chosen && faint(`${chosen} has no trial that passed in A to set beside a new failure in B.`),
  ];
}

async function pairView([runA, trialA, runB, trialB]) {
  const sides = [
    { name: "A", run: runA, trial: trialA },
    { name: "B", run: runB, trial: trialB },
  ];
  return [h("h1", {}, "Side by side"), await divergenceView(trialB, sides, true)];
}
