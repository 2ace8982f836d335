"""What the gateway needs to know about one trial's agent program."""

from collections.abc import Callable
from dataclasses import dataclass

from bonsai_eval.core.events import Effect, ToolStatus
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.provider import Request, WireName


@dataclass(frozen=True, slots=True)
class Dialect:
    effect: Callable[[ToolCall], Effect] = lambda call: "unknown"
    # How a call went, from its result. Only Anthropic's format has a flag for errors.
    status: Callable[[ToolCall, Message], ToolStatus] = lambda call, result: (
        "failed" if result.is_error else "succeeded"
    )
    # A script's turn in the program's own tools. A ProviderError or Fault from it stops the agent.
    translate: Callable[[Message, Request], Message] = lambda turn, request: turn
    # Whether even a first request without tools is a side request, as those after one with tools are.
    works_with_tools: bool = False
    # The trial has no network, so the provider must not reach the web for it either.
    offline: bool = False
    # The one format that is served. A script answers in any.
    wire: WireName | None = None
    # Nothing could tell before the run whether the program speaks `wire`.
    wire_unchecked: bool = False
