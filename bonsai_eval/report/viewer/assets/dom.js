// Building elements. Data only ever becomes a text node, never markup.

const PAGE_SIZE = 100;

// What a view keeps when it is drawn again or returned to: how far its lists are shown, and its rows' order.
const newLayout = () => ({ shown: new Map(), order: null });
let layout = newLayout();

const RIGHT_TO_LEFT = /[\u0590-\u08ff]/;
const QUOTED = /("(?:[^"\\\n]|\\.){0,500}")/;

// A right-to-left value in an English sentence is set apart, or it would swap places with its punctuation.
function withQuotesApart(child) {
  if (typeof child !== "string" || !RIGHT_TO_LEFT.test(child)) return child;
  return child.split(QUOTED).map((part, at) => {
    const apart = at % 2 && RIGHT_TO_LEFT.test(part);
    return apart ? fill(document.createElement("bdi"), {}, [part]) : part;
  });
}

// A child that is false, null or empty is left out, so `condition && child` works.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child) element.append(child);
  }
  return element;
}

function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children.flat(Infinity).map(withQuotesApart));
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const address = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
const link = (text, ...parts) => h("a", { href: address(...parts) }, text);
const badge = (text, tone = text) => h("span", { class: `badge ${tone}` }, text);
const faint = (...children) => h("p", { class: "faint" }, children);
const code = (text) => h("code", {}, text);
const columns = (...children) => h("div", { class: "columns" }, children);
const card = (title, ...children) => h("section", {}, h("h2", {}, title), children);
const notice = (tone, title, ...children) => h("section", { class: tone }, h("h2", {}, title), children);
const cell = (...children) => h("td", {}, children);
const figureCell = (...children) => h("td", { class: "figure" }, children);

const number = (value) => (value == null ? "unknown" : value.toLocaleString("en"));
// A percentage, rounded as in the reports and never up to 100.
const ONE_DECIMAL = new Intl.NumberFormat("en", { maximumFractionDigits: 1, roundingMode: "halfEven" });
const percent = (value) => `${ONE_DECIMAL.format(value === 100 ? value : Math.min(value, 99.9))}%`;
const who = (run) => `${run.agent} on ${run.provider}/${run.model}, effort ${run.effort}`;

function dollars(micros) {
  if (micros == null) return "unknown";
  return `$${(micros / 1e6).toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 6 })}`;
}

function command(label, text) {
  return [faint(label), h("pre", { class: "command" }, text)];
}

// Fills `parent` a page at a time, so that a long list costs no more than a short one.
// Returns the button that adds the next page. A parent with `data-list` stays as far open as it was.
function paged(parent, items, render, firstPage = PAGE_SIZE) {
  const more = h("button", { type: "button", onclick: showMore });
  const { list } = parent.dataset;
  let shown = 0;

  function showUpTo(end) {
    parent.append(...items.slice(shown, end).map(render));
    shown = Math.min(end, items.length);
    more.textContent = `Show more (${number(items.length - shown)} left)`;
    more.hidden = shown === items.length;
  }

  function showMore() {
    const last = parent.lastElementChild;
    showUpTo(shown + PAGE_SIZE);
    if (list) layout.shown.set(list, shown);
    const first = last.nextElementSibling;
    (first.querySelector("a, summary, [tabindex]") ?? first).focus();
  }

  showUpTo(Math.max(firstPage, layout.shown.get(list) ?? 0));
  return more;
}

function table(kind, headings, items, renderRow, firstPage) {
  const headingCells = headings.map((heading) => h("th", { scope: "col" }, heading));
  const body = h("tbody", { "data-list": kind });
  const more = paged(body, items, renderRow, firstPage);
  return [h("table", { class: kind }, h("thead", {}, h("tr", {}, headingCells)), body), more];
}
