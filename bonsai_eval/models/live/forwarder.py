"""Sending an outside agent's request on as it is. An SDK would only add to the gateway's cost."""

import json
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from bonsai_eval.core.provider import ProviderError, Wire
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats.failures import rejection
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.live.endpoint import Address, Key, login
from bonsai_eval.models.live.lines import Call
from bonsai_eval.models.live.relay import Relay, hides_usage
from bonsai_eval.models.live.trouble import is_whole_answer


class Forwarder:
    def __init__(self, address: Address, key: Key) -> None:
        self._address, self._key = address, key
        self._url = urlsplit(address.url)
        self._headers = {
            **_identity(address, key),
            **login("authorization", self._url),
            "content-type": "application/json",
        }

    def exchange(self, call: Call, path: str, body: bytes, reader: Reader, wire: Wire) -> None:
        query = "&".join(filter(None, (self._url.query, wire.query)))
        target = self._url.path.rstrip("/") + path + (f"?{query}" if query else "")
        response = call.post(target, body, {**wire.headers, **self._headers})
        if response.status // 100 != 2:
            headers = {name.lower(): value for name, value in response.getheaders()}
            raise _refusal(response.status, headers, b"".join(call.chunks()), self._key)
        if is_whole_answer(response.getheader("content-type", ""), self._address):
            reader.read_body(json.loads(b"".join(call.chunks())))
            return
        relay = Relay(wire, reader, self._key)
        for chunk in call.chunks():
            relay.feed(chunk)
        relay.end()


def forwarded_body(wire: Wire, model: str) -> bytes:
    body: Json = wire.body | {"model": model}
    if hides_usage(wire):
        body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
    return json.dumps(body, separators=(",", ":")).encode()


def _refusal(status: int, headers: Mapping[str, str], data: bytes, key: Key) -> ProviderError:
    body: Any = data.decode(errors="replace")
    try:
        body = json.loads(body)
        text = json.dumps(body)  # Undoes any escaping that would hide the key from redaction.
    except (ValueError, RecursionError):
        text = body
    error = rejection(status, headers, body, forwarded=True)
    if error.kind != "fatal":
        error.body = key.redact_error(text)
    return error


def _identity(address: Address, key: Key) -> dict[str, str]:
    if key.variable == "ANTHROPIC_API_KEY":
        return {"x-api-key": key.value}
    headers = {"authorization": f"Bearer {key.value}"} if key.value else {}
    if address.maker == "openai":
        for name, variable in (("organization", "OPENAI_ORG_ID"), ("project", "OPENAI_PROJECT_ID")):
            if value := os.environ.get(variable):
                headers[f"openai-{name}"] = value
    return headers
