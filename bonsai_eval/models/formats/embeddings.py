"""OpenAI's embeddings, which the gateway serves and forwards. bonsai itself never asks for any.

A request's texts are its user messages. A scripted reply's text is a JSON list with a vector for each.
"""

import base64
import json
import struct
from collections.abc import Iterator

from bonsai_eval.core.messages import Message, Usage
from bonsai_eval.core.provider import Reply, Wire
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats.base import text_messages
from bonsai_eval.models.formats.openai_common import OpenAIFormat
from bonsai_eval.models.formats.reader import Reader, tokens
from bonsai_eval.models.prices import Terms


class EmbeddingsReader(Reader):
    def __init__(self, output_cap: int | None = None) -> None:
        super().__init__(output_cap)
        self._answer: Json = {}

    @property
    def finished(self) -> bool:
        return isinstance(self._answer.get("data"), list)

    def terms(self) -> Terms:
        return Terms()

    def whole(self) -> Json:
        return self._answer

    def _event(self, event: Json) -> None:
        raise ValueError("embeddings are never streamed")

    def _body(self, body: Json) -> None:
        self._answer = body

    def _usage(self) -> Usage | None:
        usage = self._answer["usage"]
        return Usage(tokens(usage.get("prompt_tokens") or usage["total_tokens"]), 0)

    def _reply(self) -> Reply:
        return Reply(Message("assistant"), "stop", self.usage())


class EmbeddingsFormat(OpenAIFormat):
    title = "Embeddings"
    key_optional = True
    path = "/embeddings"
    route = "/v1/embeddings"
    embeds = True
    reader = EmbeddingsReader

    def wants_stream(self, wire: Wire) -> bool:
        return False

    def messages(self, body: Json) -> Iterator[Message]:
        """The input is a text or a list of token ids, or a list of either."""
        given = body["input"]
        for text in [given] if isinstance(given, str) or isinstance(given[0], int) else given:
            yield from text_messages("user", text if isinstance(text, str) else " ".join(map(str, text)))

    def render_response(self, reply: Reply, asked: Json, number: int) -> Json:
        vectors = json.loads(reply.message.text)
        if asked.get("encoding_format") == "base64":
            vectors = [base64.b64encode(struct.pack(f"<{len(each)}f", *each)).decode() for each in vectors]
        used = reply.usage.prompt_tokens if reply.usage else 0
        return {
            "object": "list",
            "model": asked.get("model"),
            "data": [{"object": "embedding", "index": at, "embedding": v} for at, v in enumerate(vectors)],
            "usage": {"prompt_tokens": used, "total_tokens": used},
        }

    def render_stream(self, response: Json, asked: Json) -> Iterator[bytes]:
        return iter(())
