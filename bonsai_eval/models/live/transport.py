"""One exchange with a provider: bonsai's own requests through the SDK, an outside agent's forwarded.

Both use the same HTTP client. A forwarded request skips the SDK, which would only add to its cost, unless a
cloud's SDK has to sign it. A failed exchange becomes a ProviderError that says what happened and what
was used.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx2

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import NO_TOKENS
from bonsai_eval.core.provider import ProviderError, Wire
from bonsai_eval.models.choice import LiveModel
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.formats.base import Send, WireFormat
from bonsai_eval.models.formats.errors import WebPageError, http_error, is_json_answer
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.formats.workarounds import Workarounds
from bonsai_eval.models.live.clouds import reclassified
from bonsai_eval.models.live.endpoint import Address, Key, cloud_of, read_proxy
from bonsai_eval.models.live.http import cancellable, open_client

_EVENT_END = re.compile(rb"\r?\n\r?\n")


def with_fix(failure: ProviderError, address: Address, key: Key) -> ProviderError:
    """Add the setting to check, if the status points to one."""
    fixes = {
        401: f"check {key.variable}",
        403: f"check {key.variable}, and that the account may use this model",
        404: f"check the model's name and {address.variable}",
    }
    if failure.kind == "fatal" and (fix := fixes.get(failure.status or 0)):
        of_set_up = failure.of_set_up or failure.status != 403  # A 403 may be about one prompt.
        return ProviderError(f"{failure}; {fix}", "fatal", status=failure.status, of_set_up=of_set_up)
    return failure


def not_an_api(address: Address) -> ProviderError:
    message = f"{address.host} answered with a web page; check {address.variable}"
    return ProviderError(message, "fatal", usage=None, of_set_up=True)


def cut_short(error: BaseException | None, reader: Reader, route: str, *, sent: bool) -> ProviderError | None:
    """The error for an exchange that ended in `error`, or was cancelled if that is None.

    There is none if the whole answer had arrived. The usage is zero only if nothing was sent.
    """
    if reader.finished:
        return None
    usage = reader.usage() if sent else NO_TOKENS
    if error is None:
        return ProviderError("cancelled", "cancelled", usage=usage)
    while error.__cause__ is not None and str(error.__cause__):
        error = error.__cause__
    what = f"the answer from {route} broke off" if sent else f"could not connect to {route}"
    return ProviderError(f"{what}: {str(error) or type(error).__name__}", "transient", usage=usage)


class Transport:
    """Sends requests to one provider. It is shared by every thread of a process."""

    def __init__(self, model: LiveModel, address: Address, key: Key) -> None:
        self._model, self._address, self._key = model, address, key
        format, cloud = FORMATS[model.format], cloud_of(model.provider)
        proxy = read_proxy(address)
        # A network error may be the proxy's, so its message names both.
        self._route = f"{address.host} through {proxy.variable}" if proxy else address.host
        # A cloud's SDK adds the user's headers itself, before it signs.
        self._http = open_client(address, proxy, {} if cloud else key.headers)
        self._base = urlsplit(address.url)._replace(query="", fragment="")  # The client adds the query.
        url = self._base.geturl()
        self._post = cloud.open(url, key.variable, key.value, self._http) if cloud else None
        self._send: Send = self._send_to_cloud
        if cloud:
            self._http.event_hooks["request"].append(self._note_credentials)
        else:
            self._send = format.sdk_sender(url, model.model, key.variable, key.value, self._http)
        self._headers = {**format.auth_headers(key.variable, key.value), "content-type": "application/json"}
        self._workarounds: dict[tuple[str, str | None], Workarounds] = {}  # By format and other model.

    def exchange(self, request: bytes | Wire, reader: Reader, cancel: CancelToken) -> None:
        """Feed the answer to `reader`. Whatever keeps an answer from reaching it is a ProviderError."""
        name: str = self._model.format
        other_model, send = None, self._send
        if isinstance(request, Wire):
            # Encoded first, so that a body which cannot be sent does not pass for a network failure.
            path, body = self._forwarded_body(request)
            name, other_model, send = request.format, request.model, partial(self._forward, request, path)
        else:
            body = request
        workarounds = self._workarounds.setdefault(
            (name, other_model), Workarounds(FORMATS[name].workarounds)
        )
        workarounds.send(
            body, partial(self._attempt, send, reader, cancel), forwarded=isinstance(request, Wire)
        )

    def _attempt(self, send: Send, reader: Reader, cancel: CancelToken, body: bytes) -> None:
        with cancellable(cancel) as in_flight:
            try:
                send(body, reader)
            except ProviderError as error:
                raise with_fix(error, self._address, self._key) from None
            except WebPageError:
                raise not_an_api(self._address) from None
            except Exception as error:  # The SDKs let errors of decoding and of the network through.
                cause = None if cancel.cancelled else error
                if failure := cut_short(cause, reader, self._route, sent=in_flight.sent):
                    raise failure from None

    def close(self) -> None:
        self._http.close()

    def _note_credentials(self, request: httpx2.Request) -> None:
        """Note a cloud's tokens for redaction. AWS quotes them in full when it refuses a signature."""
        found = re.findall(
            r"(?:^Bearer |Credential=)([^/ ]+(?=/\d{8}/)|\S+)", request.headers.get("authorization", "")
        )
        found += request.headers.get_list("x-amz-security-token")
        self._key.sent.extend(token for token in found if token not in self._key.sent)

    def _send_to_cloud(self, body: bytes, reader: Reader) -> None:
        wire = Wire(self._model.format, json.loads(body))
        self._forward(wire, *self._forwarded_body(wire), reader, own=True)

    def _forward(self, wire: Wire, path: str, body: bytes, reader: Reader, own: bool = False) -> None:
        format, response = FORMATS[wire.format], self._posted(wire, path, body)
        try:
            if not response.is_success:
                raise self._rejection(response, http_error if own else format.http_error)
            if is_json_answer(response.headers):
                reader.read_body(json.loads(response.read()))
                return
            relay = _Relay(format, wire, reader, self._key)
            for chunk in response.iter_raw():
                relay.feed(chunk)
            relay.end()
        finally:
            response.close()

    def _forwarded_body(self, wire: Wire) -> tuple[str, bytes]:
        path, body = FORMATS[wire.format].forwarded(wire, self._model.model)
        return path, json.dumps(body, separators=(",", ":")).encode()

    def _posted(self, wire: Wire, path: str, body: bytes) -> httpx2.Response:
        if self._post:
            return self._post(path, json.loads(body), wire.headers)
        url = self._base._replace(path=self._base.path.rstrip("/") + path, query=wire.query).geturl()
        headers = httpx2.Headers({**wire.headers, **self._headers}, encoding="latin-1")
        return self._http.send(httpx2.Request("POST", url, headers=headers, content=body), stream=True)

    def _rejection(self, response: httpx2.Response, classify: Callable[..., ProviderError]) -> ProviderError:
        """The error for a status, with the provider's body for the agent to read unless it is fatal."""
        body: Any = response.read().decode(errors="replace")
        try:
            body = json.loads(body)
            text = json.dumps(body)  # Undoes any escaping that would hide the key from redaction.
        except (ValueError, RecursionError):
            text = body
        error = classify(response.status_code, response.headers, body)
        if self._post:
            error = reclassified(error)
        if error.kind != "fatal":
            error.body = self._key.redact_error(text)
        return error


