// Building elements. Data only ever becomes a text node, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const address = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
const link = (text, ...parts) => h("a", { href: address(...parts) }, text);
const card = (title, ...children) => h("section", {}, h("h2", {}, title), children);
const badge = (text, tone = text) => h("span", { class: `badge ${tone}` }, text);
const faint = (text) => h("p", { class: "faint" }, text);
const number = (value) => (value == null ? "unknown" : value.toLocaleString("en"));
const dollars = (micros) => (micros == null ? "unknown" : `$${(micros / 1e6).toFixed(micros < 1e6 ? 4 : 2)}`);
const who = (run) => `${run.agent} on ${run.provider}/${run.model}, effort ${run.effort}`;

function table(kind, headings, rows) {
  const head = h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)));
  return h("table", { class: kind }, h("thead", {}, head), h("tbody", {}, rows));
}

// Fills `parent` a page at a time, so that a long list costs no more than a short one.
function paged(parent, items, render, atLeast = 0) {
  const PAGE = 200;
  let done = 0;
  const more = h("button", { type: "button", onclick: () => show(done + PAGE) });
  function show(until) {
    for (; done < Math.min(until, items.length); done++) parent.append(render(items[done]));
    more.textContent = `Show more (${number(items.length - done)} left)`;
    more.hidden = done === items.length;
  }
  show(atLeast + PAGE);
  return more;
}
