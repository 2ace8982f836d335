// One trial: why it ended as it did, what changed, what it spent, and what was said.

const CHANGES_OPENED = 10;
const CHANGES_LISTED = 30;
const STEPS_LISTED = 6;
const DIFF_TONES = { "+": "added", "-": "removed", "@": "hunk" };
const NOT_COUNTED = "not counted";
const LANES = { compaction: "a compaction", episode: "an episode's summary", embedding: "an embedding" };
const LOOKS_LIKE_NOTHING = /[\u00a0\u00ad\u200b\u2060\ufeff]/g;

function diffView(diff) {
  const toneOf = ([mark]) => DIFF_TONES[mark];
  return h("pre", { class: "diff" }, textView(diff.replace(LOOKS_LIKE_NOTHING, spelled), { toneOf }));
}

function trialFigures({ figures }) {
  const figure = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { class: "facts" }, figures.map(figure));
}

function whyView(run, id, trial, against) {
  const stumble = trial.transcript.findLast((entry) => entry.calls?.some((call) => call.failed));
  const undecided = trial.outcome === "inconclusive";
  const leads = [
    stumble &&
      link(`Go to the last call that failed, in step ${stumble.step}`, "trial", run, id, stumble.step),
    against &&
      has("compare", against, run) &&
      link("Compare with the earlier run", "compare", against, run, trial.task),
  ];
  return notice(
    trial.outcome,
    undecided ? "Why there is no verdict" : "Why",
    trial.reasons.map((reason) => reasonView(reason, trial.graders)),
    trial.user?.finding && h("p", { class: "reason finding" }, trial.user.finding),
    undecided && faint("This counts as neither a pass nor a failure of the agent."),
    !undecided && h("p", { class: "leads" }, leads),
    command("To run it again:", trial.rerun),
  );
}

// A grader's reason gets only its first line here, since the rest is shown under Graders.
function reasonView(reason, graders) {
  const [first, ...rest] = reason.split("\n");
  const fromGrader = graders.some((grader) => first.startsWith(`${grader.type}: `));
  return [
    h("p", { class: "reason" }, textView(first)),
    !fromGrader && rest.length > 0 && h("pre", {}, textView(rest.join("\n"))),
  ];
}

function mismatchMarks({ expected, actual, subject, unwanted }) {
  if (subject) return differences(expected, actual);
  const at = unwanted ? actual.indexOf(unwanted, actual.indexOf('"') + 1) : -1;
  return [[], at < 0 ? [] : [[at, at + unwanted.length]]];
}

function detailView(detail) {
  const { text, subject, note } = detail;
  if (text != null) return h(text.includes("\n") ? "pre" : "p", { class: "detail" }, textView(text));
  const marks = mismatchMarks(detail);
  const half = (name, value, at) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, textView(value, { marks: marks[at] })));
  return [
    subject && h("p", { class: "detail" }, subject),
    h("dl", { class: "mismatch" }, half("Expected", detail.expected, 0), half("Actual", detail.actual, 1)),
    note && faint(note),
  ];
}

function criterionView({ text, met, reason }) {
  const verdict = met ? badge("met", "passed") : badge("not met", "failed");
  return h("li", {}, h("p", {}, verdict, " ", h("bdi", {}, text)), faint(reason));
}

function graderView({ type, outcome, notes, details, criteria, full_details: full }) {
  const title = [
    badge(outcome, outcome === NOT_COUNTED ? "missing" : outcome),
    " ",
    h("strong", {}, type),
    h("span", { class: "faint" }, notes.map((note) => ` · ${note}`)),
  ];
  const rubric = criteria.length > 0 && h("ol", { class: "criteria" }, criteria.map(criterionView));
  const body = h("div", {}, details.map(detailView), rubric);
  function showAll() {
    body.replaceChildren();
    fill(body, { tabindex: -1 }, full.map(detailView));
    for (const gap of body.querySelectorAll(".gap")) gap.click();
    body.focus({ preventScroll: true });
  }
  if (full) body.append(h("button", { type: "button", class: "gap", onclick: showAll }, "Show what is left out"));
  return h("div", { class: "grader" }, outcome === NOT_COUNTED ? fold(title, () => body) : [h("p", {}, title), body]);
}

function gradersView({ graders }) {
  const rank = ({ outcome }) => ["failed", "inconclusive", "passed", NOT_COUNTED].indexOf(outcome);
  return graders.length ? graders.toSorted((a, b) => rank(a) - rank(b)).map(graderView) : faint("None.");
}

function originView([how, steps], place) {
  const links = (some) => some.map((step) => [step !== steps[0] && ", ", link(`step ${step}`, ...place, step)]);
  const rest = steps.slice(STEPS_LISTED);
  const more = rest.length > 0 && gapButton(`and ${number(rest.length)} more`, () => links(rest));
  return h("span", { class: "origin" }, ` ${how} `, links(steps.slice(0, STEPS_LISTED)), more);
}

