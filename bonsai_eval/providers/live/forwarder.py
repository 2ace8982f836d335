"""Sending an outside agent's request on as it is, from the thread that serves it.

Nothing of an SDK is wanted here, and its client and event loop would double what the gateway adds.
"""

import base64
import json
import os
import selectors
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.provider import ProviderError, Wire
from bonsai_eval.providers.live.endpoint import Address, Key
from bonsai_eval.providers.live.forwarding import Relay, refusal
from bonsai_eval.providers.live.trouble import (
    AnswerTooLarge,
    check_size,
    cut_short,
    is_whole_answer,
    with_fix,
)
from bonsai_eval.providers.live.wire.reader import Reader

# The SDKs' own.
CONNECT_SECONDS, READ_SECONDS = 5, 600


class Forwarder:
    def __init__(self, address: Address, key: Key) -> None:
        self._address, self._key = address, key
        self._url = urlsplit(address.url)
        self._headers = {**_identity(address, key), **_login("authorization", self._url)}
        self._tls = httpx2.create_ssl_context() if self._url.scheme == "https" else None
        self._idle: deque[HTTPConnection] = deque()

    def exchange(self, path: str, body: bytes, reader: Reader, cancel: CancelToken, wire: Wire) -> None:
        """Feed the answer to `reader`, and pass its stream on. Any failure is a ProviderError."""
        query = "&".join(filter(None, (self._url.query, wire.query)))
        target = self._url.path.rstrip("/") + path + (f"?{query}" if query else "")
        headers = {**wire.headers, **self._headers, "content-type": "application/json"}
        connection, sent, reusable = None, False, False
        try:
            cancel.check()
            connection = self._idle_connection() or self._connect()
            line = connection.sock
            with cancel.on_cancel(lambda: _hang_up(line)):
                cancel.check()
                sent = True
                connection.request("POST", target, body, headers)
                with connection.getresponse() as response:
                    self._read(response, reader, wire)
                cancel.check()
            reusable = connection.sock is not None
        except (OSError, HTTPException, ValueError, RecursionError, AnswerTooLarge, Cancelled) as error:
            if failure := cut_short(None if cancel.cancelled else error, reader, self._address, sent=sent):
                raise failure from None
        finally:
            if connection and reusable:
                self._idle.append(connection)
            elif connection:
                connection.close()

    def _read(self, response: HTTPResponse, reader: Reader, wire: Wire) -> None:
        if response.status // 100 != 2:
            headers = {name.lower(): value for name, value in response.getheaders()}
            failure: ProviderError = refusal(response.status, headers, b"".join(_chunks(response)), self._key)
            raise with_fix(failure, self._address, self._key)
        if is_whole_answer(response.getheader("content-type", ""), self._address):
            reader.read_body(json.loads(b"".join(_chunks(response))))
            return
        relay = Relay(wire, reader, self._key)
        for chunk in _chunks(response):
            relay.feed(chunk)
        relay.end()

    def _idle_connection(self) -> HTTPConnection | None:
        """One that has something to read has been closed by the other side."""
        with suppress(IndexError):
            while connection := self._idle.pop():
                with selectors.DefaultSelector() as selector:
                    selector.register(connection.sock, selectors.EVENT_READ)
                    if not selector.select(0):
                        return connection
                connection.close()
        return None

    def _connect(self) -> HTTPConnection:
        proxies, place = getproxies(), self._address.host
        proxy = None if proxy_bypass(place) else proxies.get(self._url.scheme) or proxies.get("all")
        via = urlsplit(proxy if "//" in proxy else f"//{proxy}") if proxy else None
        first = f"{via.hostname}:{via.port or 80}" if via else place
        if self._tls:
            connection: HTTPConnection = HTTPSConnection(first, timeout=CONNECT_SECONDS, context=self._tls)
        else:
            connection = HTTPConnection(first, timeout=CONNECT_SECONDS)
        if via:
            connection.set_tunnel(place, headers=_login("proxy-authorization", via))
        connection.connect()
        connection.sock.settimeout(READ_SECONDS)
        return connection

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _chunks(response: HTTPResponse) -> Iterator[bytes]:
    size = 0
    while chunk := response.read1(2**16):
        check_size(size := size + len(chunk))
        yield chunk


def _hang_up(line: socket.socket) -> None:
    """Wakes a blocked read, and stops the generation. TLS's `shutdown` is unsafe from another thread."""
    with suppress(OSError):
        socket.socket.shutdown(line, socket.SHUT_RDWR)


def _login(header: str, url: SplitResult) -> dict[str, str]:
    if not url.username:
        return {}
    pair = unquote(f"{url.username}:{url.password or ''}")
    return {header: f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _identity(address: Address, key: Key) -> dict[str, str]:
    if key.variable == "ANTHROPIC_API_KEY":
        return {"x-api-key": key.value}
    headers = {"authorization": f"Bearer {key.value}"} if key.value else {}
    if address.maker == "openai":
        for name, variable in (("organization", "OPENAI_ORG_ID"), ("project", "OPENAI_PROJECT_ID")):
            if value := os.environ.get(variable):
                headers[f"openai-{name}"] = value
    return headers
