"""Telling from a trial's tool calls which skills it used."""

import re
from collections.abc import Iterator, Sequence

from bonsai_eval.core.events import Event, ToolAttempted, ToolReturned

_SKILL_TOOLS = ("skill", "activate_skill", "invoke_skill")
_NAMED = re.compile(r'"(?:skill|name)"\s*:\s*"/?([^"\\]+)"')
_FOLDER = re.compile(r"\bskills/([\w-]+)")


def skills_in(call: ToolAttempted) -> list[str]:
    """The skills that a call loads: with a tool made for that, or by reading `skills/NAME/SKILL.md`."""
    if call.name.lower() in _SKILL_TOOLS:
        return _NAMED.findall(call.arguments)[:1]
    if call.effect in ("inspection", "command-execution") and "SKILL.md" in call.arguments:
        return list(dict.fromkeys(_FOLDER.findall(call.arguments)))
    return []


def skill_uses(events: Sequence[Event]) -> Iterator[str]:
    """A skill's name for each call that loaded it."""
    done = {e.call for e in events if isinstance(e, ToolReturned) and e.status == "succeeded"}
    for event in events:
        if isinstance(event, ToolAttempted) and event.call in done:
            yield from skills_in(event)
