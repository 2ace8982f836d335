"""The data of the view of two runs."""

from collections.abc import Iterator
from dataclasses import asdict

from bonsai_eval.analysis.compare import Comparison, TaskChange, compare_runs, first_divergence
from bonsai_eval.analysis.significance import p_text
from bonsai_eval.core.text import Json
from bonsai_eval.report.comparison import FIGURES, PARTS, counts_text, p_suffix, power_line, score_texts
from bonsai_eval.report.write import result_of
from bonsai_eval.store.store import Store


def comparison_data(a: Store, b: Store) -> Json:
    """No transcript is read: where two trials part is found only for the pair that is opened."""
    comparison = compare_runs(result_of(a), result_of(b), lambda _: (), lambda _: ())
    kinds = ("broken", "flaky", "fixed", "unscored", "changed")
    return {
        "a": asdict(comparison.a.identity),
        "b": asdict(comparison.b.identity),
        "verdict": comparison.score.verdict,
        "figures": list(_figures(comparison)),
        "movers": list(_movers(comparison)),
        "power": power_line(comparison.score),
        "tasks": [_task(task, kind) for kind in kinds for task in getattr(comparison, kind)],
        "only_in_a": comparison.only_in_a,
        "only_in_b": comparison.only_in_b,
    }


def parting_data(a: Store, b: Store, trial_a: str, trial_b: str) -> Json:
    found = first_divergence(a.trial(trial_a).agent_result.events, b.trial(trial_b).agent_result.events)
    return {"step": found.step, "part": PARTS[found.part]} if found else {}


def _task(task: TaskChange, kind: str) -> Json:
    return {
        "id": task.id,
        "kind": "edited" if kind == "changed" else kind,
        "a": counts_text(task.a, " of "),
        "b": counts_text(task.b, " of "),
        "pair": task.parting and [task.parting.trial_a, task.parting.trial_b],
    }


def _figures(comparison: Comparison) -> Iterator[list[str]]:
    """Each figure's name, its value in A and in B, and the change."""
    score = comparison.score
    a, b, points = score_texts(score)
    yield ["Score", a, b, points + p_suffix(score)]
    for key, change in comparison.changes.items():
        name, show = FIGURES[key]
        if change is None:
            yield [f"{name} a trial", "", "", "unknown"]
            continue
        growth = "" if change.change_percent is None else f"{change.change_percent:+.1f}% "
        moved = f"{growth}({p_text(change.p_value)})" if change.largest else "none"
        yield [f"{name} a trial", show(change.a), show(change.b), moved]


def _movers(comparison: Comparison) -> Iterator[list[str]]:
    """For each figure, the tasks in which it moved most: their values in A and in B, and the change."""
    for key, change in comparison.changes.items():
        name, show = FIGURES[key]
        for task in change.largest if change else ():
            growth = f"{100 * (task.b - task.a) / task.a:+.1f}%" if task.a else "up"
            yield [task.id, name, show(task.a), show(task.b), growth]
