"""The HTTP client that a process shares, and cancelling a request that is under way on it.

It is httpx2's client, which the SDKs use. That has no way to interrupt a blocked request from another
thread, so each request notes the socket that it is using, and cancelling shuts that socket down.
"""

import socket
import threading
from collections.abc import Iterator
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
# Many servers close an idle connection after 5 s, and a request that crossed that would have unknown usage.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=4)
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
            _watch(info["return_value"])
        elif event == "http11.send_request_headers.started" and info["request"].method != b"CONNECT":
            self.cancel.check()
            self.sent = True
        elif event == "http11.response_closed.started":
            with self._lock:  # The connection is going back to the pool, for another trial to use.
                self._socket = None


def open_client(address: Address, proxy: Proxy | None) -> httpx2.Client:
    # Without keep-alive probes, a router may forget the connection while a model thinks.
    keep_alive = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
    if hasattr(socket, "TCP_KEEPIDLE"):
        keep_alive.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))
    transport = httpx2.HTTPTransport(
        verify=urlsplit(address.url).scheme == "https",  # Plain http has no certificates to load.
        proxy=proxy.url if proxy else None,
        limits=_LIMITS,
        socket_options=keep_alive,
    )
    return httpx2.Client(
        transport=transport,
        timeout=_TIMEOUT,
        follow_redirects=False,  # A redirect would carry the key to another host.
        trust_env=False,
        event_hooks={"request": [_on_request], "response": [_on_response]},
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
        return read(max_bytes, _DRAIN_SECONDS if in_flight.draining else timeout)

    def watched_write(buffer: bytes, timeout: float | None = None) -> None:
        _current.get().use(sock)
        write(buffer, timeout)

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
