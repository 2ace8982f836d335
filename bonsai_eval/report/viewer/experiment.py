"""The viewer's data for an experiment: its table, its plot, and its grid of tasks by variants."""

from collections.abc import Sequence
from fractions import Fraction

from bonsai_eval.analysis.compare import Counts, telling_pair
from bonsai_eval.analysis.experiment import Experiment, per_trial
from bonsai_eval.analysis.tally import Tally
from bonsai_eval.core.text import Json
from bonsai_eval.report.comparison import counts_text
from bonsai_eval.report.experiment import conclusion, experiment_notes, experiment_table, score_table
from bonsai_eval.report.viewer.trial import shown

MAX_TAGS = 200
_TELLING_GAP = Fraction(1, 2)  # Between a task's highest and lowest pass rates.


def experiment_data(experiment: Experiment) -> Json:
    runs = list(experiment.variants.values())
    header, *rows = experiment_table(experiment)
    tasks = [[run.tasks[id] for run in runs] for id in runs[0].tasks]
    return {
        "suite": runs[0].info.identity.suite,
        "mode": runs[0].info.mode,
        "conclusion": conclusion(experiment, _quoted),
        "decided": experiment.best is not None,
        "notes": list(experiment_notes(experiment, _quoted, shown)),
        "header": header,
        "scores": [[shown(name), *figures] for name, *figures in score_table(experiment, MAX_TAGS)],
        "variants": [_variant(experiment, name, figures) for name, *figures in rows],
        "tasks": [_task(tallies) for tallies in sorted(tasks, key=_gap, reverse=True)],
    }


def _quoted(name: str) -> str:
    return f"“{shown(name)}”"


def _variant(experiment: Experiment, name: str, figures: list[str]) -> Json:
    run, folder = experiment.measured[name], experiment.variants[name].folder
    return {
        "name": shown(name),
        "run": folder and folder.name,
        "figures": figures,
        "percent": [run.percent, run.percent_at_best],
        "interval": [100 * end for end in run.reliability.interval],
        "cost_micros": per_trial(run.tasks.values(), lambda trial: trial.totals.cost_micros),
        "tokens": per_trial(run.tasks.values(), lambda trial: trial.totals.total_tokens),
    }


def _rate(task: Tally) -> Fraction:
    return Fraction(task.passed, task.scored)


def _gap(tallies: Sequence[Tally]) -> Fraction:
    rates = [_rate(task) for task in tallies if task.scored] or [Fraction()]
    return max(rates) - min(rates)


def _task(tallies: Sequence[Tally]) -> Json:
    tones = [_tone(task) for task in tallies]
    kind = "apart" if _gap(tallies) >= _TELLING_GAP else tones[0] if len(set(tones)) == 1 else None
    cells = [
        {"text": counts_text(Counts.of(task)), "tone": tone, "pair": _pair(tallies, at)}
        for at, (task, tone) in enumerate(zip(tallies, tones, strict=True))
    ]
    return {"id": tallies[0].id, "kind": kind, "cells": cells}


def _tone(task: Tally) -> str:
    if task.flaky:
        return "doubt"
    if task.inconclusive or not task.scored:
        return "missing"
    return "passed" if task.passed else "failed"


def _pair(tallies: Sequence[Tally], at: int) -> list[tuple[int, str]] | None:
    """The trials that a cell opens, each with its variant's place: the control's, and the cell's own.

    The control's own cell is set beside the rival that differs most.
    """
    others = [place for place, task in enumerate(tallies) if task.finished and place != at]
    if not tallies[at].finished or not others:
        return None
    other = 0 if 0 in others else max(others, key=lambda place: _gap([tallies[at], tallies[place]]))
    places = sorted((at, other))
    trials = telling_pair(*(tallies[place] for place in places))
    return [(place, trial.id) for place, trial in zip(places, trials, strict=True)]
