// Long texts, folded and with their differences marked, and a trial's conversation, which is made of them.

const GIST_CHARS = 100;
const ROWS_AT_EACH_END = 10;
const ROWS_AROUND_A_MARK = 3;
const MOST_MARKS_UNFOLDED = 20;
const ENTRIES_AT_EACH_END = 30;
const FEWEST_FOLDED = 8;
const MOST_PAIRS_COMPARED = 4e6;
const LONGEST_WORD = 24;
const SPEAKERS = { prompt: "prompt, as given", reply: "reply, as graded" };
const LINE = /[^\n]+\n?|\n/g;
// A long line counts as several rows, so that it can be folded too.
const ROW = /[^\n]{1,160}\n?|\n/gu;
const WORD = /[\p{L}\p{N}\p{M}]+|\\(?:u[\da-f]{4}|x[\da-f]{2}|.)|[^]/gu;
// White space, except one space between two words, and characters that show as nothing.
const UNSEEN = /(^ +| +$| {2,}|\t|\n|[^\P{Z} ]|\p{Cf})/u;
const UNSEEN_KINDS = { " ": "spaces", "\t": "tab", "\n": "newline" };

const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const spelled = (letter) => `\\u${letter.codePointAt(0).toString(16).padStart(4, "0")}`;

// Renders the items that `isShown`, with a button in place of each long run of the others.
function withGaps(items, isShown, render, label) {
  const nodes = [];
  for (let at = 0; at < items.length; ) {
    const start = at;
    while (at < items.length && !isShown(items[at], at)) at++;
    const hidden = items.slice(start, at);
    if (hidden.length < FEWEST_FOLDED) nodes.push(hidden.map(render));
    else nodes.push(gapButton(label(hidden), () => hidden.map(render)));
    if (at < items.length) nodes.push(render(items[at++]));
  }
  return nodes;
}

function gapButton(label, content) {
  function open({ currentTarget: button }) {
    const opened = h("span", { class: "unfolded", tabindex: -1 }, content());
    button.replaceWith(opened);
    opened.focus({ preventScroll: true });
  }
  return h("button", { type: "button", class: "gap", onclick: open }, label);
}

// A <details> whose content is built when it is first opened.
function fold(summary, content, open = false) {
  const details = h("details", { open }, h("summary", {}, summary), open && content());
  if (!open) details.addEventListener("toggle", () => fill(details, {}, [content()]), { once: true });
  return details;
}

