"""An experiment's answer: one table and a last sentence, for the terminal, Markdown, JSON and the viewer."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import ceil, inf
from pathlib import Path

from bonsai_eval.analysis.compare import Figure, ScoreChange
from bonsai_eval.analysis.experiment import Experiment, cost_per_pass, per_trial
from bonsai_eval.analysis.reliability import mean_pass_hat
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.tally import percent
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import count, dollars
from bonsai_eval.report.comparison import compare_stored, mean_change_texts
from bonsai_eval.report.plain import aligned, code_span, markdown_table, one_line
from bonsai_eval.report.run_json import report_chunks, saved_ending
from bonsai_eval.report.setup import setup_lines
from bonsai_eval.report.wording import mean_score_text
from bonsai_eval.report.write import result_of
from bonsai_eval.store.codec import public_json
from bonsai_eval.store.locate import store_path, variants_of
from bonsai_eval.store.store import Store
from bonsai_eval.suite.document import MAX_REPETITIONS

Quote = Callable[[str], str]  # Makes a name safe for where it is shown, and sets it off from the words.

_MOST_NAMED = 4
_MOST_TAGS = 10


def experiment_of(run_folder: Path) -> Experiment:
    """The experiment that a run is part of. A variant whose run is gone has no trials and no folder."""
    with Store.open(run_folder) as store:
        info = store.info
    variants = {}
    for name, folder in variants_of(run_folder).items():
        if store_path(folder).is_file():
            with Store.open(folder) as store:
                variants[name] = result_of(store)
        else:
            variants[name] = RunResult.of(replace(info, run_id=folder.name, provenance={}), (), 0)
    return Experiment(variants)


def experiment_lines(experiment: Experiment) -> list[str]:
    lines = []
    for rows in filter(None, (experiment_table(experiment), score_table(experiment, _MOST_TAGS))):
        lines += [*aligned([[one_line(name), *figures] for name, *figures in rows]), ""]
    return [*lines, *experiment_notes(experiment, _quoted, one_line), "", conclusion(experiment)]


def experiment_markdown(experiment: Experiment) -> str:
    tables = filter(None, (experiment_table(experiment), score_table(experiment, _MOST_TAGS)))
    suite = experiment.variants[experiment.control].info.identity.suite
    blocks = [
        f"# {code_span(suite)}: {count(len(experiment.variants), 'variant')}",
        *map(markdown_table, tables),
        "\n".join(f"- {note}" for note in experiment_notes(experiment, code_span, code_span)),
        conclusion(experiment, code_span),
    ]
    return "\n\n".join(blocks) + "\n"


def experiment_chunks(experiment: Experiment) -> Iterator[str]:
    """The experiment as JSON, with each variant's report streamed from its store."""
    answer = {"conclusion": conclusion(experiment), "best": experiment.best, "cheapest": experiment.cheapest}
    yield public_json(answer).removesuffix("}") + ', "variants": ['
    control = experiment.variants[experiment.control]
    for name, run in experiment.variants.items():
        comparison = None
        if run is not control and run.folder and control.folder:
            comparison = compare_stored(control.folder, run.folder, len(experiment.rivals)).to_json()
        head = public_json({"name": name, "comparison": comparison}).removesuffix("}")
        yield f'{"" if run is control else ","}\n{head}, "report": '
        if run.folder:
            with Store.open(run.folder) as store:
                ending = saved_ending(store, run)
                yield from report_chunks(store, run, run.folder, ending.gate, ending.stopped)
        yield "}" if run.folder else "null}"
    yield "\n]}\n"


def experiment_table(experiment: Experiment) -> list[list[str]]:
    """A header, then a row for each variant. Only the first cell, its name, is untrusted."""
    k = min(run.info.repetitions for run in experiment.measured.values())
    rows = [["variant", "passed", "pass rate", f"pass^{k}", "cost/pass", "tokens", "turns", "time"]]
    rows[0] += ["difference", "verdict"]
    for name, run in experiment.measured.items():
        against = ["", "control"]
        if name != experiment.control:
            change = experiment.change(experiment.control, name)
            against = [_difference(change), change.verdict.replace("-", " ")]
        rows.append([name, *_rates(run, k), *_spending(run), *against])
    return rows


