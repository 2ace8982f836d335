"""The mock model, which plays a task's `[tasks.mock]` script and checks the requests that it gets."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, FiniteFloat

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import NO_TOKENS, Message, ToolCall, ToolSpec, Usage
from bonsai_eval.core.provider import Lane, ProviderError, Reply, Request
from bonsai_eval.core.spec import Count, Mistake, NonBlank, NonEmpty, PathOrRevision, SafePath, Spec, no_items
from bonsai_eval.core.text import shared_length

MAX_FILLER_CHARS = 10_000_000

PROVIDER, MODEL, EFFORT = "mock-eval", "mock-eval-v0", "default"
CANNED_SUMMARY = "The earlier steps were carried out as scripted."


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
        default_factory=no_items, description="Steps of tool calls to make before replying."
    )
    final_response: NonBlank = Field(default="Done.", description="The reply to this message.")


class MockScript(Spec):
    patch: PathOrRevision | None = Field(
        default=None,
        description="Changes that are made before the first reply: a patch file, relative to the suite file, "
        "or what a commit changes in `paths`.",
    )
    read: list[SafePath] = Field(default_factory=no_items, description="Files to read, in one step.")
    write: list[ScriptedWrite] = Field(
        default_factory=no_items, description="Files to write, in one step after the reads."
    )
    tool_turns: list[ScriptedTurn] = Field(
        default_factory=no_items, description="Steps of any tool calls, in place of `read` and `write`."
    )
    final_response: str = Field(default="Done.", description="The reply once the tool calls are done.")
    follow_up_responses: list[NonBlank | FollowUp] = Field(
        default_factory=no_items,
        description="The answer to each later user message: a reply, or a table with tool calls.",
    )
    side_response: str | None = Field(
        default=None, description="The reply to an outside agent's side requests, such as one for a title."
    )
    side_responses: dict[NonEmpty, str] = Field(
        default_factory=dict,
        description='Replies to particular side requests, as "text in the request" = "reply".',
    )
    embeddings: dict[NonEmpty, list[FiniteFloat]] = Field(
        default_factory=dict,
        description='Vectors for the texts that an outside agent embeds, as "part of the text" = [numbers].',
    )
    expects_prompt: bool = Field(
        default=True, description="Fail an outside agent that never passes the prompt on to the model."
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
        default_factory=no_items, description="Text that no request may hold."
    )
    final_request_contains: list[NonEmpty] = Field(
        default_factory=no_items, description="Text that the request for the script's last reply must hold."
    )
    final_request_forbidden_substrings: list[NonEmpty] = Field(
        default_factory=no_items,
        description="Text that the request for the script's last reply must not hold.",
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

    def side_response_to(self, request: Request) -> str | None:
        """The first of `side_responses` whose text is in the request's messages, tool or schema."""
        typed = json.dumps([request.schema, [tool.name for tool in request.tools]], ensure_ascii=False)
        texts = (*(message.text for message in request.messages), typed)
        return next(
            (reply for part, reply in self.side_responses.items() if any(part in t for t in texts)), None
        )

    def is_side(self, request: Request, own_tools: Collection[str]) -> bool:
        """Whether a request that offers no tool, or forces its only one, is not meant to get the next step.

        `own_tools` are those that a preset turns the script's calls into.
        """
        answers = [self, *self.follow_ups()]
        if request.tools:
            called = {
                call.name for each in answers for n in range(each.step_count) for call in each._calls(n, 0)
            }
            return request.tools[0].name not in (*called, *own_tools) and not any(
                m.calls for m in request.messages
            )
        if request.schema and not any(
            each.final_response.lstrip().startswith(("{", "[")) for each in answers
        ):
            return True
        return self.side_response_to(request) is not None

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
        if isinstance(self.patch, str) and not os.path.isfile(folder / self.patch):
            fix = "give its path from the suite file's folder"
            yield Mistake(("patch",), f"there is no file `{self.patch}`", fix)
        if self.tool_turns and (self.read or self.write):
            yield Mistake(("tool_turns",), "cannot be used with `read` or `write`", "keep one form")
        if not self.final_response.strip() and not (
            self.step_count or self.patch or self.wait_for_cancellation
        ):
            yield Mistake(("final_response",), "is blank, and the script does nothing else", "write a reply")
        if len(sizes := set(map(len, self.embeddings.values()))) > 1 or 0 in sizes:
            yield Mistake(
                ("embeddings",), "has an empty vector, or two sizes", "give every vector the same size"
            )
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


