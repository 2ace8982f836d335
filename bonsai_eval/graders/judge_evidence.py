"""The named parts of a trial that a judge may be shown."""

from collections.abc import Callable
from typing import Literal

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.events import ToolAttempted, ToolReturned, messages_of
from bonsai_eval.core.text import clip
from bonsai_eval.graders.base import Evidence
from bonsai_eval.workspace.files import OutsideWorktree, TooLarge

Part = Literal["prompt", "reply", "changed_files", "diff", "tool_calls"]

MAX_FILE_BYTES = 4 * 2**20
_ARGUMENT_CHARS = 500
_MAX_DIFFED_LINES = 4000


def _prompt(evidence: Evidence) -> str:
    messages = messages_of(evidence.conduct.events)
    return "\n\n".join(message.text for message in messages if message.from_human)


def _tool_calls(evidence: Evidence) -> str:
    events = evidence.conduct.events
    status = {event.call: event.status for event in events if isinstance(event, ToolReturned)}
    return "\n".join(
        f"{event.name} {clip(event.arguments, _ARGUMENT_CHARS)} -> {status.get(event.call, 'no result')}"
        for event in events
        if isinstance(event, ToolAttempted)
    )


def _diff(evidence: Evidence) -> str:
    own = set(evidence.changed_files)
    return "\n".join(_change(change) for change in evidence.conduct.changes if change.name in own)


def _change(change: Change) -> str:
    import difflib

    old, new = _lines(change.before), _lines(change.after)
    heading = f"{change.action}: {change.name}"
    if old is None or new is None:
        return f"{heading} (binary or too large to show)"
    # Matching takes quadratic time at worst, and the agent chose the text.
    if len(old) * len(new) > _MAX_DIFFED_LINES**2:
        return f"{heading} (too long to compare)"
    return "\n".join([heading, *list(difflib.unified_diff(old, new, lineterm=""))[2:]])


def _lines(entry: Entry | None) -> list[str] | None:
    if entry is None or entry.kind in ("folder", "special"):
        return []
    if entry.content is None or entry.size > MAX_FILE_BYTES or b"\0" in entry.content:
        return None
    return entry.content.decode(errors="backslashreplace").splitlines()


PARTS: dict[Part, Callable[[Evidence], str]] = {
    "prompt": _prompt,
    "reply": lambda evidence: evidence.reply,
    "changed_files": lambda evidence: "\n".join(evidence.changed_files),
    "diff": _diff,
    "tool_calls": _tool_calls,
}


def final_text(path: str, evidence: Evidence) -> str:
    files = evidence.workspace.files
    try:
        target = files.resolve(path)
        if files.kind(target) != "file":
            return "[there is no such file]"
        return files.read(target, MAX_FILE_BYTES).decode("utf-8-sig", errors="backslashreplace")
    except OutsideWorktree:
        return "[a link that leaves the worktree]"
    except TooLarge:
        return f"[a file of over {MAX_FILE_BYTES >> 20} MiB]"
    except OSError as error:
        return f"[it cannot be read: {error.strerror}]"
