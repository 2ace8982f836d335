"""The viewer's data by address: a run, and a comparison of two.

The other views each have a file beside this one.
"""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from bonsai_eval.analysis.compare import Comparison, TaskChange, compare_runs, telling_pair
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import p_text
from bonsai_eval.analysis.tally import Tally
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import Json, clip
from bonsai_eval.report.commands import resume_command, stored_path
from bonsai_eval.report.comparison import (
    FIGURES,
    counts_text,
    mean_score_table,
    p_suffix,
    power_line,
    score_texts,
)
from bonsai_eval.report.experiment import experiment_of
from bonsai_eval.report.models import model_lines
from bonsai_eval.report.run_json import SavedEnding, report_head, saved_ending
from bonsai_eval.report.viewer.causes import causes_data, new_causes_data
from bonsai_eval.report.viewer.experiment import MAX_TAGS, experiment_data
from bonsai_eval.report.viewer.history import History
from bonsai_eval.report.viewer.trend import trend_data
from bonsai_eval.report.viewer.trial import shown, trial_data
from bonsai_eval.report.wording import (
    can_resume,
    confirmation_heading,
    confirmations_by_task,
    mean_score_text,
    reliability_line,
    score_line,
    short_reason,
    tag_table,
    usage_line,
    verdict,
)
from bonsai_eval.report.write import result_of
from bonsai_eval.store.locate import RUN_ID, is_running, store_path, variants_of
from bonsai_eval.store.store import Store

NO_RUN = "-"
_MAX_REASON_CHARS = 2000


class Views:
    """The views of one run and of the others in its folder. `against` is the run to compare it with.

    If the run is a variant, `whole` makes the page open on its experiment. The trend comes from the shared
    database at `url`, if there is one. Then `run` may be NO_RUN in the output folder, for the trend alone.
    """

    def __init__(
        self, run: Path, against: Path | None = None, *, whole: bool = False, url: str | None = None
    ) -> None:
        self.run, self.whole, self.url = run, whole, url
        self.variants = [folder for folder in variants_of(run).values() if store_path(folder).is_file()]
        self.against, self.damage = against, None
        if run.name != NO_RUN:
            try:
                Store.open(run).close()
            except BonsaiError as error:
                self.damage = error
            self.against = against or History(run.parent).comparable(run)
        if against and against != run and against.name == run.name:  # Addresses hold only the name.
            raise BonsaiError(f"the page cannot tell {against} from {run} by name; rename one of the folders")

    @property
    def start(self) -> str:
        """The view on which the page opens."""
        if self.damage:
            return "history"
        return "trend" if self.url else "experiment" if self.variants and self.whole else "run"

    def at(self, address: str) -> Json:
        match address.split("/"):
            case ["history", *runs]:
                asked = map(self.run.with_name, filter(RUN_ID.fullmatch, runs))
                named = (self.against, *self.variants, self.run, *asked)
                return History(self.run.parent).data(run for run in named if run and run.is_dir())
            case ["trend", *task] if len(task) < 2:
                return trend_data(self.run.parent, self.url, *task)
            case ["related", run] if run == NO_RUN:
                return {"trend_only": True}
            case ["related", run]:
                return self._related(self.folder(run))
            case ["experiment", run] if variants_of(self.folder(run)):
                return experiment_data(experiment_of(self.folder(run)))
            case ["run", run]:
                with self.open(run) as store:
                    return run_data(store)
            case ["trial", run, trial]:
                with self.open(run) as store:
                    return trial_data(store, trial)
            case ["compare", a, b]:
                with self.open(a) as before, self.open(b) as after:
                    return comparison_data(before, after)
        raise BonsaiError("there is no such view")

    def _related(self, run: Path) -> Json:
        """What the tabs need: the run to compare this one with, and the control of its experiment."""
        against = self.against if run == self.run else History(run.parent).comparable(run)
        control = next(iter(variants_of(run).values()), None)
        return {
            "against": against and against.name,
            "experiment": control and control.name,
            "running": is_running(run),
        }

    def folder(self, name: str) -> Path:
        """A run that the command named, or any other in the same output folder."""
        for folder in (self.run, self.against, self.run.parent / name if RUN_ID.fullmatch(name) else None):
            if folder and folder.name == name and store_path(folder).is_file():
                return folder
        raise BonsaiError(f"there is no run `{name}` here")

    def open(self, name: str) -> Store:
        return Store.open(self.folder(name))


def run_data(store: Store) -> Json:
    """A run's verdict, and its grid of tasks by repetitions."""
    running = is_running(store.folder)  # Asked first, so that a run that ends meanwhile is not called killed.
    result = result_of(store)
    info, ending = result.info, SavedEnding() if running else saved_ending(store, result)
    killed = not running and result.missing and not (store.ending() or report_head(store.folder))
    stopped = "the run was killed, or its machine went down" if killed else ending.stopped
    resumable = not running and can_resume(result, ending.gate, ending.gate_lost)
    return {
        **asdict(info.identity),
        "title": shown(info.labelled(info.identity.suite)),
        "mode": info.mode,
        "sandbox": info.isolation.get("kind"),
        "filtered": info.filtered,
        "running": running,
        "verdict": "in progress" if running else _verdict(result, ending),
        "score": _score_so_far(result) if running else score_line(result),
        "counts": {name: getattr(result, name) for name in ("passed", "failed", "inconclusive", "missing")},
        "figures": [
            *([reliability_line(result)] if info.repetitions > 1 else []),
            usage_line(result),
            *model_lines(result.models, info.identity.model, info.mode),
        ],
        "scores": [] if running else _score_rows(result),
        "stopped": stopped and shown(stopped),
        "resume": shown(resume_command(result, stopped)) if resumable else None,
        "causes": causes_data(result.causes),
        "gate": ending.gate and _gate(info, ending.gate),
        "tasks": [_task_row(task, running) for task in result.tasks.values()],
        "confirmation": _confirmation(result) if result.confirmations else None,
    }


