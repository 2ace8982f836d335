// The runs in the folder, suite by suite: what each scored, and what it paid.

// A run's id begins with the time at which it started.
function startOf({ id }) {
  const started = new Date(Number(/^(\d+)-/.exec(id)?.[1]));
  if (Number.isNaN(started.getTime())) return id;
  return started.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
}

function scoreOf({ passed, failed, planned, score_percent: score, filtered, running }) {
  const unscored = `, ${number(planned - passed - failed)} ${running ? "to come" : "without a verdict"}`;
  return [
    `${number(passed)} of ${number(planned)} passed`,
    score == null ? unscored : ` (${percent(score)})`,
    filtered ? ", filtered" : "",
  ].join("");
}

function stateBadge({ running, killed, gate_passed: passed }) {
  if (running) return h("span", { "data-unfinished": true }, badge("in progress", "running"));
  if (killed) return badge("killed", "doubt");
  const verdict = passed ? "passed" : "failed";
  return passed != null && badge(`gate ${verdict}`, verdict);
}

function spentOf({ spent_micros: spent, running }) {
  if (running && spent == null) return "not known yet";
  return spent === 0 ? "nothing" : dollars(spent);
}

function scoreChart(runs) {
  const scores = (filtered) => runs.map((run) => (run.filtered === filtered ? run.score_percent : null));
  const series = [{ kind: "strong", name: "whole suite", values: scores(false) }];
  if (runs.some((run) => run.filtered)) {
    series.push({ kind: "other", name: "part of it", values: scores(true) });
  }
  const tips = runs.map((run) => `${startOf(run)}: ${scoreOf(run)}`);
  return barChart({ label: "Score per run, oldest first", series, tips, top: 100, format: percent });
}

function spendChart(runs) {
  const paid = runs.some((run) => run.spent_micros > 0);
  const [label, format] = paid ? ["Spent per run", dollars] : ["Tokens per run", number];
  const values = runs.map((run) => (paid ? run.spent_micros : run.total_tokens));
  const tips = runs.map((run, at) => `${startOf(run)}: ${format(values[at])}`);
  return barChart({ label, series: [{ kind: "plain", name: "measured", values }], tips, format });
}

function historyRow(run, current) {
  const { id, against } = run;
  const how = run.first_run ? `regraded, ${run.mode}` : run.mode;
  return h(
    "tr",
    { "data-key": id, "aria-current": id === current && "true" },
    figureCell(linkIfThere(startOf(run), "run", id)),
    h("td", { class: "cause" }, `${who(run)} · ${how}`),
    cell(scoreOf(run), " ", stateBadge(run)),
    h("td", { class: "figure", "data-name": "Tokens" }, number(run.total_tokens)),
    h("td", { class: "figure", "data-name": "Spent" }, spentOf(run)),
    figureCell(against && has("compare", against, id) && link("Compare", "compare", against, id)),
  );
}

function suiteHistory(suite, newestFirst, current) {
  const runs = newestFirst.toReversed();
  const headings = ["Run", "Agent and model", "Score", "Tokens", "Spent", ""];
  return card(
    suite,
    columns(scoreChart(runs), spendChart(runs)),
    table("runs stacks", headings, newestFirst, (run) => historyRow(run, current), newestFirst.length),
  );
}

function damagedView(runs) {
  const row = (run) =>
    h("tr", {}, figureCell(run.id, " ", badge("damaged", "failed")), h("td", { class: "cause" }, run.damaged));
  return notice("failed", "Runs that cannot be read", table("damaged stacks", ["Run", "Why"], runs, row));
}

async function historyView([current]) {
  const { runs, older } = await (PAGE.packs ? load("history") : load("history", current));
  const { damaged = [], sound = [] } = Object.groupBy(runs.toReversed(), (run) => (run.damaged ? "damaged" : "sound"));
  return [
    h("h1", {}, "History"),
    damaged.length > 0 && damagedView(damaged),
    [...Map.groupBy(sound, (run) => run.suite)].map(([suite, own]) => suiteHistory(suite, own, current)),
    older > 0 && faint(`${number(older)} older runs are not listed. `, code("bonsai eval history"), " has them all."),
  ];
}