function sharedEnds(a, b) {
  const most = Math.min(a.length, b.length);
  let [head, tail] = [0, 0];
  while (head < most && a[head] === b[head]) head++;
  while (tail < most - head && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  return [head, tail];
}

// Where two lists of strings differ, as [start in a, end in a, start in b, end in b] in characters.
// It follows their longest common subsequence, or for very long ones compares item with item.
function hunks(a, b) {
  const [head, tail] = sharedEnds(a, b);
  const [x, y] = [a, b].map((items) => items.slice(head, items.length - tail));
  const width = y.length + 1;
  const common = x.length * y.length <= MOST_PAIRS_COMPARED && new Uint16Array((x.length + 1) * width);
  for (let i = x.length - 1; common && i >= 0; i--) {
    for (let j = y.length - 1, at = i * width + j; j >= 0; j--, at--) {
      common[at] = x[i] === y[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  const found = [];
  let inA = a.slice(0, head).join("").length;
  for (let [i, j, inB, hunk] = [0, 0, inA, null]; i < x.length || j < y.length; ) {
    const same = x[i] === y[j];
    if (same) hunk = null;
    else if (!hunk) found.push((hunk = [inA, inA, inB, inB]));
    const both = same || !common;
    const fromA = j === y.length || (i < x.length && common[(i + 1) * width + j] >= common[i * width + j + 1]);
    if (i < x.length && (both || fromA)) inA += x[i++].length;
    if (j < y.length && (both || !fromA)) inB += y[j++].length;
    if (hunk) [hunk[1], hunk[3]] = [inA, inB];
  }
  return found;
}

// For each of two texts, the [start, end] of what the other lacks. An empty one is where the other has more.
function differences(a, b) {
  const within = (split) => (hunk) => {
    const [i, iEnd, j, jEnd] = hunk;
    const parts = split(a.slice(i, iEnd), b.slice(j, jEnd));
    return parts.map((ends) => ends.map((at, side) => at + (side < 2 ? i : j)));
  };
  const by = (pattern) => (x, y) => hunks(x.match(pattern) ?? [], y.match(pattern) ?? []);
  function letters(x, y) {
    if (Math.min(x.length, y.length) <= LONGEST_WORD) return [[0, x.length, 0, y.length]];
    const all = [...x];
    const [head, tail] = sharedEnds(all, [...y]);
    const [start, end] = [all.slice(0, head), all.slice(all.length - tail)].map((part) => part.join("").length);
    return [[start, x.length - end, start, y.length - end]];
  }
  const merged = [];
  for (const hunk of by(LINE)(a, b).flatMap(within(by(WORD))).flatMap(within(letters))) {
    const last = merged.at(-1);
    if (last && a.slice(last[1], hunk[0]) === " ") [last[1], last[3]] = [hunk[1], hunk[3]];
    else merged.push(hunk);
  }
  return [merged.map((hunk) => hunk.slice(0, 2)), merged.map((hunk) => hunk.slice(2))];
}

function markView(text) {
  const unseenView = (part) =>
    part[0] in UNSEEN_KINDS ? h("span", { class: UNSEEN_KINDS[part[0]] }, part) : spelled(part);
  const parts = text.split(UNSEEN).map((part, at) => (at % 2 ? unseenView(part) : part));
  return h("mark", {}, parts);
}

// A text's first and last lines and those around its `marks`, with the rest one click away.
// `toneOf` gives a line's class.
function textView(text, { marks = [], toneOf } = {}) {
  let [next, tone] = [0, null];
  const rows = [...text.matchAll(ROW)].map(({ 0: row, index: start }) => {
    const end = start + row.length;
    const own = [];
    for (; next < marks.length && (marks[next][0] < end || end === text.length); next++) {
      own.push([Math.max(marks[next][0], start), Math.min(marks[next][1], end)]);
      if (marks[next][1] > end) break;
    }
    const opensLine = start === 0 || text[start - 1] === "\n";
    if (opensLine) tone = toneOf?.(row);
    return { start, end, own, tone, opensLine };
  });
  function rowView({ start, end, own, tone }) {
    const parts = own.map(([from, to], at) => [
      text.slice(own[at - 1]?.[1] ?? start, from),
      markView(text.slice(from, to)),
    ]);
    return h("span", { class: tone }, parts, text.slice(own.at(-1)?.[1] ?? start, end));
  }
  const marked = rows.flatMap((row, at) => (row.own.length ? [at] : [])).slice(0, MOST_MARKS_UNFOLDED);
  const atEnds = marked.length ? 1 : ROWS_AT_EACH_END;
  const isShown = (_, at) =>
    at < atEnds || at >= rows.length - atEnds || marked.some((each) => Math.abs(each - at) <= ROWS_AROUND_A_MARK);
  function label(hidden) {
    const lines = hidden.filter((row) => row.opensLine).length;
    const chars = hidden.at(-1).end - hidden[0].start;
    return `Show ${lines > 1 ? plural(lines, "more line") : plural(chars, "more character")}`;
  }
  return withGaps(rows, isShown, rowView, label);
}

// `twin` is the text at the same place in another trial, if there is one.
function comparedView(text, twin) {
  return textView(text, { marks: twin == null || twin === text ? [] : differences(text, twin)[0] });
}

const callKey = (call) => JSON.stringify([call.name, call.arguments.toSorted()]);
const resultKey = (call) => JSON.stringify([call.failed, call.result]);

// `twin` is the call at the same place in another trial, or null if that has none.
function callView(call, open, twin) {
  const gist = call.arguments.map(([, value]) => value.slice(0, GIST_CHARS)).join(" ");
  const alike = twin?.name === call.name;
  function argumentView([name, value]) {
    const other = alike ? (twin.arguments.find(([key]) => key === name)?.[1] ?? "") : null;
    return [h("dt", {}, name), h("dd", {}, comparedView(value, other))];
  }
  const summary = [
    h("strong", {}, twin === undefined || alike ? call.name : h("mark", {}, call.name)),
    call.failed && [" ", badge("error", "failed")],
    code(gist.slice(0, GIST_CHARS)),
  ];
  const content = () => [
    call.arguments.length > 0 && h("dl", { class: "arguments" }, call.arguments.map(argumentView)),
    call.result == null
      ? faint("No result.")
      : h("pre", { class: "result" }, comparedView(call.result, alike ? twin.result : null)),
  ];
  return fold(summary, content, open);
}

// `twin` is the entry at the same place in another trial, or null if that has none.
// With one, only the calls that differ from its calls are opened.
function entryBody(entry, open, twin) {
  const { role, text, calls = [] } = entry;
  if (role === "system") return fold("System prompt", () => h("pre", {}, comparedView(text, twin?.text)));
  const pairs = calls.map((call, at) => {
    const other = twin === undefined ? twin : (twin?.calls?.[at] ?? null);
    return { call, other, same: other && callKey(other) === callKey(call) && resultKey(other) === resultKey(call) };
  });
  const oneCall = ({ call, other, same }) =>
    callView(call, (open && !same) || (twin === undefined && Boolean(call.failed)), other);
  const label = (hidden) => `Show ${number(hidden.length)} calls that are the same in both`;
  // What a model says beside its calls is commentary, which always differs.
  const other = open && twin && calls.length === 0 && !twin.calls?.length ? twin.text : null;
  const said = text ? h("p", {}, comparedView(text, other)) : role === "reply" && faint("Empty.");
  return [said, withGaps(pairs, ({ same }) => !same, oneCall, label)];
}

// `place` is the trial's address, to which each step links.
function entryView(entry, place, marked, body) {
  const { role, step, turn } = entry;
  const speaker =
    role === "assistant"
      ? [
          place ? link(`Step ${step}`, ...place, step) : `Step ${step}`,
          turn != null && turn !== step && h("span", {}, ` turn ${turn}`),
        ]
      : (SPEAKERS[role] ?? role);
  return h(
    "div",
    { class: `entry ${role}${marked ? " marked" : ""}` },
    h("div", { class: "speaker" }, speaker),
    h("div", {}, body),
  );
}

// Step 0 is the opening prompt; every later step begins with the model's reply.
function transcriptView(entries, place, markedStep) {
  if (entries.length === 0) return faint("Nothing was recorded.");
  const markedAt = entries.findIndex(
    ({ step, role }) => step === markedStep && (step ? role === "assistant" : role !== "system"),
  );
  function render(entry) {
    const marked = entry === entries[markedAt];
    return fill(entryView(entry, place, marked, entryBody(entry, marked)), { "data-target": marked }, []);
  }
  const isShown = (_, at) =>
    [0, markedAt, entries.length].some((centre) => Math.abs(at - centre) <= ENTRIES_AT_EACH_END);
  const label = (hidden) => `Show steps ${hidden[0].step} to ${hidden.at(-1).step}`;
  return withGaps(entries, isShown, render, label);
}
