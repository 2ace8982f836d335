"""A task's `[tasks.mock]` script: its fields, its steps, and deriving one from a finished trial."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from bonsai_eval.core.events import Attempt, Event, Interrupted, messages_of
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.metrics import attempts_of, occurrences
from bonsai_eval.core.spec import Count, Mistake, NonBlank, NonEmpty, SafePath, Spec
from bonsai_eval.core.trial import AgentResult
from bonsai_eval.models.retry import RETRIES

MAX_FILLER_CHARS = 10_000_000

# In place of the default, `Done.`, which a grader might take for success.
NO_REPLY = "(The trial that this script comes from ended without a reply.)"
# Without a sandbox, the worktree has a path of its own in each trial.
_WORKTREE = re.compile(r"""(?<![\w.])/(?:[^/"'\n]+/){1,40}?tmp-\w+/forks/[0-9a-f]{16}/work\b""")


class ScriptedWrite(Spec):
    path: SafePath = Field(description="The file to write, relative to the worktree.")
    content: str = Field(description="The file's whole new text.")


class ScriptedCall(Spec):
    name: NonBlank = Field(description="The tool to call.")
    arguments: str = Field(description="The arguments, as the JSON text that a model would write.")
    id: NonBlank | None = Field(default=None, description="The call's id. One is made up if it is left out.")


class ScriptedTurn(Spec):
    calls: Annotated[list[ScriptedCall], Field(min_length=1)] = Field(
        description="The tool calls that the model makes together in this step."
    )
    content: str | None = Field(default=None, description="Text that the model says beside the calls.")

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        seen = set()
        for index, call in enumerate(self.calls):
            if call.id and call.id in seen:
                yield Mistake(("calls", index, "id"), f"`{call.id}` is used twice in this turn", "rename one")
            seen.add(call.id)


class FollowUp(Spec):
    """A scripted answer to a later user message, with tool calls before the reply."""

    tool_turns: list[ScriptedTurn] = Field(
        default_factory=list, description="Steps of tool calls to make before replying."
    )
    final_response: NonBlank = Field(default="Done.", description="The reply to this message.")


class MockScript(Spec):
    read: list[SafePath] = Field(default_factory=list, description="Files to read, in one step.")
    write: list[ScriptedWrite] = Field(
        default_factory=list, description="Files to write, in one step after the reads."
    )
    tool_turns: list[ScriptedTurn] = Field(
        default_factory=list, description="Steps of any tool calls, in place of `read` and `write`."
    )
    final_response: str = Field(default="Done.", description="The reply once the tool calls are done.")
    follow_up_responses: list[NonBlank | FollowUp] = Field(
        default_factory=list,
        description="The answer to each later user message: a reply, or a table with tool calls.",
    )
    transient_errors: Count = Field(
        default=0, description="How many first requests fail in a way that is worth retrying."
    )
    truncated_responses: Count = Field(
        default=0, description="How many replies after those are empty, cut off and without usage."
    )
    wait_for_cancellation: bool = Field(
        default=False, description="Pause before the first reply until cancelled."
    )
    wait_for_cancellation_after_tool_turns: Count | None = Field(
        default=None, description="Pause once, after this many steps, and go on when resumed."
    )
    tool_turn_content_chars: Annotated[int, Field(ge=0, le=MAX_FILLER_CHARS)] = Field(
        default=0, description="Pad each step's text by this many characters."
    )
    simulate_prompt_cache: bool = Field(
        default=False, description="Derive usage and cache reads from the size of the requests."
    )
    expected_user_message_count: Count | None = Field(
        default=None,
        description="How many user messages every request must hold, without the agent's own notes.",
    )
    forbidden_request_substrings: list[NonEmpty] = Field(
        default_factory=list, description="Text that no request may hold."
    )
    final_request_contains: list[NonEmpty] = Field(
        default_factory=list, description="Text that the request for the script's last reply must hold."
    )
    final_request_forbidden_substrings: list[NonEmpty] = Field(
        default_factory=list, description="Text that the request for the script's last reply must not hold."
    )

    @property
    def step_count(self) -> int:
        return len(self.tool_turns) + bool(self.read) + bool(self.write)

    @property
    def pause_step(self) -> int | None:
        return 0 if self.wait_for_cancellation else self.wait_for_cancellation_after_tool_turns

    @property
    def reads_requests(self) -> bool:
        return bool(
            self.simulate_prompt_cache
            or self.expected_user_message_count is not None
            or self.forbidden_request_substrings
            or self.final_request_contains
            or self.final_request_forbidden_substrings
        )

    def follow_ups(self) -> Iterator["MockScript"]:
        """The script for each later message of the user's."""
        for answer in self.follow_up_responses:
            own = FollowUp(final_response=answer) if isinstance(answer, str) else answer
            yield self.model_copy(update={"read": [], "write": [], **vars(own)})

    def step(self, number: int, earlier: int = 0) -> Message:
        """The assistant's turn at this step: tool calls, or the final reply once they are used up.

        `earlier` counts the steps that answered earlier messages, so that call ids stay unique.
        """
        if number >= self.step_count:
            return Message("assistant", self.final_response)
        text = self.tool_turns[number].content if self.tool_turns else None
        if self.tool_turn_content_chars:
            text = f"{text or f'Step {number + 1}.'} {'x' * self.tool_turn_content_chars}"
        return Message("assistant", text or "", tuple(self._calls(number, earlier)))

    def _calls(self, number: int, earlier: int) -> Iterator[ToolCall]:
        if self.tool_turns:
            for index, call in enumerate(self.tool_turns[number].calls):
                yield ToolCall(call.id or f"mock-tool-{earlier + number}-{index}", call.name, call.arguments)
        elif self.read and number == 0:
            for index, path in enumerate(self.read):
                yield ToolCall(f"mock-read-{index}", "read", _json(path=path))
        else:
            for index, write in enumerate(self.write):
                yield ToolCall(f"mock-write-{index}", "write", _json(path=write.path, content=write.content))

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.tool_turns and (self.read or self.write):
            yield Mistake(("tool_turns",), "cannot be used with `read` or `write`", "keep one form")
        if not self.final_response.strip() and not self.step_count and not self.wait_for_cancellation:
            yield Mistake(("final_response",), "is blank, and the script does nothing else", "write a reply")
        after = self.wait_for_cancellation_after_tool_turns
        if self.wait_for_cancellation and (self.step_count or after is not None):
            yield Mistake(
                ("wait_for_cancellation",),
                "cannot be used with tool calls or another pause",
                "use `wait_for_cancellation_after_tool_turns` alone",
            )
        if after is not None and after > self.step_count:
            yield Mistake(
                ("wait_for_cancellation_after_tool_turns",),
                f"is past the end of the script, which has {self.step_count} tool turns",
                f"use {self.step_count} or less",
            )


def _json(**arguments: str) -> str:
    return json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))


