// Score and cost across the runs in the folder, suite by suite.

// The score, if every trial has a verdict.
const knownScore = ({ score }) => (score?.inconclusive === 0 && score.missing === 0 ? score.percent : null);

// A run's id begins with the time at which it started.
function startOf({ id }) {
  const started = new Date(Number(/^(\d+)-/.exec(id)?.[1]));
  if (Number.isNaN(started.getTime())) return id;
  return started.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
}

function scoreOf({ score, filtered }) {
  if (!score) return "no report: killed, or still running";
  const unscored = score.inconclusive + score.missing;
  return [
    `${number(score.passed)} of ${number(score.total)} passed`,
    unscored > 0 ? `, ${number(unscored)} without a verdict` : ` (${percent(score.percent)})`,
    filtered ? ", filtered" : "",
  ].join("");
}

function gateBadge({ gate_passed: passed }) {
  const verdict = passed ? "passed" : "failed";
  return passed != null && badge(`gate ${verdict}`, verdict);
}

function scoreChart(runs) {
  const scores = (filtered) => runs.map((run) => (run.filtered === filtered ? knownScore(run) : null));
  const series = [{ kind: "strong", name: "whole suite", values: scores(false) }];
  if (runs.some((run) => run.filtered)) {
    series.push({ kind: "other", name: "part of it", values: scores(true) });
  }
  const tips = runs.map((run) => `${startOf(run)}: ${scoreOf(run)}`);
  return barChart({ label: "Score per run, oldest first", series, tips, top: 100, format: percent });
}

function spendChart(runs, priced) {
  const [label, format] = priced ? ["Cost per run", dollars] : ["Tokens per run", number];
  const values = runs.map((run) => (priced ? run.cost_micros : run.tokens));
  const tips = runs.map((run, at) => `${startOf(run)}: ${format(values[at])}`);
  return barChart({ label, series: [{ kind: "plain", name: "measured", values }], tips, format });
}

function suiteHistory(suite, runs) {
  const priced = runs.some((run) => run.cost_micros != null);
  function row(run) {
    const before = runs[runs.indexOf(run) - 1];
    const comparable = before && has("compare", before.id, run.id);
    return h(
      "tr",
      {},
      figureCell(linkIfThere(startOf(run), "run", run.id)),
      h("td", { class: "cause" }, who(run)),
      cell(scoreOf(run), " ", gateBadge(run)),
      figureCell(`${number(run.tokens)} tokens`, priced && `, cost ${dollars(run.cost_micros)}`),
      figureCell(comparable && link("Compare", "compare", before.id, run.id)),
    );
  }
  return card(
    suite,
    columns(scoreChart(runs), spendChart(runs, priced)),
    table("stacks", ["Run", "Agent and model", "Score", "Spent", ""], runs.toReversed(), row),
  );
}

async function historyView() {
  const { runs } = await load("history");
  const bySuite = Map.groupBy(runs.toReversed(), (run) => run.suite);
  const cards = [...bySuite].map(([suite, newestFirst]) => suiteHistory(suite, newestFirst.toReversed()));
  return [h("h1", {}, "History"), cards];
}