// A file's name leads to the last step that changed it, or is the likeliest to have.
function changeView({ path, action, protected: isProtected, origins, diff }, place, open) {
  const step = origins[0]?.[1].at(-1);
  const title = [
    h("strong", {}, h("bdi", {}, step == null ? path : link(path, ...place, step))),
    isProtected && [" ", badge("protected", "failed")],
    h("span", { class: "faint" }, ` ${action}`, origins.map((origin) => originView(origin, place))),
  ];
  const tooMuch = () => faint("The changes are too large for this page. ", code("bonsai eval show --full"), " has them.");
  return fold(title, () => (diff == null ? tooMuch() : diff && diffView(diff)), open);
}

function changesView({ changes, instead_of_changes: note }, place) {
  if (note) return diffView(note);
  if (changes.length === 0) return faint("No file changed.");
  const opened = new Set(changes.slice(0, CHANGES_OPENED));
  return withGaps(
    changes,
    (change, at) => at < CHANGES_LISTED || change.protected,
    (change) => changeView(change, place, opened.has(change)),
    (hidden) => `Show ${plural(hidden.length, "more file")}`,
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

function requestTip({ turn, step, lane, status, prompt, cached, completion, cost_micros: cost }) {
  const what = [
    `Turn ${turn}`,
    lane !== "main" && (LANES[lane] ?? "a side request"),
    status !== "completed" && status,
    lane === "main" && status === "completed" && step !== turn && `step ${step}`,
  ];
  const fromCache = cached == null ? "" : ` (${number(cached)} cached)`;
  const tokens = prompt == null ? "usage unknown" : `${number(prompt)} in${fromCache}, ${number(completion)} out`;
  return `${what.filter(Boolean).join(", ")}: ${tokens}${cost ? `, ${dollars(cost)}` : ""}`;
}

function tokensView(requests, place) {
  const each = (kind, name, pick) => ({ kind, name, values: requests.map(pick) });
  const known = ({ values }) => values.some((value) => value != null);
  const tokens = [
    each("other", "output", ({ prompt, completion }) => (prompt == null ? null : prompt + completion)),
    each("plain", "input", ({ prompt }) => prompt),
    each("strong", "cached input", ({ cached }) => cached || null),
    each("aside", "input of a summary or side request", ({ lane, prompt }) => (lane === "main" ? null : prompt)),
  ];
  const share = each("strong", "input read from the cache", ({ prompt, cached }) =>
    prompt && cached != null ? (100 * cached) / prompt : prompt === 0 ? 0 : null,
  );
  const common = {
    tips: requests.map(requestTip),
    across: "turn",
    labels: requests.map(({ turn }) => `${turn}`),
    links: requests.map(({ step }) => address(...place, step)),
    marks: requests.flatMap((request, at) => (request.rewritten ? [at] : [])),
    markName: "compaction or eviction",
  };
  return card(
    "Context",
    barChart({ ...common, label: "Tokens per turn", series: tokens.filter(known) }),
    requests.some(({ cached }) => cached != null)
      ? barChart({ ...common, label: "Cache share per turn", series: [share], top: 100, format: percent })
      : faint("No cache figures were reported."),
  );
}

function userView({ summary, messages }) {
  const said = messages.map((message) => entryView(message, null, false, entryBody(message)));
  return card("The simulated user's conversation", said, faint(summary));
}

// A link to the step that is already marked changes no address, so nothing else would scroll to it.
function returnToStep({ target, currentTarget: page }) {
  if (target.closest("a")?.getAttribute("href") === location.hash) page.querySelector(".marked")?.scrollIntoView();
}

async function trialView([run, id, step]) {
  const [trial, { against }] = await Promise.all([load("trial", run, id), load("related", run)]);
  const place = ["trial", run, id];
  return h(
    "div",
    { onclick: returnToStep },
    h("h1", {}, h("bdi", {}, id), " ", badge(trial.outcome)),
    faint(`The agent's status: ${trial.status} · run `, linkIfThere(run, "run", run)),
    trialFigures(trial),
    trial.reasons.length > 0 && whyView(run, id, trial, against),
    pickerView({ run, trial: id, task: trial.task, outcome: trial.outcome }, against),
    card("Graders", gradersView(trial)),
    trial.user && userView(trial.user),
    card("Changes", changesView(trial, place)),
    columns(
      card("Budgets", table("budgets", ["Budget", "Used", "Limit", ""], trial.budgets, budgetRow)),
      trial.requests.length > 0 && tokensView(trial.requests, place),
    ),
    card("Transcript", transcriptView(trial.transcript, place, step && Number(step))),
    trial.peer_transcript && card("The peer's transcript", transcriptView(trial.peer_transcript)),
    trial.world && card("World", h("pre", {}, textView(trial.world))),
  );
}
