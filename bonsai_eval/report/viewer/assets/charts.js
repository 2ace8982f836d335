// Bar charts. Each of `series` is drawn over the one before. A bar with no value in any of them is outlined,
// so that it cannot be read as zero.

const FEWEST_SLOTS = 8;
const MOST_BARS_WITH_TIPS = 300;

function largest(series) {
  return series.flatMap((each) => each.values).reduce((most, value) => Math.max(most, value ?? 0), 1);
}

// One path for all of a series' bars, in a box 100 high with a unit of width to each.
function barsPath({ kind, values }, top) {
  const bar = (value, at) => `M${at + 0.1} 100v${-Math.max((100 * value) / top, 1)}h.8V100z`;
  const outline = values.map((value, at) => (value == null ? "" : bar(value, at))).join("");
  return svg("path", { class: kind, d: outline });
}

function tipArea(text, at) {
  return svg("rect", { class: "tip", x: at, width: 1, height: 100 }, svg("title", {}, text));
}

// `tips` has a line for each bar, and `marks` the bars before which a line is drawn.
function barChart({ label, series, tips, marks = [], markName, format = number, top = largest(series) }) {
  const gaps = tips.map((_, at) => (series.every(({ values }) => values[at] == null) ? top : null));
  const unknown = gaps.includes(top) ? [{ kind: "unknown", name: "unknown", values: gaps }] : [];
  const drawn = [...series, ...unknown];
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${Math.max(tips.length, FEWEST_SLOTS)} 100`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": label,
    },
    drawn.map((each) => barsPath(each, top)),
    marks.map((at) => svg("path", { class: "mark", d: `M${at} 0V100` })),
    tips.length <= MOST_BARS_WITH_TIPS && tips.map(tipArea),
  );
  const keys = marks.length ? [...drawn, { kind: "mark", name: markName }] : drawn;
  const legend = keys.map(({ kind, name }) => h("span", { class: `key ${kind}` }, name));
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, h("strong", {}, label), keys.length > 1 && legend),
    h("div", { class: "scale" }, h("span", {}, format(top)), h("span", {}, format(0))),
    plot,
  );
}
