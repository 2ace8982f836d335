// Mean scores, overall and by tag, for a run, a comparison or an experiment.

// `scores` is a header and its rows, or empty. A last column of verdicts is shown as badges.
function scoresView({ scores: [header, ...rows] }) {
  if (!header) return null;
  const figure = (text, at) =>
    header[at + 1] === "verdict"
      ? cell(badge(text, VERDICT_TONES[text.replace(" ", "-")] ?? "control"))
      : h("td", { class: "figure", "data-name": header[at + 1] }, text);
  const row = ([name, ...figures]) => h("tr", {}, cell(name), figures.map(figure));
  return card("Mean scores", h("div", { class: "wide" }, table("scores stacks", header, rows, row, 10)));
}
