"""The wire format of each provider."""

from collections.abc import Collection
from dataclasses import dataclass

from bonsai_eval.models.formats.anthropic_reply import AnthropicReader
from bonsai_eval.models.formats.anthropic_request import AnthropicWriter
from bonsai_eval.models.formats.chat_reply import ChatReader
from bonsai_eval.models.formats.chat_request import ChatWriter
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.formats.responses_reply import ResponsesReader
from bonsai_eval.models.formats.responses_request import ResponsesWriter
from bonsai_eval.models.formats.writer import Writer
from bonsai_eval.models.live.model import ProviderName


@dataclass(frozen=True, slots=True)
class WireFormat:
    title: str
    path: str  # From the base URL.
    writer: type[Writer]
    reader: type[Reader]


FORMATS: dict[ProviderName, WireFormat] = {
    "anthropic": WireFormat("Anthropic Messages", "/v1/messages", AnthropicWriter, AnthropicReader),
    "openai": WireFormat("OpenAI Responses", "/responses", ResponsesWriter, ResponsesReader),
    "openai-chat": WireFormat("Chat Completions", "/chat/completions", ChatWriter, ChatReader),
}


def mismatch(agent: str, speaks: Collection[ProviderName], provider: ProviderName) -> str:
    titles = " or ".join(FORMATS[name].title for name in speaks)
    return (
        f"{agent} speaks {titles}, but provider `{provider}` speaks {FORMATS[provider].title}, "
        f"and requests are not translated; use --provider {' or '.join(speaks)}"
    )
