"""The recording file, and converting replies and errors to and from it. See docs/reference/replay.md."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bonsai_eval.core.cancel import Reason
from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.core.messages import Message, ToolCall, Usage
from bonsai_eval.core.provider import ErrorKind, Finish, Lane, ProviderError, Reply
from bonsai_eval.core.spec import Count, Mistake, NonBlank, Positive, Spec
from bonsai_eval.core.text import Json, with_strings_edited
from bonsai_eval.documents.load import load_text, read_text
from bonsai_eval.models.choice import ProviderName
from bonsai_eval.models.limiter import LONGEST_WAIT_SECONDS

VERSION = 1
HEADING = "# A recording for `bonsai eval --mode replay`.\n"
MAX_MESSAGES = 1_000_000  # In one request.

# A `note` is from the built-in loop or for a judge, and quotes commands' output.
Speaker = Literal["system", "user", "note", "assistant", "tool"]

Environment = dict[
    Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]
]

Edit = Callable[[str], str]
# A Responses answer repeats these parts of its request, which would make up most of a recording.
_ECHOES: dict[str, object] = {"instructions": None, "tools": []}


def _json_object(text: str) -> str:
    try:
        if isinstance(json.loads(text), dict):
            return text
    except (ValueError, RecursionError):
        pass
    raise ValueError("must be a JSON object")


class RecordedCall(Spec):
    id: str
    name: str
    arguments: str


class RecordedMessage(Spec):
    """One message, or with `repeat` a run of the followed request's messages: the first and the last."""

    repeat: Annotated[list[Positive], Field(min_length=2, max_length=2)] | None = None
    role: Speaker | None = None
    call_id: str | None = None
    is_error: bool = False
    text: str = ""
    calls: list[RecordedCall] = Field(default_factory=list)


class RecordedTool(Spec):
    name: str
    description: str
    parameters: str


class RecordedUsage(Spec):
    prompt_tokens: Count
    completion_tokens: Count
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class RecordedReply(Spec):
    finish: Finish
    text: str = ""
    response: Annotated[str, AfterValidator(_json_object)] | None = None
    calls: list[RecordedCall] = Field(default_factory=list)


class RecordedError(Spec):
    kind: ErrorKind
    message: str
    retry_after: Annotated[float, Field(ge=0)] | None = None
    status: Annotated[int, Field(ge=100, le=999)] | None = None
    body: str | None = None
    waited_out: bool = False


class Exchange(Spec):
    number: Positive
    lane: Lane
    follows: Positive | None = None  # An earlier request. Its reply counts as its last message.
    settings: str = "{}"
    cost_micros: Count | None = None
    tools: list[RecordedTool] | None = None  # None: as in the followed request.
    messages: list[RecordedMessage] = Field(default_factory=list)
    reply: RecordedReply | None = None
    error: RecordedError | None = None
    usage: RecordedUsage | None = None

    @property
    def cancelled(self) -> bool:
        return self.error is not None and self.error.kind == "cancelled"


class Model(Spec):
    provider: ProviderName
    model: NonBlank
    effort: NonBlank
    context_window: Positive

    def __str__(self) -> str:
        return (
            f"{self.provider}/{self.model} at effort {self.effort}, with a window of {self.context_window:,}"
        )


class Stop(Spec):
    """One of the task's timers fired, `waited_ms` after request number `after_requests`."""

    reason: Reason
    limit_ms: Count
    after_requests: Count
    waited_ms: Annotated[int, Field(ge=0, le=10**9)]


class End(Spec):
    """The last table in the file, so that a truncated recording is detected."""

    unfinished: str | None = None  # What kept the trial from a proper end.
    requests: Count


