"""What a wire format must provide, and the pieces that the formats share.

A format has two sides. As a client, bonsai writes requests in it (`writer.py`) and reads the answers
(`reader.py`). As a server, the gateway reads an agent's requests in it and renders replies.
"""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from bonsai_eval.core.messages import Message, Role, ToolCall, ToolSpec
from bonsai_eval.core.provider import ProviderError, Reply, Wire
from bonsai_eval.core.text import Json, well_formed
from bonsai_eval.models.formats.errors import http_error, is_json_answer
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.formats.workarounds import Workaround
from bonsai_eval.models.formats.writer import Writer

if TYPE_CHECKING:
    import httpx2

# Posts a request's body and feeds the answer to the reader. An HTTP error status is a ProviderError.
Send = Callable[[bytes, Reader], None]

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user"}
_WEB_TOOLS = ("web_search", "web_fetch", "mcp")  # Prefixes of tool types and of a body's keys.
_LINKS = ("source", "image_url", "file_url")  # Where an image or a file may be given by its address.
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class WireFormat(ABC):
    """One provider API, in both directions. It keeps no state, so one instance serves all threads."""

    title: ClassVar[str]
    maker: ClassVar[str]  # Formats of one maker share `<MAKER>_BASE_URL`, a price list and a rate limiter.
    default_url: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]]  # The first that is set is used.
    key_optional: ClassVar[bool] = False  # Whether a server other than the maker's may need no key.
    path: ClassVar[str]  # From the base URL.
    writer: ClassVar[type[Writer]]
    reader: ClassVar[type[Reader]]
    workarounds: ClassVar[tuple[Workaround, ...]] = ()

    route: ClassVar[str]  # Where the gateway serves it.
    counting_route: ClassVar[str | None] = None  # Where the gateway estimates a request's tokens.
    key_header: ClassVar[str | None] = None  # A header that may carry the key, beside `authorization`.
    embeds: ClassVar[bool] = False  # It turns texts into vectors, and holds no conversation.
    conversation_key: ClassVar[str] = "messages"
    # Keys of a request that a replay compares separately, or that do not affect the answer.
    not_settings: ClassVar[frozenset[str]] = frozenset(
        """input instructions messages system tools client_metadata metadata model prompt_cache_key
        safety_identifier store stream stream_options user""".split()  # noqa: SIM905
    )

    @property
    def url_variable(self) -> str:
        return f"{self.maker.upper()}_BASE_URL"

    # Sending to the provider.

    @abstractmethod
    def sdk_sender(self, url: str, model: str, key_variable: str, key: str, http: "httpx2.Client") -> Send:
        """Open the maker's SDK on `http`. `model` is for an API that has it in the path.

        Pass the SDK every setting, or it may fall back on a profile on disk.
        """

    @abstractmethod
    def auth_headers(self, key_variable: str, key: str) -> dict[str, str]:
        """The credentials for a forwarded request, which does not go through the SDK."""

    def forwarded(self, wire: Wire, model: str) -> tuple[str, Json]:
        """The path and body with which an agent's request goes on to `model`."""
        return self.path, wire.body | {"model": model}

    def is_unrequested(self, wire: Wire, event: Any) -> bool:
        """Whether only `forwarded` asked for this event, so that the agent must not see it."""
        return False

    def http_error(self, status: int, headers: Mapping[str, str], body: Any) -> ProviderError:
        """Classify the error status that a forwarded request met."""
        return http_error(status, headers, body, forwarded=True)

    # Reading an agent's request. JSON of the wrong shape raises one of `SHAPE_ERRORS`.

    def serves(self, path: str) -> bool:
        return path == self.route

    def counts(self, path: str) -> bool:
        return path == self.counting_route

    def model_of(self, wire: Wire) -> str | None:
        """The model that the agent asks for. `forwarded` puts in the one that serves it."""
        return model if isinstance(model := wire.body.get("model"), str) else None

    def wants_stream(self, wire: Wire) -> bool:
        return bool(wire.body.get("stream"))

    @abstractmethod
    def messages(self, body: Json) -> Iterator[Message]:
        """The conversation. Each block of text is a message of its own, and reasoning is left out."""

    def tool_entries(self, body: Json) -> Iterator[Json]:
        return iter(body.get("tools") or ())

    @abstractmethod
    def declared_tools(self, body: Json) -> dict[str, Json]:
        """Each tool's declaration, by its name."""

    def tools(self, body: Json) -> list[ToolSpec]:
        return [
            ToolSpec(
                well_formed(name),
                well_formed(tool.get("description") or ""),
                dict(tool.get("input_schema") or tool.get("parameters") or {}),
            )
            for name, tool in self.declared_tools(body).items()
        ]

    def tool_choice(self, body: Json) -> Literal["auto", "any", "named"]:
        """Whether the model is free to answer in text, must call some tool, or must call a given one."""
        choice = body.get("tool_choice")
        kind = choice.get("type") if isinstance(choice, dict) else choice
        return "named" if kind in ("function", "tool") else "any" if kind in ("any", "required") else "auto"

    def reply_schema(self, body: Json) -> Json | None:
        """The JSON Schema that the reply's text must follow, if the request has one."""
        holder = body.get("text") or body.get("output_config") or {}
        shape = body.get("response_format") or body.get("output_format") or holder.get("format") or {}
        if shape.get("type") not in ("json_schema", "json_object"):
            return None
        return dict((shape.get("json_schema") or shape).get("schema") or {"type": "object"})

    def web_tool(self, body: Json) -> str | None:
        """A tool, or an attachment's address, with which the provider itself would reach the web."""
        keys = (key for key, value in body.items() if value not in (None, []))
        kinds = (entry.get("type") or "" for entry in self.tool_entries(body))
        tool = next((name for name in (*keys, *kinds) if name.startswith(_WEB_TOOLS)), None)
        return tool or _linked_attachment([body.get(self.conversation_key)])

    # Answering an agent.

    @abstractmethod
    def render_response(self, reply: Reply, asked: Json, number: int) -> Json:
        """A scripted reply as a whole response to the body `asked`. `number` makes its ids unique."""

    @abstractmethod
    def render_stream(self, response: Json, asked: Json) -> Iterator[bytes]:
        """A whole response, scripted or recorded, as the events that would have streamed it."""

    def render_whole(self, response: Json, wire: Wire) -> bytes:
        return json.dumps(response).encode()

    def render_count(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}

    def render_error(self, status: int, message: str) -> Json:
        return error_body(status, message)

    def render_error_event(self, status: int, message: str) -> bytes:
        """An error in a stream that has already begun."""
        return sse_event(self.render_error(status, message))

    def hosted_calls(self, response: Json) -> Iterator[ToolCall]:
        """Calls to tools that the provider ran itself, which the agent never answers."""
        return iter(())


