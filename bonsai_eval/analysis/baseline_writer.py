"""Recording a run in a baseline file, keeping the file's comments, tolerances and layout."""

import codecs
import fcntl
import os
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import AoT, Comment, Item, Table, Whitespace

from bonsai_eval.analysis.baseline import SCHEMA_VERSION, Baseline, Profile
from bonsai_eval.analysis.gate import MEASURES
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import SCORE_DIGITS
from bonsai_eval.analysis.tally import Tally
from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.core.text import listed
from bonsai_eval.documents.load import load_text, parse, read_text
from bonsai_eval.documents.write import write_atomically

Figures = dict[str, str | float | list[float] | list[str] | None]  # None: leave the key out.


@dataclass(frozen=True, slots=True)
class Written:
    """What `write_profile` changed."""

    profile: Profile
    added: bool  # Otherwise it replaced an earlier one's figures.
    dropped_tasks: list[str]
    dropped_suites: list[str]


def write_profile(
    path: Path,
    result: RunResult,
    suite_path: str | None = None,
    gone: Callable[[list[dict[str, Any]]], Collection[str]] = lambda profiles: (),
) -> Written:
    """Add or update the run's profile. The file is replaced whole, and only by one that loads.

    `gone` is given the file's profiles, and names the suites whose profiles are to be removed.
    """
    check_whole(result)
    try:
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        with _locked(target.parent):
            before = read_text(path) if os.path.lexists(target) else ""
            dropped = sorted(gone(_profiles_in(before, path)))
            text, written = _recorded(before, path, result, suite_path, dropped)
            _replace(target, text)
    except OSError as error:
        raise BonsaiError(f"{path}: cannot be written: {error.strerror}; check the path") from None
    return written


def check_whole(result: RunResult) -> None:
    """Refuse a run that did not measure its whole suite."""
    if gaps := result.gaps:
        in_part = result.info.filtered or result.skipped
        fix = "run the whole suite" if in_part else f"finish it with --resume {result.info.run_id}"
        raise BonsaiError(f"this run cannot be a baseline: {'; '.join(gaps)}; {fix}")
    if left := [trial.id for trial in result.trials if trial.left_recording]:
        raise BonsaiError(
            f"this run cannot be a baseline: the replay differs from its recording in {listed(left)}; "
            "record again with --mode live --record, and use that run"
        )
    if unknown := [task.id for task in result.tasks.values() if task.totals.total_tokens is None]:
        raise BonsaiError(
            f"this run cannot be a baseline: its total tokens are unknown, since usage is missing for "
            f"{listed(unknown)}; record a run in which the provider reports usage for every request"
        )


def _recorded(
    before: str, path: Path, result: RunResult, suite_path: str | None, dropped_suites: list[str]
) -> tuple[str, Written]:
    identity = asdict(result.info.identity)
    profiles = _profiles_in(before, path)
    matches = (n for n, old in enumerate(profiles) if identity.items() <= {"agent": "builtin", **old}.items())
    index = next(matches, None)
    old = {} if index is None else profiles[index]
    figures: Figures = {"score_percent": result.percent, **{m.key: m.read(result) for m in MEASURES}}
    for measure in MEASURES:
        if measure.tolerance in old and figures[measure.key] is None:
            raise BonsaiError(
                f"{path} was left unchanged: its profile sets `{measure.tolerance}`, and this run's "
                f"{measure.label} is unknown; remove that tolerance, or record a run that measures it"
            )
    unscored = [id for id, task in result.tasks.items() if None in task.scores]
    if unscored and "allowed_mean_score_drop" in old:
        raise BonsaiError(
            f"{path} was left unchanged: its profile sets `allowed_mean_score_drop`, and a grade has no "
            f"score in {listed(unscored)}; record a run that measures it, or give that grader `weight = 0`"
        )
    figures["judged_by"] = result.info.judged_by
    if suite_path:
        figures = {"path": suite_path, **figures}
    if index is None:
        figures = {**identity, **figures, **_first_tolerances(result)}
    timed, digests = "allowed_duration_growth_percent" in old, result.info.task_digests
    tasks = {id: _task_figures(task, digests.get(id), timed) for id, task in result.tasks.items()}
    text = _with_profile(before, index, figures, tasks)
    if dropped_suites:
        text = _without_suites(text, dropped_suites)
    try:
        # The recorded run's --repetitions says nothing about the runs that it will judge.
        like_it = replace(result.info, options={**result.info.options, "repetitions": None})
        profile = load_text(text, path, Baseline).profile_for(like_it)
    except BonsaiError as error:
        raise _unchanged(path, before, error) from None
    dropped_tasks = [id for id in old.get("tasks", ()) if id not in tasks]
    return text, Written(profile, index is None, dropped_tasks, dropped_suites)


