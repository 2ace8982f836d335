"""Google's Gemini API: writing requests, reading answers, and serving it to an agent.

The model's name and the choice to stream are in the path, and a function call may have no id.
"""

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, Literal
from urllib.parse import quote

from bonsai_eval.core.messages import Message, ToolCall, Usage
from bonsai_eval.core.provider import Finish, ProviderError, Reply, Request, Wire
from bonsai_eval.core.text import Json
from bonsai_eval.models.choice import Effort, LiveModel
from bonsai_eval.models.formats.base import (
    Send,
    WireFormat,
    content_blocks,
    joined_text,
    sse_event,
    text_messages,
    tool_result,
)
from bonsai_eval.models.formats.embeddings import EmbeddingsReader
from bonsai_eval.models.formats.errors import http_error, is_json_answer
from bonsai_eval.models.formats.reader import Reader, tokens, tokens_in, tool_call
from bonsai_eval.models.formats.writer import Writer, as_object, encode, parse_arguments, with_list
from bonsai_eval.models.prices import Terms

if TYPE_CHECKING:
    import httpx2

_PATH = re.compile(r"(?P<version>/v1(?:alpha|beta)?)?/models/(?P<model>.+):(?P<method>\w+)")
_STREAM, _WHOLE = "streamGenerateContent", "generateContent"
_UNSIGNED = "skip_thought_signature_validator"  # Google's stand-in for a signature that is lost.
_NO_ID = "no-id-"  # Starts the id that bonsai gives to a call that came without one.
# Ids that clients make up for such a call. They hold a time or a UUID, so no replay would repeat them.
_MADE_UP_ID = re.compile(r"_\d{13}_\d+$|[0-9a-f]{8}-[0-9a-f]{4}-")
_OFFLINE_TOOLS = ("functionDeclarations", "codeExecution", "computerUse", "fileSearch")

# Models before Gemini 3 think within a budget of tokens, need no signatures, and bill one search a request.
_BEFORE_3 = re.compile(r"gemini-[12]\b")
_BUDGETS = {"none": 0, "on": -1, "minimal": 512, "low": 2048, "medium": 8192, "high": 16_384}
_MOST_BUDGET, _LEAST_PRO_BUDGET = 24_576, 128
_HAS_MINIMAL = re.compile(r"gemini-3(\.[1-6])?-flash")

_FINISHES: dict[str, Finish] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT"), "refusal"),
    **dict.fromkeys(("SPII", "MODEL_ARMOR", "ESCALATION", "IMAGE_SAFETY", "IMAGE_RECITATION"), "refusal"),
    "IMAGE_PROHIBITED_CONTENT": "refusal",
}
_RENDERED_FINISHES = {"length": "MAX_TOKENS", "refusal": "SAFETY", "invalid": "MALFORMED_FUNCTION_CALL"}
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
}
# A country that is not served, no billing, or a quota that lasts beyond the run.
_NO_USE_WAITING = re.compile(
    r'(?<!\\)"(FAILED_PRECONDITION"|quotaId": "\w*PerDay|Your prepayment credits are depleted'
    r'|Your [\w ]{1,40} spending cap|You exceeded your current quota[^"]*limit: 0\b)'
)


