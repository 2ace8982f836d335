"""The wire formats that the gateway serves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bonsai_eval.core.messages import Message
from bonsai_eval.core.provider import Reply, WireName
from bonsai_eval.core.text import Json
from bonsai_eval.gateway import requests, responses, streams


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
