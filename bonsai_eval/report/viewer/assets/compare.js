// Two runs and the tasks that changed, and any two trials side by side, opened where they differ.

const KIND_TONES = {
  broken: "failed",
  flaky: "doubt",
  fixed: "passed",
  unscored: "missing",
  edited: "missing",
};
const VERDICT_TONES = { worse: "failed", better: "passed", "within-noise": "missing", inconclusive: "doubt" };
const MOST_NAMED = 50;
const TASKS_LISTED = 20;
const WHERE_ELSE = ", so look at the replies, the graders, the budgets and the fixture";

// A figure stays on one line, but a range or a count with a remark may wrap.
const rangeCell = (text) => h("td", { class: /^between|\(/.test(text) ? "phrase" : "figure" }, text);

const COMPARED_ROLES = ["system", "prompt", "user", "assistant", "reply"];
const ROWS_AFTER_THE_DIFFERENCE = 30;

// Two transcripts as rows, each with an entry or null for either side. Entries pair up by step and role.
function rowsOf(trials) {
  const rows = new Map();
  for (const [side, { transcript }] of trials.entries()) {
    const seen = new Map();
    for (const entry of transcript) {
      const kind = `${entry.step} ${entry.role}`;
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      const key = `${kind} ${seen.get(kind)}`;
      if (!rows.has(key)) rows.set(key, { step: entry.step, role: entry.role, entries: [null, null] });
      rows.get(key).entries[side] = entry;
    }
  }
  const rank = ({ step, role }) => (step && role === "assistant" ? -1 : COMPARED_ROLES.indexOf(role) >>> 0);
  return [...rows.values()].sort((a, b) => a.step - b.step || rank(a) - rank(b));
}

// In what a row's two sides differ, if they do. The model's commentary never counts. A command's output is
// full of timings, and a system prompt of dates and paths, so those count only if `strictly`.
// Keep this in step with first_divergence in analysis/compare.py.
function partOf({ role, entries: [a, b] }, strictly) {
  if (!COMPARED_ROLES.includes(role)) return null;
  if (role === "system") return strictly && a?.text !== b?.text && "the system prompt";
  if (role !== "assistant") return a?.text !== b?.text && (role === "reply" ? "the reply" : "the user's message");
  if (!a || !b) return "that one of them had ended";
  if (a.calls.length + b.calls.length === 0) return a.text !== b.text && "the reply";
  const [x, y] = [a, b].map(({ calls }) => calls.map(callKey));
  if (`${x}` !== `${y}`) return `${x.sort()}` === `${y.sort()}` ? "the order of the calls" : "what the model did";
  const key = (call) => (call.is_command && !strictly ? call.failed : resultKey(call));
  return a.calls.some((call, at) => key(call) !== key(b.calls[at])) && "what a tool returned";
}

function firstDifference(rows) {
  for (const strictly of [false, true]) {
    const at = rows.findIndex((row) => partOf(row, strictly));
    if (at >= 0) return { at, part: partOf(rows[at], strictly) };
  }
  return { at: -1 };
}

function rowsView(rows, markedAt, sides, places) {
  function rowView(row) {
    const marked = row === rows[markedAt];
    function half(entry, at) {
      const body = entry && entryBody(entry, marked, row.entries[1 - at]);
      const view = entry ? entryView(entry, places[at], marked, body) : h("div", { class: "entry absent" });
      return fill(view, { "data-side": sides[at].name }, [!entry && marked && faint("Nothing.")]);
    }
    const differs = !marked && partOf(row, false);
    return h("div", { class: `twins${differs ? " differs" : ""}` }, row.entries.map(half));
  }
  const from = markedAt < 0 ? rows.length - 1 : markedAt;
  const isShown = (_, at) => (at >= from - 1 && at <= from + ROWS_AFTER_THE_DIFFERENCE) || at === rows.length - 1;
  return withGaps(rows, isShown, rowView, (hidden) => `Show steps ${hidden[0].step} to ${hidden.at(-1).step}`);
}

const canPair = (...sides) => sides.every(({ run, trial }) => has("trial", run, trial));

// Each of the two `sides` has a name, a run and a trial. `scroll` brings their first difference into view.
async function divergenceView(title, sides, scroll) {
  const places = sides.map(({ run, trial }) => ["trial", run, trial]);
  const trials = await Promise.all(places.map((place) => load(...place)));
  const rows = rowsOf(trials);
  const { at, part } = firstDifference(rows);
  const why = trials[0].outcome === trials[1].outcome ? "" : WHERE_ELSE;
  const where = part ? `the trials part at step ${rows[at].step}, in ${part}` : `the trials took the same steps${why}`;
  const both = (view) => sides.map(({ name }, side) => view(name, trials[side], places[side]));
  const head = (name, trial, place) =>
    card(
      [h("bdi", {}, name), ": ", link(place.at(-1), ...place), " ", badge(trial.outcome)],
      trialFigures(trial),
      trial.gists.map((gist) => h("p", { class: "reason" }, gist)),
    );
  const results = (name, trial, place) =>
    h("section", {}, h("h3", {}, `Graders of ${name}`), gradersView(trial), h("h3", {}, "Changes"), changesView(trial, place));
  const steps = notice("doubt", [h("bdi", {}, title), `: ${where}`], rowsView(rows, at, sides, places));
  const target = steps.querySelector(".marked mark") ?? steps.querySelector(".marked") ?? steps;
  if (scroll) target.dataset.target = "";
  return h("div", { class: "pair" }, columns(both(head)), steps, columns(both(results)));
}

async function pairView([runA, trialA, runB, trialB]) {
  const sides = [
    { name: "A", run: runA, trial: trialA },
    { name: "B", run: runB, trial: trialB },
  ];
  const tasks = await Promise.all(sides.map(async ({ run, trial }) => (await load("trial", run, trial)).task));
  return [
    h("h1", {}, "Side by side"),
    sides.map(({ name, run }) => faint(`${name}: run `, linkIfThere(run, "run", run))),
    await divergenceView([...new Set(tasks)].join(" and "), sides, true),
  ];
}

function choice(label, values, chosen, onchange) {
  const options = values.map((value) => h("option", { value, selected: value === chosen }, value));
  const select = h("select", { "aria-label": label, onchange: () => onchange(select.value) }, options);
  return h("label", {}, `${label} `, select);
}

// Chooses any trial of any run to set beside `own`. The runs are read only when it is opened.
function pickerView(own, against) {
  const [runs, tasks, trials] = [h("span"), h("span"), h("p", { class: "leads" })];
  const fail = (error) => trials.replaceChildren(error.message);

  function listTrials(run, task) {
    const others = task.trials.filter(
      ({ id }) => id && has("trial", run, id) && !(run === own.run && id === own.trial),
    );
    const linkTo = ({ id, outcome }) =>
      h("span", {}, link(id, "pair", run, id, own.run, own.trial), " ", badge(outcome));
    const telling = others.toSorted((a, b) => (a.outcome === own.outcome) - (b.outcome === own.outcome));
    const label = (hidden) => `Show ${number(hidden.length)} more`;
    trials.replaceChildren();
    fill(trials, {}, others.length ? withGaps(telling, (_, at) => at < STEPS_LISTED, linkTo, label) : ["It has no other trial."]);
  }

  async function listTasks(run) {
    const named = new Map((await load("run", run)).tasks.map((task) => [task.id, task]));
    const first = named.has(own.task) ? own.task : named.keys().next().value;
    tasks.replaceChildren(choice("Task", [...named.keys()], first, (id) => listTrials(run, named.get(id))));
    listTrials(run, named.get(first));
  }

  async function listRuns() {
    const history = await load("history");
    const known = [own.run, against, ...history.runs.flatMap(({ id, damaged }) => (damaged ? [] : [id])).reverse()];
    const ids = [...new Set(known)].filter((id) => id && has("run", id));
    const first = own.trial === own.task && ids.includes(against) ? against : own.run;
    runs.replaceChildren(choice("Run", ids, first, (id) => listTasks(id).catch(fail)));
    await listTasks(first);
  }

  function content() {
    listRuns().catch(fail);
    return [h("div", { class: "controls" }, runs, tasks), trials];
  }
  return fill(fold("Open side by side with another trial", content), { class: "picker" }, []);
}

function figuresView({ figures, power }) {
  const row = ([name, a, b, change]) => h("tr", {}, cell(name), rangeCell(a), rangeCell(b), cell(change));
  return card("Figures", table("figures", ["", "A", "B", "Change"], figures, row), faint(power));
}

function moversView({ movers }, taskLinkTo) {
  const row = ([task, ...figures]) => h("tr", {}, cell(taskLinkTo(task)), figures.map((text) => figureCell(text)));
  const list = table("movers", ["Task", "Per trial", "A", "B", "Change"], movers, row);
  return movers.length > 0 && card("Tasks whose spending moved most", list);
}

function onlyIn(name, ids) {
  const rest = ids.slice(MOST_NAMED);
  const more = rest.length > 0 && gapButton(`and ${number(rest.length)} more`, () => `, ${rest.join(", ")}`);
  return (
    ids.length > 0 && faint(`Only in ${name}, and not compared: ${ids.slice(0, MOST_NAMED).join(", ")}`, more)
  );
}

function changedTasksView(comparison, opened, taskLinkTo, anyTask) {
  const { tasks } = comparison;
  const row = (task) =>
    h(
      "tr",
      { "aria-current": task.id === opened && "true" },
      cell(taskLinkTo(task.id)),
      cell(badge(task.kind, KIND_TONES[task.kind])),
      rangeCell(task.a),
      rangeCell(task.b),
    );
  return card(
    `Tasks whose results changed (${number(tasks.length)})`,
    tasks.length ? table("changed", ["Task", "Change", "A", "B"], tasks, row, TASKS_LISTED) : faint("None."),
    onlyIn("A", comparison.only_in_a),
    onlyIn("B", comparison.only_in_b),
    anyTask,
  );
}

async function compareView([a, b, chosen]) {
  const comparison = await load("compare", a, b);
  const { verdict } = comparison;
  const sidesOf = (pair) => pair.map((trial, at) => ({ name: "AB"[at], run: [a, b][at], trial }));
  const pairs = new Map(comparison.pairs.map(([id, pair]) => [id, sidesOf(pair)]));
  const opens = (id) => pairs.has(id) && canPair(...pairs.get(id));
  const opened = chosen ?? comparison.tasks.find(({ id }) => opens(id))?.id;
  const taskLinkTo = (id) => (opens(id) ? link(id, "compare", a, b, id) : id);
  const anyTask = choice("Open any task side by side", ["", ...[...pairs.keys()].filter(opens)], opened, (id) => {
    location.hash = address("compare", a, b, id);
  });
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
    newCausesView(b, comparison.new_causes),
    columns(figuresView(comparison), changedTasksView(comparison, opened, taskLinkTo, h("p", {}, anyTask))),
    scoresView(comparison),
    moversView(comparison, taskLinkTo),
    pairs.has(opened) && (await divergenceView(opened, pairs.get(opened), Boolean(chosen)).catch(problemView)),
    chosen && !pairs.has(chosen) && faint(`One of the two runs has no trial of ${chosen}.`),
  ];
}
