// A trial's conversation, with one step marked and opened.

const GIST_CHARS = 160;
const LONGEST_OPEN_MESSAGE = 1200;
const SPEAKERS = { prompt: "prompt, as given", reply: "reply, as graded" };

// Step 0 is the opening prompt; every later step begins with the model's turn.
const opensStep = (entry, step) => entry.step === step && entry.role === (step ? "assistant" : "user");

// Marks the lines that are not in `otherLines`, which holds those of the same step in another trial.
function linesView(text, otherLines) {
  if (!otherLines) return text;
  return text
    .split(/(\n)/)
    .map((line) => (line.trim() && !otherLines.has(line) ? h("mark", {}, line) : line));
}

function linesOfStep(entries, step) {
  const callTexts = (call) => [...call.arguments.map(([, value]) => value), call.result ?? ""];
  const texts = entries
    .filter((entry) => entry.step === step)
    .flatMap((entry) => [entry.text, ...(entry.calls ?? []).flatMap(callTexts)]);
  return new Set(texts.flatMap((text) => text.split("\n")));
}

function callView(call, open, otherLines) {
  const gist = call.arguments.map(([, value]) => value).join(" ");
  const argumentView = ([name, value]) =>
    h("div", {}, h("span", { class: "faint" }, `${name}: `), linesView(value, otherLines));
  const summary = h(
    "summary",
    {},
    h("strong", {}, call.name),
    call.failed && [" ", badge("error", "failed")],
    code(gist.slice(0, GIST_CHARS)),
  );
  return h(
    "details",
    { open: open || Boolean(call.failed) },
    summary,
    call.arguments.length > 0 && h("pre", {}, call.arguments.map(argumentView)),
    call.result == null
      ? faint("No result.")
      : h("pre", { class: "result" }, linesView(call.result, otherLines)),
  );
}

function messageView({ role, text }, open, otherLines) {
  const lines = linesView(text, otherLines);
  if (role !== "system" && text.length <= LONGEST_OPEN_MESSAGE) return h("p", {}, lines);
  const summary = h("summary", {}, role === "system" ? "System prompt" : text.slice(0, GIST_CHARS));
  return h("details", { open: open || role === "user" || role in SPEAKERS }, summary, h("pre", {}, lines));
}

// `place` is the trial's address, to which each step links. `scroll` brings the marked step into view.
function transcriptView(entries, { place, markedStep, otherLines, scroll = false } = {}) {
  function speaker(entry) {
    if (entry.role !== "assistant") return SPEAKERS[entry.role] ?? entry.role;
    return place ? link(`Step ${entry.step}`, ...place, entry.step) : `Step ${entry.step}`;
  }

  function entryView(entry) {
    const marked = opensStep(entry, markedStep);
    const compared = entry.step === markedStep && entry.role !== "system" ? otherLines : null;
    const nothing = entry.role === "reply" && faint("Empty.");
    const said = entry.text ? messageView(entry, marked, compared) : nothing;
    const calls = entry.calls?.map((call) => callView(call, marked, compared));
    return h(
      "div",
      { class: `entry ${entry.role}${marked ? " marked" : ""}`, "data-target": marked && scroll },
      h("div", { class: "speaker" }, speaker(entry)),
      h("div", {}, said, calls),
    );
  }

  if (entries.length === 0) return faint("Nothing was recorded.");
  const list = h("div");
  const markedAt = entries.findIndex((entry) => opensStep(entry, markedStep));
  return [list, paged(list, entries, entryView, markedAt + PAGE_SIZE)];
}