class GeminiWriter(Writer):
    call_id_pattern = "[!-~]{1,64}"

    def __init__(self, model: LiveModel, has_echoed: bool = False) -> None:
        super().__init__(model, has_echoed)
        self._settled: list[bytes] = []
        self._kind = ""
        self._last: Json = {}  # The turn that may still grow.
        self._names: dict[str, str] = {}

    def _add_user(self, text: str) -> None:
        self._extend("user", [{"text": text}])

    def _add_result(self, call_id: str, text: str, is_error: bool) -> None:
        response = {"error" if is_error else "output": text}
        result = {"id": call_id, "name": self._names.pop(call_id), "response": response}
        self._extend("results", [{"functionResponse": result}])

    def _add_assistant(self, text: str, calls: Sequence[ToolCall], native: Any) -> None:
        self._names |= {call.id: call.name for call in calls}
        uses: Iterator[Json] = (
            {"functionCall": {"id": call.id, "name": call.name, "args": parse_arguments(call.arguments)}}
            for call in calls
        )
        parts: list[Json] = []
        for part in native or ([{"text": text}] if text else []):
            if "functionCall" not in part:
                parts.append(part)
            elif use := next(uses, None):
                parts.append(part | use)
        parts.extend(uses)
        if calls and not _BEFORE_3.search(self._model.model):
            next(part for part in parts if "functionCall" in part).setdefault("thoughtSignature", _UNSIGNED)
        self._extend("model", parts)

    def _extend(self, kind: str, parts: list[Json]) -> None:
        """The results of one turn's calls must come in one turn, with nothing else."""
        if kind != self._kind:
            self._settled += [encode(self._last)] if self._last else []
            self._kind, self._last = kind, {"role": "model" if kind == "model" else "user", "parts": []}
        self._last["parts"] += parts

    def _body(self, request: Request, effort: Effort) -> bytes:
        config: Json = {}
        if self._model.max_output_tokens:
            config["maxOutputTokens"] = self._model.max_output_tokens
        if effort != "default":
            config["thinkingConfig"] = _thinking(self._model.model, effort)
        if request.schema:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": request.schema}
        head: Json = {"generationConfig": config}
        if request.tools:
            declarations = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
                for tool in request.tools
            ]
            head["tools"] = [{"functionDeclarations": declarations}]
        if (system := request.messages[0].text).strip():
            head["systemInstruction"] = {"parts": [{"text": system}]}
        return with_list(head, "contents", [*self._settled, encode(self._last)])


def _thinking(model: str, effort: Effort) -> Json:
    """A model that cannot stop thinking gets the least that it takes."""
    if _BEFORE_3.search(model):
        least = _LEAST_PRO_BUDGET if "-pro" in model else 0
        return {"thinkingBudget": _BUDGETS.get(effort, _MOST_BUDGET) or least}
    if effort in ("none", "minimal"):
        return {"thinkingLevel": "MINIMAL" if _HAS_MINIMAL.search(model) else "LOW"}
    if effort in ("xhigh", "max", "ultra"):
        return {"thinkingLevel": "HIGH" if "gemini-3" in model else "XHIGH"}
    return {"thinkingLevel": "MEDIUM" if effort == "on" else effort.upper()}


class GeminiReader(Reader):
    """Each event is a whole response that holds the next parts."""

    def __init__(self, output_cap: int | None = None) -> None:
        super().__init__(output_cap)
        self._head: Json = {}
        self._candidates: dict[int, Json] = {0: {}}
        self._parts: dict[int, list[Json]] = {0: []}
        self._counts: Json = {}
        self._finish: Finish | None = None

    @property
    def finished(self) -> bool:
        return self._finish is not None

    def terms(self) -> Terms:
        tier = self._counts.get("serviceTier")
        context = {"service_tier": tier.lower()} if isinstance(tier, str) else {}
        searches = len(_searches(self._candidates[0]))
        if _BEFORE_3.search(str(self._head.get("modelVersion"))):
            searches = min(searches, 1)
        return Terms(context=context, web_searches=searches)

    def whole(self) -> Json:
        candidates = [
            candidate | {"content": {"role": "model", "parts": _joined(self._parts[index])}}
            for index, candidate in self._candidates.items()
            if candidate
        ]
        return self._head | ({"candidates": candidates} if candidates else {})

    def _event(self, event: Json) -> None:
        self._head |= {name: value for name, value in event.items() if name != "candidates"}
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self._finish = "refusal"
        for candidate in event.get("candidates") or ():
            index = candidate.get("index") or 0
            self._candidates.setdefault(index, {}).update(candidate)
            self._parts.setdefault(index, []).extend((candidate.get("content") or {}).get("parts") or ())
            reason = candidate.get("finishReason")
            if reason == "PUP_LIMITED_DISABLED":
                self.read_error(
                    {"type": "authentication_error", "message": "Google has limited this account"}
                )
            if reason and reason != "FINISH_REASON_UNSPECIFIED" and not index:
                self._finish = _FINISHES.get(reason, "invalid")
        if self.finished and event.get("usageMetadata"):  # Earlier events carry running counts.
            self._counts = event["usageMetadata"]

    def _body(self, body: Json) -> None:
        self._event(body)

    def _usage(self) -> Usage | None:
        """Google leaves out a count of zero, and counts thoughts and its own tools' results apart."""
        counts = self._counts
        if self._parts[0] and not counts.keys() & {"candidatesTokenCount", "totalTokenCount"}:
            return None
        from_tools, cached, written, thoughts = (
            tokens_in(counts, f"{name}TokenCount") or 0
            for name in ("toolUsePrompt", "cachedContent", "candidates", "thoughts")
        )
        prompt = tokens(counts["promptTokenCount"]) + from_tools
        return Usage(prompt, written + thoughts, cached, None, thoughts)

    def _reply(self) -> Reply:
        parts = _joined(self._parts[0])
        calls = [
            tool_call(use.get("id") or _NO_ID + secrets.token_hex(6), use.get("name"), use.get("args"))
            for use in _of_kind(parts, "functionCall")
        ]
        # A signature goes back on the part that it came on. A call is only a placeholder.
        kept = [
            part | {"functionCall": {}} if "functionCall" in part else part
            for part in parts
            if part.get("thoughtSignature") or "functionCall" in part or _spoken([part])
        ]
        native = kept if any(part.get("thoughtSignature") for part in kept) else None
        return self._assemble(self._finish or "invalid", _spoken(parts), calls, native, ends_in_call=False)


