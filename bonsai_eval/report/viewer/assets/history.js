// Score and cost across the runs in the folder, suite by suite.

function suiteHistory(suite, runs) {
  const values = (pick) => runs.map(pick);
  const priced = runs.some((run) => run.cost_micros != null);
  const score = [
    { kind: "strong", name: "score, oldest first", values: values((run) => (run.settled ? run.percent : null)) },
    runs.some((run) => !run.settled) && { kind: "other", name: "at least this", values: values((run) => (run.settled ? null : run.percent)) },
  ].filter(Boolean);
  const spend = [{ kind: "plain", name: priced ? "cost" : "tokens", values: values((run) => (priced ? run.cost_micros : run.tokens)) }];
  const row = (run, at) => {
    const started = new Date(Number.parseInt(run.id));
    const when = Number.isNaN(started.getTime()) ? run.id : started.toLocaleString("en-GB");
    const comparable = at > 0 && has("compare", runs[at - 1].id, run.id);
    return h(
      "tr",
      {},
      h("td", { class: "number" }, has("run", run.id) ? link(when, "run", run.id) : when),
      h("td", { class: "cause" }, who(run)),
      h("td", {}, run.score),
      h("td", { class: "number" }, `${number(run.tokens)} tokens`, priced && `, ${dollars(run.cost_micros)}`),
      h("td", { class: "number" }, comparable && link("Compare", "compare", runs[at - 1].id, run.id)),
    );
  };
  return card(
    suite,
    h(
      "div",
      { class: "columns" },
      bars({ label: "Score per run", series: score, top: 100, format: (value) => `${value}%` }),
      bars({ label: "Spend per run", series: spend, format: priced ? dollars : number }),
    ),
    table("stacks", ["Run", "Agent and model", "Score", "Spent", ""], runs.map(row).reverse()),
  );
}

async function historyView() {
  const { runs } = await load("history");
  const suites = new Set(runs.map((run) => run.suite).reverse());
  return [h("h1", {}, "History"), [...suites].map((suite) => suiteHistory(suite, runs.filter((run) => run.suite === suite)))];
}