def script_of(agent_result: AgentResult) -> dict[str, Any]:
    """The `[tasks.mock]` table that makes the mock model do what this trial's model did."""
    first, *later = _answers(agent_result.events)
    before_pause = list(takewhile(lambda event: not _is_pause(event), agent_result.events))
    script: dict[str, Any] = _failure_counts([a for a in attempts_of(before_pause) if a.lane == "main"])
    stopped = agent_result.ending.status != "completed" or occurrences(agent_result.events, Interrupted)
    if stopped and len(before_pause) < len(agent_result.events):
        paused, *others = _answers(tuple(before_pause))
        if not others:
            script["wait_for_cancellation_after_tool_turns"] = len(paused.get("tool_turns", ()))
    for answer in later if first.get("tool_turns") else (first, *later):
        if not answer["final_response"].strip():  # Here a script may not be blank.
            answer["final_response"] = NO_REPLY
    return script | first | ({"follow_up_responses": later} if later else {})


def _is_pause(event: Event) -> bool:
    return isinstance(event, Attempt) and event.lane == "main" and event.status == "interrupted"


def _failure_counts(attempts: list[Attempt]) -> dict[str, int]:
    """Count failed and cut replies. A script plays them all first, so cap them at what is retried."""
    counts = {
        "transient_errors": sum(attempt.status in ("rejected", "failed") for attempt in attempts),
        "truncated_responses": sum(attempt.finish_reason == "length" for attempt in attempts),
    }
    answered = any(attempt.finish_reason not in (None, "length") for attempt in attempts)
    return {key: min(number, RETRIES) if answered else number for key, number in counts.items() if number}


def _answers(events: tuple[Event, ...]) -> Iterator[dict[str, Any]]:
    """What the model did about the prompt, and about each message that the user sent after a reply."""
    answer: dict[str, Any] = {"final_response": NO_REPLY}
    replied = False
    for message in messages_of(events):
        if message.from_human and replied:
            yield answer
            answer, replied = {"final_response": NO_REPLY}, False
        elif message.calls:
            answer.setdefault("tool_turns", []).append(_turn(message))
        elif message.role == "assistant":
            answer["final_response"], replied = message.text, True
    yield answer


def _turn(message: Message) -> dict[str, Any]:
    calls = [
        {"name": call.name.strip() or "unnamed", "arguments": _WORKTREE.sub(".", call.arguments)}
        for call in message.calls
    ]
    return {**({"content": message.text} if message.text else {}), "calls": calls}