def _score_rows(result: RunResult) -> list[list[str]]:
    (header, *tags), _ = tag_table(result, MAX_TAGS)
    whole = ["all tasks", f"{result.passed:,}/{result.info.planned:,}", mean_score_text(result.scores)]
    rows = [["tasks", *header[1:]], whole, *([f"tag {shown(tag)}", *figures] for tag, *figures in tags)]
    return rows if tags or result.has_partial_credit else []


def _score_so_far(result: RunResult) -> str:
    counts = {"passed": result.passed, "failed": result.failed, "inconclusive": result.inconclusive}
    so_far = [f"{number:,} {name}" for name, number in counts.items() if number]
    return ", ".join([*so_far, f"{result.missing:,} to come"]) if result.missing else score_line(result)


def _confirmation(result: RunResult) -> Json:
    tasks = [
        {"id": id, "trials": [{"id": trial.id, "outcome": trial.outcome} for trial in trials]}
        for id, trials in confirmations_by_task(result).items()
    ]
    return {"heading": confirmation_heading(result), "tasks": tasks}


def _verdict(result: RunResult, ending: SavedEnding) -> str:
    words = verdict(result, ending.gate["passed"] if ending.gate else None)
    return "gate not recorded" if ending.gate_lost and words == "passed" else words


def _gate(info: RunInfo, gate: Json) -> Json:
    findings = (*gate["violations"], *gate["notes"])
    mentions = gate.get("mentions", [])  # An earlier release stored none.
    return {
        "passed": gate["passed"],
        "source": shown(stored_path(info, gate["source"])),
        "findings": [
            list(_finding_parts(text, [each for each in mentions if each["finding"] == place]))
            for place, text in enumerate(findings)
        ],
    }


def _finding_parts(text: str, mentions: list[Json]) -> Iterator[Json]:
    done = 0
    for mention in mentions:
        yield {"text": shown(text[done : mention["offset"]])}
        yield {"text": mention["task_id"], "trial": mention["trial_id"]}
        done = mention["offset"] + len(mention["task_id"])
    yield {"text": shown(text[done:])}


def _task_row(task: Tally, running: bool) -> Json:
    """Each distinct reason is listed once, for the search; a trial has its places in that list."""
    failed_first = sorted(task.finished, key=lambda trial: trial.outcome != "failed")
    trials: list[Json] = [{"outcome": "missing"}] * task.trials
    reasons: dict[str, int] = {}
    for trial in failed_first:
        places = [reasons.setdefault(clip(each, _MAX_REASON_CHARS), len(reasons)) for each in trial.reasons]
        trials[trial.repetition - 1] = {"id": trial.id, "outcome": trial.outcome, "reasons": places}
    unfinished = "" if running or len(task.finished) == task.trials else "the run ended before this task did"
    cause = next((trial.reasons[0] for trial in failed_first if trial.reasons), unfinished)
    return {
        "id": task.id,
        "tags": [shown(tag) for trial in task.finished[:1] for tag in trial.tags],
        "trials": trials,
        "cause": shown(short_reason(cause)),
        "reasons": [shown(reason) for reason in reasons],
    }


def comparison_data(a: Store, b: Store) -> Json:
    """Two runs compared. It reads no transcript: a divergence is found only when its pair is opened."""
    before, after = result_of(a), result_of(b)
    shared = [(before.tasks[id], task) for id, task in after.tasks.items() if id in before.tasks]
    comparison = compare_runs(before, after, lambda _: (), lambda _: ())
    kinds = ("broken", "flaky", "fixed", "unscored", "changed")
    return {
        "a": asdict(comparison.a.identity),
        "b": asdict(comparison.b.identity),
        "verdict": comparison.score.verdict,
        "figures": list(_figure_rows(comparison)),
        "scores": [[shown(name), *figures] for name, *figures in mean_score_table(comparison, MAX_TAGS)],
        "movers": list(_movers(comparison)),
        "power": power_line(comparison.score),
        "tasks": [_changed_task(task, kind) for kind in kinds for task in getattr(comparison, kind)],
        "pairs": [[y.id, [t.id for t in telling_pair(x, y)]] for x, y in shared if x.finished and y.finished],
        "new_causes": new_causes_data(comparison.new_causes),
        "only_in_a": comparison.only_in_a,
        "only_in_b": comparison.only_in_b,
    }


def _changed_task(task: TaskChange, kind: str) -> Json:
    return {
        "id": task.id,
        "kind": "edited" if kind == "changed" else kind,
        "a": counts_text(task.a, " of "),
        "b": counts_text(task.b, " of "),
    }


def _figure_rows(comparison: Comparison) -> Iterator[list[str]]:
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
