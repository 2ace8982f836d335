// A trial's conversation, with one step marked and opened.

function callView(call, open) {
  const gist = call.arguments.map(([, value]) => value).join(" ").slice(0, 160);
  return h(
    "details",
    { class: call.failed && "failed", open: open || Boolean(call.failed) },
    h("summary", {}, h("strong", {}, call.name), call.failed && [" ", badge("error", "failed")], h("code", {}, gist)),
    h("pre", {}, call.arguments.map(([name, value]) => [h("span", { class: "faint" }, `${name}: `), value, "\n"])),
    call.result == null ? faint("No result.") : h("pre", {}, call.result),
  );
}

function transcriptView(entries, run, trial, markedStep) {
  const isMarked = (entry) => entry.step === markedStep && entry.role === (markedStep ? "assistant" : "user");
  const entryView = (entry) =>
    h(
      "div",
      { class: `entry ${entry.role}${isMarked(entry) ? " marked" : ""}` },
      h("div", {}, entry.role === "assistant" && run ? link(`Step ${entry.step}`, "trial", run, trial, entry.step) : entry.role),
      h(
        "div",
        {},
        entry.role === "system"
          ? h("details", {}, h("summary", {}, "System prompt"), h("pre", {}, entry.text))
          : entry.text && h("p", {}, entry.text),
        entry.calls?.map((call) => callView(call, isMarked(entry))),
      ),
    );
  const list = h("div");
  return [list, paged(list, entries, entryView, Math.max(entries.findIndex(isMarked), 0))];
}
