"""Commands that a reader can paste into a shell."""

import shlex
from pathlib import Path

from bonsai_eval.core.run import DEFAULT_OUT, RunInfo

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
        return resume_command(info)
    words = ["--suite", short_path(info.suite_path), "--task", task_id]
    if info.mode != "mock":
        words += ["--mode", info.mode]
    if info.mode == "live":
        words += ["--provider", info.identity.provider, "--model", info.identity.model]
        if info.identity.effort != "default" or info.options.get("effort"):
            words += ["--effort", info.identity.effort]
    if replay_dir := info.options.get("replay_dir"):
        words += ["--replay-dir", short_path(replay_dir)]
    for name in _REPEATED:
        flag, value = f"--{name.replace('_', '-')}", info.options.get(name)
        if value is True:
            words.append(flag)
        elif value is not None and value is not False and (name, value) != ("sandbox", "auto"):
            words += [flag, str(value)]
    return _command(*words)


def resume_command(info: RunInfo) -> str:
    if words := info.options.get("imported_by"):
        return f"{_command(*words)}  # once the harness has run again"
    return _command("--resume", _reference(info))


def show_command(info: RunInfo, trial_id: str) -> str:
    return _command("show", _reference(info), *(["--"] if trial_id.startswith("-") else []), trial_id)


def failures_command(info: RunInfo) -> str:
    return _command("sql", _reference(info), "failures")


def baseline_command(info: RunInfo, baseline: str) -> str:
    return _command("baseline", _reference(info), "--write", short_path(baseline))


def _reference(info: RunInfo) -> str:
    out = short_path(str(info.options.get("out") or DEFAULT_OUT))
    return info.run_id if out == str(DEFAULT_OUT) else f"{out}/{info.run_id}"


def short_path(path: str) -> str:
    """A path from the current folder also works in a colleague's checkout."""
    try:
        relative = str(Path(path).relative_to(Path.cwd()))
    except (ValueError, OSError):
        return path
    return f"./{relative}" if relative.startswith("-") else relative


def _command(*words: str) -> str:
    return shlex.join(["bonsai", "eval", *words])
