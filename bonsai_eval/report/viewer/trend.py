"""The viewer's trend of each suite, or of one task."""

from pathlib import Path

from bonsai_eval.core.text import Json
from bonsai_eval.report.history import (
    HEADINGS,
    Selection,
    commit_text,
    findings_by_heading,
    history_of,
    opened,
    run_text,
    series_title,
    started_text,
)
from bonsai_eval.report.viewer.trial import shown
from bonsai_eval.store.locate import RUN_ID, store_path


def trend_data(out: Path, url: str | None, task: str | None = None) -> Json:
    with opened(out, url) as source:
        history = history_of(source, Selection(task=task))
    return {
        "series": [_series(series, out) for series in history["series"]],
        "older_series": history["older_series"],
        "damaged": [shown(each["cause"]) for each in history["damaged"]],
    }


def _series(series: Json, out: Path) -> Json:
    groups = [
        {"kind": kind, "heading": HEADINGS[kind], "tasks": [list(map(shown, row)) for row in rows]}
        for kind, rows in findings_by_heading(series).items()
    ]
    runs = [
        {key: run[key] for key in ("run_id", "filtered", "tasks_changed")}
        | {key: run[key] for key in ("score_percent", "total_tokens", "cost_micros")}
        | {
            "started": started_text(run),
            "commit": shown(commit_text(run)),
            "result": run_text(run),
            "labels": [shown(f"{key}={value}") for key, value in run["labels"].items()],
            "is_here": bool(RUN_ID.fullmatch(run["run_id"])) and store_path(out / run["run_id"]).is_file(),
        }
        for run in series["runs"]
    ]
    return {"title": shown(series_title(series)), "groups": groups, "runs": runs}
