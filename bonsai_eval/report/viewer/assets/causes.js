// Why a run's trials did not pass: a row for each cause, the largest first.

const CAUSES_AT_FIRST = 6;

function causesView(id, { heading, causes, signs }) {
  const trialLink = (trial) => linkIfThere(trial, "trial", id, trial);
  const signView = ([words, trial, evidence]) =>
    faint(`${words}, such as `, trialLink(trial), evidence && [": ", code(evidence)]);

  function othersView(trials) {
    const list = h("ul");
    const more = paged(list, trials, (trial) => h("li", {}, trialLink(trial)));
    return h("details", {}, h("summary", {}, `${number(trials.length)} more`), list, more);
  }

  const row = ({ cause, example, outcome, trials, signs }) =>
    h(
      "tr",
      {},
      cell(badge(`${number(trials.length)} ${outcome}`, outcome)),
      cell(
        h("p", { dir: "auto" }, cause),
        example && example !== cause && h("p", { class: "example" }, example),
        signs.map(signView),
      ),
      cell(trialLink(trials[0]), trials.length > 1 && othersView(trials.slice(1))),
    );
  return card(
    heading,
    causes.length > 3 && signs.map(signView),
    table("causes stacks", ["Trials", "Cause", "Open"], causes, row, CAUSES_AT_FIRST),
  );
}

function newCausesView(id, causes) {
  const heading = `New causes in B (${number(causes.length)})`;
  return causes.length > 0 && causesView(id, { heading, causes, signs: [] });
}