def score_table(experiment: Experiment, most_tags: int) -> list[list[str]]:
    """Like `experiment_table`, for mean scores: overall, then by tag, the widest difference first.

    It is empty if there are no tags and no partial credit.
    """
    runs = experiment.measured
    against = {name: experiment.compare(experiment.control, name) for name in experiment.rivals}
    gaps = [(-abs(c.change or 0), tag) for each in against.values() for tag, c in each.by_tag.items()]
    tags = list(dict.fromkeys(tag for _, tag in sorted(gaps)))[:most_tags]
    if not (tags or any(run.has_partial_credit for run in runs.values())):
        return []
    rows = [["variant", "mean score", "difference", "verdict"]]
    for tag in (None, *tags):
        for name, run in runs.items():
            scores, difference = run.by_tag.get(tag) if tag else run.scores, ("", "control")
            if compared := against.get(name):
                change = compared.by_tag.get(tag) if tag else compared.mean_score
                difference = mean_change_texts(change) if change else ("unknown", "inconclusive")
            label = f"{name}, tag {tag}" if tag else name
            rows.append([label, mean_score_text(scores) if scores else "unknown", *difference])
    return rows


def _rates(run: RunResult, k: int) -> list[str]:
    if not run.passed + run.failed:
        return ["no verdict", "unknown", "unknown"]
    low, high = run.reliability.interval
    least, most = (
        100 * float(mean_pass_hat(passes, run.info.repetitions, k))
        for passes in zip(*((task.passed, task.passed_at_best) for task in run.tasks.values()), strict=True)
    )
    return [
        f"{run.passed:,}/{run.info.planned:,}",
        f"{_span(percent, run.percent, run.percent_at_best)} ({100 * low:.0f} to {100 * high:.0f})",
        _span(percent, least, most),
    ]


def _spending(run: RunResult) -> list[str]:
    def mean(figure: Figure, form: str, unit: int = 1) -> str:
        spent = per_trial(run.tasks.values(), figure)
        return "unknown" if spent is None else form.format(spent / unit)

    return [
        "-" if run.info.mode == "mock" else _price(cost_per_pass(run)),
        mean(lambda trial: trial.totals.total_tokens, "{:,.0f}"),
        mean(lambda trial: trial.logical_turns, "{:,.1f}"),
        mean(lambda trial: trial.duration_ms, "{:,.1f} s", 1000),
    ]


def _price(micros: float | None) -> str:
    """To three digits."""
    if micros == inf:
        return "no pass"
    return dollars(None if micros is None else ceil(float(f"{micros:.3g}")))


def _span(show: Callable[[float], str], least: float, most: float) -> str:
    return show(least) if least == most else f"{show(least)} to {show(most)}"


def _points(points: float) -> str:
    """With its sign. Only zero is shown as zero."""
    return f"{points:+.1f}" if not 0 < abs(points) < 0.1 else f"{points:+.1g}"


def _difference(change: ScoreChange) -> str:
    low, high = map(_points, change.interval_points)
    return f"{_span(_points, *change.change_points_bounds)} ({low} to {high})"


def _quoted(name: str) -> str:
    return f"`{one_line(name)}`"


def experiment_notes(experiment: Experiment, quote: Quote, escape: Callable[[str], str]) -> Iterator[str]:
    """The lines below the table. `escape` makes safe a line that names skills and tools."""
    rivals = len(experiment.rivals)
    corrected = f", corrected for {rivals} comparisons" if rivals > 1 else ""
    yield (
        "Brackets hold 95% intervals. Differences are in points from the control, "
        f"paired by task{corrected}. Tokens, turns and time are per trial."
    )
    for name, run in experiment.variants.items():
        if remarks := list(_remarks(run, experiment.measured[name])):
            yield f"{quote(name)}: {'; '.join(remarks)}."
        yield from (f"{quote(name)}: {escape(line)}" for line in setup_lines(run.models))


def _remarks(run: RunResult, measured: RunResult) -> Iterator[str]:
    if not run.folder:
        yield "its run is gone, or never started"
        return
    rounds = f"{measured.info.repetitions:,} of {count(run.planned_repetitions, 'repetition')}"
    if run.skipped:
        yield f"decided after {rounds}"
    if run.missing:
        shown = f", so the table has {rounds}" if run.whole_rounds else ""
        yield f"{count(run.missing, 'trial')} did not finish{shown}"
    if run.inconclusive:
        yield f"{count(run.inconclusive, 'trial')} inconclusive"


