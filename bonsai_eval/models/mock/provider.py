"""The mock model, which plays a task's script and checks the requests that it gets."""

import json
import operator
import threading
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import NO_TOKENS, Message, ToolSpec, Usage
from bonsai_eval.core.provider import Lane, ProviderError, Reply, Request
from bonsai_eval.models.mock.script import MockScript

PROVIDER, MODEL, EFFORT = "mock-eval", "mock-eval-v0", "default"
CANNED_SUMMARY = "The earlier steps were carried out as scripted."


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
        self.unchanged_bytes = sum(takewhile(bool, map(operator.eq, before, self._head)))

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
        if request.lane != "main":
            return Reply(Message("assistant", CANNED_SUMMARY), "stop", NO_TOKENS)
        if self._errors_left:
            self._errors_left -= 1
            raise ProviderError("scripted transient error", "transient", retry_after=0)
        if self._truncations_left:
            self._truncations_left -= 1
            return Reply(Message("assistant"), "length", None)
        return self._play_step()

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
