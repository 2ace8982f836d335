// The trend of each series of runs, or of one task in them: what broke, got dearer or is flaky.

const TREND_TONES = { broke: "failed", failing: "failed", fixed: "passed", passing: "passed" };
const TREND_MARKS = {
  P: ["passed", "passed"],
  F: ["failed", "failed"],
  M: ["doubt", "passed and failed"],
  "-": ["missing", "no verdict"],
  "~": ["edited", "another version of the task"],
};
const TREND_MARKS_SHOWN = 50;

const trendMark = (letter, title) => h("span", { class: `trend-mark ${TREND_MARKS[letter][0]}`, title });
const trendRunName = (run) => [run.started, run.commit].filter(Boolean).join(", ");

function trendMarks(marks, runs) {
  const drawn = [...marks].slice(-TREND_MARKS_SHOWN);
  const theirRuns = runs.slice(-drawn.length);
  const cells = drawn.map((each, at) => trendMark(each, `${trendRunName(theirRuns[at])}: ${TREND_MARKS[each][1]}`));
  return h("span", { class: "trend-marks", role: "img", "aria-label": drawn.join("") }, cells);
}

// A filtered run's figures are not the suite's, so it is left out.
function trendCharts(allRuns) {
  const runs = allRuns.filter((run) => !run.filtered);
  const marks = runs.flatMap((run, at) => (run.tasks_changed ? [at] : []));
  const labels = runs.map((run) => run.commit.slice(0, 7) || run.started.slice(5));
  const priced = runs.some((run) => run.cost_micros);
  function chart(label, key, format, top) {
    const values = runs.map((run) => run[key]);
    const tips = runs.map((run) => `${trendRunName(run)}: ${run[key] == null ? "unknown" : format(run[key])}`);
    const series = [{ kind: top ? "strong" : "plain", name: "measured", values }];
    return barChart({ label, series, tips, labels, marks, markName: "tasks changed", format, top });
  }
  const cost = priced ? ["Cost", "cost_micros", dollars] : ["Tokens", "total_tokens", number];
  return runs.length > 0 && columns(chart("Score, oldest first", "score_percent", percent, 100), chart(...cost));
}

function trendGroup({ kind, heading, tasks }, runs, home, task) {
  const name = (id) => (task || !has("trend", id) ? id : link(id, "trend", home, id));
  const row = ([id, marks, text]) => h("tr", {}, cell(name(id)), cell(trendMarks(marks, runs)), cell(text));
  return h(
    "details",
    { class: `trend-group ${kind}-tasks`, open: Boolean(task) || kind !== "passing" },
    h("summary", {}, badge(number(tasks.length), TREND_TONES[kind] ?? "doubt"), " ", heading),
    table("stacks", ["Task", "Runs, oldest first", "Finding"], tasks, row, 20),
  );
}

function trendRun(run) {
  return h(
    "tr",
    {},
    figureCell(run.is_here ? linkIfThere(run.started, "run", run.run_id) : run.started),
    cell(run.commit && code(run.commit)),
    cell(run.result),
    figureCell(`${number(run.total_tokens)} tokens`, run.cost_micros != null && `, ${dollars(run.cost_micros)}`),
    cell(run.labels.join(" ")),
  );
}

async function trendView([home, task]) {
  const { series, older_series: older, damaged } = await load("trend", ...(task ? [task] : []));
  const legend = Object.entries(TREND_MARKS).map(([each, [, name]]) => h("span", {}, trendMark(each), name));
  const cards = series.map(({ title, groups, runs }) =>
    card(
      title,
      trendCharts(runs),
      groups.map((group) => trendGroup(group, runs, home, task)),
      table("stacks", ["Run", "Commit", "Score", "Usage", "Labels"], runs.toReversed(), trendRun, 8),
    ),
  );
  return [
    h("h1", {}, task ? `Trend of ${task}` : "Trend"),
    h("p", { class: "faint trend-legend" }, series.length > 0 ? legend : "No runs were found."),
    damaged.length > 0 && notice("doubt", "Damaged runs, left out", damaged.map((cause) => faint(cause))),
    cards,
    older > 0 && faint(`Left out ${number(older)} older series. \`bonsai eval history\` can choose among them.`),
  ];
}