def sender_for(sdk: Any, client: Any, path: str, options: Json) -> Send:
    """Send through a client of the `anthropic` or `openai` package, which have the same interface.

    It posts bytes and reads plain JSON, which skips the SDKs' slow walk over every message and event.
    """
    stream = sdk.Stream[object]

    def send(body: bytes, reader: Reader) -> None:
        try:
            with client.post(
                path, cast_to=object, content=body, options=options, stream=True, stream_cls=stream
            ) as events:
                if is_json_answer(events.response.headers):
                    reader.read_body(json.loads(events.response.read()))
                else:
                    for event in events:
                        reader.read_event(event)
        except sdk.APIConnectionError:
            raise
        except sdk.APIError as error:
            response = getattr(error, "response", None)
            if response is not None and not response.is_success:
                raise http_error(response.status_code, response.headers, error.body) from None
            reader.read_error(error.body)

    return send


def error_body(status: int, message: str) -> Json:
    """An error in a shape that both Anthropic's and OpenAI's clients read."""
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "code": kind, "message": message}}


def sse_event(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def text_messages(role: str, content: Any) -> Iterator[Message]:
    own = _ROLES.get(role, "user")
    for block in content_blocks(content):
        yield Message(own, _text(block), origin="runner" if own == "user" else None)


def tool_result(call_id: str, content: Any, is_error: bool) -> Message:
    text = "\n".join(map(_text, content_blocks(content)))
    return Message("tool", text, call_id=well_formed(call_id), is_error=is_error)


def content_blocks(content: Any) -> list[Json]:
    if isinstance(content, list):
        return [{"text": block} if isinstance(block, str) else block for block in content]
    if content is None:
        return []
    return [{"text": content} if isinstance(content, str) else content]


def joined_text(blocks: list[Json]) -> str:
    return "".join(_text(block) for block in blocks if "text" in block)


def _text(block: Json) -> str:
    """A block's text. Anything else, such as an image, becomes a digest, so that a change shows."""
    if isinstance(text := block.get("text"), str):
        return well_formed(text)
    content = json.dumps({name: block[name] for name in block if name != "cache_control"}, sort_keys=True)
    return well_formed(f"[{block.get('type', 'data')} {hashlib.sha256(content.encode()).hexdigest()[:12]}]")


def _linked_attachment(pending: list[Any]) -> str | None:
    while pending:
        block = pending.pop()
        if isinstance(block, list):
            pending += block
        elif isinstance(block, dict):
            for key in _LINKS:
                link = block.get(key)
                url = link.get("url") if isinstance(link, dict) else link
                cited = key == "source" and isinstance(link, str)  # A search result's page is not fetched.
                if not cited and str(url).lstrip().lower().startswith(("http:", "https:")):
                    return key
            pending += (block[key] for key in ("content", "output", "source") if key in block)
    return None
