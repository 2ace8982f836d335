// One trial: why it ended as it did, what it spent, what was said, and what changed.

function gradersView(graders) {
  const graderView = ([type, outcome, severity, details]) => [
    h("p", {}, badge(outcome), " ", h("strong", {}, type), severity === "advisory" && " (advisory)"),
    details && h("pre", {}, details),
  ];
  return card("Graders", graders.length ? graders.map(graderView) : faint("None."));
}

function budgetsView(budgets) {
  const row = ([name, limit, actual]) => {
    const broken = limit != null && (actual == null || (name.startsWith("min_") ? actual < limit : actual > limit));
    const use = broken ? badge("broken", "failed") : limit > 0 && name.startsWith("max_") && h("meter", { value: actual, max: limit, "aria-label": name });
    const figures = [number(actual), limit == null ? "none" : number(limit)];
    return h("tr", {}, h("td", {}, name), figures.map((figure) => h("td", { class: "number" }, figure)), h("td", {}, use));
  };
  return card("Budgets", table("", ["Budget", "Used", "Limit", ""], budgets.map(row)));
}

function tokensView(turns) {
  const marks = turns.flatMap(([, , , rewrite], at) => (rewrite ? [at] : []));
  const shares = turns.map(([prompt, cached]) => (prompt && cached != null ? (100 * cached) / prompt : null));
  const cached = shares.some((share) => share != null);
  const series = [
    { kind: "other", name: "completion", values: turns.map(([prompt, , completion]) => (prompt == null ? null : prompt + completion)) },
    { kind: "plain", name: "prompt", values: turns.map(([prompt]) => prompt) },
    cached && { kind: "strong", name: "read from cache", values: turns.map(([, read]) => read || null) },
  ].filter(Boolean);
  const common = { marks, markLabel: "compaction or eviction" };
  const share = [{ kind: "strong", name: "cache share", values: shares }];
  return card(
    `Tokens in each of ${number(turns.length)} turns`,
    bars({ ...common, label: "Tokens per turn", series }),
    cached ? bars({ ...common, label: "Cache share per turn", series: share, top: 100, format: (value) => `${value}%`, low: true }) : faint("No cache figures were reported."),
  );
}

function changesView(trial) {
  const tone = (line) => ({ "+": "added", "-": "removed", "@": "hunk" })[line[0]];
  const changeView = ([path, action, tampered, diff], at) =>
    h(
      "details",
      { open: at < 10 },
      h("summary", {}, h("strong", {}, path), ` ${action} `, tampered && badge("protected", "failed")),
      diff && h("pre", {}, diff.split("\n").map((line) => h("span", { class: tone(line) }, `${line}\n`))),
    );
  return card(
    "Changes",
    trial.changes.length ? trial.changes.map(changeView) : faint("No file changed."),
    trial.more_changes > 0 && faint(`And ${number(trial.more_changes)} more, which bonsai eval show lists.`),
  );
}

async function trialView([run, id, step]) {
  const trial = await load("trial", run, id);
  const stumble = trial.transcript.findLast((entry) => entry.calls?.some((call) => call.failed));
  const leads = [
    stumble && link(`Go to the last call that failed, in step ${stumble.step}`, "trial", run, id, stumble.step),
    DATA.against && run === DATA.run && link("Compare with the earlier run", "compare", DATA.against, run, trial.task),
  ];
  return [
    h("h1", {}, id, " ", badge(trial.outcome)),
    h("p", { class: "faint" }, `The agent's status: ${trial.status} · `, link(run, "run", run)),
    trial.reasons.length > 0 &&
      h(
        "section",
        { class: trial.outcome === "failed" ? "failed" : "doubt" },
        h("h2", {}, "Why"),
        trial.reasons.map((reason) => h("p", {}, reason.split("\n")[0])),
        leads.map((lead) => lead && h("p", {}, lead)),
        h("pre", {}, trial.rerun),
      ),
    gradersView(trial.graders),
    card("Transcript", transcriptView(trial.transcript, run, id, step && Number(step))),
    trial.peer_transcript && card("The peer's transcript", transcriptView(trial.peer_transcript)),
    trial.world && card("World", h("pre", {}, trial.world)),
    changesView(trial),
    h("div", { class: "columns" }, budgetsView(trial.budgets), trial.turns.length > 0 && tokensView(trial.turns)),
  ];
}
