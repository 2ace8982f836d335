// One trial: why it ended as it did, what changed, what it spent, and what was said.

const CHANGES_OPENED = 10;
const DIFF_TONES = { "+": "added", "-": "removed", "@": "hunk" };

function whyView(run, id, trial) {
  const stumble = trial.transcript.findLast((entry) => entry.calls?.some((call) => call.failed));
  const comparable = run === PAGE.run && PAGE.against && has("compare", PAGE.against, run);
  const leads = [
    stumble &&
      link(`Go to the last call that failed, in step ${stumble.step}`, "trial", run, id, stumble.step),
    comparable && link("Compare with the earlier run", "compare", PAGE.against, run, trial.task),
  ];
  return notice(
    trial.outcome,
    "Why",
    trial.reasons.map((reason) => reasonView(reason, trial.graders)),
    h("p", { class: "leads" }, leads),
    command("To run it again:", trial.rerun),
  );
}

// A grader's reason gets only its first line here, since the rest is shown under Graders.
function reasonView(reason, graders) {
  const [first, ...rest] = reason.split("\n");
  const fromGrader = graders.some((grader) => first.startsWith(`${grader.type}: `));
  return [h("p", {}, first), !fromGrader && rest.length > 0 && h("pre", {}, rest.join("\n"))];
}

function detailView({ text, expected, actual }) {
  if (expected == null) return text.includes("\n") ? h("pre", {}, text) : faint(text);
  const half = (name, value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { class: "mismatch" }, half("Expected", expected), half("Actual", actual));
}

function graderView({ type, outcome, severity, details }) {
  const title = h(
    "p",
    {},
    badge(outcome),
    " ",
    h("strong", {}, type),
    severity === "advisory" && " (advisory)",
  );
  return h("div", { class: "grader" }, title, details.map(detailView));
}

function changeView({ path, action, protected: isProtected, diff }, at) {
  const lineView = (line) => h("span", { class: DIFF_TONES[line[0]] }, `${line}\n`);
  return h(
    "details",
    { open: at < CHANGES_OPENED },
    h("summary", {}, h("strong", {}, path), ` ${action} `, isProtected && badge("protected", "failed")),
    diff && h("pre", {}, diff.split("\n").map(lineView)),
  );
}

function changesView({ changes, more_changes: more, instead_of_changes: note }) {
  if (note) return card("Changes", h("pre", {}, note));
  return card(
    "Changes",
    changes.length ? changes.map(changeView) : faint("No file changed."),
    more > 0 && faint(`And ${number(more)} more, which `, code("bonsai eval show"), " lists."),
  );
}

function budgetUse({ name, limit, used }) {
  if (limit == null) return null;
  if (used == null) return badge("not measured", "doubt");
  const isFloor = name.startsWith("min_");
  if (isFloor ? used < limit : used > limit) return badge("broken", "failed");
  return !isFloor && limit > 0 && h("meter", { value: used, max: limit, "aria-label": name });
}

function budgetRow(budget) {
  const name = budget.name.split(/(?<=_)/).map((word) => [word, h("wbr")]);
  const limit = budget.limit == null ? "none" : number(budget.limit);
  return h("tr", {}, cell(name), figureCell(number(budget.used)), figureCell(limit), cell(budgetUse(budget)));
}

function turnTip({ prompt, cached, completion }, at) {
  const fromCache = cached == null ? "" : ` (${number(cached)} cached)`;
  return `Turn ${at + 1}: ${number(prompt)} in${fromCache}, ${number(completion)} out`;
}

function tokensView(turns) {
  const each = (kind, name, pick) => ({ kind, name, values: turns.map(pick) });
  const tokens = [
    each("other", "completion", (turn) => (turn.prompt == null ? null : turn.prompt + turn.completion)),
    each("plain", "prompt", (turn) => turn.prompt),
  ];
  const cached = each("strong", "cached", (turn) => turn.cached || null);
  const share = each("strong", "cached", (turn) =>
    turn.prompt && turn.cached != null ? (100 * turn.cached) / turn.prompt : null,
  );
  const common = {
    tips: turns.map(turnTip),
    marks: turns.flatMap((turn, at) => (turn.rewritten ? [at] : [])),
    markName: "compaction or eviction",
  };
  const hasCache = share.values.some((value) => value != null);
  return card(
    "Context",
    barChart({ ...common, label: "Tokens per turn", series: hasCache ? [...tokens, cached] : tokens }),
    hasCache
      ? barChart({ ...common, label: "Cache share per turn", series: [share], top: 100, format: percent })
      : faint("No cache figures were reported."),
  );
}

async function trialView([run, id, step]) {
  const trial = await load("trial", run, id);
  const reading = { place: ["trial", run, id], markedStep: step && Number(step), scroll: true };
  return [
    h("h1", {}, id, " ", badge(trial.outcome)),
    faint(`The agent's status: ${trial.status} · run `, linkIfThere(run, "run", run)),
    trial.reasons.length > 0 && whyView(run, id, trial),
    card("Graders", trial.graders.length ? trial.graders.map(graderView) : faint("None.")),
    changesView(trial),
    columns(
      card("Budgets", table("budgets", ["Budget", "Used", "Limit", ""], trial.budgets, budgetRow)),
      trial.turns.length > 0 && tokensView(trial.turns),
    ),
    card("Transcript", transcriptView(trial.transcript, reading)),
    trial.peer_transcript && card("The peer's transcript", transcriptView(trial.peer_transcript)),
    trial.world && card("World", h("pre", {}, trial.world)),
  ];
}
