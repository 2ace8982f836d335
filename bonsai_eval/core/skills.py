"""Telling from a trial's tool calls which skills it used."""

import re
from collections.abc import Iterator, Sequence

from bonsai_eval.core.events import Event, ToolAttempted, ToolReturned

# No world's operation can have the last name.
SKILL_TOOLS = ("skill", "activate_skill", "invoke_skill", "load-skill")
_NAMED = re.compile(r'"(?:skill|name)"\s*:\s*"/?([^"\\]+)"')
_OTHER_FILE = re.compile(r'"file"\s*:\s*"(?!(?:[^"]*/)?SKILL\.md")[^"]')
_FILE = re.compile(r"\bskills/([\w-]+)/SKILL\.md")
_FOLDER = re.compile(r"\bskills/([\w-]+)")  # As after `cd`, or in `workdir`.
_PRINTS = re.compile(r"(?:\b|\\n)(?:cat|sed|head|tail|less|more|nl|awk|bat|grep|rg|open|read_text)[ (]")


def skills_in(call: ToolAttempted) -> list[str]:
    """The skills that a call loads: with a tool made for that, or by reading `skills/NAME/SKILL.md`."""
    if call.effect == "external-access":  # A world's operation or a server's tool, whatever its name.
        return []
    if call.name.lower() in SKILL_TOOLS:
        return [] if _OTHER_FILE.search(call.arguments) else _NAMED.findall(call.arguments)[:1]
    if "SKILL.md" not in call.arguments or call.name.lower() == "glob":
        return []
    if call.effect == "inspection" or (call.effect == "command-execution" and _PRINTS.search(call.arguments)):
        return list(dict.fromkeys(_FILE.findall(call.arguments) or _FOLDER.findall(call.arguments)))
    return []


def skill_uses(events: Sequence[Event]) -> Iterator[str]:
    """A skill's name for each call that loaded it."""
    done = {e.call for e in events if isinstance(e, ToolReturned) and e.status == "succeeded"}
    for event in events:
        if isinstance(event, ToolAttempted) and event.call in done:
            yield from skills_in(event)