class Recording(Spec):
    version: Literal[1]
    agent: NonBlank
    own_programs: bool = False  # `balanced` ran the project's own programs, and so must the replay.
    secrets: Environment = Field(default_factory=dict)  # The agent's variables that held one, redacted.
    # What served an outside agent beside the run's model. None: that model served every name, as it once did.
    other_models: list[str] | None = None
    recorded: Model
    requests: list[Exchange] = Field(default_factory=list)
    stops: list[Stop] = Field(default_factory=list)
    end: End

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.end.requests != len(self.requests):
            yield Mistake(("end", "requests"), f"is {self.end.requests}, but there are {len(self.requests)}")
        lengths = [0]
        for index, exchange in enumerate(self.requests):
            if cause := _flaw(exchange, lengths):
                yield Mistake(("requests", index), cause)
                return


def _flaw(exchange: Exchange, lengths: list[int]) -> str | None:
    """What is wrong with an exchange, if anything. Appends its number of messages to `lengths`."""
    if exchange.number != len(lengths) or (exchange.follows or 0) >= exchange.number:
        return "is out of order"
    if (exchange.reply is None) == (exchange.error is None):
        return "needs either a reply or an error"
    length = int(exchange.reply is not None)
    for sent in exchange.messages:
        if (sent.repeat is None) == (sent.role is None):
            return "has a message that needs either `role` or `repeat`"
        if sent.repeat and not sent.repeat[0] <= sent.repeat[1] <= lengths[exchange.follows or 0]:
            return "repeats messages that are not in the request that it follows"
        length += sent.repeat[1] - sent.repeat[0] + 1 if sent.repeat else 1
    lengths.append(length)
    return f"is over the limit of {MAX_MESSAGES:,} messages" if length > MAX_MESSAGES else None


def load_recording(path: Path) -> Recording:
    try:
        text = read_text(path)
        if (found := re.search(r"(?m)^version = (\d{1,9})$", text[:1000])) and int(found[1]) != VERSION:
            raise BonsaiError(
                f"{path} is a recording of version {found[1]}, and this release reads version {VERSION}; "
                "upgrade bonsai-eval, or record it again"
            )
        return load_text(text, path, Recording)
    except InputError as error:
        raise BonsaiError(
            f"damaged recording, to be restored or recorded again: {error.problems[0]}"
        ) from None


def recorded(outcome: Reply | ProviderError, hide: Edit) -> Json:
    """A reply or an error, as the keys of an Exchange."""
    spent = {"cost_micros": outcome.cost_micros, "usage": outcome.usage and asdict(outcome.usage)}
    if isinstance(outcome, ProviderError):
        error = {
            "kind": outcome.kind,
            "message": str(outcome),
            "retry_after": outcome.retry_after,
            "status": outcome.status,
            "body": outcome.body,
        }
        return {"error": with_strings_edited(error, hide), **spent}
    response = outcome.response and {key: _ECHOES.get(key, value) for key, value in outcome.response.items()}
    reply = {
        "finish": outcome.finish,
        "text": hide(outcome.message.text) or None,
        "response": json.dumps(with_strings_edited(response, hide), ensure_ascii=False) if response else None,
        "calls": [with_strings_edited(asdict(call), hide) for call in outcome.message.calls] or None,
    }
    return {"reply": reply, **spent}


def played(exchange: Exchange, fill: Edit) -> Reply:
    """Return the recorded reply, or raise the recorded error. Its wait is dropped if it was retried."""
    usage = Usage(**exchange.usage.model_dump()) if exchange.usage else None
    if error := exchange.error:
        failure = ProviderError(
            error.message,
            error.kind,
            usage=usage,
            cost_micros=exchange.cost_micros,
            retry_after=error.retry_after if (error.retry_after or 0) > LONGEST_WAIT_SECONDS else 0,
            status=error.status,
            body=error.body,
        )
        failure.waited_out = error.waited_out
        raise failure
    reply = exchange.reply
    assert reply, "a recording is checked when it is loaded"
    calls = tuple(ToolCall(call.id, call.name, fill(call.arguments)) for call in reply.calls)
    response = with_strings_edited(json.loads(reply.response), fill) if reply.response else None
    message = Message("assistant", fill(reply.text), calls)
    return Reply(message, reply.finish, usage, exchange.cost_micros, response)
