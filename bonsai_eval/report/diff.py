"""A trial's changes for people to read: their diffs, and the steps that made them.

`bonsai eval checkout` rebuilds the exact bytes.
"""

import json
import posixpath
import re
from collections import defaultdict

from bonsai_eval.agents.tools.diff import describe_change
from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.events import MessageAdded, Mutated, ToolAttempted, ToolDispatched, ToolReturned
from bonsai_eval.core.steps import shell_line
from bonsai_eval.core.text import count
from bonsai_eval.core.trial import AgentResult, Trial

_MAX_DIFFED_BYTES = 4 * 1024 * 1024

_WORD = re.compile(r"[\w@+-]+(?:\.[\w@+-]+)*")
_READER = re.compile(
    r"\s*(?:$|(?:cat|cd|diff|echo|git (?:diff|log|show|status)|grep|head|ls|nl|pwd|rg|sed -n|tail|wc)\b)"
)
_WRITING_EFFECTS = ("workspace-mutation", "command-execution", "delegation", "unknown")

# How sure it is that some steps changed a file, in words that their numbers follow.
Origin = tuple[str, list[int]]


def changes_to_show(trial: Trial) -> list[Change]:
    """The changed files. Those that the fixture's .gitignore ignores are shown only if protected."""
    tampered = set(trial.tampered)
    files = (change for change in trial.agent_result.changes if not change.is_folder)
    return [change for change in files if not change.ignored or change.name in tampered]


def change_diff(change: Change, *, full: bool = False) -> str:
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
        lines.append(describe_change(old, new, full=full))
    return "\n".join(lines)


def _text(entry: Entry | None) -> str | None:
    if entry is None or entry.kind in ("folder", "special"):
        return ""
    if entry.content is None or len(entry.content) > _MAX_DIFFED_BYTES or b"\0" in entry.content:
        return None
    return entry.content.decode(errors="backslashreplace")


def _size(entry: Entry | None) -> str:
    return count(entry.size, "byte") if entry else "absent"


class Origins:
    """Finds the steps that changed a file. The built-in tools record it; a command can only name it."""

    def __init__(self, agent_result: AgentResult) -> None:
        self._by_peer = set(agent_result.peer.peer_changed_files if agent_result.peer else ())
        self._by_agent = set(agent_result.peer.primary_changed_files if agent_result.peer else ())
        self._written: dict[str, list[int]] = defaultdict(list)
        asked: dict[int, tuple[int, ToolAttempted]] = {}
        ran, replies, explained, step = [], [], set(), 0
        for event in agent_result.events:
            match event:
                case MessageAdded(message) if message.role == "assistant":
                    step += 1
                    replies.append((step, message.text))
                case ToolAttempted():
                    asked[event.call] = step, event
                case ToolDispatched(call) if asked[call][1].effect in _WRITING_EFFECTS:
                    ran.append(call)
                case Mutated(call, path):
                    self._written[posixpath.normpath(path)].append(asked[call][0])
                    explained.add(call)
                case ToolReturned(call, "failed") if asked[call][1].effect == "workspace-mutation":
                    explained.add(call)
        # The calls that may have changed any file, and the same by each word of their arguments.
        suspects = (asked[call] for call in ran if call not in explained)
        texts = [(step, text) for step, call in suspects if (text := _unless_read_only(call)) is not None]
        self._suspects = sorted({step for step, _ in texts})
        if not asked:  # An agent without tools, such as Aider, writes what the model's text tells it to.
            texts = replies
        self._naming: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for step, text in texts:
            for word in set(_WORD.findall(text)):
                self._naming[word].append((step, text))

    def of(self, path: str) -> list[Origin]:
        peer: list[Origin] = [("changed by the peer", [])] if path in self._by_peer else []
        if peer and path not in self._by_agent:
            return peer
        name = posixpath.basename(path)
        calls = self._naming.get(max(_WORD.findall(name), key=len, default=""), [])
        named = {step for step, text in calls if path in text} or {
            step for step, text in calls if name in text
        }
        written = set(self._written.get(path, ()))
        if not written and len(self._suspects) == 1:
            return [("in", self._suspects), *peer]
        found = [
            ("in", sorted(written)),
            ("perhaps also in" if written else "probably in", sorted(named - written)),
        ]
        if not (written or named):
            found = [("perhaps in", self._suspects)]
        return [*(origin for origin in found if origin[1]), *peer]


def _unless_read_only(call: ToolAttempted) -> str | None:
    """The text of a call's arguments, or None for a command that plainly changes nothing."""
    command = shell_line(call.arguments)
    is_plain = command is not None and not re.search(r"[>`]|\$\(", command)
    if is_plain and all(map(_READER.match, re.split(r"[|;&\n]", command or ""))):
        return None
    try:
        return "\n".join(map(str, json.loads(call.arguments).values()))
    except (ValueError, AttributeError, RecursionError):
        return call.arguments
