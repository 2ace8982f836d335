"""Commands that a reader can paste into a shell, with paths that work where the report is read."""

import os
import re
import shlex
from functools import cache
from pathlib import Path

from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.run import DEFAULT_OUT, RunInfo
from bonsai_eval.suite.find import PLAN_FILE, shipped_folder

# Flags that can change how a trial ends. Gates are left out, since a filtered run never passes one.
_REPEATED = (
    "agent",
    "tier",
    "repetitions",
    "sandbox",
    "max_cost",
    "trust_evaluation_code",
    "allow_unlocked_evaluation",
)


def rerun_command(info: RunInfo, task_id: str) -> str:
    if "imported_by" in info.options:
        return _import_command(info)
    words = ["--suite", _suite(info), "--task", task_id]
    if info.mode != "mock":
        words += ["--mode", info.mode]
    if info.mode == "live":
        words += ["--provider", info.identity.provider, "--model", info.identity.model]
        if info.identity.effort != "default" or info.options.get("effort"):
            words += ["--effort", info.identity.effort]
    if replay_dir := info.options.get("replay_dir"):
        words += ["--replay-dir", stored_path(info, replay_dir)]
    for name in _REPEATED:
        flag, value = f"--{name.replace('_', '-')}", info.options.get(name)
        if value is True:
            words.append(flag)
        elif value is not None and value is not False and (name, value) != ("sandbox", "auto"):
            words += [flag, str(value)]
    return _command(*words)


def resume_command(result: RunResult, stopped: str | None = None) -> str:
    """`stopped` is why the run stopped short. If that was its cap, the command doubles it."""
    info = result.info
    if "imported_by" in info.options:
        return _import_command(info)
    words = ["--resume", _reference(result)]
    if not os.path.exists(info.suite_path):
        words += ["--suite", _suite(info)]
    if (cap := info.options.get("max_cost")) and re.match(r"--max-cost \S+ was reached", stopped or ""):
        return _command(*words, "--max-cost", f"{2 * cap:g}") + "  # which counts what is spent already"
    return _command(*words)


def show_command(result: RunResult, trial_id: str | None = None) -> str:
    if trial_id is None:
        return _command("show", _reference(result))
    return _command("show", _reference(result), *(["--"] if trial_id.startswith("-") else []), trial_id)


def failures_command(result: RunResult) -> str:
    return _command("sql", _reference(result), "failures")


def baseline_command(result: RunResult, baseline: str) -> str:
    return _command("baseline", _reference(result), "--write", stored_path(result.info, baseline))


def _import_command(info: RunInfo) -> str:
    """The adapter's command. One that only imported another harness's results needs that to run first."""
    words = info.options["imported_by"]
    return _command(*words) + (
        "" if words[:2] == ["adapter", "run"] else "  # once the harness has run again"
    )


def _suite(info: RunInfo) -> str:
    return shipped_name(info.suite_path) or stored_path(info, info.suite_path)


def _reference(result: RunResult) -> str:
    run_id = result.info.run_id
    folder = short_path(result.folder or run_id)
    return run_id if folder == str(DEFAULT_OUT / run_id) else folder


def _command(*words: str) -> str:
    return shlex.join(["bonsai", "eval", *words])


def short_path(path: str | Path) -> str:
    """The path relative to the current folder if it lies below it, so that it works in any checkout."""
    try:
        return _below(Path.cwd(), path) or str(path)
    except OSError:
        return str(path)


def stored_path(info: RunInfo, path: str) -> str:
    """A path that a run was given, as it should be typed here."""
    return moved_path(info, path) or short_path(path)


def moved_path(info: RunInfo, path: str) -> str | None:
    """The path relative to the run's checkout, if the run was made elsewhere, such as in CI."""
    started = info.options.get("cwd")
    if not started or (os.path.isdir(started) and os.path.exists(info.suite_path)):
        return None
    return _below(Path(started), path)


@cache
def shipped_name(suite_path: str) -> str | None:
    """The suite's name if it is a shipped one, whose path differs in every installation."""
    path = Path(suite_path)
    suite = path.parent if path.name == PLAN_FILE else path.with_suffix("") if path.name else path
    if suite.parent == shipped_folder() or suite.parent.parts[-2:] == ("bonsai_eval", "shipped"):
        return suite.name
    return None


def _below(folder: Path, path: str | Path) -> str | None:
    try:
        relative = str(Path(path).relative_to(folder))
    except ValueError:
        return None
    return f"./{relative}" if relative.startswith("-") else relative