def _joined(parts: list[Json]) -> list[Json]:
    """Join the pieces of each text. A signed part must stay apart."""
    runs: list[list[Json]] = []
    for part in parts:
        is_plain = "text" in part and part.keys() <= {"text", "thought"}
        if is_plain and runs and runs[-1][0] | {"text": ""} == part | {"text": ""}:
            runs[-1].append(part)
        else:
            runs.append([part])
    return [run[0] | {"text": "".join(p["text"] for p in run)} if run[1:] else run[0] for run in runs]


def _spoken(parts: list[Json]) -> str:
    return "".join(part.get("text") or "" for part in parts if not part.get("thought"))


def _searches(candidate: Json) -> list[Any]:
    grounding = candidate.get("groundingMetadata")
    queries = grounding.get("webSearchQueries") if isinstance(grounding, dict) else None
    return queries if isinstance(queries, list) else []


class GeminiFormat(WireFormat):
    title = "Gemini"
    maker = "google"
    default_url = "https://generativelanguage.googleapis.com"
    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    route = f"/v1beta/models/MODEL:{_WHOLE}"
    key_header = "x-goog-api-key"
    conversation_key = "contents"
    not_settings = frozenset(
        ("contents", "labels", "model", "system_instruction", "systemInstruction", "tools")
    )
    writer = GeminiWriter
    reader: ClassVar[type[Reader]] = GeminiReader

    @property
    def url_variable(self) -> str:
        return "GOOGLE_GEMINI_BASE_URL"

    def sdk_sender(self, url: str, model: str, key_variable: str, key: str, http: "httpx2.Client") -> Send:
        """Google's SDK cannot post a body that is encoded already, so this uses the HTTP client alone."""
        import httpx2

        target = f"{url.rstrip('/')}{_path(model, _STREAM)}?alt=sse"
        headers = self.auth_headers(key_variable, key) | {"content-type": "application/json"}

        def send(body: bytes, reader: Reader) -> None:
            with http.stream("POST", target, headers=headers, content=body) as response:
                if not response.is_success:
                    text = response.read().decode(errors="replace")
                    error = parse_arguments(text.strip("[] \n")) or text
                    raise _http_error(response.status_code, response.headers, error, forwarded=False)
                if is_json_answer(response.headers):
                    reader.read_body(json.loads(response.read()))
                else:
                    for event in httpx2.EventSource(response, max_event_size=None):
                        reader.read_event(json.loads(event.data))

        return send

    def auth_headers(self, key_variable: str, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def forwarded(self, wire: Wire, model: str) -> tuple[str, Json]:
        path = _path(model, _STREAM if self.wants_stream(wire) else _WHOLE, _in_path(wire.path, "version"))
        return path, {name: value for name, value in wire.body.items() if name != "model"}

    def http_error(self, status: int, headers: Mapping[str, str], body: Any) -> ProviderError:
        return _http_error(status, headers, body, forwarded=True)

    def serves(self, path: str) -> bool:
        return _in_path(path, "method") in (_STREAM, _WHOLE)

    def counts(self, path: str) -> bool:
        return _in_path(path, "method") == "countTokens"

    def model_of(self, wire: Wire) -> str | None:
        return _in_path(wire.path, "model")

    def wants_stream(self, wire: Wire) -> bool:
        return _in_path(wire.path, "method") == _STREAM and "alt=sse" in wire.query.split("&")

    def messages(self, body: Json) -> Iterator[Message]:
        """A call without an id of the model's is named by its place, and answered by name and order."""
        yield from text_messages("system", _parts(_camel(body).get("systemInstruction") or {}))
        numbers = count(1)
        waiting: list[tuple[Any, ToolCall]] = []
        role = None
        for turn in content_blocks(body["contents"]):
            parts, earlier, role = _parts(turn), role, turn.get("role")
            if role == "model":
                if earlier != role:  # Google's client keeps each piece of a stream as a turn.
                    waiting.clear()
                uses = _of_kind(parts, "functionCall")
                calls = tuple(_repeated_call(use, next(numbers)) for use in uses)
                waiting += zip((use.get("id") for use in uses), calls, strict=True)
                yield Message("assistant", joined_text(parts), calls)
                continue
            for part in parts:
                if "functionResponse" in part:
                    yield _result(part["functionResponse"], waiting)
                else:
                    yield from text_messages("user", [part])

    def tool_entries(self, body: Json) -> Iterator[Json]:
        return map(_camel, content_blocks(body.get("tools")))

    def declared_tools(self, body: Json) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for entry in self.tool_entries(body):
            for tool in map(_camel, content_blocks(entry.pop("functionDeclarations", None))):
                schema = tool.pop("parametersJsonSchema", None)
                found[tool["name"]] = tool | ({"parameters": schema} if schema else {})
            found |= {kind: {"options": options} for kind, options in entry.items()}
        return found

    def tool_choice(self, body: Json) -> Literal["auto", "any", "named"]:
        config = _camel(_camel(_camel(body).get("toolConfig", {})).get("functionCallingConfig", {}))
        if config.get("mode", "").upper() != "ANY":
            return "auto"
        return "named" if len(config.get("allowedFunctionNames", ())) == 1 else "any"

    def reply_schema(self, body: Json) -> Json | None:
        config = _camel(_camel(body).get("generationConfig", {}))
        if config.get("responseMimeType") != "application/json":
            return None
        if schema := config.get("responseJsonSchema"):
            return dict(schema)
        # The older form is a subset of OpenAPI's, with the names of types in capitals.
        text = json.dumps(dict(config.get("responseSchema", {"type": "object"})))
        return dict(json.loads(re.sub(r'"type": "[A-Z]+"', lambda found: found[0].lower(), text)))

    def web_tool(self, body: Json) -> str | None:
        kinds = (kind for entry in self.tool_entries(body) for kind in entry if kind not in _OFFLINE_TOOLS)
        turns = content_blocks(body.get("contents"))
        links = ("fileData" for turn in turns if _of_kind(_parts(turn), "fileData"))
        return next(kinds, None) or next(links, None)

    def render_response(self, reply: Reply, asked: Json, number: int) -> Json:
        message = reply.message
        parts: list[Json] = [{"text": message.text}] if message.text or not message.calls else []
        for call in message.calls:
            id = {} if call.id.startswith(_NO_ID) else {"id": call.id}
            parts.append({"functionCall": {**id, "name": call.name, "args": as_object(call.arguments)}})
        finish = _RENDERED_FINISHES.get(reply.finish, "STOP")
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": finish}
        response: Json = {"responseId": f"response-{number}", "candidates": [candidate]}
        if usage := reply.usage:
            response["usageMetadata"] = {
                "promptTokenCount": usage.prompt_tokens,
                "cachedContentTokenCount": usage.cache_read_tokens or 0,
                "candidatesTokenCount": usage.completion_tokens - (usage.reasoning_tokens or 0),
                "thoughtsTokenCount": usage.reasoning_tokens or 0,
                "totalTokenCount": usage.prompt_tokens + usage.completion_tokens,
            }
        return response

    def render_whole(self, response: Json, wire: Wire) -> bytes:
        """A stream that is asked for without `alt=sse` is a JSON array."""
        return json.dumps([response] if _in_path(wire.path, "method") == _STREAM else response).encode()

    def render_stream(self, response: Json, asked: Json) -> Iterator[bytes]:
        yield sse_event(response)

    def render_count(self, tokens: int) -> Json:
        return {"totalTokens": tokens}

    def render_error(self, status: int, message: str) -> Json:
        name = _STATUSES.get(status, "UNAVAILABLE" if status > 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}

    def hosted_calls(self, response: Json) -> Iterator[ToolCall]:
        for candidate in (response.get("candidates") or [])[:1]:
            for query in _searches(candidate):
                yield tool_call("", "googleSearch", {"query": query})
            if pages := candidate.get("urlContextMetadata"):
                yield tool_call("", "urlContext", pages)
            for code in _of_kind(candidate["content"]["parts"], "executableCode"):
                yield tool_call("", "codeExecution", code)


class GeminiEmbeddingsReader(EmbeddingsReader):
    @property
    def finished(self) -> bool:
        return bool(self._answer.keys() & {"embedding", "embeddings"})

    def _usage(self) -> Usage | None:
        return Usage(tokens(self._answer["usageMetadata"]["promptTokenCount"]), 0)


class GeminiEmbeddingsFormat(GeminiFormat):
    """One text, or a batch of requests that each name the model again. See `embeddings.py`."""

    title = "Gemini embeddings"
    route = "/v1beta/models/MODEL:embedContent"
    embeds = True
    reader = GeminiEmbeddingsReader

    def serves(self, path: str) -> bool:
        return _in_path(path, "method") in ("embedContent", "batchEmbedContents")

    def forwarded(self, wire: Wire, model: str) -> tuple[str, Json]:
        named = {"model": f"models/{model.removeprefix('models/')}"}
        batch = wire.body.get("requests")
        body = wire.body | ({"requests": [each | named for each in batch]} if batch else named)
        return _path(model, _in_path(wire.path, "method") or "", _in_path(wire.path, "version")), body

    def messages(self, body: Json) -> Iterator[Message]:
        for request in body.get("requests") or [body]:
            yield from text_messages("user", joined_text(_parts(request["content"])))

    def render_response(self, reply: Reply, asked: Json, number: int) -> Json:
        vectors = [{"values": each} for each in json.loads(reply.message.text)]
        usage = {"usageMetadata": {"promptTokenCount": reply.usage.prompt_tokens}} if reply.usage else {}
        return (
            {"embeddings": vectors, **usage} if asked.get("requests") else {"embedding": vectors[0], **usage}
        )


def _path(model: str, method: str, version: str | None = None) -> str:
    return f"{version or '/v1beta'}/models/{quote(model.removeprefix('models/'), safe='')}:{method}"


def _in_path(path: str, group: str) -> str | None:
    return found[group] if (found := _PATH.fullmatch(path)) else None


def _camel(table: Json) -> Json:
    """The API takes `function_call` for `functionCall`, and null for a key that is left out."""
    return {re.sub("_(.)", lambda m: m[1].upper(), k): v for k, v in table.items() if v is not None}


def _parts(turn: Any) -> list[Json]:
    """A turn's parts, less its thoughts."""
    parts = map(_camel, content_blocks(turn if isinstance(turn, str) else turn.get("parts")))
    return [part for part in parts if not part.get("thought")]


def _of_kind(parts: list[Json], kind: str) -> list[Json]:
    return [part[kind] for part in parts if kind in part]


def _repeated_call(use: Json, number: int) -> ToolCall:
    id = use.get("id")
    own = id if id and not _MADE_UP_ID.search(id) else f"{_NO_ID}{number}"
    return tool_call(own, use.get("name"), use.get("args"))


def _result(result: Json, waiting: list[tuple[Any, ToolCall]]) -> Message:
    """Takes the call that the result answers out of `waiting`, where each has its id as it was sent."""
    named = [each for each in waiting if each[1].name == result["name"]]
    answered = min(named, key=lambda each: each[0] != result.get("id"), default=None)
    if answered:
        waiting.remove(answered)
    response = result.get("response") or {}
    only = next(iter(response.values())) if len(response) == 1 else response
    text = only if isinstance(only, str) else json.dumps(response, ensure_ascii=False)
    call_id = answered[1].id if answered else result.get("id") or ""
    message = tool_result(call_id, [text, *content_blocks(result.get("parts"))], False)
    return replace(message, is_error=bool(response.get("error")))


def _http_error(status: int, headers: Mapping[str, str], body: Any, *, forwarded: bool) -> ProviderError:
    """Google answers 400 to a bad key, and puts the time to wait in the body."""
    error = http_error(status, headers, body, forwarded=forwarded)
    details = json.dumps(body)
    if '"API_KEY_INVALID"' in details:
        error.kind, error.status = "fatal", 401
    elif status < 500 and _NO_USE_WAITING.search(details):
        error.kind, error.of_set_up = "fatal", True
    elif delay := re.search(r'"retryDelay": "(\d{1,9}(\.\d+)?)s"', details):
        error.retry_after = float(delay[1])
    return error


FORMAT = GeminiFormat()
