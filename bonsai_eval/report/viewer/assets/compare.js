// Two runs: the tasks that changed, and one of them side by side where its trials part.

const KINDS = { broken: "failed", flaky: "doubt", fixed: "passed", unscored: "missing" };
const VERDICTS = { worse: "failed", better: "passed", "within-noise": "missing", inconclusive: "doubt" };
const PARTS = { prompt: "the user's message", action: "what the model did", result: "what a tool returned" };

async function partingView(a, b, task) {
  const { trial_a, trial_b, divergence, reasons } = task.parting;
  const side = async (name, run, id) => {
    const trial = await load("trial", run, id);
    const shown = divergence ? trial.transcript.filter((entry) => entry.step >= divergence.step - 1) : trial.transcript;
    const title = [`${name}: `, link(id, "trial", run, id), " ", badge(trial.outcome)];
    return card(title, transcriptView(shown, run, id, divergence?.step));
  };
  const where = divergence
    ? `the trials part at step ${divergence.step}, in ${PARTS[divergence.part]}`
    : "the trials took the same steps, so look at the graders, budgets and fixture";
  return [
    h("section", { class: "doubt" }, h("h2", {}, `${task.id}: ${where}`), reasons.map((reason) => h("p", {}, reason.split("\n")[0]))),
    h("div", { class: "columns" }, await Promise.all([side("Before", a, trial_a), side("After", b, trial_b)])),
  ];
}

async function compareView([a, b, chosen]) {
  const comparison = await load("compare", a, b);
  const tasks = Object.keys(KINDS).flatMap((kind) => comparison[kind].map((task) => ({ ...task, kind })));
  const parted = tasks.find((task) => task.parting && (!chosen || task.id === chosen));
  const passes = (counts) => h("td", { class: "number" }, `${counts.passed} of ${counts.trials}`);
  const row = (task) =>
    h("tr", {}, h("td", {}, task.parting ? link(task.id, "compare", a, b, task.id) : task.id), h("td", {}, badge(task.kind, KINDS[task.kind])), passes(task.a), passes(task.b));
  const changed = table("", ["Task", "Change", "Before", "After"], []);
  const only = (name, ids) => ids.length > 0 && faint(`Only ${name}, and not compared: ${ids.slice(0, 50).join(", ")}`);
  const verdict = comparison.score.verdict;
  return [
    h("h1", {}, "Comparison ", badge(verdict.replace("-", " "), VERDICTS[verdict])),
    [["Before", a, comparison.a], ["After", b, comparison.b]].map(([name, run, side]) => h("p", { class: "faint" }, `${name}: `, link(run, "run", run), ` · ${who(side.identity)}`)),
    card("Figures", h("pre", {}, comparison.figures.join("\n").trim())),
    card(
      "Tasks that changed",
      tasks.length ? [changed, paged(changed.tBodies[0], tasks, row)] : faint("None."),
      only("before", comparison.only_in_a),
      only("after", comparison.only_in_b),
    ),
    parted ? await partingView(a, b, parted).catch(problemView) : chosen && faint(`${chosen} passes no less often than before.`),
  ];
}
