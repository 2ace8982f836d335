"""The HTTP client that a process shares, and cancelling a request that is under way on it.

It is httpx2's client, which the SDKs use. That has no way to interrupt a blocked request from another
thread, so each request notes the socket that it is using, and cancelling shuts that socket down.
"""

import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

import httpx2

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.models.live.endpoint import Address, Proxy

# Far above the longest answer that a model can write, even at one token an event.
MAX_ANSWER_BYTES = 128 * 2**20
_TIMEOUT = httpx2.Timeout(600, connect=5)  # The SDKs' own.
# Many servers close an idle connection after 5 s.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=4)
_NO_REUSE = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
# A close that crosses a request arrives within a round trip. After a later one, the model may have worked.
_CROSSING_SECONDS = 2
_DRAIN_SECONDS = 0.05

# The SDKs pass nothing of ours to the client, so its hooks find the thread's request here.
_current: ContextVar["InFlight"] = ContextVar("request in flight")


class AnswerTooLarge(Exception):
    pass


class InFlight:
    """The state of one request, shared by the thread that makes it and the one that cancels it."""

    def __init__(self, cancel: CancelToken) -> None:
        self.cancel = cancel
        self.sent = False  # Whether the provider may have received it, and so may charge for it.
        self.draining = False
        self.connected = False  # Whether it opened a connection, and did not reuse one.
        self.answered = False  # Whether any byte came back.
        self.written_at = 0.0
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    def use(self, sock: socket.socket) -> None:
        self._socket = sock
        self.cancel.check()

    def hang_up(self) -> None:
        """Wake a blocked read or write. The provider sees the connection close, and stops generating."""
        with self._lock, suppress(OSError):
            if self._socket:  # TLS's own `shutdown` is unsafe from another thread.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def trace(self, event: str, info: dict[str, Any]) -> None:
        """The callback for httpcore's `trace` extension."""
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self.connected = True
            _watch(info["return_value"])
        elif event == "http11.send_request_headers.started" and info["request"].method != b"CONNECT":
            self.cancel.check()
            self.sent, self.written_at = True, time.monotonic()
        elif event == "http11.response_closed.started":
            with self._lock:  # The connection is going back to the pool, for another trial to use.
                self._socket = None


class _Connections(httpx2.BaseTransport):
    """Kept-alive connections. A request that the server drops unread is sent again, on a new one."""

    def __init__(self, address: Address, proxy: Proxy | None) -> None:
        # Without keep-alive probes, a router may forget the connection while a model thinks.
        keep_alive = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        if hasattr(socket, "TCP_KEEPIDLE"):
            keep_alive.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))
        # Plain http has no certificates to load.
        tls = httpx2.create_ssl_context(verify=urlsplit(address.url).scheme == "https")
        self._kept, self._new = (
            httpx2.HTTPTransport(
                verify=tls, proxy=proxy.url if proxy else None, limits=limits, socket_options=keep_alive
            )
            for limits in (_LIMITS, _NO_REUSE)
        )

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        in_flight = _current.get()
        try:
            return self._kept.handle_request(request)
        except (httpx2.RemoteProtocolError, httpx2.ReadError):
            in_flight.cancel.check()
            waited = time.monotonic() - in_flight.written_at
            if in_flight.connected or in_flight.answered or waited > _CROSSING_SECONDS:
                raise
        in_flight.sent = False
        return self._new.handle_request(request)

    def close(self) -> None:
        self._kept.close()
        self._new.close()


def open_client(address: Address, proxy: Proxy | None, headers: Mapping[str, str]) -> httpx2.Client:
    """A client that adds `headers` and the address's query to every request, whoever builds it."""
    query = httpx2.QueryParams(urlsplit(address.url).query)

    def complete(request: httpx2.Request) -> None:
        if query:
            request.url = request.url.copy_merge_params(query)
        for name, value in headers.items():
            # An agent's request depends on the features that it names, so the user's are added to those.
            own = request.headers.get_list(name, split_commas=True) if name.endswith("-beta") else []
            request.headers[name] = (
                ",".join(dict.fromkeys([*own, *map(str.strip, value.split(","))])) if own else value
            )

    return httpx2.Client(
        transport=_Connections(address, proxy),
        timeout=_TIMEOUT,
        follow_redirects=False,  # A redirect would carry the key to another host.
        trust_env=False,
        event_hooks={"request": [complete, _on_request], "response": [_on_response]},
    )


@contextmanager
def cancellable(cancel: CancelToken) -> Iterator[InFlight]:
    """Every request on the client is made inside this block, and `cancel` ends it."""
    request = InFlight(cancel)
    token = _current.set(request)
    try:
        with cancel.on_cancel(request.hang_up):
            yield request
    finally:
        _current.reset(token)


def _on_request(request: httpx2.Request) -> None:
    in_flight = _current.get()
    in_flight.cancel.check()
    request.extensions["trace"] = in_flight.trace
    request.headers["accept-encoding"] = "identity"  # So that an answer's size can be bounded as it is read.


def _on_response(response: httpx2.Response) -> None:
    assert isinstance(response.stream, httpx2.SyncByteStream)
    response.headers.pop("content-encoding", None)
    response.stream = _Body(response.stream, _current.get())


def _watch(stream: Any) -> None:
    """Make a new connection report its socket to each request that uses it.

    httpcore shows a connection's stream only as it opens, and not when a later request reuses it.
    """
    read, write, sock = stream.read, stream.write, stream.get_extra_info("socket")

    def watched_read(max_bytes: int, timeout: float | None = None) -> Any:
        in_flight = _current.get()
        in_flight.use(sock)
        data = read(max_bytes, _DRAIN_SECONDS if in_flight.draining else timeout)
        in_flight.answered |= bool(data)
        return data

    def watched_write(buffer: bytes, timeout: float | None = None) -> None:
        in_flight = _current.get()
        in_flight.use(sock)
        write(buffer, timeout)
        in_flight.written_at = time.monotonic()

    stream.read, stream.write = watched_read, watched_write


class _Body(httpx2.SyncByteStream):
    """An answer's body, limited to MAX_ANSWER_BYTES."""

    def __init__(self, stream: httpx2.SyncByteStream, in_flight: InFlight) -> None:
        self._stream, self._chunks, self._in_flight = stream, iter(stream), in_flight

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._chunks:
            size += len(chunk)
            if size > MAX_ANSWER_BYTES:
                raise AnswerTooLarge(f"it is larger than {MAX_ANSWER_BYTES // 2**20} MiB")
            yield chunk
        self._in_flight.cancel.check()  # Our own hang-up can look like the end of the answer.

    def close(self) -> None:
        """OpenAI's SDK stops at `[DONE]`. Read the bytes after it, or the connection cannot be reused."""
        self._in_flight.draining = True
        with suppress(httpx2.TransportError, Cancelled):
            next(self._chunks, None)
        self._stream.close()