def _profiles_in(text: str, path: Path) -> list[dict[str, Any]]:
    """The file's profiles, checked only for shape, since one may be a stub that this run completes."""
    profiles = parse(text, path).get("profiles", [])
    if not isinstance(profiles, list) or not all(map(_is_editable, profiles)):
        load_text(text, path, Baseline)  # Says what is wrong, and where.
    return list(profiles)


def _is_editable(profile: object) -> bool:
    tasks = profile.get("tasks", {}) if isinstance(profile, dict) else None
    return isinstance(tasks, dict) and all(isinstance(task, dict) for task in tasks.values())


def _unchanged(path: Path, before: str, error: BonsaiError) -> BonsaiError:
    """The error for new text that does not load. Its line numbers refer to the file on disk."""
    if isinstance(error, InputError):
        remaining = {problem.key: replace(problem, line=None) for problem in error.problems}
        try:
            load_text(before, path, Baseline)
        except InputError as on_disk:
            remaining.update(
                {problem.key: problem for problem in on_disk.problems if problem.key in remaining}
            )
        error = InputError(remaining.values())
    return BonsaiError(f"{path} was left unchanged, since the result could not be used:\n{error}")


def _first_tolerances(result: RunResult) -> Figures:
    """A new profile's tolerances, wider for a model than for a script. Duration varies too much for one."""
    scripted = result.info.mode == "mock"
    growth, cache_points, totals = 5 if scripted else 25, 5 if scripted else 10, result.totals
    more_repairs = 0 if scripted else max(2, result.repair_turns or 0, len(result.trials) // 10)
    return {
        "allowed_score_drop_percent": 0.0,
        "allowed_total_token_growth_percent": growth,
        "allowed_cost_growth_percent": None if totals.cost_micros is None else growth,
        "allowed_cache_reuse_drop_points": None if totals.cache_reuse_percent is None else cache_points,
        "allowed_repair_turn_increase": None if result.repair_turns is None else more_repairs,
        "significance": 0.05 if not scripted and _could_show_a_drop(result) else None,
    }


def _could_show_a_drop(result: RunResult) -> bool:
    """Whether to set `significance`. An imported run cannot confirm suspects, so it needs many passes."""
    return "imported_by" not in result.info.options or result.passed >= 20


def _task_figures(task: Tally, digest: str | None, timed: bool) -> Figures:
    figures: Figures = {"passed": task.passed, "trials": task.trials, "digest": digest}
    scores = sorted(round(score, SCORE_DIGITS) for score in task.scores if score is not None)
    figures |= {"scores": scores if len(scores) == task.trials else None, "tags": list(task.tags) or None}
    figures.update({measure.key: measure.read(task) for measure in MEASURES})
    # Times change with every run, and would fill the file's diffs for nothing.
    return figures if timed else {**figures, "duration_ms": None}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the baseline's folder, since parallel jobs may each record a profile in one file."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def _replace(target: Path, text: str) -> None:
    """Replace the file atomically, keeping its mode, line endings and byte order mark."""
    old = target.read_bytes() if target.exists() else b""
    newline = "\r\n" if 2 * old.count(b"\r\n") > old.count(b"\n") else "\n"
    mark = "\ufeff" if old.startswith(codecs.BOM_UTF8) else ""
    write_atomically(target, [mark, text.replace("\n", newline)])


# Editing the file's text.


def _with_profile(text: str, index: int | None, figures: Figures, tasks: Mapping[str, Figures]) -> str:
    """Set these keys and tasks in the profile at `index`, or else in a new one at the end."""
    document = tomlkit.parse(text if not text or text.endswith("\n") else f"{text}\n")
    if "schema_version" not in document:
        return _with_profile(f"schema_version = {SCHEMA_VERSION}\n{text}", index, figures, tasks)
    if document.get("profiles") == []:
        del document["profiles"]
    profiles = document.get("profiles")
    if index is None and (profiles is None or isinstance(profiles, AoT)):
        return f"{tomlkit.dumps(document).rstrip()}\n\n{_new_profile(figures, tasks)}"
    assert profiles is not None
    if index is None:
        profiles.append(tomlkit.inline_table())
    _update(profiles[-1 if index is None else index], figures, tasks)
    return tomlkit.dumps(document)


def _without_suites(text: str, suites: Collection[str]) -> str:
    """Remove these suites' profiles with the comments above them, except those that head the file."""
    document = tomlkit.parse(text)
    profiles: Any = document["profiles"]
    for index in reversed(range(len(profiles))):
        if profiles[index].get("suite") in suites:
            above_next = _take_closing_comments(profiles[index])
            del profiles[index]
            if index:
                _close_with(profiles[index - 1], above_next)
            elif above_next and profiles:
                profiles[0].trivia.indent = "".join(line.as_string() for line in above_next)
    return tomlkit.dumps(document)


def _new_profile(figures: Figures, tasks: Mapping[str, Figures]) -> str:
    profile = {**_known(figures), "tasks": {id: _known(task) for id, task in tasks.items()}}
    return tomlkit.dumps({"profiles": [profile]})


def _update(profile: Any, figures: Figures, tasks: Mapping[str, Figures]) -> None:
    closing = _take_closing_comments(profile)
    _set(profile, figures)
    if isinstance(profile, Table) and any(key and key.is_dotted() for key, _ in profile.value.body):
        profile.pop("tasks", None)  # tomlkit cannot add a table to those spelt `tasks.ID.passed = 1`.
    if "tasks" not in profile:
        profile["tasks"] = {id: _known(task) for id, task in tasks.items()}
    else:
        _drop_all_but(profile["tasks"], tasks)
        for id, task in tasks.items():
            if id in profile["tasks"]:
                _set(profile["tasks"][id], task)
            else:
                profile["tasks"][id] = _known(task)
    _close_with(profile, closing)


def _drop_all_but(recorded: Any, tasks: Mapping[str, Figures]) -> None:
    above = ""
    for id, table in list(recorded.items()):
        if id not in tasks:
            above = "".join(line.as_string() for line in _take_closing_comments(table))
            del recorded[id]
        elif above:
            table.trivia.indent = above.lstrip("\n") + table.trivia.indent
            above = ""


def _set(table: MutableMapping[str, Any], figures: Figures) -> None:
    for key, value in figures.items():
        if value is None:
            table.pop(key, None)
        elif table.get(key) != value:
            table[key] = value


def _known(figures: Figures) -> Figures:
    return {key: value for key, value in figures.items() if value is not None}


# tomlkit files the comments above a header under the table before it. They are lifted out while
# that table changes, so that they stay above the header that they describe.


def _last_table(table: Table) -> Table:
    key, last = next(((key, item) for key, item in reversed(table.value.body) if key), (None, None))
    return _last_table(last) if key and not key.is_dotted() and isinstance(last, Table) else table


def _take_closing_comments(table: object) -> list[Item]:
    body = _last_table(table).value.body if isinstance(table, Table) else []
    closing: list[Item] = []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        closing.insert(0, body.pop()[1])
    return closing


def _close_with(table: object, closing: list[Item]) -> None:
    if isinstance(table, Table):
        _take_closing_comments(table)
        _last_table(table).value.body.extend((None, line) for line in closing)
