"""The open connections to a provider, each used by one thread at a time.

They are plain `http.client` ones. The SDKs' own pool looks over every connection for each request,
and cannot wake a blocked read from another thread, which is how an exchange is cancelled.
"""

import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import urlsplit

import httpx2

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.models.live.endpoint import Address, login, read_proxy
from bonsai_eval.models.live.trouble import check_size

# The SDKs' own.
CONNECT_SECONDS, READ_SECONDS = 5, 600
# Many servers close an idle connection after 5 s, and a request that crossed that would have unknown usage.
_IDLE_SECONDS = 4
_LAST_BYTES_SECONDS = 0.05


class Lines:
    def __init__(self, address: Address) -> None:
        self._host, self._proxy = address.host, read_proxy(address)
        self._tls = httpx2.create_ssl_context() if urlsplit(address.url).scheme == "https" else None
        self._idle: deque[tuple[float, HTTPConnection]] = deque()  # With when each was last used.

    @contextmanager
    def call(self, cancel: CancelToken) -> Iterator["Call"]:
        with ExitStack() as ending:
            yield Call(self, cancel, ending)

    def take(self) -> HTTPConnection:
        with suppress(IndexError):
            while True:
                used_at, connection = self._idle.pop()
                if time.monotonic() - used_at < _IDLE_SECONDS and not _is_readable(connection.sock):
                    return connection
                connection.close()
        return self._connect()

    def give_back(self, connection: HTTPConnection) -> None:
        self._idle.append((time.monotonic(), connection))

    def route(self, target: str) -> tuple[str, dict[str, str]]:
        """A proxy tunnels TLS, but is asked for a plain address by its whole name."""
        if self._proxy and not self._tls:
            return f"http://{self._host}{target}", login("proxy-authorization", self._proxy)
        return target, {}

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    def _connect(self) -> HTTPConnection:
        proxy = self._proxy
        host, port = (proxy.hostname or "", proxy.port or 80) if proxy else (self._host, None)
        if self._tls is None:
            connection = HTTPConnection(host, port, timeout=CONNECT_SECONDS)
        else:
            connection = HTTPSConnection(host, port, timeout=CONNECT_SECONDS, context=self._tls)
            if proxy:
                connection.set_tunnel(self._host, headers=login("proxy-authorization", proxy))
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):  # Or a router may forget the line while a model thinks.
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        return connection


class Call:
    """One request and its answer. Cancelling hangs up, which stops the generation."""

    def __init__(self, lines: Lines, cancel: CancelToken, ending: ExitStack) -> None:
        self._lines, self._cancel, self._ending = lines, cancel, ending
        self.sent = False
        self._read_whole = False

    def post(self, target: str, body: bytes, headers: Mapping[str, str]) -> HTTPResponse:
        self._cancel.check()
        connection = self._lines.take()
        self._ending.callback(self._release, connection)
        line = self._line = connection.sock
        line.settimeout(READ_SECONDS)
        self._ending.enter_context(self._cancel.on_cancel(lambda: _hang_up(line)))
        self._cancel.check()
        self.sent = True
        target, more = self._lines.route(target)
        # A server may refuse a large request, and close, before it has read it all.
        with suppress(ConnectionError, ssl.SSLEOFError):
            connection.request("POST", target, body, {**headers, **more})
        self._response = self._ending.enter_context(connection.getresponse())
        return self._response

    def chunks(self) -> Iterator[bytes]:
        size = 0
        while chunk := self._response.read1(2**16):
            check_size(size := size + len(chunk))
            yield chunk
        self._cancel.check()  # A hang-up reads like the end of an answer.
        self._read_whole = True

    def finish(self) -> None:
        """Read the bytes that close a stream, if its reader stopped before them, so that the line is kept."""
        if not self._read_whole:
            with suppress(OSError, HTTPException):
                self._line.settimeout(_LAST_BYTES_SECONDS)
                self._read_whole = not self._response.read1(1)

    def _release(self, connection: HTTPConnection) -> None:
        if self._read_whole and connection.sock and not self._cancel.cancelled:
            self._lines.give_back(connection)
        else:
            connection.close()


def _is_readable(line: socket.socket) -> bool:
    """An idle connection that has something to read has been closed by the other side."""
    watch = select.poll()
    watch.register(line, select.POLLIN)
    return bool(watch.poll(0))


def _hang_up(line: socket.socket) -> None:
    """Wakes a blocked read. TLS's own `shutdown` is unsafe from another thread."""
    with suppress(OSError):
        socket.socket.shutdown(line, socket.SHUT_RDWR)
