"""The history of runs, from the output folder or a shared database, as JSON and for the terminal.

Every run is listed, from its summary alone. Trials are read only for the latest runs of the latest series,
so older runs add little to the time.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import Protocol, get_args

from bonsai_eval.analysis.tally import percent
from bonsai_eval.analysis.trend import Change, Point, Status, trends
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.history import SERIES, RunRow, RunTrials, TrialRow, started_ms
from bonsai_eval.core.metrics import total
from bonsai_eval.core.text import Json, count, dollars, listed, suggest, well_formed
from bonsai_eval.report.plain import aligned, one_line
from bonsai_eval.report.run_json import head_of, report_chunks, report_head, saved_ending
from bonsai_eval.report.write import result_of
from bonsai_eval.store.locate import list_runs
from bonsai_eval.store.store import Store

MAX_SERIES = 10
MAX_TRIALS = 500_000  # That are read for one series, past its latest two runs.
_RUNS_SHOWN, _TASKS_SHOWN, _MARKS_SHOWN = 8, 10, 30
_series_of = attrgetter(*SERIES)


# Listing runs.


def row_of(folder: Path, *, check: bool = False) -> RunRow:
    """A run's row, from the head of its report if it has one. `check` opens its store even then."""
    try:
        head = report_head(folder)
        if check or not head:
            with Store.open(folder) as store:
                next(store.summaries(), None)  # A store can open although its trials are damaged.
                head = (head or stored_head(store)) | {"spent_micros": store.spent_micros}
        return row_from(folder.name, head)
    except BonsaiError as error:
        return RunRow(folder.name, damaged=str(error))
    except (LookupError, TypeError, AttributeError):
        return RunRow(folder.name, damaged=f"{folder / 'report.json'} is damaged; delete it")


def stored_head(store: Store) -> Json:
    """The head of the report that this store would give now, and whether its run has ended."""
    result = result_of(store)
    gate, stopped, _ = saved_ending(store, result)
    head = head_of(report_chunks(store, result, store.folder, gate, stopped))
    return head | {"ended": store.ending() is not None or report_head(store.folder) is not None}


def row_from(run_id: str, head: Json) -> RunRow:
    score, provenance = head["score"], head["provenance"]
    first_run = provenance.get("first_run") or provenance.get("regraded_from")
    # A report gives a script no figure, and an older one gives a replay the recording's.
    may_have_paid = head["mode"] == "live" or (first_run and "judge_usage" in head)
    return RunRow(
        run_id,
        head["suite"]["id"],
        **{key: head[key] for key in ("mode", "provider", "model", "agent", "filtered", "duration_ms")},
        **{key: score[key] for key in ("passed", "failed", "inconclusive", "missing")},
        **provenance.get("git", {}),
        effort=head["reasoning"],
        variant=head.get("variant"),
        cost_micros=head["cost_micros"],
        labels=head.get("labels", {}),
        first_run=first_run,
        spent_micros=head["spent_micros"] if may_have_paid else 0,
        ended=head.get("ended", True),
        planned=score["total"],
        score_percent=None if score["inconclusive"] or score["missing"] else score["percent"],
        total_tokens=head["usage"]["total_tokens"],
        gate_passed=head.get("baseline", {}).get("passed"),
    )


class Source(Protocol):
    def rows(self) -> dict[str, RunRow]:
        """Each run, by a key of the source's own."""

    def trials(self, keys: Sequence[str]) -> Iterator[RunTrials | str]:
        """Each of these runs' trials, or why they cannot be read."""


@dataclass
class _Folder:
    out: Path

    def rows(self) -> dict[str, RunRow]:
        return {folder.name: row_of(folder) for folder in list_runs(self.out)}

    def trials(self, keys: Sequence[str]) -> Iterator[RunTrials | str]:
        for key in keys:
            try:
                with Store.open(self.out / key) as store:
                    planned = (trial for trial in store.summaries() if trial.position < store.info.planned)
                    rows = [
                        TrialRow(t.task_id, t.outcome, t.totals.cost_micros, t.totals.total_tokens)
                        for t in planned
                    ]
                    yield RunTrials(list(store.info.task_ids), store.info.provenance, rows)
            except BonsaiError as error:
                yield str(error)


@contextmanager
def opened(out: Path, url: str | None) -> Iterator[Source]:
    if url is None:
        yield _Folder(out)
        return
    from bonsai_eval.store.shared import SharedDatabase

    with SharedDatabase(url).reading() as published:
        yield published


# The trend.


