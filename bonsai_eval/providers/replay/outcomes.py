"""A reply or an error, into a recording and out of it."""

import json
from collections.abc import Callable
from dataclasses import asdict

from bonsai_eval.core.json_values import Json, with_strings_edited
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.provider import ProviderError, Reply
from bonsai_eval.core.usage import Usage
from bonsai_eval.providers.limiter import LONGEST_WAIT_SECONDS
from bonsai_eval.providers.replay.recording import Exchange

Edit = Callable[[str], str]
# A Responses answer repeats these parts of its request, which would make up most of a recording.
_ECHOES: dict[str, object] = {"instructions": None, "tools": []}


def recorded(outcome: Reply | ProviderError, hide: Edit) -> Json:
    """The keys of an Exchange that say how it ended."""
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
    """Raises a recorded error. It asks for no wait, unless the wait was too long to be retried at all."""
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
