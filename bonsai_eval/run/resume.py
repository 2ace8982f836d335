"""`--resume`: planning a stored command again, and refusing if it would now measure something else."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.report.commands import moved_path
from bonsai_eval.run.batch import (
    MANIFEST,
    MEMBER,
    Batch,
    batch_lock,
    batch_of,
    folders_among,
    manifest_in,
    member_in,
    members_of,
)
from bonsai_eval.run.options import FLAGS, PROJECT_PATHS, Axes, RunOptions, split_axes
from bonsai_eval.run.planning.plan import Plan, make_plan
from bonsai_eval.run.session import PlannedRun, cannot_resume, has_begun, run_lock
from bonsai_eval.run.staging.prepare import TEMP_PREFIX
from bonsai_eval.run.staging.provenance import changed_text, edited_code
from bonsai_eval.store.locate import run_folders, store_path, variants_of
from bonsai_eval.store.store import Store
from bonsai_eval.suite.find import PLAN_FILE, find_suites
from bonsai_eval.suite.load import load_suite
from bonsai_eval.tree import remove_tree


def stopped_in_setup(out: Path) -> Path | None:
    """The latest run's folder, if it is part of a batch and has no store yet."""
    newest = run_folders(out)[-1:]
    return next((run for run in newest if (run / MEMBER).exists() and not store_path(run).exists()), None)


@contextmanager
def reopened(folder: Path, names: Sequence[str], flags: dict[str, Any]) -> Iterator[Batch]:
    """The batch that this run is part of, or only this run's suite if `names` is one suite.

    `names` and `flags` are the suites and options that were given beside `--resume`.
    """
    folder = folder.resolve()
    paths, folders, member = find_suites(*names), folders_among(names), member_in(folder)
    if member is None and len(paths) > 1:
        raise UsageError("that run had one suite, so --suite must name one suite, or be left out")
    with ExitStack() as stack:
        runs, filters = {0: folder}, {}
        if member:
            if ((first := folder.with_name(member.first)) / MANIFEST).exists():
                stack.enter_context(batch_lock(first))
                filters = manifest_in(first).filters
            runs = members_of(first)
        for run in runs.values():
            _clear_if_unbegun(run)
        names_one = len(paths) == 1 and not folders
        if member is None or (names_one and all(map(has_begun, variants_of(folder).values()))):
            axes = {name: values for name, values in filters.items() if name not in ("task", "tag")}
            batch = _one_suite(folder, next(iter(paths), None), _without_filters(flags, axes, folder))
        else:
            batch = _whole_batch(folder, runs, paths, folders, _without_filters(flags, filters, folder))
        yield batch._replace(spent_micros=sum(map(_spent_by, filter(has_begun, runs.values()))))


def _without_filters(flags: dict[str, Any], filters: Axes, folder: Path) -> dict[str, Any]:
    """The flags to check against each run. Those that chose the batch's runs are checked here instead."""
    rest, axes = split_axes({name: value for name, value in flags.items() if name not in filters})
    differing = [name for name in filters if name in flags and set(flags[name]) != set(filters[name])]
    differing += [name for name in axes if name not in rest]  # These ask for variants that it did not have.
    if differing:
        cause = f"--{differing[0]} differs from what it was started with"
        raise BonsaiError(f"cannot resume run {folder.name}: {cause}; leave it out")
    return rest


def _one_suite(folder: Path, suite_path: Path | None, flags: dict[str, Any]) -> Batch:
    """The run, with the other variants if it is part of an experiment."""
    runs = []
    for run in variants_of(folder).values() or [folder]:
        with Store.open(run) as store:
            runs.append(PlannedRun(_plan_again(store.info, suite_path, flags, folder.parent), run))
    return Batch(runs)


def _whole_batch(
    folder: Path, runs: dict[int, Path], paths: Sequence[Path], folders: list[str], flags: dict[str, Any]
) -> Batch:
    refusal = f"cannot resume run {folder.name}"
    if runs.keys() != set(range(len(runs))) or not runs:
        alone = "start again" if variants_of(folder) else "pass --suite FILE to finish this run alone"
        raise BonsaiError(
            f"{refusal}: it is one of several runs, and an earlier one is no longer beside it; "
            f"put that back, or {alone}"
        )
    manifest = manifest_in(runs[0])
    moved = _new_places([Path(path) for path in manifest.ids], paths, refusal) if paths else {}
    planned = []
    for index, info in enumerate(manifest.suites):
        if index in runs and has_begun(runs[index]):
            with Store.open(runs[index]) as store:
                info = replace(store.info, options=info.options, suite_path=info.suite_path)
        else:
            code = {} if flags.get("trust_evaluation_code") else info.provenance["evaluation_code"]
            info = replace(info, run_id=folder.name, provenance={"evaluation_code": code})
        plan = _plan_again(info, moved.get(Path(info.suite_path)), flags, folder.parent)
        planned.append(PlannedRun(plan, runs.get(index)))

    def here(path: str) -> str:
        found = moved.get(Path(path)) or Path(moved_path(manifest.suites[0], path) or path)
        return str(found.parent.resolve() / found.name)

    ids = {here(path): id for path, id in manifest.ids.items()}
    folders = folders if paths else list(map(here, manifest.folders))
    return batch_of(planned, replace(manifest, ids=ids, folders=folders))


