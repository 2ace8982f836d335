"""Saying, in one line, where a request first departs from the recorded one."""

import json
import operator
from collections.abc import Sequence
from itertools import takewhile

from bonsai_eval.providers.replay.questions import Question, Said, Tool

_CONTEXT = 60


def first_difference(recorded: Question, now: Question, said: Sequence[Said]) -> str:
    # The order in which a model reads them: tools, then messages.
    if recorded.tools != now.tools:
        return _of_tools(recorded.tools, now.tools)
    if recorded.messages == now.messages:
        return f"its settings, {_of_text(recorded.settings, now.settings)}"
    at = shared_start(recorded.messages, now.messages)
    before, after = ([said[number] for number in each.messages] for each in (recorded, now))
    if len(after) < len(before) and (at == len(after) or after[at:] == before[at + 1 :]):
        return f"{_name(before, at)} is gone: {opening(before[at])}"
    if len(after) > len(before) and (at == len(before) or before[at:] == after[at + 1 :]):
        return f"{_name(after, at)} is new: {opening(after[at])}"
    one, other = before[at], after[at]
    texts = (one.text, other.text) if one.text != other.text else (_details(one), _details(other))
    return f"{_name(before, at)}, {_of_text(*texts)}"


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))


def opening(said: Said) -> str:
    return _excerpt(said.text or _details(said), 0, 2 * _CONTEXT)


def _name(messages: Sequence[Said], at: int) -> str:
    said = messages[at]
    if said.role == "system":
        return "the system prompt"
    tools = [call.name for message in messages[:at] for call in message.calls if call.id == said.call_id]
    return f"message {at + 1} ({f'the result of `{tools[-1]}`' if tools else said.role})"


def _details(said: Said) -> str:
    calls = (f"{call.name} {call.arguments} [{call.id}]" for call in said.calls)
    return " ".join(filter(None, (said.role, said.call_id, "error" * said.is_error, *calls)))


def _of_tools(recorded: Sequence[Tool], now: Sequence[Tool]) -> str:
    before, after = ({tool.name: tool for tool in tools} for tools in (recorded, now))
    for name in before | after:
        if name not in before or name not in after:
            return f"the tool `{name}` is {'new' if name in after else 'gone'}"
        for part in ("description", "parameters"):
            if (one := getattr(before[name], part)) != (other := getattr(after[name], part)):
                return f"the {part} of the tool `{name}`, {_of_text(one, other)}"
    return "the tools are in another order"


def _of_text(recorded: str, now: str) -> str:
    at = shared_start(recorded, now)
    line = recorded.count("\n", 0, at) + 1
    start = max(at - _CONTEXT, recorded.rfind("\n", 0, at) + 1)
    one, other = (_excerpt(text[: _line_end(text, at)], start, at + _CONTEXT) for text in (recorded, now))
    return f"line {line}: recorded {one}, now {other}"


def _line_end(text: str, at: int) -> int:
    """If the difference starts with a line break, the line after it is the news."""
    end = text.find("\n", at + 1)
    return len(text) if end < 0 else end


def _excerpt(text: str, start: int, stop: int) -> str:
    cut_before = start > 0 and text[start - 1] != "\n"
    return json.dumps("..." * cut_before + text[start:stop] + "..." * (stop < len(text)), ensure_ascii=False)
