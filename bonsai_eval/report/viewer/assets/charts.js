// Bar charts and a scatter plot. Each of a bar chart's `series` is drawn over the one before. A bar with no
// value in any of them is outlined, so that it cannot be read as zero.

const FEWEST_SLOTS = 8;
const MOST_TICKS = 6;

function largest(series) {
  return series.flatMap((each) => each.values).reduce((most, value) => Math.max(most, value ?? 0), 1);
}

// One path for all of a series' bars, in a box 100 high with a unit of width to each.
function barsPath({ kind, values }, top) {
  const bar = (value, at) => `M${at + 0.1} 100v${-Math.max((100 * value) / top, 1)}h.8V100z`;
  const outline = values.map((value, at) => (value == null ? "" : bar(value, at))).join("");
  return svg("path", { class: kind, d: outline });
}

// The least round number from `value` up that has a whole half.
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [10, 12, 16, 20, 30, 40, 60, 80, 100].map((tenths) => (tenths * unit) / 10).find((top) => top >= value && top % 2 === 0);
}

// Labels for a few bars, evenly spaced, at round numbers where the labels are numbers.
function ticksView(labels, slots) {
  const room = slots / MOST_TICKS;
  const counts = labels.every((label) => /^\d+$/.test(label));
  const every = counts && slots === FEWEST_SLOTS ? 1 : room <= 5 ? Math.ceil(room) : roundedUp(room);
  const ticks = [];
  let last = -Infinity;
  for (const [at, label] of labels.entries()) {
    const round = counts ? label % every === 0 && label !== labels[at - 1] : at % every === 0;
    if (at > 0 && !(round && at - last > room / 2)) continue;
    const tick = h("span", {}, label);
    tick.style.left = `${(100 * (at + 0.5)) / slots}%`;
    ticks.push(tick);
    last = at;
  }
  return h("div", { class: "ticks" }, ticks);
}

// The plot, with one tooltip and one link that follow the pointer or the arrow keys, however many bars it has.
function pointable(plot, slots, tips, links) {
  const cursor = svg("rect", { class: "cursor", width: 1, height: 100 });
  const tip = h("div", { class: "tooltip", role: "tooltip", "aria-live": "polite" });
  plot.append(cursor);
  const area = h(links ? "a" : "div", { class: "plot", tabindex: 0 }, plot, tip);
  let current;

  function point(at) {
    current = Math.max(0, Math.min(at, tips.length - 1));
    const share = `${(100 * (current + 0.5)) / slots}%`;
    cursor.setAttribute("x", current);
    tip.textContent = tips[current];
    Object.assign(tip.style, { left: share, translate: `-${share}` });
    if (links) area.setAttribute("href", links[current]);
  }

  function follow({ clientX }) {
    const { left, width } = plot.getBoundingClientRect();
    point(Math.floor((slots * (clientX - left)) / width));
  }

  function onKey(event) {
    const at = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: Infinity }[event.key];
    if (at === undefined || event.altKey) return;
    event.preventDefault();
    point(at);
  }

  point(0);
  return fill(area, { onpointermove: follow, onpointerdown: follow, onkeydown: onKey }, []);
}

// `tips`, `labels` and `links` have an item for each bar. `across` names what the labels are, and `marks` lists
// the bars before which a line is drawn.
function barChart({ label, series, tips, labels, links, across, marks = [], markName, format = number, top }) {
  top ??= roundedUp(largest(series));
  const slots = Math.max(tips.length, FEWEST_SLOTS);
  const gaps = tips.map((_, at) => (series.every(({ values }) => values[at] == null) ? top : null));
  const unknown = gaps.includes(top) ? [{ kind: "unknown", name: "unknown", values: gaps }] : [];
  const drawn = [...series, ...unknown];
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${slots} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    svg("path", { class: "rule", d: `M0 0H${slots}M0 50H${slots}` }),
    drawn.map((each) => barsPath(each, top)),
    marks.map((at) => svg("path", { class: "mark", d: `M${at} 0V100` })),
  );
  const keys = marks.length ? [...drawn, { kind: "mark", name: markName }] : drawn;
  const legend = keys.map(({ kind, name }) => h("span", { class: `key ${kind}` }, name));
  const scale = [top, top / 2, 0].map((value) => h("span", {}, format(value)));
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, h("strong", {}, label), (keys.length > 1 || across) && legend),
    h("div", { class: "scale" }, scale),
    pointable(plot, slots, tips, links),
    labels && [h("div", { class: "across" }, across), ticksView(labels, slots)],
  );
}

const PLOT = { width: 420, height: 250, left: 42, right: 384, top: 12, bottom: 226 };
const LABEL_ROOM = 13;

// Percentages against a quantity. Each point has `y` and `interval` as [low, high], and a number that the
// legend explains. A point whose `x` is unknown is only in the legend, so that it cannot be read as zero.
function scatterPlot({ label, quantity, points, format }) {
  const most = largest([{ values: points.map((point) => point.x) }]);
  const step = 10 ** Math.floor(Math.log10(most));
  const end = Math.ceil((1.05 * most) / step) * step;
  const across = (value) => PLOT.left + ((PLOT.right - PLOT.left) * value) / end;
  const up = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * value) / 100;
  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  const stroke = (kind, x, [low, high]) => svg("path", { class: kind, d: `M${x} ${up(low)}V${up(high)}` });
  const range = (ends) => [...new Set(ends)].map(percent).join(" to ");
  const figures = ({ x, y }) => `${range(y)}, ${x == null ? `${quantity} unknown` : format(x)}`;
  const labelled = [];

  function mark(point, at) {
    if (point.x == null) return null;
    const [x, y] = [across(point.x), up(point.y[0])];
    let beside = x + 12;
    while (labelled.some((other) => Math.hypot(other.x - beside, other.y - y) < LABEL_ROOM)) beside += 3;
    labelled.push({ x: beside, y });
    return svg(
      "g",
      { class: `point ${point.tone}` },
      svg("title", {}, `${point.name}: ${figures(point)}`),
      stroke("interval", x, point.interval),
      stroke("rate", x, point.y),
      text(beside, y + 4, "middle", `${at + 1}`),
    );
  }

  const plot = svg(
    "svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": label },
    [0, 25, 50, 75, 100].map((value) => [
      svg("path", { class: "rule", d: `M${PLOT.left} ${up(value)}H${PLOT.right}` }),
      text(PLOT.left - 6, up(value) + 4, "end", percent(value)),
    ]),
    [0, end / 2, end].map((value) => text(across(value), PLOT.bottom + 18, "middle", format(value))),
    points.map(mark),
  );
  const key = (point) =>
    h("li", { class: point.tone }, point.name, " ", h("span", { class: "faint" }, figures(point)));
  return h("figure", { class: "scatter" }, plot, h("figcaption", {}, h("ol", {}, points.map(key))));
}