class RequestText:
    """One conversation as the compact JSON of `[messages, tools]`. Only new messages are encoded."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._tools: Sequence[ToolSpec] | None = None
        self._head = bytearray(b"[[")
        self._tail = b""
        self.human_messages = 0
        self.unchanged_bytes = 0  # The prefix shared with the request before.

    def update(self, request: Request) -> None:
        size, tail = len(self), self._tail
        if request.tools is not self._tools:
            self._tools = request.tools
            self._tail = b"]," + _compact([_tool(tool) for tool in request.tools]) + b"]"
        known = len(self._messages)
        # Compare the messages and do not trust `revision`, since any edit would break a real cache.
        if list(request.messages[:known]) == self._messages:
            same = known == len(request.messages) and tail == self._tail
            self.unchanged_bytes = size if same else len(self._head)
            self._append(request.messages[known:])
            return
        before = self._head
        self._messages, self._head, self.human_messages = [], bytearray(b"[["), 0
        self._append(request.messages)
        self.unchanged_bytes = shared_length(before, self._head)

    def _append(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self._head += (b"," if self._messages else b"") + _compact(_message(message))
            self._messages.append(message)
            self.human_messages += message.from_human

    def __len__(self) -> int:
        return len(self._head) + len(self._tail)

    def holds(self, text: str, *, new_part_only: bool = False) -> bool:
        needle = text.encode()
        start = max(0, self.unchanged_bytes - len(needle)) if new_part_only else 0
        return needle in self._head[start:] + self._tail


def _compact(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _message(message: Message) -> dict[str, object]:
    fields: dict[str, object] = {"role": message.role, "content": message.text}
    if message.calls:
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
    if message.call_id:
        fields["tool_call_id"] = message.call_id
    return fields


def _tool(tool: ToolSpec) -> dict[str, object]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


class MockProvider:
    """Plays one script. `on_a_timer` says that a timer will end a pause, which otherwise is an error."""

    def __init__(self, script: MockScript, seed: int, *, on_a_timer: bool = False) -> None:
        self._script = script
        self._salt = seed % 17
        self._on_a_timer = on_a_timer
        self._step = 0
        self._answer = script  # To the user's latest message.
        self._earlier_steps = 0
        self._follow_ups = list(script.follow_ups())[::-1]
        self._errors_left = script.transient_errors
        self._truncations_left = script.truncated_responses
        self._texts: defaultdict[Lane, RequestText] = defaultdict(RequestText)
        self._cached_bytes = 0
        # An outside agent may send requests at once, and a pause must not hold up its side requests.
        self._locks = {is_main: threading.Lock() for is_main in (True, False)}
        self.apply_patch: Callable[[], None] | None = None  # Called once, before the first step.
        self.paused = CancelToken()  # Fires when the script reaches its pause point.

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        with self._locks[request.lane == "main"]:
            return self._play(request, cancel)

    def _play(self, request: Request, cancel: CancelToken) -> Reply:
        if self._script.reads_requests:
            self._check(request)
        if request.lane == "main" and self._at_pause():
            self._pause(cancel)
        if cancel.cancelled:
            raise ProviderError("cancelled", "cancelled")
        if request.wire and request.lane != "main":
            return self._answer_side(request, request.wire.body)
        if request.lane != "main":
            return Reply(Message("assistant", CANNED_SUMMARY), "stop", NO_TOKENS)
        if self._errors_left:
            self._errors_left -= 1
            raise ProviderError("scripted transient error", "transient", retry_after=0)
        if self._truncations_left:
            self._truncations_left -= 1
            return Reply(Message("assistant"), "length", None)
        return self._play_step()

    def _answer_side(self, request: Request, body: dict[str, Any]) -> Reply:
        from bonsai_eval.models.placeholders import embeddings_of, example_of

        script, text = self._script, self._script.side_response_to(request)
        text = script.side_response if text is None else text
        try:
            if request.lane == "embedding":
                texts = [message.text for message in request.messages[1:]]
                vectors = json.dumps(embeddings_of(texts, script.embeddings, body))
                return Reply(
                    Message("assistant", vectors), "stop", Usage(sum(len(t) // 4 + 1 for t in texts), 0)
                )
            if text is None:
                text = (
                    json.dumps(example_of(request.schema, CANNED_SUMMARY))
                    if request.schema
                    else CANNED_SUMMARY
                )
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ProviderError(f"the mock model cannot make up a reply: {error}", "malformed") from None
        if request.tools:
            call = ToolCall(f"mock-side-{request.revision}", request.tools[0].name, text)
            return Reply(Message("assistant", calls=(call,)), "tool_calls", NO_TOKENS)
        return Reply(Message("assistant", text), "stop", NO_TOKENS)

    def follow_up(self) -> None:
        """The user has sent another message. Once the script has no more answers, it repeats its last."""
        if self._follow_ups:
            self._answer, self._earlier_steps = self._follow_ups.pop(), self._step

    def _at_pause(self) -> bool:
        pending = self._errors_left or self._truncations_left or self.paused.cancelled
        return not pending and self._step == self._script.pause_step

    def _pause(self, cancel: CancelToken) -> None:
        self.paused.cancel("scripted")
        if not (cancel.cancelled or self._on_a_timer):
            raise _mismatch("the script waits to be cancelled at an attempt that nothing cancels")
        cancel.wait()

    def _play_step(self) -> Reply:
        if apply_patch := self.apply_patch:
            self.apply_patch = None
            apply_patch()
        message = self._answer.step(self._step - self._earlier_steps, self._earlier_steps)
        if not message.calls and not self._follow_ups:
            self._check_final()
        usage = self._usage(len(message.calls))
        self._step += bool(message.calls)
        return Reply(message, "tool_calls" if message.calls else "stop", usage)

    def _usage(self, calls: int) -> Usage:
        completion = 8 + 3 * calls if calls else 24 + self._salt
        if not self._script.simulate_prompt_cache:
            return Usage(100 + self._salt + 11 * self._step + 3 * calls, completion)
        size = len(self._texts["main"])
        cached, self._cached_bytes = self._cached_bytes, size
        return Usage(-(-size // 4), completion, cache_read_tokens=cached // 4, cache_write_tokens=0)

    def _check(self, request: Request) -> None:
        text = self._texts[request.lane]
        text.update(request)
        for needle in self._script.forbidden_request_substrings:
            if text.holds(needle, new_part_only=True):
                raise _mismatch(f"forbidden_request_substrings: the request holds {needle!r}")
        if request.lane != "main":
            return
        self._cached_bytes = min(self._cached_bytes, text.unchanged_bytes)
        expected = self._script.expected_user_message_count
        if expected is not None and text.human_messages != expected:
            raise _mismatch(f"expected_user_message_count: expected {expected}, found {text.human_messages}")

    def _check_final(self) -> None:
        for needle in self._script.final_request_contains:
            if not self._texts["main"].holds(needle):
                raise _mismatch(f"final_request_contains: the final request lacks {needle!r}")
        for needle in self._script.final_request_forbidden_substrings:
            if self._texts["main"].holds(needle):
                raise _mismatch(f"final_request_forbidden_substrings: the final request holds {needle!r}")


def _mismatch(cause: str) -> ProviderError:
    return ProviderError(f"mock request check failed: {cause}", "mismatch")
