"""The wire formats that the gateway serves."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.messages import Message
from bonsai_eval.core.provider import Reply, WireName
from bonsai_eval.providers.gateway import requests, responses, streams
from bonsai_eval.providers.live.wire.formats import mismatch
from bonsai_eval.providers.live.wire.writer import Json


@dataclass(frozen=True, slots=True)
class Served:
    name: WireName
    messages: Callable[[Json], Iterator[Message]]
    response: Callable[[Reply, Json, int], Json]  # From a reply, the request's body and a serial number.
    stream: Callable[[Json, Json], Iterator[bytes]]  # From a response and the request's body.


SERVED = {
    "/v1/messages": Served(
        "anthropic", requests.anthropic_messages, responses.anthropic_response, streams.anthropic_stream
    ),
    "/v1/responses": Served(
        "openai", requests.responses_messages, responses.responses_response, streams.responses_stream
    ),
    "/v1/chat/completions": Served(
        "openai-chat", requests.chat_messages, responses.chat_response, streams.chat_stream
    ),
}


def require_format(agent: str, speaks: Collection[WireName], provider: WireName) -> None:
    """The gateway forwards requests as they are, so an agent must speak its live provider's format."""
    if provider not in speaks:
        raise BonsaiError(mismatch(f"agent `{agent}`", speaks, provider))
