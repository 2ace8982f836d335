"""How often a run's judges agree with the labels that a user gave its trials."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bonsai_eval.analysis.reliability import rate_interval
from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.text import Json, suggest
from bonsai_eval.core.trial import Outcome
from bonsai_eval.documents.rows import Row, RowError, read_rows

MAX_MISTAKES_SHOWN = 20
_LABELS: dict[str, Outcome] = {
    **dict.fromkeys(("pass", "passed", "yes", "y", "true", "1", "1.0", "met"), "passed"),
    **dict.fromkeys(("fail", "failed", "no", "n", "false", "0", "0.0", "not met"), "failed"),
}


class Labelled(NamedTuple):
    """A user's label beside the judge's verdict, on a whole trial or on one criterion."""

    trial: str
    task_id: str
    grader: int | None  # Which of the trial's judges, from 1. None for all of them.
    criterion: str | None
    label: Outcome
    verdict: Outcome
    reason: str


def agreement(entries: Iterable[Json], file: Path) -> Json:
    """The figures that `agreement --json` prints. `entries` are the run's trials, as in report.json."""
    trials = {
        entry["id"]: (entry["task_id"], [grade for grade in entry["graders"] if grade["type"] == "judge"])
        for entry in entries
    }
    labelled = _read(file, trials)
    by_criterion = defaultdict(list)
    for each in labelled:
        by_criterion[each.criterion].append(each)
    whole, seen = by_criterion.pop(None, []), {each.trial for each in labelled}
    return {
        "trials": _figures(whole),
        "criteria": _figures([each for each in labelled if each.criterion]),
        "by_criterion": {text: _figures(group) for text, group in by_criterion.items()},
        "disagreements": [e._asdict() for e in labelled if e.verdict not in (e.label, "inconclusive")],
        "inconclusive": [each._asdict() for each in labelled if each.verdict == "inconclusive"],
        "unlabelled": [id for id, (_, judges) in trials.items() if judges and id not in seen],
    }


def _figures(labelled: Sequence[Labelled]) -> Json:
    compared = [each for each in labelled if each.verdict != "inconclusive"]
    cells = Counter((each.label, each.verdict) for each in compared)
    false_passes, false_failures = cells["failed", "passed"], cells["passed", "failed"]
    good, bad = cells["passed", "passed"] + false_failures, cells["failed", "failed"] + false_passes
    total, passes = len(compared), cells["passed", "passed"] + false_passes
    by_chance = good * (total - passes) + bad * passes  # Disagreements, times `total`.
    return {
        "compared": total,
        "inconclusive": len(labelled) - total,
        "agreed": total - false_passes - false_failures,
        **_rate(compared),
        "kappa": 1 - total * (false_passes + false_failures) / by_chance if by_chance else None,
        "false_passes": false_passes,
        "labelled_failed": bad,
        "false_failures": false_failures,
        "labelled_passed": good,
    }


def _rate(compared: Sequence[Labelled]) -> Json:
    """The share that agree. For its interval a task is one observation, since a judge errs alike on it."""
    if not compared:
        return {"percent": None, "interval": None}
    rate = sum(each.label == each.verdict for each in compared) / len(compared)
    excess: dict[str, float] = defaultdict(float)
    for each in compared:
        excess[each.task_id] += (each.label == each.verdict) - rate
    # Each task's rate, scaled by its number of labels so that their mean is the overall rate.
    rates = [rate + each * len(excess) / len(compared) for each in excess.values()]
    return {"percent": 100 * rate, "interval": [100 * end for end in rate_interval(rates)]}


def _read(file: Path, trials: Mapping[str, tuple[str, list[Json]]]) -> list[Labelled]:
    found: dict[tuple[Any, ...], tuple[int, Labelled]] = {}
    errors: list[RowError] = []
    try:
        for row in read_rows(file, ["trial"], ["label", "criterion", "judge"], uneven=True):
            try:
                if each := _labelled(row, trials):
                    key = (each.trial, each.grader, each.criterion)
                    number, first = found.setdefault(key, (row.number, each))
                    if first.label != each.label:
                        raise RowError(row.number, f"contradicts row {number}", "keep one")
            except RowError as error:
                errors.append(error)
                if len(errors) == MAX_MISTAKES_SHOWN:
                    break
        if not (found or errors):
            raise RowError(None, "has no labels", "add a column `label`, with pass or fail")
    except RowError as error:
        errors.append(error)
    if errors:
        places = (f"{file}, row {error.row}" if error.row else str(file) for error in errors)
        raise InputError(Problem(at, None, "", e.cause, e.fix) for at, e in zip(places, errors, strict=True))
    return [each for _, each in found.values()]


def _reason(grade: Json) -> str:
    unmet = (
        f"{each['text']} Not met: {each['reason']}" for each in grade.get("criteria", ()) if not each["met"]
    )
    return "\n".join(unmet) or str(grade["details"])


def _labelled(row: Row, trials: Mapping[str, tuple[str, list[Json]]]) -> Labelled | None:
    """The row's label with the judge's verdict, or None if its label is empty."""
    cells = (row.cells.get(name) for name in ("trial", "label", "criterion", "judge"))
    trial, word, criterion, judge = ("" if cell is None else str(cell).strip() for cell in cells)
    if not word:
        return None
    if not (label := _LABELS.get(word.lower())):
        raise RowError(row.number, f"`{word}` is not a label", "write pass or fail, or leave it empty")
    if trial not in trials:
        raise RowError(row.number, f"the run has no trial `{trial}`", suggest(trial, trials))
    task_id, judges = trials[trial]
    if judge:
        numbered = {str(number): [grade] for number, grade in enumerate(judges, 1)}
        if not (judges := numbered.get(judge, [])):
            raise RowError(row.number, f"`{trial}` has no judge {judge}", suggest(judge, numbered))
    about = (trial, task_id, int(judge) if judge else None)
    unknown = next((grade["details"] for grade in judges if grade["outcome"] == "inconclusive"), None)
    if not judges or (criterion and unknown):
        return Labelled(*about, criterion or None, label, "inconclusive", unknown or "the trial has no judge")
    if not criterion:
        worst = min(judges, key=lambda grade: ("failed", "inconclusive", "passed").index(grade["outcome"]))
        return Labelled(*about, None, label, worst["outcome"], _reason(worst))
    answers = [answer for grade in judges for answer in grade.get("criteria", ())]
    named = {answer["text"].strip().casefold(): answer for answer in answers}
    named |= {str(number): answer for number, answer in enumerate(answers, 1)}
    if not (answer := named.get(criterion.casefold())):
        raise RowError(row.number, f"`{trial}` has no criterion `{criterion}`", suggest(criterion, named))
    return Labelled(*about, answer["text"], label, "passed" if answer["met"] else "failed", answer["reason"])
