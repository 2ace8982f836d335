"""A trial's changes as diffs for people to read. `bonsai eval checkout` rebuilds the exact bytes."""

from bonsai_eval.agents.tools.diff import describe_change
from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.text import count
from bonsai_eval.core.trial import Trial

_MAX_DIFFED_BYTES = 4 * 1024 * 1024


def changes_to_show(trial: Trial) -> list[Change]:
    """The changed files. Those that the fixture's .gitignore ignores are shown only if protected."""
    tampered = set(trial.tampered)
    files = (change for change in trial.agent_result.changes if not change.is_folder)
    return [change for change in files if not change.ignored or change.name in tampered]


def change_diff(change: Change) -> str:
    before, after = change.before, change.after
    lines = []
    if before and after and before.kind != after.kind:
        lines.append(f"{before.kind} became {after.kind}")
    elif before and after and before.mode != after.mode:
        lines.append(f"mode {before.mode & 0o7777:o} became {after.mode & 0o7777:o}")
    elif (only := after or before) and only.kind != "file":
        lines.append(only.kind)
    if before and after and before.digest and before.digest == after.digest:
        return "\n".join(lines)
    old, new = _text(before), _text(after)
    if old is None or new is None:
        lines.append(f"not shown as text: {_size(before)} before, {_size(after)} after")
    elif old != new:
        lines.append(describe_change(old, new))
    return "\n".join(lines)


def _text(entry: Entry | None) -> str | None:
    if entry is None or entry.kind in ("folder", "special"):
        return ""
    if entry.content is None or len(entry.content) > _MAX_DIFFED_BYTES or b"\0" in entry.content:
        return None
    return entry.content.decode(errors="backslashreplace")


def _size(entry: Entry | None) -> str:
    return count(entry.size, "byte") if entry else "absent"
