"""The script that makes a mock model do what a trial's model did."""

import re
from typing import Any

from bonsai_eval.core.events import Attempt, MessageAdded
from bonsai_eval.core.messages import Message
from bonsai_eval.core.trial import Conduct

# Without a sandbox, the worktree has a path of its own in each trial.
_WORKTREE = re.compile(r"""(?<![\w.])/(?:[^/"'\n]+/){1,40}?tmp-\w+/forks/[0-9a-f]{16}/work\b""")


def script_of(conduct: Conduct) -> dict[str, Any]:
    """The keys of a `[tasks.mock]` table."""
    script: dict[str, Any] = {}
    turns: list[dict[str, Any]] = []
    replies: list[str] = []
    for event in conduct.events:
        if isinstance(event, Attempt) and event.lane == "main":
            if event.status == "interrupted":
                script.setdefault("wait_for_cancellation_after_tool_turns", len(turns))
            elif setback := _setback(event):
                script[setback] = script.get(setback, 0) + 1
        elif isinstance(event, MessageAdded) and event.message.role == "assistant":
            if event.message.calls:
                turns.append(_turn(event.message))
            else:
                replies.append(event.message.text)
    if replies:
        script["final_response"] = replies[-1]
    return script | ({"tool_turns": turns} if turns else {})


def _setback(attempt: Attempt) -> str | None:
    return "transient_errors" if attempt.status in ("rejected", "failed") else None


def _turn(message: Message) -> dict[str, Any]:
    calls = [
        {"name": call.name.strip() or "unnamed", "arguments": _WORKTREE.sub(".", call.arguments)}
        for call in message.calls
    ]
    return {**({"content": message.text} if message.text else {}), "calls": calls}
