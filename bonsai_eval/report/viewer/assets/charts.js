// Bar charts. `series` is drawn in order, each over the one before; an unknown value leaves a gap.

function bars({ label, series, marks = [], markLabel, format = number, top, low = false }) {
  const count = Math.max(series[0].values.length, 12);
  top ??= series.flatMap((each) => each.values).reduce((most, value) => Math.max(most, value ?? 0), 1);
  const outline = (values) =>
    values.map((value, at) => (value == null ? "" : `M${at + 0.1} 100v${-Math.max((100 * value) / top, 1)}h.8V100z`));
  const keys = [...series, marks.length && { kind: "mark", name: markLabel }].filter(Boolean);
  return h(
    "div",
    { class: low ? "chart low" : "chart" },
    h("div", { class: "scale" }, h("span", {}, format(top)), h("span", {}, format(0))),
    svg(
      "svg",
      { viewBox: `0 0 ${count} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      series.map(({ kind, values }) => svg("path", { class: kind, d: outline(values).join("") })),
      marks.map((at) => svg("path", { class: "mark", d: `M${at} 0V100` })),
    ),
    h("div", { class: "caption" }, keys.map(({ kind, name }) => [h("span", { class: `key ${kind}` }, name), " "])),
  );
}