def _new_places(before: Sequence[Path], now: Sequence[Path], refusal: str) -> dict[Path, Path]:
    """Each suite's new path by its old one. `--suite` must name the same suites in the same order."""

    def names(paths: Sequence[Path]) -> list[str]:
        return [path.resolve().parent.name if path.name == PLAN_FILE else path.name for path in paths]

    if names(before) != names(now):
        cause = f"it had the suites {', '.join(names(before))}, and --suite names others"
        raise BonsaiError(f"{refusal}: {cause}; leave out --suite, or start a new run")
    return dict(zip(before, now, strict=True))


def _spent_by(run: Path) -> int:
    with Store.open(run) as store:
        return store.known_spent_micros


def _clear_if_unbegun(run: Path) -> None:
    """Remove what a kill during a run's set-up left, so that it can start again in the same folder."""
    with run_lock(run):
        if (run / MEMBER).exists() and not has_begun(run):
            for leftover in (*run.glob(f"{TEMP_PREFIX}*"), *run.glob(f"{store_path(Path())}*")):
                remove_tree(leftover)


def _plan_again(info: RunInfo, suite_path: Path | None, flags: dict[str, Any], out: Path) -> Plan:
    """The plan that a run was started with."""
    info = _in_this_checkout(info, suite_path)
    if source := info.provenance.get("regraded_from"):
        raise BonsaiError(f"run {info.run_id} is a regrading; regrade {source} again, or resume that run")
    return _same_plan(info, suite_path or Path(info.suite_path), replace(_options(info, flags), out=str(out)))


def _in_this_checkout(info: RunInfo, suite_path: Path | None) -> RunInfo:
    """The run's info with its paths adjusted, if the project has moved or came from another machine."""
    suite = moved_path(info, info.suite_path) or str(suite_path or info.suite_path)
    if os.path.exists(suite):
        paths = {name: moved_path(info, path) for name in PROJECT_PATHS if (path := info.options.get(name))}
        moved = {name: os.path.abspath(path) for name, path in paths.items() if path}
        return replace(info, suite_path=suite, options=info.options | moved)
    if info.mode != "mock" and not os.path.isdir(started := info.options.get("cwd", ".")):
        raise BonsaiError(f"run {info.run_id} was started in {started}; resume it from where that is now")
    return info


def _options(info: RunInfo, flags: dict[str, Any]) -> RunOptions:
    """The stored options, with the flags that a resume may change. Any other must match."""
    stored = RunOptions.from_json(info.options)
    in_effect = {
        **info.options,
        **{key: getattr(info.identity, key) for key in ("provider", "model", "effort", "agent")},
    }
    for name in ("record", "replay_dir"):
        if stored.variant and in_effect[name]:  # A variant's folder is inside the one that was given.
            in_effect[name] = os.path.dirname(in_effect[name])
    changes = {name: value for name, value in flags.items() if FLAGS[name].resume_may_change}
    for name, value in flags.items():
        if name not in changes and value not in (getattr(stored, name), in_effect.get(name)):
            raise cannot_resume(
                info, f"--{name.replace('_', '-')} differs from what the run was started with"
            )
    if stored.mode == "live" and not stored.provider and not stored.tier:
        stored = replace(stored, provider=info.identity.provider)  # BONSAI_PROVIDER may no longer be set.
    return replace(stored, **changes)


def _same_plan(info: RunInfo, suite_path: Path, options: RunOptions) -> Plan:
    """Plan the run again, and raise if it would measure anything different."""
    # The stored --trust-evaluation-code covers only the code as it was, so check before importing it.
    if edited := edited_code(info.provenance, suite_path.parent):
        raise cannot_resume(info, changed_text(edited))
    suite = load_suite(suite_path, options.consent)
    # A suite that never started has no digests, so what kept it from starting may be repaired.
    if suite.digest != info.provenance.get("suite", suite.digest):
        raise cannot_resume(info, f"the suite {suite.path} changed")
    plan = make_plan(suite, options, pins=info.provenance.get("commits"))
    if plan.identity.agent != info.identity.agent:
        raise cannot_resume(
            info, f"the agent changed from `{info.identity.agent}` to `{plan.identity.agent}`"
        )
    if plan.identity != info.identity:
        was, now = (
            f"{who.provider}/{who.model} at effort {who.effort}" for who in (info.identity, plan.identity)
        )
        raise cannot_resume(info, f"the model changed from {was} to {now}")
    if plan.recordings and info.provenance.get("recordings") not in (None, plan.recordings.digest):
        raise cannot_resume(info, f"the recordings in {options.replay_dir} changed")
    if plan.isolation.kind != info.isolation["kind"]:
        raise cannot_resume(
            info, f"the sandbox changed from {info.isolation['kind']} to {plan.isolation.kind}"
        )
    before, after = _image_ids(info.isolation), _image_ids(plan.isolation.describe())
    if changed := [whose for whose, image_id in before.items() if after.get(whose) != image_id]:
        raise cannot_resume(info, f"the image of {changed[0]} changed")
    return plan


def _image_ids(isolation: Mapping[str, Any]) -> dict[str, str | None]:
    tasks = {f"task `{task_id}`": facts for task_id, facts in isolation.get("tasks", {}).items()}
    return {whose: facts.get("image_id") for whose, facts in (tasks or {"the suite": isolation}).items()}
