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

// A finding is a list of texts, and of tasks with the trial that each stands for.
function gateView(id, { gate }) {
  const partView = (part) => (part.trial ? linkIfThere(part.text, "trial", id, part.trial) : part.text);
  const findingView = (parts) => h("p", {}, parts.map(partView));
  const verdict = gate.passed ? "passed" : "failed";
  const source = faint(`Baseline: ${gate.source}`);
  return notice(verdict, `The gate ${verdict}`, gate.findings.map(findingView), source);
}

function confirmationView(id, { heading, tasks }) {
  const row = (task) => h("tr", {}, cell(taskLink(id, task)), cell(squares(id, task)));
  return card("Run again by the gate", faint(heading), table("confirmations", ["Task", "Trials"], tasks, row));
}

function progressView({ counts }) {
  const planned = Object.values(counts).reduce((sum, trials) => sum + trials);
  const finished = `${number(planned - counts.missing)} of ${number(planned)} trials have finished.`;
  const next = PAGE.packs ? "That was when this file was written." : "New ones appear here as they do.";
  return notice("running", "In progress", h("p", { "data-unfinished": true }, `${finished} ${next}`));
}

function unfinishedView({ stopped, resume }) {
  return notice(
    "doubt",
    stopped ? "Stopped early" : "Some trials have no verdict",
    stopped && h("p", {}, stopped),
    resume && h("div", { "data-unfinished": true }, command("To run what is missing or inconclusive:", resume)),
  );
}

function verdictTone(verdict) {
  if (verdict === "passed") return "passed";
  if (verdict.startsWith("in progress")) return "running";
  return verdict.includes("failed") ? "failed" : "doubt";
}

async function runView([id], query) {
  const run = await load("run", id);
  return [
    h("h1", {}, run.title, " ", badge(run.verdict, verdictTone(run.verdict))),
    faint(`${who(run)} · ${run.mode} mode · sandbox ${run.sandbox}`),
    card(
      run.score,
      outcomesBar(run.counts),
      run.filtered && h("p", {}, "This run is filtered: some of the suite's tasks were left out."),
      run.figures.map((line) => faint(line)),
    ),
    run.running && progressView(run),
    (run.stopped || run.resume) && unfinishedView(run),
    run.causes && causesView(id, run.causes),
    run.gate && gateView(id, run),
    scoresView(run),
    run.confirmation && confirmationView(id, run.confirmation),
    gridView(id, run, query),
  ];
}