class _Relay:
    """Reads a forwarded stream, and passes each whole event on to the agent with the key redacted."""

    def __init__(self, format: WireFormat, wire: Wire, reader: Reader, key: Key) -> None:
        self._format, self._wire, self._reader, self._key = format, wire, reader, key
        self._rest = bytearray()

    def feed(self, chunk: bytes) -> None:
        resume, start = max(len(self._rest) - 3, 0), 0
        self._rest += chunk
        body: list[str] = []
        ending: list[str] = []
        for found in _EVENT_END.finditer(self._rest, resume):
            event = self._key.redact(self._rest[start : found.end()].decode(errors="replace"))
            start = found.end()
            if self._read(event):
                (ending if self._reader.finished or self._reader.failed else body).append(event)
        del self._rest[:start]
        for events, is_ending in ((body, False), (ending, True)):
            if events and self._format.wants_stream(self._wire):
                self._wire.pass_on("".join(events).encode(), is_ending)

    def end(self) -> None:
        """Some servers leave out the blank line after their last event."""
        if self._rest.strip() and self._reader.finished:
            self.feed(b"\n\n")

    def _read(self, event: str) -> bool:
        """Give the event to the reader, and return whether the agent should see it."""
        data = "\n".join(line[5:] for line in event.split("\n") if line.startswith("data:")).strip()
        if data in ("", "[DONE]"):
            return True
        try:
            parsed = json.loads(data)
        except (ValueError, RecursionError):
            parsed = None
        self._reader.read_event(parsed)
        return not self._format.is_unrequested(self._wire, parsed)