@dataclass(frozen=True)
class Selection:
    suite: str | None = None
    task: str | None = None
    branch: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    last: int = 100

    def of(self, rows: dict[str, RunRow]) -> dict[str, RunRow]:
        """The runs that match, oldest first. A damaged run might be any, so it stays."""
        for name in ("suite", "branch"):
            if (wanted := getattr(self, name)) is not None:
                known = {getattr(row, name) for row in rows.values()} - {None}
                if rows and wanted not in known:
                    raise BonsaiError(f"no run has the {name} `{wanted}`; {suggest(wanted, sorted(known))}")
                rows = {key: row for key, row in rows.items() if row.damaged or getattr(row, name) == wanted}
        oldest_first = sorted(rows.items(), key=lambda item: (started_ms(item[1].run_id), item[0]))
        return {key: row for key, row in oldest_first if row.damaged or self._has_labels(row)}

    def _has_labels(self, row: RunRow) -> bool:
        own = {well_formed(key): well_formed(value) for key, value in (row.labels or {}).items()}
        return all(own.get(well_formed(key)) == well_formed(value) for key, value in self.labels.items())


def history_of(source: Source, selection: Selection) -> Json:
    """What `history --json` prints. With a task, it has only that task's runs and figures."""
    rows, task = selection.of(source.rows()), selection.task
    grouped: dict[object, list[str]] = defaultdict(list)
    for key, row in reversed(rows.items()):
        if not row.damaged:
            grouped[_series_of(row)].append(key)
    # Pull requests are many, and must not crowd out the main branch.
    late = set([keys[0] for keys in grouped.values() if rows[keys[0]].pull_request][MAX_SERIES // 2 :])
    waiting = sorted(grouped.values(), key=lambda keys: keys[0] in late)
    series, seen, of_task = list[Json](), set[str](), {}
    while waiting and len(series) < MAX_SERIES:
        runs, keys = {}, _window(waiting.pop(0)[::-1], rows, selection.last)
        for key, trials in zip(keys, source.trials(keys), strict=True):
            if isinstance(trials, str):
                rows[key] = RunRow(rows[key].run_id, damaged=trials)
            elif task is None or task in trials.task_ids:
                runs[key] = trials
                of_task[key] = _for_task(rows[key], trials, task) if task else rows[key]
            else:
                seen.update(trials.task_ids)
        if runs:
            series.append(_series([of_task[key] for key in runs], list(runs.values()), task))
    if task and seen and not series:
        raise BonsaiError(f"no recent run has the task `{task}`; {suggest(task, sorted(seen))}")
    if task:
        rows = {key: of_task.get(key, row) for key, row in rows.items() if key in of_task or row.damaged}
    return {
        "runs": [row._asdict() for row in rows.values() if not row.damaged],
        "damaged": [{"run_id": row.run_id, "cause": row.damaged} for row in rows.values() if row.damaged],
        "series": series,
        "older_series": len(waiting),
    }


def _window(keys: list[str], rows: dict[str, RunRow], last: int) -> list[str]:
    """A series' latest runs, with those of one commit together, since an old commit may be run again.

    A regrade is no new evidence. It takes the place of the run that it regraded, unless it is cut short.
    """
    standing: dict[str, str] = {}
    by_id = {rows[key].run_id: key for key in keys}
    for key in keys:
        first = rows[key].first_run
        place = by_id.get(first, first) if first else key
        if place not in standing or rows[key].missing <= rows[standing[place]].missing:
            standing[place] = key
    acted = {key: started_ms(rows[key].first_run or rows[key].run_id) for key in standing.values()}
    first_seen: dict[str, int] = {}
    for key in sorted(acted, key=acted.__getitem__):
        first_seen.setdefault(rows[key].commit or key, acted[key])
    latest = sorted(acted, key=lambda key: (first_seen[rows[key].commit or key], acted[key]))[-last:]
    sizes = accumulate(rows[key].planned for key in reversed(latest))
    return latest[-max(2, sum(size <= MAX_TRIALS for size in sizes)) :]


def _for_task(row: RunRow, run: RunTrials, task: str) -> RunRow:
    own = [trial for trial in run.trials if trial.task_id == task]
    planned = row.planned // len(run.task_ids)
    passed, failed = (sum(trial.outcome == outcome for trial in own) for outcome in ("passed", "failed"))
    missing = planned - len(own)
    return row._replace(
        filtered=False,
        planned=planned,
        passed=passed,
        failed=failed,
        inconclusive=len(own) - passed - failed,
        missing=missing,
        score_percent=100 * passed / planned if passed + failed == planned else None,
        cost_micros=None if missing else total(trial.cost_micros for trial in own),
        total_tokens=None if missing else total(trial.total_tokens for trial in own),
    )


def _versions(runs: list[RunTrials]) -> Iterator[dict[str, object]]:
    """Each run's digests of its tasks.

    The first release kept none. Its runs take those of a later run of the very same suite, and otherwise
    any edit of the suite changes all their tasks.
    """
    known = {_suite_version(run): run.provenance["tasks"] for run in runs if run.provenance.get("tasks")}
    for run in runs:
        whole = _suite_version(run)
        digests = run.provenance.get("tasks") or known.get(whole, {})
        yield {id: digests.get(id, whole) for id in run.task_ids}


def _suite_version(run: RunTrials) -> str | None:
    is_imported = "fixtures" not in run.provenance
    return (
        None if is_imported else str([run.provenance.get(k) for k in ("suite", "fixtures", "grader_files")])
    )


def _series(rows: list[RunRow], runs: list[RunTrials], only: str | None) -> Json:
    versions, recordings = list[dict[str, object]](), None
    for row, run, digests in zip(rows, runs, _versions(runs), strict=True):
        # New recordings are a new sample of a live model. A filtered run's digest covers only some of them.
        recordings = recordings if row.filtered else run.provenance.get("recordings")
        versions.append({id: (digest, recordings) for id, digest in digests.items()})
    whole = max((at for at, row in enumerate(rows) if not row.filtered), default=0)
    current = {id: version for each in versions[whole:] for id, version in each.items()}
    marks = {id: ["-"] * len(runs) for id in current}
    found: dict[str, dict[int, list[TrialRow]]] = defaultdict(dict)
    for at, run in enumerate(runs):
        for trial in run.trials:
            if (id := trial.task_id) in current and versions[at].get(id) != current[id]:
                marks[id][at] = "~"
            elif id in current and trial.outcome != "inconclusive":
                found[id].setdefault(at, []).append(trial)
    clean = [row.commit if row.dirty is False else None for row in rows]
    points: dict[str, list[Point]] = defaultdict(list)
    # Money, if the task's latest run has a price. Otherwise tokens.
    priced = {id: all(trial.cost_micros for trial in own[max(own)]) for id, own in found.items()}
    for id, own in found.items():
        for at, trials in own.items():
            passed = [trial.outcome for trial in trials].count("passed")
            figures = (trial.cost_micros if priced[id] else trial.total_tokens for trial in trials)
            costs = [cost for cost in figures if cost is not None]
            known = costs if len(costs) == len(trials) else ()
            points[id].append(Point(at, clean[at], passed, len(trials) - passed, known))
            marks[id][at] = "P" if passed == len(trials) else "M" if passed else "F"

    def between(change: Change | None) -> Json | None:
        return change and change._asdict() | {
            "since": _at(rows[change.since]),
            "until": _at(rows[change.until]),
        }

    tasks: list[Json] = [
        {
            "id": id,
            "status": trend.status,
            "flaky": trend.flaky,
            "passed": sum(point.passed for point in points[id]),
            "failed": sum(point.failed for point in points[id]),
            "marks": "".join(marks[id]),
            "change": between(trend.change),
            "dearer": between(trend.dearer),
            "unit": "cost_micros" if priced[id] else "total_tokens",
        }
        for id, trend in trends(points, exact=rows[0].mode != "live").items()
        if only in (None, id)
    ]
    order = get_args(Status)
    tasks.sort(key=lambda t: (order.index(t["status"]), not t["dearer"], -min(t["passed"], t["failed"])))
    shown = versions if only is None else [{only: each.get(only)} for each in versions]
    earlier, listed_runs = shown[0], []
    for row, own_versions in zip(rows, shown, strict=True):
        changed = any(earlier.get(id) != version for id, version in own_versions.items())
        changed = changed or (not row.filtered and len(own_versions) < len(earlier))
        earlier = earlier | own_versions if row.filtered else own_versions
        listed_runs.append(row._asdict() | {"tasks_changed": changed})
    return dict(zip(SERIES, _series_of(rows[0]), strict=True)) | {"runs": listed_runs, "tasks": tasks}


def _at(row: RunRow) -> Json:
    return {"run_id": row.run_id, "commit": row.head_commit or row.commit, "dirty": row.dirty}


# In words.


def series_title(series: Json) -> str:
    who = f"{series['agent']} on {series['provider']}/{series['model']}"
    parts = [who, series["effort"] != "default" and f"effort {series['effort']}", series["mode"]]
    parts += [series["variant"] and f"variant {series['variant']}", series["branch"]]
    parts.append(series["pull_request"] and f"pull request {series['pull_request']}")
    return f"{series['suite']}: {', '.join(filter(None, parts))}"


def started_text(run: Json) -> str:
    return datetime.fromtimestamp(started_ms(run["run_id"]) / 1000).strftime("%Y-%m-%d %H:%M")


def commit_text(run: Json) -> str:
    commit = run.get("head_commit") or run["commit"]
    return f"{commit[:7]}{' (dirty)' if run['dirty'] else ''}" if commit else ""


def run_text(run: Json) -> str:
    """A run's score, with whatever keeps it from being compared with its neighbours'."""
    unscored = run["inconclusive"] + run["missing"]
    score = f"{unscored:,} without a verdict" if unscored else percent(run["score_percent"])
    notes = {
        "filtered": run["filtered"],
        "regraded": run["first_run"],
        "tasks changed": run["tasks_changed"],
        "gate failed": run["gate_passed"] is False,
    }
    return ", ".join([f"{run['passed']:,} of {run['planned']:,} passed", score, *filter(notes.get, notes)])


def findings_by_heading(series: Json) -> dict[str, list[tuple[str, str, str]]]:
    """Under each of HEADINGS that has any, its tasks: their ids, their marks and what there is to say."""
    groups: dict[str, list[tuple[str, str, str]]] = {kind: [] for kind in HEADINGS}
    for task in series["tasks"]:
        for kind, text in _findings(task):
            groups[kind].append((task["id"], task["marks"], text))
    return {kind: rows for kind, rows in groups.items() if rows}


def _findings(task: Json) -> Iterator[tuple[str, str]]:
    tally = f"passed {task['passed']:,} of {task['passed'] + task['failed']:,}"
    if change := task["change"]:
        rates = f"{percent(100 * change['before'])} to {percent(100 * change['after'])}"
        yield task["status"], f"{rates} {_between(change)}"
    elif task["status"] in ("failing", "passing"):
        yield task["status"], tally
    if task["flaky"]:
        yield "flaky", tally
    if rise := task["dearer"]:
        was, now = (round(rise[key]) for key in ("before", "after"))
        amounts = f"{dollars(was)} to {dollars(now)}" if task["unit"] == "cost_micros" else None
        yield "dearer", f"{amounts or f'{was:,} to {now:,} tokens'} a trial {_between(rise)}"


def _between(change: Json) -> str:
    ends = change["since"], change["until"]
    since, until = map(commit_text, ends)
    if since and until and since != until:
        return f"between {since} and {until}"
    at = f", both at {since}" if since and until else ""
    return f"between runs {ends[0]['run_id']} and {ends[1]['run_id']}{at}"


HEADINGS = {
    "broke": "Broke",
    "suspect": "Began to fail, in too few trials to rule out noise",
    "dearer": "Dearer",
    "flaky": "Flaky",
    "failing": "Failing",
    "fixed": "Fixed",
    "passing": "Passing",
}
LEGEND = "P passed, F failed, M both, - no verdict, ~ another version of the task; oldest first."


def history_lines(history: Json, task: str | None) -> Iterator[str]:
    """The latest series comes last, nearest the prompt."""
    if older := history["older_series"]:
        yield f"Left out {older:,} older series; choose with --suite, --branch or --label.\n"
    for series in reversed(history["series"]):
        yield f"{one_line(series_title(series))} ({count(len(series['runs']), 'run')})"
        yield from (f"  {line}" for line in aligned(list(map(_run_cells, series["runs"][-_RUNS_SHOWN:]))))
        for kind, rows in findings_by_heading(series).items():
            if kind == "passing" and not task:
                yield f"  {HEADINGS[kind]}: {count(len(rows), 'task')}"
                continue
            yield f"  {HEADINGS[kind]}"
            cells = [[one_line(id), marks[-_MARKS_SHOWN:], text] for id, marks, text in rows[:_TASKS_SHOWN]]
            yield from (f"    {line}" for line in aligned(cells))
            if rest := [row[0] for row in rows[_TASKS_SHOWN:]]:
                yield f"    and {listed(rest)}"
        yield ""
    yield from (f"Damaged: {one_line(each['cause'], 500)}" for each in history["damaged"])
    yield LEGEND if history["series"] else "No runs were found."


def _run_cells(run: Json) -> list[str]:
    tokens = "unknown" if run["total_tokens"] is None else f"{run['total_tokens']:,}"
    cost = "" if run["cost_micros"] is None else dollars(run["cost_micros"])
    labels = one_line(" ".join(map("=".join, run["labels"].items())), 60)
    return [started_text(run), commit_text(run), run_text(run), f"{tokens} tokens", cost, labels]