def conclusion(experiment: Experiment, quote: Quote = _quoted) -> str:
    """What to do: take the best, take the cheapest at a stated risk, or run more."""
    if experiment.best:
        return _best(experiment, experiment.best, quote)
    names = experiment.contenders
    shown = [quote(name) for name in names[:_MOST_NAMED]]
    shown += [count(len(names) - _MOST_NAMED, "other")] if len(names) > _MOST_NAMED else []
    among = f"{', '.join(shown[:-1])} and {shown[-1]}"
    words = f"Cannot tell which of {among} is best: {_what_it_takes(experiment, quote)}"
    if name := experiment.cheapest:
        points, other = experiment.shortfall(name)
        costs = {each: cost_per_pass(experiment.measured[each]) or 0 for each in names}
        cost, lowest = _price(costs[name]), min(names, key=costs.__getitem__)
        if ahead := experiment.beaten_by(lowest):
            words = f"{quote(lowest)} costs less, but is well behind {quote(ahead)}. {words}"
        return (
            f"{quote(name)} is the cheapest that is not shown to be worse, at {cost} a pass, but it could "
            f"still be up to {ceil(10 * points) / 10:.1f} points worse than {quote(other)}. {words}."
        )
    live = experiment.variants[experiment.control].info.mode != "mock"
    scored = {name: run for name in names if (run := experiment.measured[name]).passed + run.failed}
    if live and (unpriced := [name for name, run in scored.items() if cost_per_pass(run) is None]):
        return f"No variant is named cheapest, since the cost of {quote(unpriced[0])} is unknown. {words}."
    return f"{words}."


def _best(experiment: Experiment, best: str, quote: Quote) -> str:
    others = [name for name in experiment.variants if name != best]
    second = max(others, key=lambda name: experiment.measured[name].percent)
    lead = _span(lambda points: f"{points:.1f}", *experiment.change(second, best).change_points_bounds)
    words = f"{quote(best)} is best: it passes {lead} points more often than {quote(second)}"
    words += ", the runner-up" if len(others) > 1 else ""
    own, other = (cost_per_pass(experiment.measured[name]) for name in (best, second))
    if own is not None:
        words += f", at {_price(own)} a pass" + ("" if other in (None, inf) else f" against {_price(other)}")
    return f"{words}."


def _what_it_takes(experiment: Experiment, quote: Quote) -> str:
    runs = [experiment.variants[name] for name in experiment.contenders]
    if not all(run.folder for run in runs):
        return "a variant's run is missing, so run the experiment again"
    missing, inconclusive = sum(run.missing for run in runs), sum(run.inconclusive for run in runs)
    resume = f"--resume {experiment.variants[experiment.control].info.run_id}"
    if missing:
        return f"the experiment is unfinished, and {resume} runs their {count(missing, 'missing trial')}"
    if inconclusive and experiment.hangs_on_unscored:
        return (
            f"that hangs on {count(inconclusive, 'inconclusive trial')}, so remove the cause and use {resume}"
        )
    first, second = experiment.contenders[:2]
    points, repetitions = experiment.repetitions_to_tell(second, first)
    between = f" between {quote(first)} and {quote(second)}" if len(runs) > 2 else ""
    # A finished run cannot be given more repetitions, so every trial of the new one counts.
    trials = count(repetitions * sum(len(run.tasks) for run in runs), "more trial")
    takes = f"finding a difference of {points:.1f} points{between} would take about {trials}"
    return f"{takes}, so {_next_run(runs[0].info, len(runs), repetitions)}"


def _next_run(info: RunInfo, variants: int, repetitions: int) -> str:
    if repetitions > MAX_REPETITIONS:
        return "add tasks"
    flags = f"{'--mode live ' if info.mode == 'replay' else ''}--repetitions {repetitions}"
    # It would stop two variants that beat the control before they could be told apart.
    flags += " and no --until-decided" if info.options.get("until_decided") else ""
    return f"run these {variants} again with {flags}"
