// A run: its verdict and why, above the grid.

function outcomesBar(counts) {
  const parts = Object.entries(counts)
    .filter(([, trials]) => trials > 0)
    .map(([outcome, trials]) => {
      const part = h("span", { class: outcome, title: `${number(trials)} ${outcome}` });
      part.style.flexGrow = trials;
      return part;
    });
  return h("div", { class: "outcomes", "aria-hidden": "true" }, parts);
}

function gateView(id, { gate, tasks }) {
  const taskNamed = new Map(tasks.map((task) => [task.id, task]));
  const linked = (word) => (taskNamed.has(word) ? taskLink(id, taskNamed.get(word)) : word);
  const findingView = (text) => h("p", {}, text.split(/([\w-]+(?:\.[\w-]+)*)/).map(linked));
  const verdict = gate.passed ? "passed" : "failed";
  const source = faint(`Baseline: ${gate.source}`);
  return notice(verdict, `The gate ${verdict}`, gate.findings.map(findingView), source);
}

function confirmationView(id, { heading, tasks }) {
  const row = (task) => h("tr", {}, cell(taskLink(id, task)), cell(squares(id, task)));
  return card("Run again by the gate", faint(heading), table("confirmations", ["Task", "Trials"], tasks, row));
}

function unfinishedView({ stopped, resume }) {
  return notice(
    "doubt",
    stopped ? "Stopped early" : "Some trials have no verdict",
    stopped && h("p", {}, stopped),
    resume && command("To run what is missing or inconclusive:", resume),
  );
}

function verdictTone(verdict) {
  if (verdict === "passed") return "passed";
  return verdict.includes("failed") ? "failed" : "doubt";
}

async function runView([id], query) {
  const run = await load("run", id);
  return [
    h("h1", {}, run.title, " ", badge(run.verdict, verdictTone(run.verdict))),
    faint(`${who(run)} · ${run.mode} mode · sandbox ${run.sandbox} · run ${id}`),
    card(
      run.score,
      outcomesBar(run.counts),
      run.filtered && h("p", {}, "This run is filtered: some of the suite's tasks were left out."),
      run.figures.map((line) => faint(line)),
    ),
    (run.stopped || run.resume) && unfinishedView(run),
    run.gate && gateView(id, run),
    run.confirmation && confirmationView(id, run.confirmation),
    gridView(id, run.tasks, query),
  ];
}
